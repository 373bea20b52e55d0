"""Notes on where the search for `lam` ended, and on what the solver found.

They run from the search, through the residuals, the bounds and scarce outcomes, to random terms and
the iterative solver.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ridgestats.core.glm.lasso import GlmLassoPath
from ridgestats.core.glm.model import GlmModel, family_at
from ridgestats.core.inference.sandwich import Adjusted, Jackknife
from ridgestats.core.tuning.path import FactorisedPath, HasSpectrum
from ridgestats.errors import counted, listing
from ridgestats.notes import CHI2, INFINITY, LAM, Alarm, Caveat, Note
from ridgestats.state.fit import FitState
from ridgestats.state.variances import RESIDUAL

# With fewer residual degrees of freedom than this, a fit passes through its rows.
NO_FREEDOM = 0.01
# Pearson's statistic over its df, beyond which a family's errors are clearly too small.
OVERDISPERSED = 1.5
# Rows of trials need this many residual degrees of freedom to show overdispersion.
LEAST_GROUPED_DF = 3
# The chance of saying that the data contradict some bound, if all are true.
CONTRADICTED = 0.05
# A correlation of neighbouring residuals is too small to matter unless it is beyond this.
SERIAL_CORRELATION = 0.2
# It may be chance unless it is also beyond this many standard errors.
SERIAL_Z = 3.5
# With this variance on the scale of the link, most groups have a single outcome.
ALL_OR_NONE = 100
# A random term with no more edf than this has no variance to confuse with another.
NEGLIGIBLE_EDF = 0.01
# A random slope's origin is far from the data if its mean is over this many of its SDs.
FAR_SDS = 10
# With less curvature than this for each degree of freedom, REML is level.
FLAT = 5e-4
# The relative error in the coefficients within which the iterative solver has converged.
PROMISED_ACCURACY = 1e-6


def is_shaped(fit: FitState) -> bool:
    """Whether a smooth or a structured penalty may leave a part of its term free at any `lam`."""
    return bool(fit.spec.blueprint.smooths or fit.basis.rotations)


def infinite_limit(fit: FitState) -> str:
    """What the penalised coefficients are at lam = inf, in words."""
    limit = "0" if fit.basis.prior is None else "the prior"
    if fit.penalty.bounds is not None:
        limit += ", or the nearest bound"
    if is_shaped(fit):
        return f"as smooth as they can be, or else {limit}"
    return limit


def averages_lam(fit: FitState) -> bool:
    """Whether the fit's errors are averaged over the posterior of `lam`."""
    return fit.spec.covariance is not None and fit.spec.covariance.averages_lam


def offer_integrated(fit: FitState) -> str:
    """The advice to use integrated errors, or no text if this fit could not have them."""
    is_offered = isinstance(fit.path, HasSpectrum) and fit.spec.groups is None
    if is_offered and fit.path.penalises and fit.factorised.spectrum.distinct.null_df > 2:
        return "cov_type='integrated' gives errors that allow for not knowing lam."
    return ""


def edge_of_search(fit: FitState) -> Iterator[Note]:
    """Warn that the search for `lam` ended at the edge of its range, and say what that means."""
    if not fit.choice.at_edge:
        return
    if fit.lam == np.inf:
        meaning = "the penalised terms do not improve the score, so their coefficients are "
        meaning += infinite_limit(fit)
    elif fit.lam == 0:
        meaning = "no penalty improves the score, so this is the unpenalised fit"
    elif fit.solution.statistics.separated and fit.choice.grid is None:
        meaning = "under separation the score falls without end, so try another rule"
    else:
        meaning = "a better value may lie beyond it, so search a wider grid"
    lam = INFINITY if fit.lam == np.inf else f"{fit.lam:g}"
    yield Alarm(f"{fit.choice.label} chose {LAM} = {lam}, at the edge of its range: {meaning}.")


