"""A likelihood with random terms beside its own columns, and its mode at given variances.

Theta has the coefficients of the fixed columns, and then the random ones. Each has a `precision`,
its penalty, so a Newton step solves the mixed model equations of Henderson (1975). The random
coefficients are eliminated from those first, which leaves a small system in the fixed ones.
"""

import abc
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Generic, Self

import numpy as np

from ridgestats.arrays import Floats, Ints, Mask, row_squares
from ridgestats.core.cox.likelihood import PartialLikelihood, Spells
from ridgestats.core.factorise.elimination import (
    Eliminated,
    RandomColumns,
    RandomProducts,
    side_by_side,
)
from ridgestats.core.factorise.random import turned_columns
from ridgestats.core.glm.families import GAUSSIAN
from ridgestats.core.glm.likelihood import Glm
from ridgestats.core.newton.fits import adjusted_score_root
from ridgestats.core.newton.solver import LONGEST_SETBACK, Fit, L, Step, descend
from ridgestats.core.tuning.search import NoFitError

# A precision that holds a coefficient at 0.
HELD = 1e100
# Linear predictors this close differ only by round-off.
SAME_ETA = 1e-13


def is_estimated(precision: Floats) -> Mask:
    """Whether each coefficient is free to move, and not `HELD` at 0."""
    return np.asarray(precision < HELD**0.5)


@dataclass(frozen=True, eq=False)
class Information:
    """The information of the fixed columns X and the random ones Z, in blocks, with no penalty."""

    # X'WX.
    fixed: Floats
    # Z'WX.
    between: Floats
    # Z'WZ.
    random: RandomProducts
    # The last precision of the random coefficients, with what `_eliminated` made of it.
    _latest: list[tuple[Floats, Eliminated, Floats]] = field(init=False, default_factory=list)

    def factorised(self, precision: Floats) -> "Joint":
        """The factorisation of the information plus this `precision` on each of theta."""
        fixed_precision, random_precision = np.split(precision, [len(self.fixed)])
        try:
            eliminated, links = self._eliminated(random_precision)
            gram = self.fixed - self.between.T @ links
            lower = np.linalg.cholesky(gram + np.diag(fixed_precision))
        except np.linalg.LinAlgError:
            raise NoFitError(
                "The random terms leave some of the other columns undetermined. Use a larger lam, "
                "or leave out a term that repeats another."
            ) from None
        return Joint(eliminated, links, gram, np.linalg.inv(lower).T)

    def _eliminated(self, random_precision: Floats) -> tuple[Eliminated, Floats]:
        """The `random` and the `links` of a `Joint`.

        The last are kept, since a linear model's search for `lam` does not change them.
        """
        if self._latest:
            latest_precision, eliminated, links = self._latest[0]
            if np.array_equal(latest_precision, random_precision):
                return eliminated, links
        eliminated = self.random.eliminated(random_precision)
        links = eliminated.solve(self.between)
        self._latest[:] = [(random_precision, eliminated, links)]
        return eliminated, links


@dataclass(frozen=True, eq=False)
class Joint:
    """The factorisation of the penalised information of all the coefficients."""

    # That of Z'WZ plus its penalty.
    random: Eliminated
    # The random coefficients fall by this matrix times the fixed ones.
    links: Floats
    # The information that the random coefficients leave to the fixed ones.
    gram: Floats
    # T with T T' = (gram + penalty)^-1.
    whitener: Floats

    @property
    def log_det(self) -> float:
        """The log determinant of the penalised information."""
        return self.random.log_det - 2 * float(np.log(np.diag(self.whitener)).sum())

    def solve(self, right: Floats) -> Floats:
        """The inverse of the penalised information, times each column of `right`."""
        fixed_right, random_right = np.split(right, [len(self.gram)])
        reduced_right = fixed_right - self.links.T @ random_right
        fixed = self.whitener @ (self.whitener.T @ reduced_right)
        random = self.random.solve(random_right) - self.links @ fixed
        return np.vstack([fixed, random])


@dataclass(frozen=True, eq=False)
class Mode(Fit[Any]):
    """A fit of the fixed and the random coefficients together, at given variances.

    Its `likelihood` is the fixed columns'. Its `lam` is 1, since the real one is in `precision`.
    """

    # The penalty on each of theta.
    precision: Floats = field(kw_only=True)

    @property
    def penalty(self) -> float:
        """The penalty on the fixed and the random coefficients together."""
        return float(self.precision @ self.theta**2)


