"""Choose what each model's summary shows. `results` is the fit's public face."""

import numbers
from typing import Any

import numpy as np

from ridgestats.arrays import Floats, Ints
from ridgestats.errors import RidgeError, shown
from ridgestats.report.model import Grid
from ridgestats.report.summary import Summary
from ridgestats.report.tables import (
    coefficient_grid,
    facts,
    facts_grid,
    lasso_grid,
    penalty_grid,
    values_grid,
)
from ridgestats.results import notes
from ridgestats.state import FitState, MultiState

# Pearson's statistic over its df, beyond which a family's errors are clearly too small.
OVERDISPERSED = 1.5
# GCV stands in for the leave-one-out error; beyond this ratio between them it is a poor guide.
DISAGREEING = 1.25
MOST_SIDE_BY_SIDE = 6


def ridge_summary(fit: FitState, results: Any, alpha: float, max_rows: int | None) -> Summary:
    gcv, loo = results.gcv, fit.cheap_loo
    right = _rsquared(fit, results) | _read(results, "rsquared_adj gcv")
    if loo is not None and (loo > DISAGREEING * gcv or gcv > DISAGREEING * loo):
        right["loo"] = loo
    right |= {"sigma": np.sqrt(results.scale), **_read(results, "llf aic")}
    right |= dict(zip(["condition_before", "condition_after"], fit.conditioning, strict=True))
    rows, cut = _rows_shown(fit, max_rows)
    grids = [_coefficients(fit, rows, alpha)]
    if fit.spec.groups:
        edf = np.bincount(fit.spec.groups.of_columns, fit.column_edf[fit.design.penalty.penalised])
        grids.append(penalty_grid(penalty_lams(fit), edf))
    told = notes.scale_note(fit) + notes.interval_notes(fit) + notes.design_notes(fit) + cut
    left = facts(_common(fit) | _read(results, "cov_type"))
    return Summary("Ridge Regression Results", left, facts(right), grids, told)


def multi_summary(several: MultiState, results: Any, max_rows: int | None) -> Summary:
    first, names = several.fits[0], list(results)
    sizes = np.abs(results.params.to_numpy()) / [each.sd or 1 for each in several.data.responses]
    rows, cut = _rows_shown(first, max_rows, sizes.max(axis=1))
    listed = names[:max_rows]
    grids = [
        facts_grid(listed, [_in_brief(first, results[name]) for name in listed]),
        values_grid(results.params.iloc[rows, :MOST_SIDE_BY_SIDE]),
    ]
    told = notes.pooled(several, lambda fit: notes.scale_note(fit) + notes.design_notes(fit)) + cut
    if len(names) > min(len(listed), MOST_SIDE_BY_SIDE):
        told.append("Only the first responses are shown. fit.glance() and fit.params give all.")
    told.append(f"fit[{names[0]!r}].summary() gives one response's errors and tests.")
    left, right = facts({"responses": len(names)}), facts(_counts(first))
    return Summary("Ridge Regression Results", left, right, grids, told)


def _in_brief(like: FitState, results: Any) -> dict[str, Any]:
    chosen = {"lam": results.lam, "rule": results.selection.label, "edf": results.edf}
    return chosen | _rsquared(like, results) | {"gcv": results.gcv, "sigma": np.sqrt(results.scale)}


def glm_summary(fit: FitState, results: Any, alpha: float, max_rows: int | None) -> Summary:
    family, response = fit.path.family, fit.spec.blueprint.response
    right = {"family": results.family, "link": family.link}
    right |= _read(results, "deviance pearson_chi2") | {"loo_deviance": results.loo}
    right |= _read(results, "llf aic cov_type")
    modelled = f"the mean of {response}"
    if fit.spec.event is not None:
        modelled = f"P({response} = {fit.spec.event})"
    told = [f"The model is for {modelled}. exp(coef) is the {family.ratio}: see fit.ratios()."]
    told += notes.scale_note(fit) + notes.interval_notes(fit)
    if fit.solution.statistics["separated"]:
        told.append(
            "The predictors give perfect separation of the outcome for some rows. The penalty "
            "alone keeps the coefficients finite, so their size depends on lam."
        )
    dispersion = results.pearson_chi2 / max(fit.df_resid, 1)
    if family.may_be_overdispersed and dispersion > OVERDISPERSED:
        told.append(
            f"The counts are overdispersed (Pearson chi2 / df = {dispersion:.3g}), so the standard "
            "errors are too small, and AIC and REML choose too small a lam."
        )
    rows, cut = _rows_shown(fit, max_rows)
    title, grids = "Ridge Generalized Linear Model Results", [_coefficients(fit, rows, alpha)]
    told += notes.design_notes(fit) + cut
    return Summary(title, facts(_common(fit)), facts(right), grids, told)


