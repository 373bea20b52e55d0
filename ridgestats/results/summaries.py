"""Choose what each model's summary shows. The report layer formats it."""

import numbers
from typing import TYPE_CHECKING

import numpy as np

from ridgestats.arrays import Ints
from ridgestats.core.glm.families import FAMILIES
from ridgestats.errors import RidgeError, shown
from ridgestats.report.summary import Fact, Grid, Summary
from ridgestats.report.tables import fixed, number, significant
from ridgestats.results import notes
from ridgestats.results.fit import Fit

if TYPE_CHECKING:
    from ridgestats.results.base import Results
    from ridgestats.results.glm import GLMResults
    from ridgestats.results.lasso import LassoResults
    from ridgestats.results.ridge import RidgeResults

# Pearson's statistic over its df, beyond which Poisson errors are clearly too small.
OVERDISPERSED = 1.5
# GCV stands in for the leave-one-out error; beyond this ratio between them it is a poor guide.
DISAGREEING = 1.25


def ridge_summary(results: "RidgeResults", alpha: float, max_rows: int | None) -> Summary:
    fit, estimates = results._fit, results._estimates
    rows, names, cut = _rows_shown(fit, max_rows)
    before, after = results._conditioning
    right = [
        ("R-squared" + " (uncentered)" * (not results._centred), fixed(results.rsquared, 3)),
        ("Adj. R-squared", fixed(results.rsquared_adj, 3)),
        ("GCV", significant(results.gcv)),
        *_disagreeing_loo(results),
        ("Residual SD", significant(np.sqrt(results.scale))),
        ("Log-Likelihood", significant(results.llf, 5)),
        ("AIC", significant(results.aic, 5)),
        ("Cond. No. before", significant(before, 3)),
        ("Cond. No. after", significant(after, 3)),
    ]
    grids = [estimates.grid(names, alpha, rows), *_penalty_grids(results)]
    told = notes.scale_note(fit) + notes.interval_notes(fit, estimates.se, results.df_resid)
    left = [*_common_facts(results), ("Covariance Type", results.cov_type)]
    return Summary(
        "Ridge Regression Results", left, right, grids, told + notes.design_notes(fit) + cut
    )


def glm_summary(results: "GLMResults", alpha: float, max_rows: int | None) -> Summary:
    fit, estimates, family = results._fit, results._estimates, FAMILIES[results.family]
    rows, names, cut = _rows_shown(fit, max_rows)
    right = [
        ("Model Family", results.family.capitalize()),
        ("Link Function", family.link),
        ("Deviance", significant(results.deviance, 5)),
        ("Pearson chi2", significant(results.pearson_chi2, 5)),
        ("LOO mean deviance", significant(results.loo)),
        ("Log-Likelihood", significant(results.llf, 5)),
        ("AIC", significant(results.aic, 5)),
        ("Covariance Type", results.cov_type),
    ]
    response = fit.model.blueprint.response
    modelled = (
        f"the mean of {response}" if results.event is None else f"P({response} = {results.event})"
    )
    told = [f"The model is for {modelled}. exp(coef) is the {family.ratio}: see fit.ratios()."]
    told += notes.scale_note(fit) + notes.interval_notes(fit, estimates.se, results.df_resid)
    if fit.memo["separated"]:
        told.append(
            "The predictors give perfect separation of the outcome for some rows. The penalty "
            "alone keeps the coefficients finite, so their size depends on lam."
        )
    dispersion = results.pearson_chi2 / max(results.df_resid, 1)
    if results.family == "poisson" and dispersion > OVERDISPERSED:
        told.append(
            f"The counts are overdispersed (Pearson chi2 / df = {dispersion:.3g}), so the standard "
            "errors are too small, and AIC and REML choose too small a lam."
        )
    grids = [estimates.grid(names, alpha, rows)]
    told += notes.design_notes(fit) + cut
    return Summary(
        "Ridge Generalized Linear Model Results", _common_facts(results), right, grids, told
    )