@dataclass(frozen=True, eq=False)
class Mixed(abc.ABC, Generic[L]):
    """A likelihood whose linear predictor has random columns too."""

    # The likelihood of the other columns.
    fixed: L
    # Their rows are in the order of the `fixed` likelihood's.
    random: RandomColumns
    # The component of each of those columns.
    term_of: Ints
    # From the components to the terms.
    turn: Floats
    # The components of each bundle that has several.
    bundles: Sequence[Ints]

    @abc.abstractmethod
    def information(self, eta: Floats) -> Information:
        """The information of all the coefficients, at this linear predictor."""

    @abc.abstractmethod
    def residuals(self, eta: Floats) -> Floats:
        """Minus half the deviance's slope in each row's eta."""

    @abc.abstractmethod
    def scores(self, eta: Floats, columns: Floats) -> Floats:
        """Each row's share of the score of these columns."""

    @abc.abstractmethod
    def weighted_columns(self, eta: Floats, columns: Floats) -> tuple[Floats, Floats]:
        """The row weights and columns of a linear model whose leverages stand for this model's.

        A GLM gives its working weights and the same `columns`. Cox's information is no sum over
        rows, so it gives a Poisson model of the expected events, with one more column for the
        baseline hazard. Such a *nuisance* adds to the leverages but has no coefficient to report,
        and comes last.
        """

    @abc.abstractmethod
    def bias_residuals(self, eta: Floats, whitened: Floats) -> Floats:
        """Firth's addition to the `residuals`, for these columns of unit information."""

    @property
    def is_linear(self) -> bool:
        """Whether the deviance is a sum of squares, so that one Newton step finds the mode."""
        return False

    @property
    def width(self) -> int:
        """The number of fixed coefficients."""
        return len(self.fixed.precision)

    @cached_property
    def places(self) -> list[Ints]:
        """Where each component's coefficients are, among the random ones."""
        return [np.flatnonzero(self.term_of == term) for term in range(len(self.turn))]

    @cached_property
    def pairs(self) -> Ints:
        """Each two components of one bundle, (k, 2)."""
        pairs = [pair for bundle in self.bundles for pair in itertools.combinations(bundle, 2)]
        return np.array(pairs, dtype=int).reshape(-1, 2)

    def turned(self, axes: Floats) -> Self:
        """The likelihood in the components that have these `axes`, as columns."""
        random = turned_columns(self.random, axes, self.term_of)
        if random is self.random:
            return self
        return replace(self, random=random, turn=self.turn @ axes)

    def change(self, step: Floats) -> Floats:
        """What a step in theta adds to eta."""
        return self.fixed.change(step[: self.width]) + self.random.times(step[self.width :])

    def linear(self, theta: Floats) -> Floats:
        """The linear predictor, eta, with the offset and the random effects."""
        return self.fixed.offset + self.change(theta)

    def score(self, eta: Floats) -> Floats:
        """Minus half the deviance's gradient in theta."""
        return np.append(self.fixed.score(eta), self.random.transposed_times(self.residuals(eta)))

    def step_size(self, theta: Floats, step: Floats) -> float:
        """The size in eta of a step from theta."""
        return self.fixed.step_size(self.linear(theta), self.change(step))

    def whitened(self, joint: Joint) -> Floats:
        """The fixed columns, less what the random effects take of them, with unit information."""
        return self.change(np.vstack([joint.whitener, -joint.links @ joint.whitener]))

    def take(self, rows: Ints) -> Self:
        """The likelihood of some of its rows."""
        return replace(self, fixed=self.fixed.take(rows), random=self.random.take(rows))

    def mode(self, precision: Floats, start: Floats) -> Mode:
        """The mode under this `precision`, by Newton's method from the theta `start`."""
        joint: Joint | None = None

        def mode_at(theta: Floats, eta: Floats) -> Mode:
            return Mode(self.fixed, 1.0, theta, eta, precision=precision)

        def step_from(fit: Mode, renew: bool) -> Step[Mode]:
            """Newton's step from a fit, with the last information unless asked to `renew` it.

            `descend` asks when a step was cut short, was long, or shrank too slowly.
            """
            nonlocal joint
            is_exact = False
            if renew or joint is None:
                joint = self.information(fit.eta).factorised(precision)
                is_exact = True
            score = self.score(fit.eta) - precision * fit.theta
            step = joint.solve(score[:, None])[:, 0]
            change = self.change(step)
            size = self.fixed.step_size(fit.eta, change)

            def fit_at(length: float) -> Mode:
                return mode_at(fit.theta + length * step, fit.eta + length * change)

            # No step may be longer in eta than LONGEST_SETBACK: a row that is moved much further
            # against its outcome loses its weight, and with it the way back.
            longest = min(LONGEST_SETBACK / (size or 1), 1)
            return Step(size, fit_at, longest, is_exact)

        start = np.where(is_estimated(precision), start, 0)
        first_fit = mode_at(start, self.linear(start))
        if self.is_linear:
            return step_from(first_fit, renew=True).fit_at(1)
        return descend(first_fit, step_from)

    def bias_reduced(self, precision: Floats, start: Floats, unit: float) -> Floats:
        """Theta at the mode under Firth's (1993) adjustment for the fixed columns.

        `unit` is the variance of a score over its information.
        """
        columns = self.fixed.change(np.eye(self.width))

        def score_and_step(theta: Floats) -> tuple[Floats, Floats]:
            eta = self.linear(theta)
            joint = self.information(eta).factorised(precision)
            whitened = self.whitened(joint)
            residuals = self.residuals(eta) + unit * self.bias_residuals(eta, whitened)
            score = np.append(residuals @ columns, self.random.transposed_times(residuals))
            score -= precision * theta
            return score / unit, joint.solve(score[:, None])[:, 0]

        return adjusted_score_root(score_and_step, self.step_size, start)


