"""Newton's method within bounds on the coefficients: each step is bounded least squares.

The unknowns are u, the variables of a `BoundedProblem`, whose `columns` turn them into theta.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ridgestats.arrays import Floats, Ints
from ridgestats.core.linear.bounded_problem import BoundedProblem
from ridgestats.core.newton.fits import WarmFits
from ridgestats.core.newton.solver import (
    SAFE_STEP,
    Fit,
    L,
    Step,
    check_separation,
    cholesky_roots,
    descend_reusing_gram,
    step_along,
)
from ridgestats.core.tuning.search import NoFitError
from ridgestats.errors import RidgeError

# A step takes every direction to have this share of the most information, so that it is unique.
# That moves no optimum.
LEAST_INFORMATION = 1e-12
# A direction with less than this share has only round-off for its score.
NO_INFORMATION = 1e-14


@dataclass(frozen=True, eq=False)
class BoundedFit(Fit[L]):
    """A fit whose coefficients keep within the bounds of a `problem`."""

    problem: BoundedProblem
    # The problem's variables.
    u: Floats
    # For each of those, -1 at its lower bound, 1 at its upper, and otherwise 0.
    sides: Ints

    @property
    def unknowns(self) -> Floats:
        """The bounded problem's unknowns u, from which a neighbouring fit can start."""
        return self.u

    @property
    def norm(self) -> float:
        """The length of the scaled coefficients, whose square `lam` multiplies."""
        return float(np.linalg.norm(self.problem.penalty @ self.u))

    @property
    def penalty(self) -> float:
        """The penalty's part of the objective; 0 at an infinite `lam`, where no step changes it."""
        return self.lam * self.norm**2 if self.lam < np.inf else 0.0

    @cached_property
    def edf(self) -> float:
        """The effective degrees of freedom of the coefficients that are not at a bound."""
        quadratic = _Quadratic.of(self.problem, self.expected.gram)
        return quadratic.problem.edf(self.lam, self.sides)

    def refitted(self, likelihood: L) -> "BoundedFit[L]":
        """The bounded optimum of another likelihood at the same `lam`, sought from this fit."""
        return _maximise(likelihood, self.problem, self.lam, self.u)


@dataclass(frozen=True, eq=False)
class _Quadratic:
    """The deviance to second order, as a problem of bounded least squares."""

    # Its columns are weighted by a root of the information.
    problem: BoundedProblem
    # It turns a score into a change of that problem's target.
    whitener: Floats

    @classmethod
    def of(cls, problem: BoundedProblem, gram: Floats) -> "_Quadratic":
        """The quadratic that has this Gram matrix in theta."""
        root, whitener = cholesky_roots(gram) or _floored_roots(gram)
        return cls(replace(problem, columns=root.T @ problem.columns), whitener)

    def optimum(self, fit: BoundedFit[Any]) -> tuple[Floats, Ints]:
        """The u that a whole Newton step from the `fit` reaches, and its sides."""
        target = self.problem.columns @ fit.u + fit.likelihood.score(fit.eta) @ self.whitener
        try:
            return self.problem.solve(fit.lam, target, fit.sides)
        except RidgeError as error:
            raise NoFitError(error) from None


def _floored_roots(gram: Floats) -> tuple[Floats, Floats]:
    """A root of a Gram matrix that may be singular, and one of its inverse."""
    values, vectors = np.linalg.eigh(gram)
    largest = values.max(initial=0) or 1.0
    lengths = np.sqrt(np.maximum(values, LEAST_INFORMATION * largest))
    is_informed = values > NO_INFORMATION * largest
    return vectors * lengths, vectors / lengths * is_informed


def _maximise(
    likelihood: L, problem: BoundedProblem, lam: float, u: Floats, gram: Floats | None = None
) -> BoundedFit[L]:
    """The bounded optimum at `lam`, by Newton's method from a `u` within the bounds.

    `gram` may be a neighbouring fit's.
    """
    lower, upper = problem.bounds

    def unbounded_change(direction: Floats) -> Floats:
        """The change in eta from the part of a direction in u that meets no bound."""
        is_open = np.isinf(np.where(direction > 0, upper, lower))
        return likelihood.change(problem.columns @ (direction * is_open))

    def step_from(
        fit: BoundedFit[L], quadratic: _Quadratic, step_gram: Floats
    ) -> Step[BoundedFit[L]]:
        best_u, sides = quadratic.optimum(fit)
        u_step = best_u - fit.u
        theta_step = problem.columns @ u_step
        change = likelihood.change(theta_step)
        if lam in (0, np.inf) and likelihood.step_size(fit.eta, change) > SAFE_STEP:
            check_separation(likelihood, lam, unbounded_change(u_step), unbounded_change(fit.u))

        def fit_at(share: float) -> BoundedFit[L]:
            return replace(
                fit,
                theta=fit.theta + share * theta_step,
                eta=fit.eta + share * change,
                u=fit.u + share * u_step,
                sides=sides,
                last_gram=step_gram,
            )

        return step_along(fit, change, fit_at)

    def quadratic_of(eta: Floats, step_gram: Floats) -> _Quadratic:
        return _Quadratic.of(problem, step_gram)

    theta = problem.columns @ u
    first_sides = np.isclose(u, upper).astype(int) - np.isclose(u, lower)
    start = BoundedFit(likelihood, lam, theta, likelihood.linear(theta), problem, u, first_sides)
    if not len(u):
        return start
    return descend_reusing_gram(start, gram, quadratic_of, step_from)


class BoundedFits(WarmFits[L]):
    """The fits of one likelihood along `lam`, within the bounds of a `problem`."""

    def __init__(
        self, problem: BoundedProblem, likelihood: L, starts: dict[float, Floats] | None
    ) -> None:
        """The fits of a `likelihood` within the `problem`'s bounds, from any known `starts`."""
        # The null fit is as smooth as can be solved for.
        self._problem = replace(problem, largest_lam=min(problem.largest_lam, problem.stiffest))
        super().__init__(likelihood, starts)

    def _first_start(self) -> Floats:
        """The u within the bounds that comes nearest to the likelihood's own start."""
        sides = np.zeros(len(self._problem.origin), dtype=int)
        u, _ = self._problem.solve(np.inf, self.likelihood.start(), sides)
        return u

    def _solve(self, lam: float, start: Floats, gram: Floats | None = None) -> Fit[L]:
        """The bounded optimum at `lam`, from the u `start` and perhaps a neighbour's `gram`."""
        return _maximise(self.likelihood, self._problem, lam, start, gram)

    def fit(self, lam: float) -> Fit[L]:
        """The bounded optimum at `lam`, or a refusal of a `lam` too large to be solved for."""
        self._problem.check(lam)
        return super().fit(lam)

    def range(self, margin: float) -> tuple[float, float]:
        """The range of `lam` over which the fit changes, up to the largest that can be solved for.

        Beyond it, an unbounded fit is within about 1 / `margin` of its limits.
        """
        low, high = super().range(margin)
        return low, min(high, self._problem.stiffest)
