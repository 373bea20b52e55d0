"""Figures with a line for each coefficient."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from ridgestats.arrays import Floats, Mask
from ridgestats.errors import RidgeError, RidgeWarning, check_choice, shown, suggestion
from ridgestats.muting import muted
from ridgestats.plots.labels import label_lines, mark_choice, room_for_labels
from ridgestats.plots.style import DARK, GREY, line_style, new_axes, require
from ridgestats.report.tables import significant

if TYPE_CHECKING:
    from ridgestats.results.base import Results
    from ridgestats.results.inference import InferenceResults
    from ridgestats.results.ridge import RidgeResults

MOST_NAMED, CROWDED = 10, 50
_X_LABELS = {
    "lam": "Penalty, lam",
    "edf": "Effective degrees of freedom",
    "norm": "Norm of the scaled coefficients",
}


def plot_trace(fit: "Results", x: str = "lam", ax: Axes | None = None) -> Axes:
    """Standardised coefficients against "lam", "edf" or "norm". The ten largest are named.

    Examples
    --------
    >>> rs.plots.plot_trace(rs.ridge("TOTEMP ~ GNP + POP", longley, 1), x="edf").get_xlabel()
    'Effective degrees of freedom'
    """
    require(fit, "trace", "plot_trace", "a fit from ridgestats")
    check_choice("x", x, _X_LABELS)
    trace = fit.trace
    lines = trace.standardized_params
    if not lines.shape[1]:
        raise RidgeError("The model has no predictor, so there is no trace to draw.")
    along = trace.lams if x == "lam" else trace.stats[x].to_numpy()
    drawn = drawable(along) if x == "lam" else np.isfinite(along)
    if lines.shape[1] > CROWDED and fit._fit.choice.grid is None and fit.lam < np.inf:
        # Near least squares, so many columns swing widely enough to flatten the chosen fit.
        drawn &= trace.lams >= fit.lam / 30
    ax = new_axes(ax)
    ax.set(
        xscale="log" if x == "lam" else "linear",
        xlabel=_X_LABELS[x],
        ylabel="Standardised coefficient",
    )
    _zero_line(ax, along[drawn])
    _draw_lines(ax, along[drawn], lines.to_numpy()[drawn], list(lines.columns), left=x == "lam")
    chosen = fit.lam if x == "lam" else fit.edf if x == "edf" else fit.norm
    mark_choice(ax, chosen, along[drawn], choice_text(fit))
    return ax


def plot_trace_band(
    fit: "InferenceResults", terms: str | Sequence[str], alpha: float = 0.05, ax: Axes | None = None
) -> Axes:
    """The trace of some coefficients or terms, each with its pointwise interval as a band.

    Examples
    --------
    >>> fit = rs.ridge("TOTEMP ~ GNP + POP", longley, 1)
    >>> len(rs.plots.plot_trace_band(fit, ["GNP", "POP"]).collections)
    2
    """
    require(fit, "conf_int", "plot_trace_band", "a ridge or GLM fit")
    names, lams = coefficient_names(fit, terms), some_lams(fit, 40)
    sd = fit._sd[names].to_numpy()
    fits = refits(fit, lams)
    centres = np.array([other.params[names] for other in fits]) * sd
    bands = np.array([other.conf_int(alpha).loc[names] for other in fits]) * sd[:, None]
    ax = new_axes(ax)
    ax.set(
        xscale="log",
        xlabel=_X_LABELS["lam"],
        ylabel=f"Standardised coefficient, {100 * (1 - alpha):g}% band",
    )
    _zero_line(ax, lams)
    for at in range(len(names)):
        style = line_style(at)
        ax.fill_between(
            lams, bands[:, at, 0], bands[:, at, 1], color=style["color"], alpha=0.13, linewidth=0
        )
        ax.plot(lams, bands[:, at], linewidth=0.5, **style)
        ax.plot(lams, centres[:, at], linewidth=2, **style)
    label_lines(
        ax,
        lams,
        centres[0],
        names,
        [line_style(at)["color"] for at in range(len(names))],
        left=True,
    )
    mark_choice(ax, fit.lam, lams, choice_text(fit))
    return ax


def plot_vif(fit: "RidgeResults", ax: Axes | None = None) -> Axes:
    """Marquardt's variance inflation factors against `lam`, with lines at 1 and 10.

    Examples
    --------
    >>> rs.plots.plot_vif(rs.ridge("TOTEMP ~ GNP + POP", longley, 1)).get_yscale()
    'log'
    """
    require(fit, "vif", "plot_vif")
    lams = some_lams(fit, 60)
    factors = np.array([other.vif for other in refits(fit, lams)])
    varies = np.isfinite(factors).all(axis=0)
    if not varies.any():
        raise RidgeError("The model has no predictor that varies, so there is no VIF to draw.")
    factors = factors[:, varies]
    ax = new_axes(ax)
    ax.set(xscale="log", yscale="log", xlabel=_X_LABELS["lam"], ylabel="Variance inflation factor")
    ax.hlines([1, 10], lams[0], lams[-1], color=DARK, linewidth=0.6)
    ax.set_ylim(min(0.05, factors[0].min() / 3), max(20, 2 * factors.max()))
    _draw_lines(ax, lams, factors, list(fit.vif.index[varies]), left=True)
    mark_choice(ax, fit.lam, lams, choice_text(fit))
    return ax


def _zero_line(ax: Axes, x: Floats) -> None:
    """Under the lines only, so that it strikes through no label."""
    ax.plot([x.min(), x.max()], [0, 0], color=DARK, linewidth=0.6)


def _draw_lines(ax: Axes, x: Floats, lines: Floats, names: list[str], left: bool) -> None:
    """`lines` has a row for each `x`, the least penalised first."""
    order = np.argsort(-np.abs(lines).max(axis=0), kind="stable")
    count = min(MOST_NAMED, room_for_labels(ax))
    named, rest = order[:count], order[count:]
    if len(rest):
        segments = [np.column_stack([x, line]) for line in lines.T[rest]]
        grey = LineCollection(segments, colors=GREY, linewidths=0.9 if len(rest) < 50 else 0.4)
        grey.set_rasterized(len(rest) > 500)
        ax.add_collection(grey)
        ax.annotate(
            f"{len(rest):,} more in grey",
            (0.99 if left else 0.02, 0.02),
            xycoords="axes fraction",
            ha="right" if left else "left",
            fontsize="small",
            color=DARK,
            bbox={"facecolor": "white", "edgecolor": "none", "pad": 1},
        )
    for at, column in enumerate(named):
        marker = "o" if len(x) < 8 else ""
        ax.plot(x, lines[:, column], marker=marker, markersize=3, linewidth=1.6, **line_style(at))
    colours = [line_style(at)["color"] for at in range(len(named))]
    label_lines(ax, x, lines[0, named], [names[column] for column in named], colours, left)


def choice_text(fit: "Results") -> str:
    return f"lam = {significant(fit.lam, 3)} ({fit.selection.label})"


def drawable(lams: Floats) -> Mask:
    inside = (lams > 0) & (lams < np.inf)
    if not inside.any():
        raise RidgeError("The grid has no positive, finite lam for a log axis. Give it some.")
    return inside


def some_lams(fit: "Results", count: int) -> Floats:
    lams = fit.trace.lams
    lams = lams[drawable(lams)]
    return lams if len(lams) <= count else np.geomspace(lams[0], lams[-1], count)


def refits(fit: Any, lams: Sequence[float] | Floats) -> list[Any]:
    with muted(RidgeWarning):
        return [fit.with_lam(float(lam)) for lam in lams]


def coefficient_names(fit: "Results", terms: str | Sequence[str]) -> list[str]:
    """The predictors' coefficients that `terms` names, singly or by their term."""
    known, blueprint = list(fit.standardized_params.index), fit._fit.model.blueprint
    names: list[str] = []
    for term in [terms] if isinstance(terms, str) else terms:
        pairs = zip(blueprint.names, blueprint.term_of, strict=True)
        found = [
            name
            for name, at in pairs
            if term in (name, blueprint.terms[at]) and name != "Intercept"
        ]
        if not found:
            raise RidgeError(f"The fit has no predictor {shown(term)}. {suggestion(term, known)}")
        names += found
    if not 0 < len(names) <= MOST_NAMED:
        raise RidgeError(
            f"Choose from 1 to {MOST_NAMED} coefficients; these terms have {len(names)}."
        )
    return names
