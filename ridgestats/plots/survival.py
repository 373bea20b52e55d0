"""Survival curves."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from ridgestats.errors import RidgeError, as_list, shown
from ridgestats.plots.records import figures_of
from ridgestats.plots.style import (
    COLOURS,
    figure,
    legend,
    legend_columns,
    line_style,
    new_axes,
    shortened,
)

MOST_CURVES = len(COLOURS)


@figure
def plot_survival(
    fit: Any,
    new: Any,
    *,
    labels: Sequence[str] | None = None,
    unseen: str = "raise",
    ax: Axes | None = None,
) -> Axes:
    """A Cox fit's survival curves.

    Parameters
    ----------
    fit : CoxResults
        The model.
    new : table
        A row for each curve.
    labels : sequence of str, optional
        One for each curve. By default, the values in which the rows differ.
    unseen, ax

    Returns
    -------
    Axes
        Those that it drew on.

    Examples
    --------
    >>> import ridgestats as rs
    >>> data = {"time": [1, 2, 3], "died": [1, 1, 1], "x": [1, 0, 1]}
    >>> fit = rs.ridge_cox("Surv(time, died) ~ x", data, 1)
    >>> len(rs.plots.plot_survival(fit, {"x": [0, 1]}).lines)
    2
    """
    figures = figures_of(fit, "survival", "plot_survival", "a fit from rs.ridge_cox")
    curves, names = figures.survival(new, unseen, MOST_CURVES)
    texts = names if labels is None else list(map(str, as_list(labels)))
    if len(texts) != len(names):
        raise RidgeError(f"labels must have one text for each row of new; got {shown(labels)}.")
    each = [curves.iloc[:, at].dropna() for at in range(len(names))]
    return draw_curves(each, texts, "Predicted survival", ax)


@figure
def draw_curves(
    curves: Sequence[pd.Series], names: Sequence[str], height: str, ax: Axes | None
) -> Axes:
    ax, handles = new_axes(ax), []
    for at, curve in enumerate(curves):
        handles += ax.step(curve.index, curve, where="post", linewidth=1.7, **line_style(at))
    ax.set(xlabel="Time", ylabel=height, ylim=(0, 1.02), xlim=(0, None))
    if any(names):
        texts = list(map(shortened, names))
        legend(ax, handles, texts, legend_columns(texts))
    return ax
