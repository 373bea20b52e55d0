"""The search for the variances of random terms, and for a negative binomial's dispersion."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from ridgestats.arrays import Floats, Ints, divided
from ridgestats.core.glm.criteria import LEAST_ALPHA, MOST_ALPHA, log_likelihood
from ridgestats.core.glm.families import Family
from ridgestats.core.mixed.likelihood import Mixed
from ridgestats.core.mixed.marginal import MarginalPoint
from ridgestats.core.mixed.reml import Point
from ridgestats.core.newton.fits import WarmFits
from ridgestats.core.newton.reml import Reml
from ridgestats.core.tuning.reml import minimise_reml
from ridgestats.core.tuning.search import NoFitError
from ridgestats.errors import RidgeError

# How closely a negative binomial's log(alpha) is found.
ALPHA_PRECISION = 1e-5
# A ratio that was dropped starts a search at this share of its typical size, so that it can return.
REVIVED = 0.01
# From this variance inflation on, random terms of the same groups get a second search.
COLLINEAR = 10

P = TypeVar("P", bound=Point)


@dataclass(frozen=True, eq=False)
class Search:
    """The best variances of one likelihood's random terms, at any `lam`."""

    likelihood: Mixed[Any]
    reml: Reml
    # Fits without the random terms, which give the starts and the range of `lam`.
    fixed_fits: WarmFits[Any]
    # It gives the family of any dispersion, if that is estimated too.
    family_with: Callable[[float], Family] | None
    # Each lone term's variance inflation factor, among the terms of the same groups.
    inflations: Floats
    # The last answer of `best_at` for a positive `lam`, since a fit's trace and errors ask again.
    _latest: dict[float, Point] = field(init=False, default_factory=dict)

    def typical(self, likelihood: Mixed[Any], fixed_theta: Floats) -> Floats:
        """The ratios at which each component would keep about half its df, if its effects were 0.

        Each is one over the mean information of its coefficients. The fixed columns' is from the
        middle of `lam`'s range.
        """
        term_of = likelihood.term_of
        theta = np.append(fixed_theta, np.zeros(len(term_of)))
        products = likelihood.information(likelihood.linear(theta)).random
        diagonal = np.append(products.diagonal, np.diag(products.rest))
        informed_effects = np.bincount(term_of, diagonal > 0).astype(float)
        information = np.bincount(term_of, diagonal).astype(float)
        fixed_ratio = np.prod(self.fixed_fits.range(1)) ** -0.5
        return np.append(divided(informed_effects, information, 1.0), fixed_ratio)

    def best_at(self, lam: float) -> Point:
        """The point with REML's variances at this `lam`."""
        if lam == 0:
            return self._unpenalised
        if lam not in self._latest:
            self._latest.clear()
            self._latest[lam] = self.best_of(self.likelihood, lam)
        return self._latest[lam]

    @cached_property
    def _unpenalised(self) -> Point:
        """REML's point without the penalty, which the fits at every `lam` ask for."""
        return self.best_of(self.likelihood, 0.0)

    @cached_property
    def jointly_best(self) -> Point:
        """The point at which REML chose the variances and `lam` together."""
        return self.best_of(self.likelihood, None)

    def best_of(
        self, likelihood: Mixed[Any], lam: float | None, without: Sequence[int] = ()
    ) -> Point:
        """REML's best point of a likelihood at this `lam`, or with its own if that is None.

        The components that it is `without` have no variance.
        """
        reml = self.reml
        fixed_theta = self.fixed_fits.fit(0.0 if lam == 0 else np.inf).theta[: likelihood.width]
        if lam == 0:
            rank = int(np.count_nonzero(likelihood.fixed.precision))
            reml = replace(reml, null_df=reml.null_df - rank, free_count=reml.free_count + rank)
        if reml.null_df < 1:
            raise RidgeError(
                "The unpenalised columns can fit every row, so REML has nothing to find the "
                "variances from. Use a positive lam, or lam='reml'."
            )
        typical = self.typical(likelihood, fixed_theta)
        ratios = typical.copy()
        ratios[list(without)] = 0
        chosen = np.delete(np.arange(len(ratios)), list(without))
        if lam is not None:
            ratios[-1] = divided(1.0, lam, np.inf)
            chosen = chosen[:-1]
        theta = np.append(fixed_theta, np.zeros(len(likelihood.term_of)))
        best = self.optimum(Point.at(likelihood, reml, ratios, theta), chosen, typical)
        if self.inflations.max() < COLLINEAR:
            return best
        # Terms as alike as a year's slope and an intercept can stand for each other while they are
        # small, which makes an optimum. There may be a better one where they are large, and cancel.
        larger = ratios.copy()
        larger[: len(self.inflations)] *= self.inflations
        with contextlib.suppress(NoFitError):
            other = self.optimum(Point.at(likelihood, reml, larger, theta), chosen, typical)
            return min(best, other, key=self.criterion)
        return best

    def most_likely(self, lam: float) -> MarginalPoint:
        """The point of greatest marginal likelihood at this `lam`, sought from REML's."""
        best = self.best_at(lam)
        likelihood = best.likelihood
        reml = replace(best.reml, null_df=best.reml.null_df + best.reml.free_count, free_count=0)
        typical = self.typical(likelihood, best.mode.theta[: likelihood.width])
        chosen = np.arange(len(typical) - 1)
        ratios = _revived(best.ratios, chosen, typical)
        start = MarginalPoint.at(likelihood, reml, ratios, best.mode.theta)
        return self.optimum(start, chosen, typical)

    def criterion(self, point: Point) -> float:
        """REML at a point, which compares with any other of this search's at the same `lam`."""
        return point.value if self.family_with is None else _across_dispersions(point)

    def optimum(self, point: P, chosen: Ints, typical: Floats) -> P:
        """The best point over the `chosen` ratios, any correlations and any dispersion."""
        if self.family_with is None:
            return _optimum(point, chosen, typical)
        return _optimum_with_dispersion(point, chosen, typical, self.family_with)


