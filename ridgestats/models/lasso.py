"""`lasso()`."""

from collections.abc import Mapping, Sequence
from typing import Any

from ridgestats.errors import check_number, require_scikit_learn
from ridgestats.models.arguments import refuse_unsupported
from ridgestats.models.design import DesignOptions
from ridgestats.models.options import Lam
from ridgestats.models.pipeline import Model, fit_model
from ridgestats.results.lasso import LassoResults


def lasso(
    formula: str,
    data: Any,
    lam: Lam = "cv",
    *,
    l1_share: float = 1.0,
    weights: Any = None,
    standardize: bool = True,
    unpenalized: str | Sequence[str] = (),
    penalty: Mapping[str, Any] | None = None,
    coding: str = "reference",
    missing: str = "drop",
    **unsupported: Any,
) -> LassoResults:
    """Fit a lasso or elastic net. It needs scikit-learn.

    It minimises `RSS + lam * sum f (l1_share * |s b| + (1 - l1_share) * (s b)^2)`.

    Parameters
    ----------
    formula, data, weights, standardize, unpenalized, penalty, coding, missing
        As for `ridge`.
    lam : float, sequence, "cv", CV or Constraint
        A sequence is searched by 10-fold cross-validation. `Constraint(t)` bounds the sum above.
    l1_share : float
        1 is the lasso and 0 is ridge. It is not scikit-learn's `l1_ratio`.

    Returns
    -------
    LassoResults

    Examples
    --------
    >>> fit = rs.lasso("TOTEMP ~ GNP + UNEMP + ARMED + POP", longley, lam=20_000)
    >>> fit.nonzero
    ['GNP']
    """
    refuse_unsupported("rs.lasso", unsupported)
    require_scikit_learn("rs.lasso")
    model = Model("rs.lasso", "lasso", {"l1_share": check_number("l1_share", l1_share, 1)})
    options = DesignOptions(weights, standardize, unpenalized, penalty, coding, missing)
    return LassoResults(fit_model(model, formula, data, lam, None, options))
