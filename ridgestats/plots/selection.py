"""Figures of what is traded off in choosing `lam`."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from ridgestats.plots.labels import mark_choice
from ridgestats.plots.records import figures_of
from ridgestats.plots.style import COLOURS, DARK, figure, legend, line_style, new_axes
from ridgestats.report.tables import significant

MOST_BARS = 45


@figure
def plot_selection(fit: Any, ax: Axes | None = None) -> Axes:
    """The score that chose `lam`; for K-fold, with error bars and the minimum and one-SE choices.

    Parameters
    ----------
    fit, ax

    Returns
    -------
    Axes

    Examples
    --------
    >>> import ridgestats as rs
    >>> from statsmodels.datasets import longley
    >>> data = longley.load_pandas().data
    >>> rs.plots.plot_selection(rs.ridge("TOTEMP ~ GNP + UNEMP + POP", data, "gcv")).get_ylabel()
    'GCV'
    """
    found = figures_of(fit, "selection", "plot_selection", "a fit from ridgestats").selection()
    curve = found.curve
    if len(curve) > 20 and found.is_scan and not found.is_density:
        curve = curve[_moving(curve, [found.lam, *found.marks.values()])]
    lams, scores = curve.index.to_numpy(), curve["score"].to_numpy()
    ax = new_axes(ax)
    # A score that spans orders of magnitude would flatten the dip on a linear axis.
    steep = not found.is_density and scores.min() > 0 and scores.max() > 15 * scores.min()
    scale, marker = "log" if steep else "linear", "o" if len(lams) < 15 else ""
    ax.set(xscale="log", yscale=scale, xlabel="Penalty, λ", ylabel=found.score_name)
    ax.plot(lams, scores, color=COLOURS[0], linewidth=1.8, marker=marker, markersize=4)
    if not steep:
        # An offset or a power would be printed above the axes, where the legend is.
        ax.ticklabel_format(axis="y", style="plain", useOffset=False)
    if "se" not in curve:
        mark_choice(ax, found.lam, lams, found.lam, found.rule)
        return ax
    bars = curve.iloc[:: math.ceil(len(curve) / MOST_BARS)]
    thin: dict[str, Any] = {"ecolor": "#999999", "elinewidth": 0.8, "capsize": 2, "zorder": 1}
    ax.errorbar(bars.index, bars["score"], bars["se"], fmt="none", **thin)
    handles, labels = [], []
    for (name, lam), dashes in zip(found.marks.items(), ["--", ":"], strict=True):
        place = float(np.clip(lam, lams[0], lams[-1]))
        handles.append(ax.axvline(place, color=DARK, linestyle=dashes, linewidth=1.2))
        chosen = " (chosen)" if lam == found.lam else ""
        labels.append(f"{name}: λ = {significant(lam, 3)}{chosen}")
    legend(ax, handles, labels)
    return ax


def _moving(curve: Any, marked: list[float]) -> Any:
    """The stretch of a scan in which the score moves, widened to show the marked values."""
    lams, scores = curve.index.to_numpy(), curve["score"].to_numpy()
    span = np.ptp(scores)
    rises = [np.abs(scores - end) > 0.004 * min(span, abs(end) or span) for end in scores[[0, -1]]]
    inner = [lam for lam in marked if 0 < lam < np.inf]
    low = min([lams[np.argmax(rises[0])], *inner]) / 20
    high = max([lams[::-1][np.argmax(rises[1][::-1])], *inner]) * 3
    return (lams >= low) & (lams <= high)


@figure
def plot_bias_variance(fit: Any, ax: Axes | None = None) -> Axes:
    """Squared bias, variance and their sum for the scaled coefficients, against `lam`.

    Bias depends on the true coefficients, so this fit's stand in for them: the picture is an
    illustration of the trade-off, and no rule for `lam`.

    Parameters
    ----------
    fit, ax

    Returns
    -------
    Axes

    Examples
    --------
    >>> import ridgestats as rs
    >>> from statsmodels.datasets import longley
    >>> data = longley.load_pandas().data
    >>> ax = rs.plots.plot_bias_variance(rs.ridge("TOTEMP ~ GNP + UNEMP + POP", data))
    >>> [text.get_text() for text in ax.get_legend().get_texts()][:3]
    ['Variance', 'Squared bias', 'Sum']
    """
    lines, ax = figures_of(fit, "gcv", "plot_bias_variance").bias_variance(), new_axes(ax)
    lams, (variance, bias, total) = lines.x, lines.values.T
    height = "Squared error of the scaled coefficients"
    ax.set(xscale="log", yscale="log", xlabel="Penalty, λ", ylabel=height)
    place = float(np.clip(lines.chosen, lams[0], lams[-1]))
    handles = [
        *ax.plot(lams, variance, linewidth=1.6, **line_style(1)),
        *ax.plot(lams, bias, linewidth=1.6, **line_style(2)),
        *ax.plot(lams, total, linewidth=2.2, zorder=1, **line_style(0)),
        ax.axvline(place, color=DARK, linewidth=0.9, linestyle=(0, (2, 2))),
    ]
    ax.set_ylim(total.min() / 30, total.max() * 1.5)
    legend(ax, handles, [*lines.names, "This fit, taken as the truth"], 4)
    return ax