def _optimum(point: P, chosen: Ints, typical: Floats) -> P:
    """The best point over the `chosen` ratios, with exactly 0 for any that it drops."""
    best = minimise_reml(point, chosen, typical)
    if not best.converged:
        raise NoFitError(
            "REML found no variances for the random terms. Look for separation, or for a term that "
            "the data cannot tell from another, or use a larger lam."
        )
    if not best.is_dropped.any():
        return best.point
    ratios = best.point.ratios.copy()
    ratios[chosen[best.is_dropped]] = 0
    return best.point.moved(ratios)


def _revived(ratios: Floats, chosen: Ints, typical: Floats) -> Floats:
    """The ratios, with any of the `chosen` that was dropped a little above 0."""
    ratios = ratios.copy()
    dropped = chosen[ratios[chosen] == 0]
    ratios[dropped] = REVIVED * typical[dropped]
    return ratios


def _optimum_with_dispersion(
    point: P, chosen: Ints, typical: Floats, family_with: Callable[[float], Family]
) -> P:
    """The best point over the `chosen` ratios and a negative binomial's dispersion."""
    from scipy.optimize import minimize_scalar

    def profiled(log_alpha: float) -> float:
        """The criterion at this dispersion and its best ratios, which start the next search."""
        nonlocal point
        family = family_with(float(np.exp(log_alpha)))
        fixed = replace(point.likelihood.fixed, family=family)
        reshaped = replace(point, likelihood=replace(point.likelihood, fixed=fixed))
        point = _optimum(reshaped.moved(_revived(point.ratios, chosen, typical)), chosen, typical)
        return _across_dispersions(point)

    bounds = np.log([LEAST_ALPHA, MOST_ALPHA])
    best = minimize_scalar(profiled, bounds=bounds, options={"xatol": ALPHA_PRECISION})
    profiled(best.x)  # The search may have ended at another value than its best.
    return point


def _across_dispersions(point: Point) -> float:
    """A point's criterion with the log-likelihood for the deviance, so that dispersions compare."""
    return float(point.value - point.mode.deviance - 2 * log_likelihood(point.mode, 1.0))
