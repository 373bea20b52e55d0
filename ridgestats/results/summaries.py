"""What each model's summary shows.

A summary has a header of facts in two columns, then grids, then notes. The `left` column says what
was fitted, and the `right` how well. Facts are gathered in order, under the keys by which
`report/tables.py` labels and formats them.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ridgestats.arrays import Floats
from ridgestats.core.cox.curves import Baseline
from ridgestats.core.cox.model import CoxModel
from ridgestats.core.glm.model import GlmModel, LinearModel, family_at
from ridgestats.core.inference.path import HasErrors, SolvesForErrors
from ridgestats.core.inference.statements import Estimates
from ridgestats.core.multinomial.path import MultinomialModel
from ridgestats.core.tuning.path import Feature
from ridgestats.errors import check_max_rows
from ridgestats.notes import Note
from ridgestats.report.model import Grid
from ridgestats.report.summary import Summary
from ridgestats.report.tables import (
    MOST_SIDE_BY_SIDE,
    Shortened,
    coefficient_grid,
    correlation_grid,
    facts,
    facts_grid,
    lasso_grid,
    penalty_grid,
    shortened_rows,
    values_grid,
    variance_grid,
    with_bounds_marked,
    with_folded,
)
from ridgestats.results import notes, statistics
from ridgestats.results.notes.of_covariance import debiased, few_units
from ridgestats.results.random import correlations_of
from ridgestats.results.statistics import values_of
from ridgestats.state.fit import FitState, MultiState

# GCV stands in for the leave-one-out error; beyond this ratio between them it is a poor guide.
DISAGREEING = 1.25


def with_errors(fit: FitState, alpha: float, max_rows: int | None) -> Summary:
    """The summary of a fit whose model has errors and tests."""
    by_model = {
        LinearModel: _linear_summary,
        GlmModel: _glm_summary,
        CoxModel: _cox_summary,
        MultinomialModel: _multinomial_summary,
    }
    summarise = by_model[type(fit.path.model)]
    return summarise(fit, alpha, max_rows)


def without_errors(fit: FitState, max_rows: int | None) -> Summary:
    """The summary of a fit that has no covariance."""
    return _lasso_summary(fit, max_rows) if fit.is_lasso else _plain_summary(fit, max_rows)


def multi_summary(several: MultiState, results: Any, max_rows: int | None) -> Summary:
    """The summary of several responses: a line on each, and their coefficients side by side.

    `results` are the `MultiResults` of the same fits.
    """
    names = list(results)
    params = results.params
    widest = max(several.with_residuals.fits, key=lambda fit: len(fit.names))
    params = params.loc[widest.names]
    # A coefficient's size is its largest for any response, in that response's SDs.
    response_sds = [fit.factorised.response.sd or 1 for fit in several.fits]
    sizes = (params.abs() / response_sds).max(axis=1).to_numpy()
    rows, omissions = rows_shown(widest, max_rows, sizes)

    shares_rows = isinstance(results.nobs, int)
    listed_names = names[:max_rows]
    lines = [_response_line(fit, shares_rows) for fit in several.fits[:max_rows]]
    coefficients = values_grid(params.iloc[rows.kept, :MOST_SIDE_BY_SIDE])
    grids = [facts_grid(listed_names, lines), with_folded(coefficients, rows)]

    footnotes = notes.pooled(several, notes.of_summary) + omissions
    if len(names) > min(len(listed_names), MOST_SIDE_BY_SIDE):
        footnotes.append(
            Note("Only the first responses are shown.", "fit.glance() and fit.params give all.")
        )
    advice = f"fit[{names[0]!r}].summary() gives one response's errors and tests."
    footnotes.append(Note("", advice))
    left = {"responses": len(names)} | _scaling(widest)
    right = _counts(widest) if shares_rows else {}
    return Summary("Ridge Regression Results", facts(left), facts(right), grids, footnotes)


def penalty_lams(fit: FitState) -> dict[str, float]:
    """The `lam` of each penalised term, or of each of PerTerm's groups."""
    if fit.spec.groups:
        # The fit's own `lam` multiplies the groups'. One that was dropped stays so, even at 0.
        return {
            name: lam * fit.lam if lam < np.inf else lam
            for name, lam in fit.spec.groups.lams.items()
        }
    blueprint = fit.spec.blueprint
    shrunk_terms = np.unique(blueprint.term_of[fit.penalty.shrunk]).tolist()
    lams = fit.term_lams.tolist()
    return {blueprint.terms[at]: lams[at] for at in shrunk_terms}


