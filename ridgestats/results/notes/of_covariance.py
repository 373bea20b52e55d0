"""Notes on how far a fit's errors, intervals and tests can be trusted."""

import math
from collections.abc import Iterator

import numpy as np

from ridgestats.arrays import divided
from ridgestats.core.inference.clusters import TwoWay
from ridgestats.core.inference.path import HasDeletions
from ridgestats.core.inference.sandwich import Sandwich
from ridgestats.core.tuning.path import HasSpectrum
from ridgestats.notes import INFINITY, LAM, Caveat, Note
from ridgestats.results.notes.of_fit import (
    OVERDISPERSED,
    infinite_limit,
    is_shaped,
    offer_integrated,
)
from ridgestats.state.fit import FitState

# The independent units that robust errors need: in all, for each df spent, and for each tested.
LEAST_UNITS, UNITS_PER_SPENT, UNITS_PER_TESTED = 50, 20, 50
UNITS_FOR_LONG_TAILS, LEAST_COX_CLUSTERS = 2000, 120
# A 5% test that is biased by this many of its errors rejects 7% of the time.
HARMLESS_BIAS = 0.4
TAKING_UP = Caveat(
    "A term can take up what a correlated one lost to shrinkage, so its test can reject far too "
    "often.",
    "Put strong predictors in unpenalized=.",
)
_NONE = "There are no errors or tests:"


def of_intervals(fit: FitState, offer_effect: bool = False) -> Iterator[Note]:
    kind, is_shrunk = fit.errors.kind, fit.path.penalises and 0 < fit.lam < np.inf
    if fit.errors.withheld:
        return
    if lack := _lack_of_averaged(fit) if kind.averages_lam else _lack(fit):
        yield lack
    elif is_shrunk or (kind.averages_lam and fit.path.penalises):
        offer_effect &= isinstance(fit.path, HasSpectrum) and fit.spec.groups is None
        advice = "For a valid interval for one coefficient, use fit.effect(name, bound)."
        yield Note(kind.note, advice * offer_effect)


def _lack_of_averaged(fit: FitState) -> Note | None:
    spectrum = fit.factorised.spectrum.distinct
    if spectrum.null_df <= 2:
        return Caveat(
            f"{_NONE} integrated errors need three more distinct rows than unpenalised columns."
        )
    if spectrum.ols_rss == 0 and spectrum.ols_df:
        return Caveat(
            "The data are free of noise, so each error is the distance from least squares."
        )
    return None


def _lack(fit: FitState) -> Note | None:
    """Why some errors are missing, or are not the usual ones."""
    kind, fitted, lacking = (fit.errors.kind, fit.errors.fitted, np.isnan(fit.estimates.se))
    if fitted.df < 1:
        fact = f"{_NONE} under one residual degree of freedom is left to estimate the noise."
        return Caveat(fact, offer_integrated(fit))
    if fit.df_resid < 1 and lacking.all():
        return Caveat(
            f"{_NONE} {kind.name} errors divide by the residual degrees of freedom, and under one "
            "is left.",
            "Use a larger lam, or cov_type='bayes'.",
        )
    if isinstance(kind, TwoWay) and fit.lam < np.inf and lacking[~fit.inert & ~fit.at_bound].any():
        return Caveat(
            "Two-way clusters give some coefficients a negative variance, and so no error, as they "
            "can when one way has few clusters.",
            "Cluster by that way alone.",
        )
    if fit.lam == 0 and fitted.scale == 0:
        return Caveat(
            "The fit is exact to round-off, so its standard errors are 0 and it has no tests."
        )
    if fit.lam == np.inf and is_shaped(fit):
        return Note(
            f"At {LAM} = {INFINITY} the errors and tests are of the unpenalised parts alone."
        )
    if fit.lam == np.inf and lacking.any():
        return Caveat(
            f"At {LAM} = {INFINITY} the penalised coefficients are fixed at {infinite_limit(fit)}, "
            "so they have no errors or tests. Other intervals take that as certain, so they can "
            "cover far less often than stated.",
            offer_integrated(fit),
        )
    return None


def taking_up(fit: FitState) -> Iterator[Note]:
    has_rivals = len(fit.names) > 1 + fit.penalty.intercept
    is_shrunk = fit.lam > 0 and fit.path.penalises and not fit.errors.withheld
    if has_rivals and is_shrunk and not _most_bias(fit) <= HARMLESS_BIAS:
        yield TAKING_UP


def _most_bias(fit: FitState) -> float:
    """A bound on any estimate's bias over its error, if the unpenalised fit were the truth."""
    fitted, penalty = fit.errors.fitted, fit.penalty
    spectrum = fitted.design.spectrum
    is_determined = (
        spectrum.rank + fit.spec.idle.shape[1] >= len(penalty.penalised) and spectrum.rank
    )
    if not is_determined or fit.params.ndim > 1 or fit.lam == np.inf or penalty.bounds is not None:
        return np.inf
    least = spectrum.singular.min()
    unshrunk = fit.norm * (1 + fit.lam / least**2)
    return float(divided(fit.lam * unshrunk, least * np.sqrt(fitted.scale), np.inf))


def few_units(fit: FitState, tested: int = 1) -> Iterator[Note]:
    """A sandwich comes from its clusters, stretches or rows, and is noisy if they are few."""
    kind, statistics = fit.spec.covariance and fit.errors.kind, fit.solution.statistics
    if not isinstance(kind, Sandwich) or fit.errors.withheld:
        return
    units, name = kind.units(statistics.events or fit.stats.count, float(np.max(fit.estimates.df)))
    if tested > 1:
        if units < UNITS_PER_TESTED * tested:
            yield Caveat(
                f"With {units:,.0f} {name}, a robust test of {tested:,} coefficients together can "
                "reject far too often.",
                "Test them one at a time.",
            )
        return
    outside = np.isin(fit.spec.blueprint.term_of, fit.spec.untestable, invert=True)
    spent = min(fit.edf, outside.sum() * math.prod(fit.params.shape[1:]))
    least = LEAST_COX_CLUSTERS if statistics.events and name == "clusters" else LEAST_UNITS
    is_spread = statistics.pearson_chi2 > OVERDISPERSED * fit.df_resid > 0
    if is_spread and fit.path.link.name == "log" and units < UNITS_FOR_LONG_TAILS:
        cause, advice = "so spread an outcome", ""
    elif not kind.deletes and units < max(least, UNITS_PER_SPENT * spent):
        cause, advice = "a model of this size", kind.safer * isinstance(fit.path, HasDeletions)
    else:
        return
    far = "far " if units < UNITS_PER_SPENT / 4 * spent else ""
    yield Caveat(
        f"Robust errors from {units:,.0f} {name} can be {far}too small for {cause}, so tests can "
        f"reject {far}too often.",
        advice,
    )