def lasso_summary(results: "LassoResults", max_rows: int | None) -> Summary:
    fit = results._fit
    rows, names, cut = _rows_shown(fit, max_rows)
    params, factors, sd = fit.solution.params, fit.known.penalty.factors, fit.known.stats.sd
    right = [
        ("R-squared" + " (uncentered)" * (not results._centred), fixed(results.rsquared, 3)),
        ("Residual SS", significant(results.ssr, 5)),
        ("L1 share", f"{results.l1_share:g}"),
        ("Penalised columns", f"{np.count_nonzero(factors):,}"),
        ("Set to zero", f"{np.count_nonzero(factors) - len(results.nonzero):,}"),
    ]
    body = [
        [name, number(params[at]), number(params[at] * sd[at]) if sd[at] else "", ""]
        if params[at] or not factors[at]
        else [name, "0", "0", "zero"]
        for at, name in zip(rows, names, strict=True)
    ]
    told = [
        *notes.scale_note(fit),
        "There are no standard errors or p-values: the data chose the columns, which invalidates "
        "the usual ones. Of correlated columns, which one is kept is partly chance.",
    ]
    title = "Lasso" if results.l1_share == 1 else "Elastic Net"
    grids = [Grid(["", "coef", "standardized", ""], body)]
    told += notes.design_notes(fit) + cut
    return Summary(f"{title} Regression Results", _common_facts(results), right, grids, told)


def term_factors(fit: Fit) -> dict[str, float]:
    """The penalty factor of each penalised term."""
    blueprint, factors = fit.model.blueprint, fit.known.penalty.factors.tolist()
    return {blueprint.terms[at]: f for at, f in zip(blueprint.term_of, factors, strict=True) if f}


def _common_facts(results: "Results") -> list[Fact]:
    fit = results._fit
    return [
        ("Dep. Variable", str(fit.model.blueprint.response)),
        ("lam", significant(results.lam)),
        ("Chosen by", fit.choice.label),
        ("Effective Df", fixed(results.edf, 2)),
        ("Df Residuals", fixed(results.df_resid, 2)),
        ("No. Observations" + " (weighted)" * fit.model.weighted, f"{results.nobs:,}"),
        ("Rows dropped", f"{fit.model.tally.dropped + fit.model.tally.weightless:,}"),
    ]


def _disagreeing_loo(results: "RidgeResults") -> list[Fact]:
    gcv, loo = results.gcv, results._cheap_loo
    if loo is not None and (loo > DISAGREEING * gcv or gcv > DISAGREEING * loo):
        return [("LOO", significant(loo))]
    return []


def _penalty_grids(results: "RidgeResults") -> list[Grid]:
    model = results._fit.model
    if model.penalties is None:
        return []
    edf = np.bincount(
        model.penalty_groups, results._column_edf[results._fit.known.penalty.penalised]
    )
    lams = results.penalties.items()
    rows = [
        [name, significant(lam), fixed(df, 2)] for (name, lam), df in zip(lams, edf, strict=True)
    ]
    return [Grid(["Penalty on", "lam", "edf"], rows)]


def _rows_shown(fit: Fit, most: int | None) -> tuple[Ints, list[str], list[str]]:
    """The positions and names of the coefficients to show, and a note if that is not all."""
    names = fit.model.blueprint.names
    if most is not None and not (isinstance(most, numbers.Integral) and most > 0):
        raise RidgeError(f"max_rows must be a positive whole number, or None; got {shown(most)}.")
    if most is None or len(names) <= most:
        return np.arange(len(names)), names, []
    sizes = np.abs(fit.solution.params * fit.known.stats.sd[:-1])
    sizes[: int(fit.known.penalty.intercept)] = np.inf
    # A model this large is read for its leading coefficients, so show fewer than the limit.
    count = most if len(names) < 5 * most else min(most, 25 + most // 20)
    rows = np.sort(np.argsort(-sizes, kind="stable")[:count])
    note = (
        f"Shown: {count:,} of {len(names):,} coefficients, the largest when standardised. "
        "fit.tidy() and summary(max_rows=None) give all."
    )
    return rows, [names[at] for at in rows], [note]
