"""Figures of what is traded off in choosing `lam`."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes

from ridgestats.core.inference.covariance import bias_and_variance
from ridgestats.errors import RidgeError
from ridgestats.plots.labels import mark_choice
from ridgestats.plots.style import COLOURS, DARK, legend, line_style, new_axes, require
from ridgestats.plots.trace import choice_text, drawable, some_lams
from ridgestats.report.tables import significant

if TYPE_CHECKING:
    from ridgestats.results.base import Results
    from ridgestats.results.ridge import RidgeResults

MOST_BARS = 45


def plot_selection(fit: "Results", ax: Axes | None = None) -> Axes:
    """The score that chose `lam`; for K-fold, with error bars and the minimum and one-SE choices.

    Examples
    --------
    >>> rs.plots.plot_selection(rs.ridge("TOTEMP ~ GNP + UNEMP + POP", longley)).get_ylabel()
    'GCV'
    """
    require(fit, "selection", "plot_selection", "a fit from ridgestats")
    selection = fit.selection
    curve = selection.curve
    if curve.empty:
        raise RidgeError(
            f"This fit's lam ({selection.label}) was not found along one curve. Fit "
            "with a rule such as lam='gcv' or lam='cv'."
        )
    curve = curve[drawable(curve.index.to_numpy()) & np.isfinite(curve["score"])]
    if curve.empty:
        raise RidgeError("The score is not finite at any lam, as when the fit is exact.")
    is_density = selection.rule == "bayes"
    if len(curve) > 20 and fit._fit.choice.grid is None and not is_density:
        curve = curve[_moving(curve, [fit.lam, selection.lam_min, selection.lam_one_se])]
    lams, scores = curve.index.to_numpy(), curve["score"].to_numpy()
    ax = new_axes(ax)
    # A score that spans orders of magnitude would flatten the dip on a linear axis.
    steep = not is_density and scores.min() > 0 and scores.max() > 15 * scores.min()
    ax.set(
        xscale="log",
        yscale="log" if steep else "linear",
        xlabel="Penalty, lam",
        ylabel=selection.score_name,
    )
    ax.plot(
        lams,
        scores,
        color=COLOURS[0],
        linewidth=1.8,
        marker="o" if len(lams) < 15 else "",
        markersize=4,
    )
    if not steep:
        # An offset or a power would be printed above the axes, where the legend is.
        ax.ticklabel_format(axis="y", style="plain", useOffset=False)
    if "se" not in curve:
        mark_choice(ax, fit.lam, lams, choice_text(fit))
        return ax
    bars = curve.iloc[:: -(-len(curve) // MOST_BARS)]
    ax.errorbar(
        bars.index,
        bars["score"],
        bars["se"],
        fmt="none",
        ecolor="#999999",
        elinewidth=0.8,
        capsize=2,
        zorder=1,
    )
    marks = {"Minimum": (selection.lam_min, "--"), "One SE": (selection.lam_one_se, ":")}
    handles, labels = [], []
    for name, (lam, dashes) in marks.items():
        assert lam is not None
        handles.append(
            ax.axvline(
                float(np.clip(lam, lams[0], lams[-1])), color=DARK, linestyle=dashes, linewidth=1.2
            )
        )
        labels.append(f"{name}: lam = {significant(lam, 3)}" + " (chosen)" * (lam == fit.lam))
    legend(ax, handles, labels)
    return ax


def _moving(curve: Any, marked: list[float | None]) -> Any:
    """The stretch of a scan in which the score moves, widened to show the marked values."""
    lams, scores = curve.index.to_numpy(), curve["score"].to_numpy()
    span = np.ptp(scores)
    rises = [np.abs(scores - end) > 0.004 * min(span, abs(end) or span) for end in scores[[0, -1]]]
    inner = [lam for lam in marked if lam is not None and 0 < lam < np.inf]
    low = min([lams[np.argmax(rises[0])], *inner]) / 20
    high = max([lams[::-1][np.argmax(rises[1][::-1])], *inner]) * 3
    return (lams >= low) & (lams <= high)


def plot_bias_variance(fit: "RidgeResults", ax: Axes | None = None) -> Axes:
    """Squared bias, variance and their sum for the scaled coefficients, against `lam`.

    Bias depends on the true coefficients, so this fit's stand in for them: the picture is an
    illustration of the trade-off, and no rule for `lam`.

    Examples
    --------
    >>> ax = rs.plots.plot_bias_variance(rs.ridge("TOTEMP ~ GNP + UNEMP + POP", longley))
    >>> [text.get_text() for text in ax.get_legend().get_texts()][:3]
    ['Variance', 'Squared bias', 'Sum']
    """
    require(fit, "gcv", "plot_bias_variance")
    if fit.lam == np.inf or not fit.scale > 0 or not len(fit.penalties):
        raise RidgeError(
            "Bias and variance need a finite lam, a penalised term and a noise estimate. Use "
            "with_lam()."
        )
    lams = some_lams(fit, 100)
    bias, variance = bias_and_variance(fit._fit.known, fit.lam, lams)
    ax = new_axes(ax)
    ax.set(
        xscale="log",
        yscale="log",
        xlabel="Penalty, lam",
        ylabel="Squared error of the scaled coefficients",
    )
    total = bias + variance
    handles = [
        *ax.plot(lams, variance, linewidth=1.6, **line_style(1)),
        *ax.plot(lams, bias, linewidth=1.6, **line_style(2)),
        *ax.plot(lams, total, linewidth=2.2, zorder=1, **line_style(0)),
        ax.axvline(
            float(np.clip(fit.lam, lams[0], lams[-1])),
            color=DARK,
            linewidth=0.9,
            linestyle=(0, (2, 2)),
        ),
    ]
    ax.set_ylim(total.min() / 30, total.max() * 1.5)
    legend(ax, handles, ["Variance", "Squared bias", "Sum", "This fit, taken as the truth"], 4)
    return ax
