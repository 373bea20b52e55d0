"""`lasso()`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ridgestats.core.factorise.routes import factorise
from ridgestats.core.lasso.net import ElasticNet, lasso_by_folds
from ridgestats.core.tuning.choice import Choice
from ridgestats.errors import check_number, require_scikit_learn
from ridgestats.models.cautions import data_cautions
from ridgestats.models.folds import factorise_with_folds, fold_labels
from ridgestats.models.options import CV, Constraint, Lam, read_lam, refuse_unsupported
from ridgestats.models.prepare import DesignOptions, prepare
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
    penalty: Mapping[str, float] | None = None,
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
    share = check_number("l1_share", l1_share, 1)
    rule = read_lam(lam, "rs.lasso", ["cv"], (CV, Constraint))
    rule = CV(grid=rule) if isinstance(rule, np.ndarray) else rule
    options = DesignOptions(weights, standardize, unpenalized, penalty, coding, missing)
    prepared = prepare(formula, data, options, {"folds": fold_labels(rule)})

    if isinstance(rule, CV):
        problem, plan = factorise_with_folds(prepared, rule)
        choice = replace(lasso_by_folds(plan, problem, share), rule="cv")
    else:
        problem = factorise(prepared.rows, prepared.penalty)
        if isinstance(rule, Constraint):
            found = ElasticNet.of(problem.factorisation, share).lam_for_size(rule.t)
            choice = Choice(found, f"Constraint({rule.t:g})", rule="constraint")
        else:
            choice = Choice(rule, "fixed")
    model = prepared.model(cautions=data_cautions(prepared, problem, choice), l1_share=share)
    return LassoResults._solved(model, problem.factorisation, choice, prepared.fit_rows(problem))