def interpolation(fit: FitState) -> Iterator[Note]:
    """Warn that a search chose a `lam` at which a linear fit passes through every row."""
    is_searched = fit.choice.lams is not None or fit.choice.rule == "perterm"
    if not is_searched or not isinstance(fit.path, HasSpectrum):
        return
    if fit.design.spectrum.rank and fit.df_resid < NO_FREEDOM:
        yield Alarm(
            "At the chosen penalty the fit passes through every row, so its statistics of fit mean "
            "little.",
            "Compare the rules with lam_table(), or leave lam out.",
        )


def rank_deficiency(fit: FitState) -> Iterator[Note]:
    """Warn that the fit at lam = 0 is not unique.

    The rank that full coding and inert columns lose is expected, and does not count.
    """
    if fit.lam != 0 or not isinstance(fit.path, FactorisedPath):
        return
    spectrum = fit.design.spectrum
    rank = spectrum.free_count + spectrum.rank
    idle_count = fit.spec.idle.shape[1]
    if rank + idle_count >= np.count_nonzero(~fit.inert):
        return
    fact = (
        f"The unpenalised fit is not unique ({len(fit.names):,} columns of rank {rank:,}); "
        "this is the solution of smallest norm."
    )
    if averages_lam(fit):
        yield Alarm(fact)
    else:
        fact += " Coefficients that are not estimable have no errors or tests."
        yield Alarm(fact, offer_integrated(fit))


def serial_correlation(fit: FitState) -> Iterator[Note]:
    """Note that neighbouring residuals are correlated, under errors that assume that they are not.

    The statistic is that of Durbin and Watson (1950), which is near 2 (1 - correlation).
    """
    kind = fit.spec.covariance
    if not (kind and kind.assumes_independence and fit.path.model.is_linear):
        return
    if fit.counted or fit.spec.blueprint.random:
        return
    durbin_watson = fit.residuals.cheap_durbin_watson
    if durbin_watson is None:
        return
    statistic, rows = durbin_watson
    correlation = 1 - statistic / 2
    if abs(correlation) > max(SERIAL_CORRELATION, SERIAL_Z / np.sqrt(rows)):
        where = f" in the first {rows:,} rows" if rows < fit.stats.rows else ""
        yield Caveat(
            f"Neighbouring residuals are correlated (Durbin-Watson {statistic:.3f}{where}), but "
            "the errors take the rows as independent, so they can be far off if the order is one "
            "of time or of groups.",
            "Use cov_type=rs.HAC() or rs.Cluster(groups).",
        )


def levels_within_clusters(fit: FitState) -> Iterator[Note]:
    """Note that penalised levels within the clusters rule out the errors that were asked for."""
    nesting = fit.spec.nesting
    if not nesting or not nesting.tied_terms or isinstance(fit.spec.covariance, Adjusted):
        return
    # The levels matter only if they keep a penalty in the fit that gives the errors.
    penalised_terms = fit.errors.tied_terms if fit.is_own_reference else fit.account.sampled
    if not penalised_terms:
        return
    has_jackknife = fit.account.cov_type == Jackknife.name
    if has_jackknife and isinstance(fit.spec.covariance, Jackknife):
        return
    result = "the errors are CR3's" if has_jackknife else "there are no errors or tests"
    yield Caveat(
        f"The penalty ties together levels of {listing(nesting.tied_terms, 3)} that lie within "
        f"clusters, which makes the usual cluster errors far too small. So {result}.",
        "rs.Cluster's default kind allows for that.",
    )


def binding_bounds(fit: FitState) -> Iterator[Note]:
    """Note the coefficients that are at a bound, and what that does to the errors."""
    if not fit.at_bound.any():
        return
    names = listing(fit.names[fit.at_bound])
    if fit.spec.debiases:
        yield Note(f"At a bound: {names}. Intervals are cut to the bounds.")
        return
    yield Caveat(
        f"At a bound, and so with no error or test: {names}. The other errors take those as "
        "fixed, and so understate the uncertainty: their tests can reject too often."
    )
    if fit.basis.tied_to(fit.at_bound).any():
        yield Caveat(
            "What the penalty ties to a coefficient at its bound has no error or test either."
        )


