"""`ridge()`."""

from collections.abc import Mapping, Sequence
from typing import Any

from ridgestats.core.bounded.path import BoundedPath
from ridgestats.core.linear.path import RidgePath
from ridgestats.models.arguments import refuse_unsupported
from ridgestats.models.design import DesignOptions
from ridgestats.models.options import HAC, Cluster, Lam
from ridgestats.models.pipeline import Model, fit_model
from ridgestats.results.fits.ridge import RidgeResults


def ridge(
    formula: str,
    data: Any,
    lam: Lam = "auto",
    *,
    weights: Any = None,
    standardize: bool = True,
    unpenalized: str | Sequence[str] = (),
    penalty: Mapping[str, Any] | None = None,
    coding: str = "reference",
    cov_type: str | Cluster | HAC = "bayes",
    missing: str = "drop",
    prior: Mapping[str, Any] | None = None,
    bounds: Mapping[str, Any] | None = None,
    **unsupported: Any,
) -> RidgeResults | Any:
    """Fit a ridge regression: minimise `sum w (y - Xb)^2 + lam * sum f (s b)^2`.

    Parameters
    ----------
    formula : str
        As in R and patsy, such as `"log(y) ~ . - id"`. It is run as Python code.
    data : table, function or Dask DataFrame
        A pandas or polars frame, a pyarrow table or a dict of arrays; or a function that returns
        an iterator of them, for data beyond memory.
    lam : float, sequence, str or rule
        A penalty from 0 to `inf`; a grid to search by GCV; one of "auto", "gcv", "bayes", "loo",
        "cv", "reml", "aic", "aicc", "bic", "hkb", "lw"; or `CV`, `Constraint`, `EffectiveDF`,
        `Fraction`, `Equivalent` or `PerTerm`. "auto" is "gcv", or "bayes" if GCV has collapsed.
    weights : column name, array or Counts, optional
        Precision weights `w`, not normalised; or `Counts` of repeated rows.
        A row of weight 0 is deleted.
    standardize : bool
        Whether `s` is each column's SD or 1. Coefficients are in the data's units either way.
    unpenalized : term or list of terms
        Terms with `f = 0`. The intercept is never penalised.
    penalty : mapping of term to number, vector, matrix or Difference, optional
        Penalty factors `f` other than 1, or a structure in their place.
    coding : {"reference", "full"}
        "full" gives every level of a penalised factor a column, so that no level is special.
    cov_type : {"bayes", "integrated", "sampling", "HC0", "HC1", "HC2", "HC3"}, Cluster or HAC
        "integrated" allows for not knowing `lam` or the noise level, and suits scarce rows.
    missing : {"drop", "raise"}
    prior : mapping of coefficient or term to number or vector, optional
        What the coefficients shrink towards, in the data's units. It is 0 for the others.
    bounds : mapping of coefficient or term to (lower, upper), optional
        None is no bound, and "." is every penalised coefficient. Then `lam` is a number, a
        sequence or K-fold, and "auto" is "cv".

    Returns
    -------
    RidgeResults
        Or `MultiResults`, if the response is `cbind(a, b)` or a matrix.

    Examples
    --------
    >>> fit = rs.ridge("y ~ x", {"x": [-1, -1, 1, 1], "y": [97, 99, 101, 103]}, lam=4)
    >>> fit.params.round(9).to_dict(), fit.edf
    ({'Intercept': 100.0, 'x': 1.0}, 1.5)
    """
    refuse_unsupported("rs.ridge", unsupported)
    options = DesignOptions(
        weights, standardize, unpenalized, penalty, coding, missing, prior, bounds
    )
    model = (
        Model("rs.ridge", RidgePath)
        if bounds is None
        else Model("rs.ridge with bounds=", BoundedPath)
    )
    return fit_model(model, formula, data, lam, cov_type, options)
