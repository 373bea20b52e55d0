"""`compare()`."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ridgestats.core.inference.table import COVARIANCE_TYPES
from ridgestats.errors import RidgeError, shown
from ridgestats.report.comparison import COMPARED, FitColumn, comparison
from ridgestats.report.summary import Summary
from ridgestats.results.inference import InferenceResults


def compare(
    fits: Mapping[str, Any],
    *,
    rows: Sequence[str] | Mapping[str, str] | None = None,
    digits: int = 3,
) -> Summary:
    """Set fits side by side, with standard errors in brackets.

    Parameters
    ----------
    fits : mapping of heading to fit
        Ridge, lasso, GLM or statsmodels results.
    rows : list of coefficients, or mapping of coefficient to label, optional
        Which to show, in what order, and under what names. By default, all.
    digits : int
        Significant figures.

    Returns
    -------
    Summary

    Examples
    --------
    >>> fit = rs.ridge("TOTEMP ~ GNP + POP", longley, lam=1)
    >>> rs.compare({"OLS": fit.with_lam(0), "Ridge": fit}).as_markdown().split("\\n")[0]
    '|  | OLS | Ridge |'
    """
    labelled = isinstance(fits, Mapping) and all(
        hasattr(getattr(f, "params", 0), "items") for f in fits.values()
    )
    if not labelled or not fits:
        raise RidgeError(
            "compare() takes a dict of fits with named coefficients, as {'OLS': a, 'Ridge': b}; "
            f"got {shown(fits)}."
        )
    if not isinstance(digits, numbers.Integral) or not 1 <= digits <= 17:
        raise RidgeError(f"digits must be a whole number from 1 to 17; got {shown(digits)}.")
    return comparison({str(heading): _column(fit) for heading, fit in fits.items()}, rows, digits)


def _column(fit: Any) -> FitColumn:
    """A fit of ours or of statsmodels', by the names that they share."""
    statistics = {name: getattr(fit, name, None) for name in COMPARED}
    if statistics["edf"] is None and hasattr(fit, "df_resid"):
        statistics["edf"] = fit.nobs - fit.df_resid
    errors, caveat = getattr(fit, "bse", None), None
    if errors is None or errors.isna().all():
        caveat = "none"
    elif isinstance(fit, InferenceResults) and 0 < fit.lam < np.inf:
        caveat = COVARIANCE_TYPES[fit.cov_type].caveat
    response = getattr(getattr(fit, "model", None), "endog_names", "")
    return FitColumn(fit.params, {} if errors is None else errors, statistics, caveat, response)