def lasso_summary(fit: FitState, results: Any, max_rows: int | None) -> Summary:
    rows, cut = _rows_shown(fit, max_rows)
    params, penalised = fit.solution.params, fit.design.penalty.factors > 0
    zero = penalised & (params == 0)
    right = _rsquared(fit, results) | _read(results, "ssr l1_share")
    right |= {"penalised": int(penalised.sum()), "zero": int(zero.sum())}
    grid = lasso_grid(fit.names[rows], params[rows], fit.design.stats.sd[rows], zero[rows])
    told = [
        *notes.scale_note(fit),
        "There are no standard errors or p-values: the data chose the columns, which invalidates "
        "the usual ones. Of correlated columns, which one is kept is partly chance.",
        *notes.design_notes(fit),
        *cut,
    ]
    title = "Lasso" if results.l1_share == 1 else "Elastic Net"
    return Summary(f"{title} Regression Results", facts(_common(fit)), facts(right), [grid], told)


def penalty_lams(fit: FitState) -> dict[str, float]:
    """The `lam` of each penalised term, or of each of PerTerm's groups."""
    blueprint, penalty_factors = fit.spec.blueprint, fit.design.penalty.factors.tolist()
    pairs = zip(blueprint.term_of, penalty_factors, strict=True)
    found = (
        fit.spec.groups.lams if fit.spec.groups else {blueprint.terms[t]: f for t, f in pairs if f}
    )
    return {name: factor * fit.lam if factor < np.inf else factor for name, factor in found.items()}


def _read(results: Any, names: str) -> dict[str, Any]:
    return {name: getattr(results, name) for name in names.split()}


def _rsquared(fit: FitState, results: Any) -> dict[str, Any]:
    return {"rsquared" if fit.centred else "rsquared_uncentred": results.rsquared}


def _common(fit: FitState) -> dict[str, Any]:
    chosen = {"lam": fit.lam, "rule": fit.choice.label, "edf": fit.edf, "df_resid": fit.df_resid}
    return {"response": fit.spec.blueprint.response_name} | chosen | _counts(fit)


def _counts(fit: FitState) -> dict[str, Any]:
    tally, rows = fit.spec.tally, "nobs_weighted" if fit.spec.weighted else "nobs"
    return {rows: fit.design.spectrum.count, "dropped": tally.dropped + tally.weightless}


def _coefficients(fit: FitState, rows: Ints, alpha: float) -> Grid:
    found = fit.estimates
    return coefficient_grid(list(fit.names[rows]), found.table(alpha)[rows], found.letter, alpha)


def _rows_shown(
    fit: FitState, most: int | None, sizes: Floats | None = None
) -> tuple[Ints, list[str]]:
    """The positions of the coefficients to show, and a note if that is not all."""
    total = len(fit.names)
    if most is not None and not (isinstance(most, numbers.Integral) and most > 0):
        raise RidgeError(f"max_rows must be a positive whole number, or None; got {shown(most)}.")
    if most is None or total <= most:
        return np.arange(total), []
    sizes = np.abs(fit.solution.params if sizes is None else sizes) * fit.design.stats.sd
    sizes[: int(fit.design.penalty.intercept)] = np.inf
    # A model this large is read for its leading coefficients, so show fewer than the limit.
    count = most if total < 5 * most else min(most, 25 + most // 20)
    note = (
        f"Shown: {count:,} of {total:,} coefficients, the largest when standardised. "
        "fit.tidy() and summary(max_rows=None) give all."
    )
    return np.sort(np.argsort(-sizes, kind="stable")[:count]), [note]
