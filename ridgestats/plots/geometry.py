"""Figures in the plane of two coefficients."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from scipy import special

from ridgestats.arrays import Floats
from ridgestats.core.linear.geometry import constraint_geometry
from ridgestats.errors import RidgeError, check_alpha, check_number
from ridgestats.plots import style
from ridgestats.plots.style import COLOURS, DARK, GREY, MARKERS, literal, shortened
from ridgestats.plots.trace import coefficient_names, refits
from ridgestats.report.tables import significant

if TYPE_CHECKING:
    from ridgestats.results.inference import InferenceResults
    from ridgestats.results.linear import LinearResults

_ANGLES = np.linspace(0, 2 * np.pi, 721)
_CIRCLE = np.array([np.cos(_ANGLES), np.sin(_ANGLES)])


def plot_constraint(fit: "LinearResults", fraction: float = 0.5, ax: Any = None) -> Any:
    """The ridge's disc beside the lasso's diamond, for a fit with two penalised columns.

    Parameters
    ----------
    fit : ridge or lasso fit
    fraction : float
        Each region's size, as a fraction of the least-squares point's distance in that norm.
    ax : pair of Axes, optional

    Returns
    -------
    array of two Axes

    Examples
    --------
    >>> axes = rs.plots.plot_constraint(rs.ridge("TOTEMP ~ GNP + ARMED", longley, 1))
    >>> [ax.get_title() for ax in axes]
    ['Ridge: L2 disc', 'Lasso: L1 diamond']
    """
    style.require(fit, "ssr", "plot_constraint", "a ridge or lasso fit")
    if check_number("fraction", fraction, 1) in (0, 1):
        raise RidgeError(f"fraction must lie between 0 and 1; got {fraction}.")
    known = fit._fit.known
    found = constraint_geometry(known, fraction)
    names = [known.penalty.names[at] for at in known.penalty.penalised]
    if np.any(known.penalty.factors[known.penalty.penalised] != 1):
        raise RidgeError(
            "The constraint picture does not support penalty factors. Refit without them."
        )
    disc = np.linalg.norm(found.ridge) * _CIRCLE
    diamond = np.abs(found.lasso).sum() * np.array([[1, 0, -1, 0, 1], [0, 1, 0, -1, 0]])
    shown = np.column_stack([disc, diamond, found.ols])
    centre, reach = (shown.max(axis=1) + shown.min(axis=1)) / 2, 0.68 * np.ptp(shown, axis=1).max()
    centre += 0.12 * (found.ols - centre)
    panels = style.new_panels(ax, 1, 2, (9.4, 5.2))
    regions = [("Ridge: L2 disc", disc, found.ridge), ("Lasso: L1 diamond", diamond, found.lasso)]
    for at, (panel, (title, region, point)) in enumerate(zip(panels, regions, strict=True)):
        _cross_hairs(panel, names, "scaled coefficient")
        panel.fill(*region, facecolor=(COLOURS[at], 0.25), edgecolor=COLOURS[at], linewidth=1.5)
        touching = float(np.sqrt((point - found.ols) @ found.gram @ (point - found.ols)))
        for size in (1 / 3, 2 / 3, 1, 4 / 3):
            ring = _ellipse(found.ols, np.linalg.inv(found.gram), size * touching)
            panel.plot(
                *ring, color=DARK if size == 1 else GREY, linewidth=1.3 if size == 1 else 0.8
            )
        marks = [
            *panel.plot(*found.ols, "P", color="black", markersize=7),
            *panel.plot(
                *point, MARKERS[at], color=COLOURS[at], markeredgecolor="black", markersize=7
            ),
        ]
        labels = [
            f"{name} ({significant(a, 3)}, {significant(b, 3)})"
            for name, (a, b) in [("OLS", found.ols), (title[:5], point)]
        ]
        style.legend(panel, marks, labels, 2)
        limits = centre[:, None] + [-reach, reach]
        panel.set_title(title, pad=24)
        panel.set(xlim=tuple(limits[0]), ylim=tuple(limits[1]), aspect="equal")
    return np.array(panels, dtype=object)


def plot_ellipses(
    fit: "InferenceResults",
    terms: Sequence[str],
    lams: Sequence[float] | None = None,
    alpha: float = 0.05,
    ax: Axes | None = None,
) -> Axes:
    """Covariance ellipses of two standardised coefficients as `lam` grows.

    Examples
    --------
    >>> fit = rs.ridge("TOTEMP ~ GNP + POP", longley, 1)
    >>> rs.plots.plot_ellipses(fit, ["GNP", "POP"], lams=[0, 1]).get_xlabel()
    'GNP, standardised coefficient'
    """
    style.require(fit, "cov_params", "plot_ellipses", "a ridge or GLM fit")
    names = coefficient_names(fit, terms)
    if len(names) != 2:
        raise RidgeError(
            f"An ellipse needs exactly two coefficients; these terms have {len(names)}."
        )
    if lams is None:
        grid = fit.trace.lams
        lams = [
            float(f"{lam:.1g}")
            for lam in grid[(len(grid) * np.array([0.1, 0.3, 0.45, 0.6])).astype(int)]
        ]
    sd, radius = fit._sd[names].to_numpy(), np.sqrt(special.chdtri(2, check_alpha(alpha)))
    ax = style.new_axes(ax, (6.4, 5))
    _cross_hairs(ax, names, "standardised coefficient")
    handles = []
    for at, other in enumerate(refits(fit, lams)):
        centre, spread = (
            other.params[names].to_numpy() * sd,
            other.cov_params(names).to_numpy() * np.outer(sd, sd),
        )
        if not np.isfinite(spread).all():
            raise RidgeError(
                f"These coefficients have no covariance at lam = {other.lam:g}. Give other lams=."
            )
        line = style.line_style(at)
        ring = ax.plot(*_ellipse(centre, spread, radius), linewidth=1.5, **line)
        dot = ax.plot(*centre, MARKERS[at % len(MARKERS)], color=line["color"], markersize=5)
        handles.append((*ring, *dot))
    style.legend(ax, handles, [f"lam = {lam:g}" for lam in lams], 4)
    return ax


def _ellipse(centre: Floats, shape: Floats, radius: float) -> Floats:
    values, vectors = np.linalg.eigh(shape)
    return np.asarray(
        centre[:, None] + radius * (vectors * np.sqrt(np.maximum(values, 0))) @ _CIRCLE
    )


def _cross_hairs(ax: Axes, names: list[str], scale: str) -> None:
    ax.axhline(0, color=DARK, linewidth=0.5)
    ax.axvline(0, color=DARK, linewidth=0.5)
    ax.set_xlabel(f"{shortened(names[0])}, {scale}", **literal(names))
    ax.set_ylabel(f"{shortened(names[1])}, {scale}", **literal(names))
