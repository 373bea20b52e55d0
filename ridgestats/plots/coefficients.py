"""Coefficients with their intervals, for one fit or several."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ridgestats.errors import RidgeError, check_alpha
from ridgestats.plots.style import COLOURS, DARK, MARKERS, legend, literal, new_axes, shortened
from ridgestats.report.comparison import chosen_rows, first_spellings

MOST_ROWS = 25


def plot_coefficients(
    fits: Any,
    rows: Sequence[str] | Mapping[str, str] | None = None,
    alpha: float = 0.05,
    standardized: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Each coefficient as a point with its interval. A lasso has points alone, hollow where 0.

    Parameters
    ----------
    fits : fit, or mapping of name to fit
        Ridge, lasso, GLM or statsmodels results.
    rows : list of coefficients, or mapping of coefficient to label, optional
        By default the 25 largest, without the intercept.
    alpha : float
    standardized : bool
        Whether to multiply each coefficient by its column's SD.
    ax : Axes, optional

    Examples
    --------
    >>> fit = rs.ridge("TOTEMP ~ GNP + POP", longley, 1)
    >>> ax = rs.plots.plot_coefficients({"OLS": fit.with_lam(0), "Ridge": fit})
    >>> [label.get_text() for label in ax.get_yticklabels()]
    ['GNP', 'POP']
    """
    named = fits if isinstance(fits, Mapping) else {"": fits}
    tables = [_table(fit, check_alpha(alpha), standardized) for fit in named.values()]
    spellings = first_spellings(tables)
    tables = [table.rename(index=spellings) for table in tables]
    sizes = pd.concat([table["estimate"].abs() for table in tables], axis=1).max(axis=1)
    predictors = sizes.drop("Intercept", errors="ignore")
    largest = predictors.index[predictors.index.isin(predictors.nlargest(MOST_ROWS).index)]
    labels = chosen_rows(list(largest) if rows is None else rows, list(sizes.index))
    if not labels:
        raise RidgeError("There is no coefficient to draw but the intercept.")
    ax = new_axes(ax, (6.6, 1.3 + len(labels) * (0.16 + 0.08 * len(tables))))
    ax.axvline(0, color=DARK, linewidth=0.6)
    handles = []
    for at, whole in enumerate(tables):
        table, colour = whole.reindex(list(labels)), COLOURS[at % len(COLOURS)]
        places = np.arange(len(labels)) + 0.7 * ((at + 0.5) / len(tables) - 0.5)
        ax.hlines(places, table["lower"], table["upper"], color=colour, linewidth=1.3)
        marker: dict[str, Any] = {"marker": MARKERS[at % len(MARKERS)], "markersize": 4.5}
        marker |= {"color": colour, "linestyle": ""}
        zero = table["estimate"] == 0
        handles += ax.plot(table["estimate"][~zero], places[~zero], **marker)
        ax.plot(table["estimate"][zero], places[zero], markerfacecolor="white", **marker)
    texts = [shortened(label) for label in labels.values()]
    ax.set_yticks(range(len(texts)), texts, **literal(texts))
    ax.set_ylim(len(texts) - 0.4, -0.6)
    title = "Standardised coefficient" if standardized else "Coefficient"
    if any(table["lower"].notna().any() for table in tables):
        title += f", {100 * (1 - alpha):g}% interval"
    if rows is None and len(predictors) > len(labels):
        title += f" ({len(labels)} largest of {len(predictors):,})"
    ax.set_xlabel(title)
    if isinstance(fits, Mapping):
        legend(ax, handles, [str(name) for name in fits], 4)
    return ax


def _table(fit: Any, alpha: float, standardized: bool) -> pd.DataFrame:
    if not isinstance(getattr(fit, "params", None), pd.Series):
        raise RidgeError(
            f"plot_coefficients needs fits with named coefficients; got {type(fit).__name__}."
        )
    ends = np.asarray(fit.conf_int(alpha)).T if hasattr(fit, "conf_int") else (np.nan, np.nan)
    table = pd.DataFrame({"estimate": fit.params, "lower": ends[0], "upper": ends[1]})
    if not standardized:
        return table
    if hasattr(fit, "__figures__"):
        return table.mul(fit.__figures__().column_sd, axis=0)
    from statsmodels.stats.weightstats import DescrStatsW

    weights = fit.model.weights if type(fit.model).__name__ == "WLS" else None
    return table.mul(DescrStatsW(fit.model.exog, weights).std, axis=0)
