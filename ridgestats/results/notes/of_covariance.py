"""Notes on how far a fit's errors, intervals and tests can be trusted."""

import math
from collections.abc import Collection, Iterator

import numpy as np

from ridgestats.core.inference.clusters import Jackknife, TwoWay
from ridgestats.core.inference.covariance_types import Bayes
from ridgestats.core.inference.path import HasDeletions, HasVarianceTest
from ridgestats.core.inference.sandwich import Sandwich
from ridgestats.core.tuning.path import HasSpectrum, ProjectedPath
from ridgestats.errors import listing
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
_NONE = "There are no errors or tests:"
_DEBIASED = "Errors, tests and intervals are those of debiased, the fit without the penalty."
_ON_AVERAGE = Note("The intervals hold on average over new rows, and not for each.")


def of_errors(fit: FitState) -> Iterator[Note]:
    """What the errors rest on, where that can fail; and why any are missing."""
    if not fit.is_own_reference:
        yield from _of_reference(fit)
    elif fit.spec.covariance is None:
        yield from _assumed(fit)
    elif not fit.errors.withheld:
        lack = _lack_of_averaged(fit) if fit.errors.kind.averages_lam else _lack(fit)
        yield from [lack] if lack else _assumed(fit)


def of_new_rows(fit: FitState) -> Iterator[Note]:
    if fit.is_own_reference:
        yield from of_errors(fit)
    elif isinstance(fit.path, ProjectedPath) and (lack := _lack_of_averaged(fit)):
        yield lack
    else:
        yield _ON_AVERAGE


def debiased(table: Collection[str]) -> Iterator[Note]:
    """Under a table with these columns."""
    if "debiased" in table:
        yield Note(_DEBIASED)


def named_assumption(fit: FitState) -> str | None:
    """How the errors can fail, if they are centred on estimates that a penalty has shrunk."""
    kind = fit.spec.covariance or Bayes()
    is_shrunk = fit.path.penalises and (0 < fit.lam < np.inf or kind.averages_lam)
    return kind.caveat if is_shrunk and not fit.spec.debiases else None


def _assumed(fit: FitState) -> Iterator[Note]:
    if caveat := named_assumption(fit):
        yield Caveat(f"These errors ({fit.account.cov_type}) {caveat}.")


def _of_reference(fit: FitState) -> Iterator[Note]:
    account = fit.account
    if not account.count:
        yield Caveat(f"No coefficient has an error or a test: {account.lack}.", _ways_on(fit))
        return
    if account.sampled:
        yield Note(
            f"Another column is constant within the levels of {listing(account.sampled, 3)}, so "
            "those are taken as a sample of levels."
        )
    if fit.spec.covariance is None:
        return
    errors = fit.estimates.se
    is_lacking = np.isnan(errors).reshape(len(errors), -1).any(axis=1)
    if is_lacking.any():
        cause = account.lack
        if fit.spec.filled:
            cause = f"on the complete rows, {cause}"
        if account.cov_type == TwoWay.name:
            cause += ", or two-way clusters give a negative variance"
        fact = f"There is no error or test for {listing(fit.names[is_lacking], 4)}: {cause}."
        yield Caveat(fact, _ways_on(fit))
    elif len(errors) and not np.any(errors > 0):
        yield Caveat("Without the penalty the fit is exact, so the errors are 0, with no tests.")


def _ways_on(fit: FitState) -> str:
    ways = []
    if isinstance(fit.path, HasVarianceTest):
        ways.append("fit.f_pvalue tests all the columns, and fit.terms() a matrix or factor")
    if isinstance(fit.path, HasSpectrum) and fit.spec.groups is None:
        ways.append("fit.effect(name, bound) gives one interval under a bound")
    ways.append("cov_type='bayes' gives errors that assume coefficients of like size")
    return "; ".join(ways) + "."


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


def few_units(fit: FitState, tested: int = 1) -> Iterator[Note]:
    """A sandwich comes from its clusters, stretches or rows, and is noisy if they are few."""
    if not fit.spec.is_robust or np.isnan(fit.estimates.se).all():
        return
    statistics, account = fit.solution.statistics, fit.account
    kind = fit.spec.covariance
    kind = kind if kind and kind.name == account.cov_type else Jackknife()
    assert isinstance(kind, Sandwich)
    units, name = kind.units(statistics.events or account.count, float(np.max(fit.estimates.df)))
    if tested > 1:
        if units < UNITS_PER_TESTED * tested:
            yield Caveat(
                f"With {units:,.0f} {name}, a robust test of {tested:,} coefficients together can "
                "reject far too often.",
                "Test them one at a time.",
            )
        return
    outside = np.isin(fit.spec.blueprint.term_of, fit.spec.untestable, invert=True)
    spent = float(outside.sum() * math.prod(fit.params.shape[1:]))
    if fit.is_own_reference:
        spent = min(fit.edf, spent)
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