def goodness(fit: FitState) -> dict[str, Any]:
    """The facts that say how good any fit is, which a summary has on its right."""
    model = fit.path.model
    if fit.is_lasso:
        return _lasso_statistics(fit)
    if isinstance(model, CoxModel):
        return _cox_statistics(fit)
    if isinstance(model, MultinomialModel):
        return _multinomial_statistics(fit)
    if isinstance(model, GlmModel):
        return _glm_statistics(fit)
    if fit.spec.covariance is None:
        return _brief_linear_statistics(fit)
    return _linear_statistics(fit)


def _linear_summary(fit: FitState, alpha: float, max_rows: int | None) -> Summary:
    """The summary of a linear ridge fit."""
    right = goodness(fit)
    if fit.spec.covariance is None:
        return _iterative_summary(fit, alpha, max_rows, right)
    rows, omissions = rows_shown(fit, max_rows)
    grids = _grids(fit, rows, alpha)
    footnotes = _footnotes(fit, alpha) + omissions
    left = _description(fit) | values_of(fit, statistics.cov_type) | _df_of_tests(fit)
    return Summary("Ridge Regression Results", facts(left), facts(right), grids, footnotes)


def _glm_summary(fit: FitState, alpha: float, max_rows: int | None) -> Summary:
    """The summary of a generalised linear ridge fit."""
    right = goodness(fit)
    if fit.spec.covariance is None:
        return _iterative_summary(fit, alpha, max_rows, right)
    rows, omissions = rows_shown(fit, max_rows)
    grids = _grids(fit, rows, alpha)
    left = _description(fit)
    footnotes = _footnotes(fit, alpha) + omissions
    title = "Ridge Generalized Linear Model Results"
    return Summary(title, facts(left), facts(right), grids, footnotes)


def _cox_summary(fit: FitState, alpha: float, max_rows: int | None) -> Summary:
    """The summary of a Cox ridge fit."""
    right = goodness(fit)
    rows, omissions = rows_shown(fit, max_rows)
    footnotes = _footnotes(fit, alpha) + omissions
    left = _description(fit)
    del left["df_resid"]
    grids = _grids(fit, rows, alpha)
    if not grids:
        fact = "The model has only an offset, so it estimates only the baseline hazard."
        footnotes = [Note(fact, "fit.validate() scores it."), *notes.of_summary(fit)]
    return Summary("Ridge Cox Regression Results", facts(left), facts(right), grids, footnotes)


def _multinomial_summary(fit: FitState, alpha: float, max_rows: int | None) -> Summary:
    """The summary of a multinomial ridge fit, with a grid of coefficients for each class."""
    classes = fit.spec.blueprint.classes
    estimates = fit.estimates
    sizes = np.abs(fit.params).max(axis=1)
    rows, omissions = rows_shown(fit, max_rows, sizes, grid_count=len(classes))
    grids = []
    for at, name in enumerate(classes):
        grid = _coefficients(fit, estimates.of_classes([at]), rows, alpha)
        grids.append(replace(grid, header=[f"Class {name}", *grid.header[1:]]))

    right = goodness(fit)
    meaning = Note(
        "Each coefficient is a departure from its mean over the classes.",
        "fit.ratios() compares them with one class.",
    )
    footnotes = [meaning, *_footnotes(fit, alpha), *omissions]
    left = _description(fit)
    del left["df_resid"]
    title = "Ridge Multinomial Regression Results"
    return Summary(title, facts(left), facts(right), grids, footnotes)


def _plain_summary(fit: FitState, max_rows: int | None) -> Summary:
    """The summary that any fit can have: what was fitted, and the bare coefficients."""
    rows, omissions = rows_shown(fit, max_rows)
    values = pd.DataFrame({"coef": fit.params}, fit.names).iloc[rows.kept]
    grids = [with_folded(values_grid(values), rows)]
    footnotes = notes.of_summary(fit) + omissions
    return Summary("Regression Results", facts(_description(fit)), grids=grids, notes=footnotes)