def contradicted_bounds(fit: FitState) -> Iterator[Note]:
    """Note the coefficients that the reference fit puts significantly beyond their bounds.

    The level of the tests has Bonferroni's correction for the number of bounds.
    """
    bounds = fit.penalty.bounds
    if bounds is None or not fit.spec.debiases:
        return
    estimates = fit.estimates
    nearest_allowed = np.clip(estimates.values, *bounds)
    level = CONTRADICTED / max(np.isfinite(bounds).sum(), 1)
    is_beyond = replace(estimates, null=nearest_allowed).pvalues < level
    if is_beyond.any():
        yield Caveat(
            f"The data contradict the bounds of {listing(fit.names[is_beyond], 4)}.",
            "Check those bounds.",
        )


def classes_of_one_row(fit: FitState) -> Iterator[Note]:
    """Note the classes of a multinomial response that have only one row."""
    # Only a multinomial fit has sizes.
    sizes = zip(fit.spec.blueprint.classes, fit.solution.statistics.class_sizes, strict=False)
    names = [name for name, size in sizes if size == 1]
    if names:
        yield Caveat(
            f"A class with one row ({listing(names)}) cannot be predicted from the others, so "
            "held-out error flatters it, and its coefficients mean little.",
            "Pool it with another.",
        )


def separation(fit: FitState) -> Iterator[Note]:
    """Note that the predictors separate the outcomes, so that only the penalty gives a fit."""
    # Columns that can fit every row separate any outcome, so that says nothing of these data.
    if fit.solution.statistics.separated and not _can_fit_every_row(fit):
        yield Caveat(
            "The predictors give perfect separation of the outcome for some rows. The penalty "
            f"alone keeps the coefficients finite, so their size depends on {LAM}."
        )


def _can_fit_every_row(fit: FitState) -> bool:
    """Whether the columns and a constant, which a Cox fit's baseline stands for, span the rows."""
    spectrum = fit.factorised.design.spectrum
    return spectrum.free_count + spectrum.rank >= fit.stats.rows - 1


def search_on_few_events(fit: FitState) -> Iterator[Note]:
    """Note that a search spent over half a degree of freedom on each event.

    This follows the study of few events in docs/prediction.md.
    """
    events = fit.solution.statistics.events
    is_searched = fit.choice.lams is not None and fit.choice.rule != "bayes"
    if events and is_searched and fit.edf > events / 2:
        yield Caveat(
            f"The search spent {fit.edf:.1f} degrees of freedom on {counted(events, 'event')}. "
            "Such a fit often predicts worse than none at all.",
            "Leave lam out, or choose the size beforehand with lam=rs.EffectiveDF(k).",
        )


def search_under_separation(fit: FitState) -> Iterator[Note]:
    """Note that REML or AIC chose `lam` for a binary outcome that is separated.

    This follows the study of few events in docs/prediction.md.
    """
    is_binary = fit.spec.kind == "glm" and family_at(fit.path, fit.solution).is_binomial
    is_by_likelihood = fit.choice.rule in ("reml", "aic", "perterm")
    if is_binary and is_by_likelihood and fit.solution.statistics.separated:
        yield Caveat(
            f"Under separation REML and AIC can choose far too small a {LAM}, above all with few "
            "events.",
            "Leave lam out.",
        )


