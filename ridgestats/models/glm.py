"""`ridge_glm()`."""

from collections.abc import Mapping, Sequence
from typing import Any

from ridgestats.core.glm.table import FAMILIES
from ridgestats.errors import check_choice
from ridgestats.models.arguments import refuse_unsupported
from ridgestats.models.design import DesignOptions
from ridgestats.models.options import Lam
from ridgestats.models.pipeline import Model, fit_model
from ridgestats.results.glm import GLMResults


def ridge_glm(
    formula: str,
    data: Any,
    lam: Lam = "loo",
    *,
    family: str,
    weights: Any = None,
    standardize: bool = True,
    unpenalized: str | Sequence[str] = (),
    penalty: Mapping[str, Any] | None = None,
    coding: str = "reference",
    cov_type: str = "bayes",
    missing: str = "drop",
    prior: Mapping[str, Any] | None = None,
    **unsupported: Any,
) -> GLMResults:
    """Fit a logistic or Poisson ridge model: minimise `deviance + lam * sum f (s b)^2`.

    Parameters
    ----------
    formula, weights, standardize, unpenalized, penalty, coding, missing, prior
        As for `ridge`. Give an exposure as `offset(log(exposure))` in the formula.
    data : table
        It must be in memory.
    lam : float, sequence, {"loo", "cv", "aic", "reml"} or CV
        "loo" is the one-step approximation to leave-one-out deviance; it also searches a sequence.
    family : {"binomial", "poisson"}
        A binomial response is bool, 0/1 or text with two levels, of which the last is modelled.
    cov_type : {"bayes", "sampling"}

    Returns
    -------
    GLMResults

    Examples
    --------
    >>> data = {"dose": [1, 2, 3, 4, 5, 6], "ill": ["no", "no", "yes", "no", "yes", "yes"]}
    >>> fit = rs.ridge_glm("ill ~ dose", data, lam=1, family="binomial")
    >>> fit.event, fit.predict({"dose": [3.5]}).round(9).tolist()
    ('yes', [0.5])
    """
    refuse_unsupported("rs.ridge_glm", unsupported)
    given = family if isinstance(family, str) else type(family).__name__
    check_choice("family", given, FAMILIES, " Give its name as a string.")
    check, takes_text = FAMILIES[family].check, FAMILIES[family].takes_text
    model = Model("rs.ridge_glm", "glm", {"family": family}, check, takes_text)
    options = DesignOptions(weights, standardize, unpenalized, penalty, coding, missing, prior)
    return GLMResults(fit_model(model, formula, data, lam, cov_type, options))
