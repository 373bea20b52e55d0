"""The panel of residuals and influence."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from scipy import special

from ridgestats.errors import RidgeError
from ridgestats.plots.style import COLOURS, DARK, MARKERS, legend, new_panels, require, shortened

if TYPE_CHECKING:
    from ridgestats.results.ridge import RidgeResults

NAMED_ROWS = 3


def plot_diagnostics(fit: "RidgeResults", ax: Any = None) -> Any:
    """Residuals against fitted values, normal quantiles and leverage; and Cook's distances.

    `ax` is four Axes, and so is the result. The rows of largest Cook's distance are named.

    Examples
    --------
    >>> rs.plots.plot_diagnostics(rs.ridge("TOTEMP ~ GNP + POP", longley, 1)).shape
    (2, 2)
    """
    require(fit, "influence", "plot_diagnostics")
    table = fit.influence()
    resid, leverage, cooks = (
        table[name].to_numpy() for name in ("student_resid", "leverage", "cooks_d")
    )
    ordered = np.sort(resid[np.isfinite(resid)])
    if not len(ordered):
        raise RidgeError(
            "Too few residual degrees of freedom are left to studentise. Use a larger lam."
        )
    panels = new_panels(ax, 2, 2, (8, 6.4))
    by_fitted, by_quantile, by_leverage, by_row = panels
    many = len(table) > 2000
    dots: dict[str, Any] = {
        "s": 4 if many else 13,
        "color": COLOURS[0],
        "alpha": 0.6,
        "linewidths": 0,
        "rasterized": many,
    }
    for panel, x, name in [
        (by_fitted, fit.fittedvalues, "Fitted value"),
        (by_leverage, leverage, "Leverage"),
    ]:
        panel.scatter(x, resid, **dots)
        panel.axhline(0, color=DARK, linewidth=0.6)
        panel.set(xlabel=name, ylabel="Studentised residual")
        panel.locator_params(axis="x", nbins=5)
    by_quantile.scatter(
        special.ndtri((np.arange(len(ordered)) + 0.5) / len(ordered)), ordered, **dots
    )
    by_quantile.axline((0, 0), slope=1, color=DARK, linewidth=0.6)
    by_quantile.set(xlabel="Normal quantile", ylabel="Studentised residual")
    by_row.vlines(np.arange(len(cooks)), 0, cooks, color=COLOURS[0], linewidth=0.8, rasterized=many)
    by_row.set(
        xlabel="Position among the rows used",
        ylabel="Cook's distance",
        ylim=(0, 1.08 * np.nanmax(cooks)),
    )
    worst = np.argsort(-np.nan_to_num(cooks))[:NAMED_ROWS]
    _name_rows(
        by_row,
        worst,
        cooks[worst],
        [
            shortened(f"Row {at}" if isinstance(at, int) else at)
            for at in table.index[worst].tolist()
        ],
    )
    return np.array(panels, dtype=object).reshape(2, 2)


def _name_rows(ax: Axes, rows: Any, heights: Any, labels: list[str]) -> None:
    """A legend names the rows, since labels among the stems would cross them."""
    marks = [
        ax.plot(row, height, MARKERS[at], color=COLOURS[at + 1], markersize=5)[0]
        for at, (row, height) in enumerate(zip(rows, heights, strict=True))
    ]
    legend(ax, marks, labels, 1 if max(map(len, labels)) > 14 else NAMED_ROWS)