def overdispersion(fit: FitState) -> Iterator[Note]:
    """Note that counts vary more than their family allows, under errors that ignore it.

    Single trials cannot show that, so rows of trials are judged whole.
    """
    statistics = fit.solution.statistics
    has_trials = fit.spec.blueprint.has_trials
    if not isinstance(fit.path.model, GlmModel) or isinstance(fit.path, GlmLassoPath):
        return
    if fit.spec.automatic or isinstance(fit.spec.covariance, Adjusted):
        return
    # A textbook sandwich takes a row's trials as independent, so it is no remedy for them.
    if fit.spec.is_robust and not has_trials:
        return
    family = fit.path.model.family
    grouped_df = fit.stats.rows - fit.edf
    if has_trials and grouped_df >= LEAST_GROUPED_DF:
        dispersion = statistics.grouped_chi2 / grouped_df
    elif family.is_binomial:
        return
    else:
        dispersion = statistics.pearson_chi2 / max(fit.df_resid, 1)
    if family.quasi_name and dispersion > OVERDISPERSED:
        yield Caveat(
            f"The counts are overdispersed (Pearson {CHI2} / df = {dispersion:.3g}), so the "
            f"standard errors are too small, and AIC and REML choose too small a {LAM}.",
            f"Leave cov_type out, or use family={family.quasi_name!r}.",
        )


def zero_variances(fit: FitState) -> Iterator[Note]:
    """Note the random terms whose variance is estimated as 0."""
    random = fit.solution.statistics.random
    if random is None:
        return
    terms = zip(fit.spec.blueprint.random, random.term_ratios, strict=True)
    labels = [term.label for term, ratio in terms if ratio == 0]
    if labels:
        yield Note(
            f"REML finds a variance of 0 for {listing(labels)}: beyond the other terms, the groups "
            "differ by no more than chance. That does not show them to be alike."
        )


def perfect_correlations(fit: FitState) -> Iterator[Note]:
    """Note the correlated terms whose covariance is singular, but not 0."""
    random = fit.solution.statistics.random
    if random is None:
        return
    terms = fit.spec.blueprint.random
    has_variance = random.ratios > 0
    larger, smaller = random.pairs.T
    of_singular = larger[has_variance[larger] & ~has_variance[smaller]]
    for bracket in dict.fromkeys(terms[at].bracket for at in of_singular):
        places = [at for at, term in enumerate(terms) if term.bracket == bracket]
        finding = "some of the effects to be exact sums of the others"
        if len(places) == 2:
            finding = f"a correlation of {np.sign(random.covariance[*places]):g}"
        yield Note(
            f"REML finds {finding} in {bracket}. That is a result, as a variance of 0 is, and "
            "does not show the true effects to be so closely tied."
        )


def distant_slopes(fit: FitState) -> Iterator[Note]:
    """Note that a correlated intercept's variance is for a slope's value far outside the data."""
    random = fit.solution.statistics.random
    if random is None:
        return
    terms = fit.spec.blueprint.random
    # An intercept's row of this has each slope's mean, and the diagonal has about their SDs.
    root = np.abs(random.row_turn @ np.linalg.inv(random.turn))
    for first, second in random.pairs:
        if not terms[first].slopes and root[first, second] > FAR_SDS * root[second, second]:
            name = terms[second].name
            yield Note(
                f"The variance and the correlations of {terms[first].label} are where {name} is 0, "
                "far from the data.",
                f"To read them, centre {name}. The fit will not change.",
            )


def mixed_shares(fit: FitState) -> Iterator[Note]:
    """Note that a table's shares of variance count penalised terms beside the random ones."""
    random_terms = fit.spec.blueprint.random
    if not random_terms or fit.variances is None or np.isnan(fit.variances.shares).all():
        return
    components = set(fit.variances.names) - {RESIDUAL}
    if len(components) > len(random_terms):
        yield Note(
            "The shares count the penalised terms, so they are not intraclass correlations or "
            "heritabilities.",
            "fit.icc() gives those.",
        )


def outcome_fixed_by_groups(fit: FitState) -> Iterator[Note]:
    """Warn that a random term's variance is so large that it settles a binary outcome."""
    random = fit.solution.statistics.random
    is_binary = fit.spec.outcome.event is not None
    if random is None or not is_binary:
        return
    variances = random.row_ratios * random.scale
    if np.any(variances > ALL_OR_NONE):
        yield Alarm(
            "The groups all but fix the outcome, so Laplace's approximation fails, and the "
            "variances and errors mean little.",
            "If it is constant within the groups, fit one row for each.",
        )


