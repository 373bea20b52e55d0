"""`ridge()`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ridgestats.core.factorise.refinement import solve_refined
from ridgestats.core.factorise.routes import Problem, factorise
from ridgestats.core.inference.covariance import MODEL_BASED
from ridgestats.core.inference.sandwich import ROW_VARIANCES, single_cluster_columns
from ridgestats.core.tuning import equivalents, rules
from ridgestats.core.tuning.choice import Choice
from ridgestats.errors import RidgeError, check_choice, listing
from ridgestats.models.cautions import data_cautions
from ridgestats.models.folds import factorise_with_folds, fold_labels
from ridgestats.models.options import (
    CV,
    Cluster,
    Constraint,
    EffectiveDF,
    Equivalent,
    Fraction,
    Lam,
    PerTerm,
    read_lam,
    refuse_unsupported,
)
from ridgestats.models.per_term import fit_per_term
from ridgestats.models.prepare import DesignOptions, Prepared, prepare
from ridgestats.results.fit import Fit
from ridgestats.results.ridge import RidgeResults


def ridge(
    formula: str,
    data: Any,
    lam: Lam = "auto",
    *,
    weights: Any = None,
    standardize: bool = True,
    unpenalized: str | Sequence[str] = (),
    penalty: Mapping[str, float] | None = None,
    coding: str = "reference",
    cov_type: str | Cluster = "bayes",
    missing: str = "drop",
    **unsupported: Any,
) -> RidgeResults:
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
    weights : column name or array, optional
        Precision weights `w`, not normalised. A row of weight 0 is deleted.
    standardize : bool
        Whether `s` is each column's SD or 1. Coefficients are in the data's units either way.
    unpenalized : term or list of terms
        Terms with `f = 0`. The intercept is never penalised.
    penalty : mapping of term to float, optional
        Penalty factors `f` other than 1.
    coding : {"reference", "full"}
        "full" gives every level of a penalised factor a column, so that no level is special.
    cov_type : {"bayes", "integrated", "sampling", "HC0", "HC1", "HC2", "HC3"} or Cluster
        "integrated" allows for not knowing `lam` or the noise level, and suits scarce rows.
    missing : {"drop", "raise"}

    Returns
    -------
    RidgeResults

    Examples
    --------
    >>> fit = rs.ridge("y ~ x", {"x": [-1, -1, 1, 1], "y": [97, 99, 101, 103]}, lam=4)
    >>> fit.params.round(9).to_dict(), fit.edf
    ({'Intercept': 100.0, 'x': 1.0}, 1.5)
    """
    refuse_unsupported("rs.ridge", unsupported)
    rule = read_lam(lam, "rs.ridge", list(rules.NAMED_RULES), (CV, *_RULES, PerTerm))
    if not isinstance(cov_type, Cluster):
        check_choice(
            "cov_type",
            cov_type,
            [*MODEL_BASED, "integrated", *ROW_VARIANCES],
            " Or give rs.Cluster(groups).",
        )
    if cov_type == "integrated" and isinstance(rule, PerTerm):
        raise RidgeError(
            "cov_type='integrated' does not support lam=rs.PerTerm(): it averages over one lam. "
            "Use cov_type='bayes', or a rule that gives one lam."
        )
    clusters = cov_type.groups if isinstance(cov_type, Cluster) else None
    options = DesignOptions(weights, standardize, unpenalized, penalty, coding, missing)
    prepared = prepare(formula, data, options, {"folds": fold_labels(rule), "cluster": clusters})
    if isinstance(cov_type, Cluster) and len(prepared.learnt.groups.get("cluster", ())) < 2:
        raise RidgeError(
            "rs.Cluster needs at least two clusters. Give a column name or a label per row."
        )

    problem, choice, facts = _choose(prepared, rule)
    cautions = data_cautions(prepared, problem, choice)
    if isinstance(cov_type, Cluster):
        facts["within_cluster"], confined = _confined_terms(prepared, problem)
        cautions, cov_type = cautions + confined, "cluster"
    model = prepared.model(cov_type=cov_type, cautions=cautions, **facts)
    solution = solve_refined(problem, choice.lam)
    return RidgeResults._announced(
        Fit(model, problem.factorisation, solution, choice, prepared.fit_rows(problem))
    )


def _by_equivalent(rule: Equivalent, problem: Problem) -> Choice:
    name = equivalents.package_name(rule.package)
    has_offset = problem.rows.head(1).offset is not None
    per_lam = equivalents.per_lam(problem.factorisation, name, has_offset)
    return Choice(float(rule.value) / per_lam, f"{name} {rule.value:g}")


_RULES: dict[type, Callable[[Any, Problem], Choice]] = {
    Constraint: lambda rule, problem: rules.by_constraint(rule.t, problem),
    EffectiveDF: lambda rule, problem: rules.by_edf(rule.d, problem),
    Fraction: lambda rule, problem: rules.by_fraction(rule.r, problem),
    Equivalent: _by_equivalent,
}


def _choose(prepared: Prepared, rule: Any) -> tuple[Problem, Choice, dict[str, Any]]:
    if isinstance(rule, CV):
        problem, plan = factorise_with_folds(prepared, rule)
        return problem, _settled(problem, "cv", lambda: rules.by_folds(plan, problem)), {}
    problem = factorise(prepared.rows, prepared.penalty)
    if isinstance(rule, PerTerm):
        problem, facts = fit_per_term(prepared, problem, rule)
        return problem, Choice(1.0, "REML per term", rule="perterm"), facts
    if isinstance(rule, float):
        choice = Choice(rule, "fixed")
    elif isinstance(rule, np.ndarray):
        choice = _settled(problem, "grid", lambda: rules.by_gcv_on_grid(rule, problem))
    elif isinstance(rule, str):
        choice = _settled(problem, rule, lambda: rules.NAMED_RULES[rule](problem))
    else:
        choice = replace(_RULES[type(rule)](rule, problem), rule=type(rule).__name__.lower())
    return problem, choice, {}


def _settled(problem: Problem, name: str, search: Callable[[], Choice]) -> Choice:
    """The search's choice, unless `lam` has nothing to act on."""
    if not problem.spectrum.rank:
        return Choice(0.0, "nothing to penalise", rule="gcv" if name == "auto" else name)
    return search() if name == "auto" else replace(search(), rule=name)


def _confined_terms(prepared: Prepared, problem: Problem) -> tuple[list[int], tuple[str, ...]]:
    blueprint, columns = prepared.layout.blueprint, single_cluster_columns(problem.rows)
    caution = (
        f"Each of {listing((blueprint.names[at] for at in columns), 3)} occurs in one cluster "
        "only, so its cluster-robust error is far too small. Do not test these; the other terms' "
        "errors hold."
    )
    return np.unique(blueprint.term_of[columns]).tolist(), (caution,) * bool(len(columns))
