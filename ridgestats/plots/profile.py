"""Coefficients along the order of their columns."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ridgestats.arrays import Floats, numbers_in, places_of_equals
from ridgestats.errors import RidgeError, as_list, check_alpha, check_flag
from ridgestats.plots.names import line_labels
from ridgestats.plots.records import figures_of
from ridgestats.plots.style import COLOURS, DARK, GREY, MOST_PANELS, figure, literal, new_axes
from ridgestats.report.coefficients import chosen_rows, coefficient_table

# Beyond this many columns, such as markers, a line through them would be a blot.
MOST_JOINED = 3000


@figure
def plot_profile(
    fit: Any,
    terms: str | Sequence[str] | None = None,
    positions: Sequence[float] | None = None,
    alpha: float = 0.05,
    standardized: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Coefficients against their columns' positions, for spectra, lags and markers.

    Parameters
    ----------
    fit
    terms : coefficient or term, or a list of them, optional
        Or a selector, such as "starts_with('x_')". By default, those of the penalised terms that
        are not factors.
    positions : sequence of numbers, optional
        Such as wavelengths. By default, the last number in each name, if those run in order.
    alpha, standardized, ax

    Returns
    -------
    Axes

    Examples
    --------
    >>> import ridgestats as rs
    >>> from statsmodels.datasets import longley
    >>> data = longley.load_pandas().data
    >>> fit = rs.ridge("TOTEMP ~ GNP + POP + YEAR", data, 1)
    >>> rs.plots.plot_profile(fit).lines[-1].get_xdata().tolist()
    [1.0, 2.0, 3.0]
    """
    figures = figures_of(fit, "standardized_params", "plot_profile", "a fit from ridgestats")
    check_flag("standardized", standardized)
    table = coefficient_table(fit, check_alpha(alpha), standardized)
    if terms is None:
        table = table[~table["of_factor"]].drop("Intercept", errors="ignore")
        if (penalised := table.index.isin(figures.penalised_names())).any():
            table = table[penalised]
    else:
        table = table.loc[list(chosen_rows(figures.selected(terms), list(table.index)))]
    x = (
        _numbered(list(table.index))
        if positions is None
        else pd.Series(as_list(positions)).to_numpy()
    )
    if x.shape != (len(table),) or x.dtype.kind not in "iuf" or not len(table):
        raise RidgeError(
            f"plot_profile has {len(table):,} coefficients to draw, and needs one number for each "
            "in positions=. Choose them with terms=."
        )
    ax, order, height = new_axes(ax), np.argsort(x, kind="stable"), "Coefficient"
    x, table = x[order], table.iloc[order]
    ax.axhline(0, color=DARK, linewidth=0.6)
    blocks = places_of_equals(table["term"])
    are_apart = positions is None and 1 < len(blocks) <= MOST_PANELS and len(x) >= 2 * len(blocks)
    for at in blocks if are_apart else [list(range(len(x)))]:
        _draw(ax, x[at], table.iloc[at], len(x))
    if len(x) <= MOST_JOINED and table["lower"].notna().any():
        height += f", {100 * (1 - alpha):g}% band"
    ax.set_ylabel(f"Standardised {height.lower()}" if standardized else height)
    if are_apart:
        names = line_labels([table["term"].iloc[at[0]] for at in blocks], {})
        ax.set_xticks([x[at].mean() for at in blocks], names, size="small", **literal(names))
        for at in blocks[1:]:
            ax.axvline(x[at[0] - 1 : at[0] + 1].mean(), color=GREY, linewidth=0.6)
    else:
        ax.set_xlabel("Position")
        ax.locator_params("x", integer=not np.any(x % 1))
    return ax


def _draw(ax: Axes, x: Floats, table: pd.DataFrame, total: int) -> None:
    if total > MOST_JOINED:
        ax.plot(x, table["estimate"], ".", color=COLOURS[0], ms=2, alpha=0.6, rasterized=True)
        return
    if table["lower"].notna().any():
        ax.fill_between(x, table["lower"], table["upper"], color=COLOURS[0], alpha=0.16, lw=0)
    marker = "o" if total < 40 else ""
    ax.plot(x, table["estimate"], color=COLOURS[0], linewidth=1.4, marker=marker, ms=3.5)


def _numbered(names: list[str]) -> Floats:
    numbers = numbers_in(names)
    steps = np.diff(numbers)
    return numbers if np.all(steps > 0) or np.all(steps < 0) else np.arange(1.0, len(names) + 1)