def no_noise(fit: FitState) -> Iterator[Note]:
    """Warn that a linear fit with random terms has no degree of freedom left for the noise."""
    if fit.spec.blueprint.random and fit.path.model.is_linear and fit.df_resid < 1:
        yield Alarm(
            f"REML leaves {max(fit.df_resid, 0):.2g} residual degrees of freedom, so the fit "
            "passes through its rows, and the data cannot tell the noise from the other "
            "variances.",
            "Use more rows, or fewer terms.",
        )


def confounded_variances(fit: FitState) -> Iterator[Note]:
    """Warn that REML is level along some combination of the random terms' variances."""
    random = fit.solution.statistics.random
    if random is None or fit.df_resid < 1:
        return
    # A shear is judged by the component whose axis it moves.
    edf = np.append(random.component_edf, random.edf[random.pairs[:, 0]])
    has_variance = edf > NEGLIGIBLE_EDF
    if not has_variance.any():
        return
    # The curvature in a log variance goes as its term's edf, or below 1 as the square of that.
    edf = edf[has_variance]
    unit = np.sqrt(edf * np.minimum(edf, 1))
    hessian = random.hessian[np.ix_(has_variance, has_variance)]
    least_curvature = np.linalg.eigvalsh(hessian / np.outer(unit, unit))[0]
    if least_curvature < FLAT:
        yield Alarm(
            "The data cannot tell some of the variances from each other, or from the noise, so "
            "their sizes, shares and intervals mean little.",
            "Look for two terms with the same groups, for a slope that does not vary within them, "
            "or for a cov= of unrelated levels.",
        )


def method_of_variances(fit: FitState) -> Iterator[Note]:
    """Note how a fit with random terms found its variances and degrees of freedom."""
    if not fit.spec.blueprint.random:
        return
    fact = "REML chose the variances"
    if not fit.path.model.is_linear:
        fact += ", by Laplace's approximation"
    df_by_coefficient = np.ndim(fit.estimates.df) > 0
    if df_by_coefficient:
        fact += ", and df are Satterthwaite's"
    # With rows there is a marginal likelihood, which a note need not wait for.
    if fit.data.held_rows is not None or fit.marginal:
        fact += ". The likelihood and AIC are marginal"
        if fit.is_shrunk and fit.spec.debiases and not fit.spec.filled:
            fact += ", without the penalty if there is room"
        fact += ". The other statistics"
    else:
        fact += ". The statistics"
    fact += " of fit are given the random effects."
    if any(mixed_shares(fit)):
        fact += " The shares are not intraclass correlations."
        yield Note(fact, "fit.icc() gives those.")
    else:
        yield Note(fact)


def solver_accuracy(fit: FitState) -> Iterator[Note]:
    """Note how far the iterative solver's coefficients and edf may be off."""
    if fit.solution.statistics.solver_errors is None:
        return
    relative_error, edf_error = fit.solution.statistics.solver_errors
    remedy = "Use a larger lam, or solver='exact'."
    if fit.lam == 0 and relative_error:
        yield Alarm(
            f"At {LAM} = 0 the iterative solver cannot show that its coefficients are accurate, "
            "or that no others fit as well.",
            remedy,
        )
    elif relative_error > PROMISED_ACCURACY:
        yield Alarm(
            "The iterative solver did not converge: the coefficients may be off by "
            f"{relative_error:.1g} of their length.",
            remedy,
        )
    if edf_error == np.inf:
        yield Alarm(
            "The iterative solver did not converge for edf, so it and all that follows from it "
            "are rough.",
            remedy,
        )
    elif edf_error:
        yield Note(f"edf comes from random probes, with a Monte Carlo error of {edf_error:.2g}.")