@dataclass(frozen=True, eq=False)
class MixedGlm(Mixed[Glm]):
    """A GLM or a linear model with random terms.

    Its information is a weighting of the rows, so it is as sparse as their pattern of groups.
    """

    @staticmethod
    def origin_of(fixed: Glm) -> Ints:
        """The row of the data that each of the likelihood's came from."""
        return fixed.origin

    @property
    def is_linear(self) -> bool:
        return self.fixed.family is GAUSSIAN

    def information(self, eta: Floats) -> Information:
        if self.is_linear:
            return self._linear_information
        return self._information_under(self.fixed.working_weights(eta))

    @cached_property
    def _linear_information(self) -> Information:
        """A linear model's information, which is the same at every eta."""
        return self._information_under(self.fixed.weights)

    def _information_under(self, weights: Floats) -> Information:
        """The cross-products of all the columns, under these weights of the rows."""
        coordinates = self.fixed.coordinates
        rows = coordinates.matrix.dense
        if coordinates.rotation is not None:
            rows = rows @ coordinates.rotation
        weighted = rows * weights[:, None]
        return Information(
            fixed=rows.T @ weighted,
            between=self.random.transposed_times(weighted),
            random=self.random.products(weights),
        )

    def residuals(self, eta: Floats) -> Floats:
        return self.fixed.weights * self.fixed.family.score(self.fixed.y, eta)

    def scores(self, eta: Floats, columns: Floats) -> Floats:
        return self.residuals(eta)[:, None] * columns

    def weighted_columns(self, eta: Floats, columns: Floats) -> tuple[Floats, Floats]:
        return self.fixed.working_weights(eta), columns

    def bias_residuals(self, eta: Floats, whitened: Floats) -> Floats:
        return self.fixed.bias_residuals(eta, row_squares(whitened))


@dataclass(frozen=True, eq=False)
class MixedCox(Mixed[PartialLikelihood]):
    """Cox's model with normal random effects, as in Ripatti and Palmgren (2000).

    Risk sets link every pair of groups, so no term can be eliminated.
    """

    # The last eta that `_gram` was asked for, with its answer.
    _latest: list[tuple[Floats, Floats]] = field(init=False, default_factory=list)

    @staticmethod
    def origin_of(fixed: PartialLikelihood) -> Ints:
        """The row of the data that each of the likelihood's came from."""
        return fixed.order

    @cached_property
    def _rows(self) -> Floats:
        """The fixed and the random columns, as one dense matrix."""
        return np.asfortranarray(side_by_side([self.fixed.rows, self.random.rest]))

    def information(self, eta: Floats) -> Information:
        gram = self._gram(eta)
        width = self.width
        random = RandomProducts(
            diagonal=np.empty(0), cross=gram[:0, width:], rest=gram[width:, width:]
        )
        return Information(fixed=gram[:width, :width], between=gram[width:, :width], random=random)

    def _gram(self, eta: Floats) -> Floats:
        """The information of all the columns. The last is kept, since the next fit starts there."""
        if self._latest:
            latest_eta, gram = self._latest[0]
            if np.allclose(latest_eta, eta, rtol=0, atol=SAME_ETA):
                return gram
        gram = self.fixed.risks(eta).gram(self._rows)
        self._latest[:] = [(eta, gram)]
        return gram

    def residuals(self, eta: Floats) -> Floats:
        return self.fixed.risks(eta).residuals

    def scores(self, eta: Floats, columns: Floats) -> Floats:
        return Spells(self.fixed.sets, eta).scores(columns)

    def weighted_columns(self, eta: Floats, columns: Floats) -> tuple[Floats, Floats]:
        expected = Spells(self.fixed.sets, eta).expected()
        return expected, self.fixed.poisson_columns(columns, expected)

    def bias_residuals(self, eta: Floats, whitened: Floats) -> Floats:
        return Spells(self.fixed.sets, eta).bias_residuals(whitened)
