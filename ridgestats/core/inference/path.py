"""What a path may offer of errors, tests and diagnostics.

It also has the stretch that a prediction's interval needs where outcomes are classes or ranks.
"""

import abc
from collections.abc import Callable, Sequence

import numpy as np
from scipy.sparse import csr_array

from ridgestats.arrays import Floats, Ints
from ridgestats.core.factorise.solution import Solution
from ridgestats.core.factorise.spectrum import Projection
from ridgestats.core.inference.covariance import CanonicalCovariance, Covariance, Fitted
from ridgestats.core.inference.covariance_types import CovarianceType, Meat
from ridgestats.core.inference.sandwich import Scores, WorkingModel
from ridgestats.core.inference.statements import ContrastCovariance
from ridgestats.core.inference.terms import VarianceTest, column_edf
from ridgestats.core.tuning.path import FactorisedPath, Path
from ridgestats.errors import RidgeError

# The prior of new rows already overstates a weak fit's error, so in `stretch_of` the error counts
# in full only once the fit has this share of N. It comes from simulation.
FULL_FROM = 0.1
# The error's mean square then has this weight, which comes from simulation too.
ERROR_WEIGHT = 1.8
# N times the largest working weight of a binary outcome is about this under each link.
CAPACITY_OF_A_ROW = 0.8


class NoReferenceError(RidgeError):
    """The model has no fit without its penalty whose statements hold. The message is the cause."""


class HasErrors(FactorisedPath):
    """A solver whose fits have a covariance of all their coefficients."""

    @abc.abstractmethod
    def fitted(self, solution: Solution) -> Fitted:
        """What a covariance needs to know of a solution."""

    @abc.abstractmethod
    def scores(self, solution: Solution, lam: float) -> Scores:
        """The rows' scores, for the textbook sandwiches.

        They have the residuals at `lam`, which is the solution's unless the path `HasSpectrum`.
        """

    def working_model(self, solution: Solution, lam: float, roles: Sequence[str]) -> WorkingModel:
        """The rows' scores at `lam` and their information, for the adjusted sandwiches.

        The groups of the `roles` are clusters.
        """
        rows = self.data.design.stats.rows
        spectrum = self.design_at(solution).spectrum
        return WorkingModel.of_scores(self.scores(solution, lam), rows, spectrum, lam)

    def covariance(
        self, kind: CovarianceType, solution: Solution, meat: Callable[[], Meat], idle: csr_array
    ) -> Covariance:
        """A solution's covariance of this `kind`, with no variance along the `idle` directions."""
        canonical = kind.estimate(self.fitted(solution), meat)
        return Covariance(self.design_at(solution), solution.lam, canonical, idle)

    def stretch(self, solution: Solution, covariance: CanonicalCovariance) -> float:
        """How many times its interval under this `covariance` the true linear predictor may be."""
        if self.model.saturation is None:
            return 1.0
        fitted = self.fitted(solution)
        statistics = solution.statistics
        if statistics.events:
            capacity = self.model.saturation * statistics.events
        elif fitted.design.penalty.intercept and statistics.random is None:
            capacity = self.model.saturation * fitted.information_of_intercept
        else:
            capacity = CAPACITY_OF_A_ROW * self.data.design.stats.weight
        return stretch_of(fitted, covariance, capacity)

    def solve_reference(self, lam: float, unit: float) -> Solution:
        """The fit that statements come from. A row of weight `unit` counts as one observation."""
        return self.solve(lam)

    def components(self, solution: Solution) -> tuple[Projection, Floats]:
        """The linear model that the fit is near, and each penalised column's root, (q, c, r).

        A column has a copy for each of a row's c linear predictors.
        """
        fitted = self.fitted(solution)
        root = fitted.design.map.right * fitted.design.spectrum.singular
        return fitted.working_response, root[:, None]

    def column_edf(self, solution: Solution) -> Floats:
        """Each column's share of the effective degrees of freedom."""
        return column_edf(self.design_at(solution), solution.lam)

    def influence(self, solution: Solution, by_trial: bool) -> Floats:
        """The INFLUENCE_COLUMNS of each row (INFLUENCE)."""
        raise self.refusal("influence()")

    def variance_test(self, term_of: Ints) -> VarianceTest:
        """The test of a term's variance, beside the other terms' penalties (VARIANCE_TEST)."""
        raise self.refusal("the variance test")


class SolvesForErrors(Path):
    """A solver that has no covariance at hand, but can find that of a few combinations."""

    @abc.abstractmethod
    def solved_covariance(self, solution: Solution, idle: csr_array) -> ContrastCovariance:
        """The Bayesian covariance of any few contrasts, which at lam = 0 is the textbook's."""

    @abc.abstractmethod
    def solve_unpenalised(self, idle: csr_array) -> Solution:
        """The reference fit, with nothing along the `idle` directions."""

    @abc.abstractmethod
    def spans_constant(self) -> bool:
        """Whether the columns can fit a constant."""


def stretch_of(fitted: Fitted, covariance: CanonicalCovariance, capacity: float) -> float:
    """How much larger than its estimate a linear predictor may be, if outcomes show only its order.

    A class or a rank depends on eta / sqrt(N + var(eta)), where N is the variance of a latent
    noise. So the mean square of eta under the working weights saturates at N, and the linear model
    that a fit is near holds for that ratio, not for eta. If the fit's error could raise the mean
    square by a share q of N, the true eta may be 1 / sqrt(1 - q) times what the linear model
    allows. From q = 1 the data set no limit, as when a wide design separates the classes.

    `capacity` is N times the sum of the working weights.
    """
    spectrum = fitted.design.spectrum
    eta = spectrum.singular * fitted.gains
    # With e for the error of eta, these weights give eta'e, and e'e, from the errors of g.
    cross_weights = np.pad(spectrum.singular * eta, (spectrum.free_count, 0))
    square_weights = np.pad(spectrum.singular**2, (spectrum.free_count, 0))
    if covariance.informed.ndim == 2:
        cross_variance = cross_weights @ covariance.informed @ cross_weights
        squared_error = square_weights @ np.diag(covariance.informed)
    else:
        cross_variance = cross_weights**2 @ covariance.informed
        squared_error = square_weights @ covariance.informed
    if covariance.added_root is not None:
        cross_variance += np.sum((covariance.added_root @ cross_weights) ** 2)
        squared_error += np.sum(covariance.added_root**2 @ square_weights)
    strength = min(1.0, float(eta @ eta) / (FULL_FROM * capacity))
    cross_sd = np.sqrt(max(float(cross_variance), 0.0))
    growth = 2 * cross_sd + ERROR_WEIGHT * strength * squared_error
    if growth >= capacity:
        return np.inf
    return float((1 - growth / capacity) ** -0.5)


def stretched(ends: Floats, stretch: float) -> Floats:
    """Intervals, (m, 2), with each end that points away from 0 multiplied by the `stretch`."""
    points_away = ends * [-1, 1] > 0
    return np.asarray(ends * np.where(points_away, stretch, 1.0))
