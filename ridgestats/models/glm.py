"""`ridge_glm()`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ridgestats.core.glm import criteria as glm_rules
from ridgestats.core.glm import design as glm_design
from ridgestats.core.glm import path as glm_path
from ridgestats.core.glm.families import FAMILIES
from ridgestats.core.glm.irls import Glm
from ridgestats.core.inference.covariance import MODEL_BASED
from ridgestats.core.rows.blocks import Block
from ridgestats.core.tuning.choice import Choice
from ridgestats.design.blueprint import Blueprint
from ridgestats.design.data.sources import is_chunked
from ridgestats.errors import RidgeError, check_choice, listing, shown
from ridgestats.models.cautions import data_cautions
from ridgestats.models.folds import fold_labels, plan_folds
from ridgestats.models.options import CV, Lam, read_lam, refuse_unsupported
from ridgestats.models.prepare import DesignOptions, Prepared, prepare
from ridgestats.results.glm import GLMResults

# A count that arithmetic made may be this far from whole, relative to its size.
WHOLE = 1e-9


def ridge_glm(
    formula: str,
    data: Any,
    lam: Lam = "loo",
    *,
    family: str,
    weights: Any = None,
    standardize: bool = True,
    unpenalized: str | Sequence[str] = (),
    penalty: Mapping[str, float] | None = None,
    coding: str = "reference",
    cov_type: str = "bayes",
    missing: str = "drop",
    **unsupported: Any,
) -> GLMResults:
    """Fit a logistic or Poisson ridge model: minimise `deviance + lam * sum f (s b)^2`.

    Parameters
    ----------
    formula, weights, standardize, unpenalized, penalty, coding, missing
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
    check_choice(
        "family",
        family if isinstance(family, str) else type(family).__name__,
        FAMILIES,
        " Give its name as a string.",
    )
    if not isinstance(cov_type, str) or cov_type not in MODEL_BASED:
        raise RidgeError(
            f"rs.ridge_glm does not support cov_type={shown(cov_type)}. Use 'bayes' or 'sampling'."
        )
    if is_chunked(data):
        raise RidgeError("rs.ridge_glm does not support data in chunks or in Dask. Pass one frame.")
    rule = read_lam(lam, "rs.ridge_glm", [*glm_rules.CRITERIA, "cv"], (CV,))
    options = DesignOptions(weights, standardize, unpenalized, penalty, coding, missing)
    prepared = prepare(formula, data, options, {"folds": fold_labels(rule)}, family == "binomial")

    block = prepared.rows.head(1)
    event = _RESPONSE_CHECKS[family](prepared.layout.blueprint, block)
    problem = glm_design.prior_problem(block, prepared.penalty)
    path = glm_path.Path(Glm.of(problem, block, FAMILIES[family]))
    choice = _choose(prepared, block, path, rule)
    model = prepared.model(
        cautions=data_cautions(prepared, problem, choice),
        cov_type=cov_type,
        family=family,
        event=event,
    )
    return GLMResults._solved(model, path, choice, prepared.fit_rows(problem))


def _choose(prepared: Prepared, block: Block, path: glm_path.Path, rule: Any) -> Choice:
    if isinstance(rule, float):
        return Choice(rule, "fixed")
    name = "cv" if isinstance(rule, CV) else rule if isinstance(rule, str) else "grid"
    if not path.glm.precision.any():
        return Choice(0.0, "nothing to penalise", rule=name)
    if isinstance(rule, CV):
        plan = plan_folds(prepared, rule)
        choice = plan.choose(
            glm_rules.GlmFolds(path.glm, block, plan.splits),
            path.scan(),
            "mean deviance",
            path.refine,
        )
    else:
        choice = (
            glm_rules.choose(path, "loo", rule) if name == "grid" else glm_rules.choose(path, rule)
        )
    return replace(path.bounded(choice), rule=name)


def _binary(blueprint: Blueprint, block: Block) -> Any:
    """The level that is modelled."""
    levels = blueprint.response_levels or np.unique(block.y).tolist()
    if len(levels) != 2 or (blueprint.response_levels is None and levels != [0, 1]):
        raise RidgeError(
            f"A binomial response must be bool, 0/1 or text with two levels, both present; "
            f"{blueprint.response} holds {listing(levels, 3)}. Recode it, as I(y == 'yes') does. "
            "For proportions, give successes and failures a row each, with their counts as "
            "weights."
        )
    return levels[1] if blueprint.response_levels else 1


def _counts(blueprint: Blueprint, block: Block) -> None:
    odd = block.y[(block.y < 0) | (np.abs(block.y - np.round(block.y)) > WHOLE * block.y)]
    if len(odd):
        raise RidgeError(
            f"A Poisson response must be whole counts that are not negative; {blueprint.response} "
            f"holds {odd[0]:g}. For a rate, model the count and add offset(log(exposure))."
        )


_RESPONSE_CHECKS = {"binomial": _binary, "poisson": _counts}
