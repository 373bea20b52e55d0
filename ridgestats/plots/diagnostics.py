"""The panel of residuals and influence."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from ridgestats.plots.records import figures_of
from ridgestats.plots.style import COLOURS, DARK, MARKERS, legend, new_panels, shortened

NAMED_ROWS = 3


def plot_diagnostics(fit: Any, ax: Any = None) -> Any:
    """Residuals against fitted values, normal quantiles and leverage; and Cook's distances.

    `ax` is four Axes, and so is the result. The rows of largest Cook's distance are named.

    Examples
    --------
    >>> rs.plots.plot_diagnostics(rs.ridge("TOTEMP ~ GNP + POP", longley, 1)).shape
    (2, 2)
    """
    table, ordered, quantiles = figures_of(fit, "influence", "plot_diagnostics").diagnostics()
    resid, cooks = table["student_resid"].to_numpy(), table["cooks_d"].to_numpy()
    panels = new_panels(ax, 2, 2, (8, 6.4))
    by_fitted, by_quantile, by_leverage, by_row = panels
    many = len(table) > 2000
    dots: dict[str, Any] = {"s": 4 if many else 13, "color": COLOURS[0], "rasterized": many}
    dots |= {"alpha": 0.6, "linewidths": 0}
    against = {"Fitted value": table["fitted"], "Leverage": table["leverage"]}
    for panel, (name, x) in zip([by_fitted, by_leverage], against.items(), strict=True):
        panel.scatter(x, resid, **dots)
        panel.axhline(0, color=DARK, linewidth=0.6)
        panel.set(xlabel=name, ylabel="Studentised residual")
        panel.locator_params(axis="x", nbins=5)
    by_quantile.scatter(quantiles, ordered, **dots)
    by_quantile.axline((0, 0), slope=1, color=DARK, linewidth=0.6)
    by_quantile.set(xlabel="Normal quantile", ylabel="Studentised residual")
    by_row.vlines(np.arange(len(cooks)), 0, cooks, color=COLOURS[0], linewidth=0.8, rasterized=many)
    by_row.set(xlabel="Position among the rows used", ylabel="Cook's distance")
    by_row.set_ylim(0, 1.08 * np.nanmax(cooks))
    worst = np.argsort(-np.nan_to_num(cooks))[:NAMED_ROWS]
    names = [f"Row {at}" if isinstance(at, int) else at for at in table.index[worst].tolist()]
    _name_rows(by_row, worst, cooks[worst], list(map(shortened, names)))
    return np.array(panels, dtype=object).reshape(2, 2)


def _name_rows(ax: Axes, rows: Any, heights: Any, labels: list[str]) -> None:
    """A legend names the rows, since labels among the stems would cross them."""
    marks = [
        ax.plot(row, height, MARKERS[at], color=COLOURS[at + 1], markersize=5)[0]
        for at, (row, height) in enumerate(zip(rows, heights, strict=True))
    ]
    legend(ax, marks, labels, 1 if max(map(len, labels)) > 14 else NAMED_ROWS)
