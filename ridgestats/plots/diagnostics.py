"""The panel of residuals and influence."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from ridgestats.plots.records import figures_of
from ridgestats.plots.style import COLOURS, DARK, MARKERS, figure, legend, new_panels, shortened

NAMED_ROWS = 3
_LABELS = {
    "fitted": "Fitted value",
    "quantile": "Normal quantile",
    "leverage": "Leverage",
    "position": "Position among the rows used",
    "student_resid": "Studentised residual",
    "cooks_d": "Cook's distance",
    "index": "Log hazard ratio",
    "martingale": "Martingale residual",
    "deviance": "Deviance residual",
    "displacement": "Likelihood displacement",
}


@figure
def plot_diagnostics(fit: Any, ax: Any = None) -> Any:
    """Residuals against fitted values, normal quantiles and leverage; and Cook's distances.

    Each panel marks the same rows: the one of largest residual, and those of largest Cook's
    distance. The curves are lowess
    smoothers. A GLM's fitted values are on the scale of its link. A Cox fit has martingale and
    deviance residuals, and each row's likelihood displacement in the place of Cook's distance.

    Parameters
    ----------
    fit
    ax : four Axes, optional
        Where to draw. By default, a new figure.

    Returns
    -------
    array of Axes
        The four panels.

    Examples
    --------
    >>> import ridgestats as rs
    >>> from statsmodels.datasets import longley
    >>> data = longley.load_pandas().data
    >>> rs.plots.plot_diagnostics(rs.ridge("TOTEMP ~ GNP + POP", data, 1)).shape
    (2, 2)
    """
    attribute = "ph_test" if hasattr(type(fit), "ph_test") else "influence"
    figures = figures_of(fit, attribute, "plot_diagnostics", "a ridge, GLM or Cox fit")
    table, pairs, smooths = figures.diagnostics()
    table = table.assign(position=np.arange(len(table)))
    panels, sizes = new_panels(ax, 2, 2, (8, 6.4)), table[pairs[-1][1]].to_numpy()
    named = np.argsort(-np.nan_to_num(sizes))[:NAMED_ROWS]
    outlier = np.argmax(np.nan_to_num(table[pairs[1][1]].abs().to_numpy()))
    if outlier not in named:
        named[-1] = outlier
    worst = table.iloc[named]
    many = len(table) > 2000
    dots: dict[str, Any] = {"s": 4 if many else 13, "color": COLOURS[0], "rasterized": many}
    dots |= {"alpha": 0.6, "linewidths": 0}
    for panel, (x, y) in zip(panels, pairs, strict=True):
        if x == "position":
            panel.vlines(table[x], 0, sizes, color=COLOURS[0], linewidth=0.8, rasterized=many)
            panel.set_ylim(0, 1.08 * np.nanmax(sizes) or 1)
        else:
            panel.scatter(table[x], table[y], **dots)
        panel.set(xlabel=_LABELS[x], ylabel=_LABELS[y])
        if x == "quantile":
            panel.axline((0, 0), slope=1, color=DARK, linewidth=0.6)
        if (x, y) in smooths:
            panel.axhline(0, color=DARK, linewidth=0.6)
            panel.plot(*smooths[x, y].T, color="black", linewidth=1.4)
            panel.locator_params(axis="x", nbins=5)
        _name_rows(panel, worst[x], worst[y])
    return np.array(panels, dtype=object).reshape(2, 2)


def _name_rows(ax: Axes, x: Any, y: Any) -> None:
    """A legend names the rows, since labels among the points would cross them."""
    marks = [
        ax.plot(*point, MARKERS[at], color=COLOURS[at + 1], markersize=5)[0]
        for at, point in enumerate(zip(x, y, strict=True))
    ]
    labels = [shortened(f"Row {at}" if isinstance(at, int) else at) for at in x.index.tolist()]
    legend(ax, marks, labels, 1 if max(map(len, labels)) > 14 else NAMED_ROWS)
