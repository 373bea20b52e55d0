"""Direct labels for lines, and the mark of the chosen `lam`."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties
from scipy.optimize import isotonic_regression

from ridgestats.arrays import Floats
from ridgestats.plots.style import DARK, literal
from ridgestats.report.tables import significant

LEADER_POINTS = 12


def room_for_labels(ax: Axes, labels: Sequence[str]) -> int:
    """How many of them fit, from the first on."""
    return max(int(np.count_nonzero(np.cumsum(_heights(ax, labels)) <= 1)), 1)


def _heights(ax: Axes, labels: Sequence[str]) -> Floats:
    return np.multiply(_line_height(ax), [1 + 1.05 * label.count("\n") for label in labels])


def _line_height(ax: Axes) -> float:
    """One label's height as a share of the axes', with some to spare for a later layout."""
    points = FontProperties(size="small").get_size_in_points()
    return float(1.45 * points * ax.figure.dpi / 72 / ax.bbox.height)


def label_lines(
    ax: Axes, x: Floats, ends: Floats, labels: Sequence[str], colours: Sequence[str], left: bool
) -> None:
    """Name lines that span `x` at one end, where they reach `ends`, in a margin made for that."""
    if not len(labels):
        return
    ax.set_ylim(ax.get_ylim())
    heights = (ax.transScale + ax.transLimits).transform(
        np.column_stack([np.full(len(ends), x.max()), ends])
    )[:, 1]
    edge, places = float(x.min() if left else x.max()), _spread(heights, _heights(ax, labels))
    texts = [
        ax.annotate(
            label,
            (edge, end),
            (0, place),
            textcoords="axes fraction",
            ha="right" if left else "left",
            va="center",
            fontsize="small",
            color=DARK,
            annotation_clip=False,
            **literal(labels),
        )
        for label, end, place in zip(labels, ends, places, strict=True)
    ]
    leader = LEADER_POINTS * ax.figure.dpi / 72 / ax.bbox.width
    widest = max(text.get_window_extent().width for text in texts) / ax.bbox.width
    margin = min(1.02 * widest + leader + 0.015, 0.55)
    _make_margin(ax, x, margin, left)
    for text, end, colour in zip(texts, ends, colours, strict=True):
        text.set_x(margin - leader if left else 1 - margin + leader)
        text.set_in_layout(False)
        line = {"arrowstyle": "-", "color": colour, "linewidth": 0.7, "shrinkA": 2, "shrinkB": 1}
        ax.annotate(
            "",
            (edge, end),
            text.get_position(),
            textcoords="axes fraction",
            arrowprops=line,
            annotation_clip=False,
        )


def _spread(heights: Floats, sizes: Floats) -> Floats:
    """The places nearest to `heights` at which labels of these `sizes` are apart, in the axes."""
    order = np.argsort(heights)
    steps = np.cumsum(sizes[order]) - sizes[order] / 2
    bases = np.clip(isotonic_regression(heights[order] - steps).x, 0, 1 - sizes.sum())
    places = np.empty(len(heights))
    places[order] = bases + steps
    return places


def _make_margin(ax: Axes, x: Floats, margin: float, left: bool) -> None:
    logarithmic = ax.get_xscale() == "log"
    low, high = np.log([x.min(), x.max()]) if logarithmic else (x.min(), x.max())
    low, high = (low - 0.5, high + 0.5) if low == high else (low, high)
    ax.set_xlim(*(np.exp([low, high]) if logarithmic else (low, high)))
    first, last = ax.get_xlim()
    # Ticks stay with the data: there are no values under the labels.
    for minor in (False, True):
        ticks = ax.get_xticks(minor=minor)
        ax.set_xticks(ticks[(ticks >= first) & (ticks <= last)], minor=minor)
    extra = (high - low) * margin / (1 - margin)
    limits = (low - extra, high) if left else (low, high + extra)
    ax.set_xlim(*(np.exp(limits) if logarithmic else limits))


def mark_choice(
    ax: Axes, position: float, x: Floats, lam: float, rule: str, name: str = "λ"
) -> None:
    """A line at `position`, or at the end of `x` if it lies beyond, named above the axes."""
    at = float(np.clip(position, x.min(), x.max()))
    ax.axvline(at, color=DARK, linewidth=0.9, linestyle=(0, (2, 2)))
    share = (ax.transScale + ax.transLimits).transform((at, ax.get_ylim()[1]))[0]
    align = "left" if share < 0.25 else "right" if share > 0.75 else "center"
    ax.annotate(
        f"{name} = {significant(lam, 3)} ({rule})",
        (at, 1),
        (0, 3),
        xycoords=("data", "axes fraction"),
        textcoords="offset points",
        ha=align,
        va="bottom",
        fontsize="small",
        color=DARK,
    )