def _iterative_summary(
    fit: FitState, alpha: float, max_rows: int | None, right: dict[str, Any]
) -> Summary:
    """The summary of an iterative fit: the plain one, with these facts on the `right`."""
    # There are no intervals, so a level other than the default is refused.
    if alpha != 0.05:
        fit.path.require(HasErrors, "alpha= in summary(), which has no intervals")
    plain = _plain_summary(fit, max_rows)
    no_errors = Note(
        "An iterative fit has no table of errors.", "fit.t_test() gives those that you name."
    )
    return replace(
        plain, title="Iterative Ridge Results", right=facts(right), notes=[*plain.notes, no_errors]
    )


def _lasso_summary(fit: FitState, max_rows: int | None) -> Summary:
    """The summary of a lasso or elastic net fit, which marks the coefficients that are 0."""
    rows, omissions = rows_shown(fit, max_rows)
    is_penalised = fit.penalty.factors > 0
    is_zero = is_penalised & (fit.params == 0)
    right = goodness(fit)
    shown = rows.kept
    grid = lasso_grid(fit.names[shown], fit.params[shown], fit.column_sd[shown], is_zero[shown])
    grids = [with_folded(grid, rows)]
    footnotes = [
        "There are no standard errors or p-values: the data chose the columns, which invalidates "
        "the usual ones. Of correlated columns, which one is kept is partly chance.",
        *notes.of_summary(fit),
        *omissions,
    ]
    method = "Lasso" if statistics.l1_share(fit) == 1 else "Elastic Net"
    left = _description(fit)
    return Summary(f"{method} Regression Results", facts(left), facts(right), grids, footnotes)


def _description(fit: FitState) -> dict[str, Any]:
    """The facts that say what was fitted: the response, the penalty and the rows."""
    return {
        "response": fit.spec.blueprint.response_name,
        **event_and_ratio(fit),
        "lam": fit.lam,
        "rule": fit.choice.label,
        **_scaling(fit),
        "edf": fit.edf,
        "df_resid": fit.df_resid,
        **_counts(fit),
    }


def event_and_ratio(fit: FitState) -> dict[str, Any]:
    """The outcome whose probability is modelled, and the name of exp(coef), where there are any."""
    blueprint = fit.spec.blueprint
    model = fit.path.model
    event = fit.spec.outcome.event
    entries: dict[str, Any] = {}
    if isinstance(model, GlmModel):
        if blueprint.has_trials:
            entries["event"] = "first column"
        elif event is not None:
            has_levels = bool(blueprint.response_levels)
            if has_levels or not family_at(fit.path, fit.solution).free_scale:
                entries["event"] = event
    # A status may be coded 1 and 2, as in R. The usual coding needs no mention.
    if isinstance(model, CoxModel) and event == 2:
        entries["event"] = "status 2"
    if model.ratio:
        entries["ratio"] = model.ratio
    return entries


def _scaling(fit: FitState) -> dict[str, str]:
    """What the columns are scaled to before `lam` acts on them, if that changes the fit."""
    penalty = fit.penalty
    if not 0 < fit.lam < np.inf or not len(penalty.penalised):
        return {}
    if not penalty.standardize:
        return {"scaling": "data's units"}
    is_centred = penalty.intercept or fit.basis.centre is not None
    spread = "SD" if is_centred else "RMS"
    return {"scaling": f"{spread} by term" if penalty.tied.any() else f"unit {spread}"}


def _counts(fit: FitState) -> dict[str, Any]:
    """The numbers of observations used and dropped, with any weights' total or counts' rows."""
    tally = fit.spec.tally
    stats = fit.stats
    entries: dict[str, Any] = {"nobs": stats.count}
    if fit.spec.weighted:
        if fit.counted:
            entries["rows"] = stats.rows
        else:
            entries["weight"] = stats.weight
    imputation = fit.spec.imputation
    if imputation is not None:
        entries["imputed"] = imputation.rows
        entries["imputations"] = imputation.count
    entries["dropped"] = tally.dropped + tally.weightless
    return entries


def _linear_statistics(fit: FitState) -> dict[str, Any]:
    """The facts that say how good a linear fit is, if it was factorised."""
    gcv = statistics.gcv(fit)
    loo = fit.residuals.cheap_loo
    entries = _rsquared(fit) | values_of(fit, statistics.rsquared_adj) | overall_test(fit)
    entries["gcv"] = gcv
    if loo is not None and (loo > DISAGREEING * gcv or gcv > DISAGREEING * loo):
        entries["loo"] = loo
    # Beside random terms the table of variances has REML's sigma, which the errors use.
    if not fit.spec.blueprint.random:
        entries["sigma"] = np.sqrt(statistics.scale(fit))
    entries |= values_of(fit, statistics.llf, statistics.aic)
    if fit.spec.imputation is None and fit.path.penalises:
        entries["condition_before"], entries["condition_after"] = fit.conditioning
    durbin_watson = fit.residuals.cheap_durbin_watson
    if durbin_watson is not None:
        statistic, rows = durbin_watson
        # That of the first chunk alone is not shown as the fit's.
        if rows == fit.stats.rows:
            entries["durbin_watson"] = statistic
    return entries


def _glm_statistics(fit: FitState) -> dict[str, Any]:
    """The facts that say how good a generalised linear ridge fit is."""
    right = _family_and_deviance(fit) | values_of(fit, statistics.pearson_chi2)
    if fit.spec.covariance is None:
        return right
    if fit.path.offers(Feature.LEAVE_ONE_OUT) and fit.spec.imputation is None:
        right["loo_deviance"] = statistics.loo(fit)
    if fit.path.model.free_scale:
        right |= values_of(fit, statistics.scale)
    if statistics.family(fit) == "negativebinomial":
        right |= values_of(fit, statistics.dispersion)
    if not np.isnan(statistics.llf(fit)):
        right |= values_of(fit, statistics.llf, statistics.aic)
    right |= values_of(fit, statistics.cov_type)
    right |= _df_of_tests(fit)
    right |= overall_test(fit)
    return right


def _cox_statistics(fit: FitState) -> dict[str, Any]:
    """The facts that say how good a Cox fit is."""
    right = values_of(fit, statistics.nevents)
    if fit.spec.blueprint.strata:
        right["strata"] = len(Baseline.of(fit.solution).ends)
    right["ties"] = fit.path.require_model(CoxModel, "this").ties.title()
    right["partial_llf"] = statistics.llf(fit)
    right |= values_of(fit, statistics.aic, statistics.cov_type)
    right |= overall_test(fit)
    return right


def _multinomial_statistics(fit: FitState) -> dict[str, Any]:
    """The facts that say how good a multinomial fit is."""
    right = {
        "classes": len(fit.spec.blueprint.classes),
        "deviance": statistics.deviance(fit),
        "loo_deviance": statistics.loo(fit),
    }
    if fit.spec.imputation is not None:
        del right["loo_deviance"]
    right |= values_of(fit, statistics.llf, statistics.aic, statistics.cov_type)
    right |= overall_test(fit)
    return right


def _lasso_statistics(fit: FitState) -> dict[str, Any]:
    """The facts that say how good a lasso is, and how sparse."""
    is_penalised = fit.penalty.factors > 0
    if fit.path.model.is_linear:
        right = _rsquared(fit) | values_of(fit, statistics.ssr)
    else:
        right = _family_and_deviance(fit)
    right |= values_of(fit, statistics.l1_share)
    right["penalised"] = int(is_penalised.sum())
    right["zero"] = int(np.sum(fit.params[is_penalised] == 0))
    return right


def _brief_linear_statistics(fit: FitState) -> dict[str, Any]:
    """R-squared, GCV and sigma, which every linear ridge fit has."""
    return _rsquared(fit) | {"gcv": statistics.gcv(fit), "sigma": np.sqrt(statistics.scale(fit))}


def _rsquared(fit: FitState) -> dict[str, Any]:
    """R-squared, under the key that says whether it is centred."""
    key = "rsquared" if fit.residuals.centred else "rsquared_uncentred"
    return {key: statistics.rsquared(fit)}


def _family_and_deviance(fit: FitState) -> dict[str, Any]:
    return {
        "family": statistics.family(fit),
        "link": fit.path.model.link.name,
        "deviance": statistics.deviance(fit),
    }


def overall_test(fit: FitState) -> dict[str, float]:
    """The statistic and p-value of the overall test, unless it would need a caveat."""
    if not fit.spec.debiases or fit.spec.covariance is None:
        return {}
    test = fit.overall
    if test is None or np.isnan(test.pvalue) or any(few_units(fit)):
        return {}
    # The statistic is held as an F, which is chi-squared over the number of hypotheses.
    statistic = test.statistic * test.hypotheses if test.name == "chi2" else test.statistic
    return {test.name: statistic, f"{test.name}_pvalue": test.pvalue}


def _df_of_tests(fit: FitState) -> dict[str, Any]:
    """The reference fit's df, if it is another fit and all its t tests share them."""
    df = fit.estimates.df
    if fit.is_own_reference or np.ndim(df) > 0 or df == np.inf:
        return {}
    return {"test_df": df}


def _response_line(fit: FitState, shares_rows: bool) -> dict[str, Any]:
    """The facts on one response's line in the summary of several."""
    line: dict[str, Any] = {}
    if not shares_rows:
        line["nobs"] = fit.stats.count
    # PerTerm's `lam` is a multiplier for a few responses with the same rows, and the least penalty
    # for many.
    line["lam"] = "by term" if fit.choice.rule == "perterm" and not shares_rows else fit.lam
    line["rule"] = fit.choice.label
    line["edf"] = fit.edf
    return line | _brief_linear_statistics(fit)


def _grids(fit: FitState, rows: Shortened, alpha: float) -> list[Grid]:
    """The grids of any coefficients, of PerTerm's penalties, and of the random terms' variances."""
    coefficients = _coefficients(fit, fit.estimates, rows, alpha)
    grids = [coefficients] if len(fit.names) else []
    return grids + further_grids(fit)


def further_grids(fit: FitState) -> list[Grid]:
    """The grids of any penalties that PerTerm chose, and of any random terms."""
    grids = []
    if fit.spec.groups:
        column_edf = fit.errors.column_edf[fit.penalty.penalised]
        group_edf = np.bincount(fit.spec.groups.of_columns, column_edf)
        grids.append(penalty_grid(penalty_lams(fit), group_edf))
    random_terms = fit.spec.blueprint.random
    if random_terms and fit.variances is not None:
        components = fit.variances
        group_counts = {term.label: term.group_count for term in random_terms}
        grids.append(
            variance_grid(components.names, group_counts, components.variances, components.shares)
        )
    correlations = {
        (pair.first.label, pair.second.label): pair.value for pair in correlations_of(fit)
    }
    if correlations:
        grids.append(correlation_grid(correlations))
    return grids


def _coefficients(fit: FitState, estimates: Estimates, rows: Shortened, alpha: float) -> Grid:
    """The grid of the coefficients that are shown, with their errors, tests and intervals."""
    shown = rows.kept
    columns = {name: values[shown] for name, values in estimates.columns_with_df(alpha).items()}
    grid = coefficient_grid(list(fit.names[shown]), columns, estimates.letter, alpha)
    if fit.is_own_reference:
        grid = with_bounds_marked(grid, fit.at_bound[shown])
    return with_folded(grid, rows)


def _footnotes(fit: FitState, alpha: float) -> list[Note]:
    """The notes under a summary that has errors and tests."""
    estimates = fit.estimates
    if fit.params.ndim > 1:
        class_count = fit.params.shape[1]
        estimates = estimates.of_classes(list(range(class_count)))
    return [*debiased(estimates.columns(alpha)), *notes.of_coefficients(fit, in_summary=True)]


def rows_shown(
    fit: FitState, max_rows: int | None, sizes: Floats | None = None, grid_count: int = 1
) -> tuple[Shortened, list[Note]]:
    """The coefficients to show, and a note if that is not all.

    The unpenalised are preferred, and then the largest when standardised. `sizes` stand in for
    the coefficients where each column has several. The grids share `max_rows` between them.
    """
    total = len(fit.names)
    check_max_rows(max_rows)
    if max_rows is None or total * grid_count <= max_rows:
        return Shortened(np.arange(total), {}, total), []
    if sizes is None:
        sizes = fit.params
    priorities = np.abs(sizes) * fit.column_sd
    priorities[fit.penalty.free] = np.inf
    blueprint = fit.spec.blueprint
    rows_per_grid = max(max_rows // grid_count, 1)
    rows = shortened_rows(blueprint.column_terms, blueprint.of_factor, priorities, rows_per_grid)

    sentences = []
    if rows.folded:
        sentences.append("A large factor has one line.")
    if rows.omitted:
        sentences.append(
            f"Shown: {len(rows.kept):,} of {total:,} coefficients, the largest when standardised."
        )
    full_table = "fit.params" if isinstance(fit.path, SolvesForErrors) else "fit.tidy()"
    return rows, [Note(" ".join(sentences), f"{full_table} and summary(max_rows=None) give all.")]
