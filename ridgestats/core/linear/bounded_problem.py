"""Ridge within bounds as least squares in a box, at a cost that does not grow with the rows.

Its variables u are b - b0. An intercept without bounds is that of the shifted columns instead, and
a rotated term without bounds has its theta, in which a vast `lam` cannot swamp its free part.

A solution's `sides` are -1 where it is at the lower bound, 1 at the upper, and otherwise 0. The
variables at neither bound are *loose*.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import linalg

from ridgestats.arrays import Floats, Ints, Mask, row_squares, thin_svd
from ridgestats.core.factorise.decompose import Decomposition
from ridgestats.core.factorise.factorised import FactorisedDesign, Response
from ridgestats.core.factorise.penalty import Basis
from ridgestats.errors import RidgeError
from ridgestats.progress import tracked

# Allowed violation of the optimality conditions, relative to the sizes that make up the gradient.
TOLERANCE = 1e-11
# The same for a bound, relative to the terms of its own gradient: a stiff penalty dwarfs the data.
ROUND_OFF = 1e-14
# Along a path few bounds change, so this many exchanges are tried before a search from nothing.
MOST_EXCHANGES = 8
# Beyond this condition of the cross-products, two corrections do not make up for forming them.
MOST_CONDITION = 1e10
# This many times the largest d^2 stands for an infinite lam.
VAST = 1e18
# Beyond this many times the data's weight, a penalty that ties columns hides which bounds hold.
STIFFEST = 1e9
# Columns of unit length are dependent below this singular value.
DEPENDENT = 1e-12


@dataclass(frozen=True, eq=False)
class _Box:
    """The problem of minimising |matrix x - target|^2 for `lower` <= x <= `upper`."""

    # No column is longer than 1, which the tolerances rely on.
    matrix: Floats
    # The cross-products of the `matrix`.
    gram: Floats
    target: Floats
    lower: Floats
    upper: Floats

    def solve(self, sides: Ints) -> tuple[Floats, Ints]:
        """The solution and its sides, from a guess at them, such as a neighbouring `lam`'s."""
        solution = self._by_exchanges(np.where(self._is_fixed, -1, sides))
        if solution is None:
            solution = self._by_exchanges(self._sides_by_search())
        if solution is None:
            raise RidgeError(
                "The bounded fit does not meet its optimality conditions. Use a larger lam."
            )
        return solution

    @cached_property
    def _is_fixed(self) -> Mask:
        """Whether each variable's bounds are equal. It then counts as at its lower bound."""
        return np.asarray(self.lower == self.upper)

    def _sides_by_search(self) -> Ints:
        """The sides by the bounded-variable least squares of Stark and Parker (1995)."""
        from scipy.optimize import lsq_linear

        movable = np.flatnonzero(~self._is_fixed)
        target = self.target - self.matrix @ np.where(self._is_fixed, self.lower, 0)
        # SciPy's tolerance is absolute, so give the target unit length.
        size = np.linalg.norm(target) or 1.0
        result = lsq_linear(
            self.matrix[:, movable],
            target / size,
            bounds=(self.lower[movable] / size, self.upper[movable] / size),
            method="bvls",
            tol=TOLERANCE / 1000,
            max_iter=30 * len(movable),
        )
        sides = np.full(len(self.lower), -1)
        sides[movable] = result.active_mask
        return sides

    def _by_exchanges(self, sides: Ints) -> tuple[Floats, Ints] | None:
        """The solution and its sides, or None if a few exchanges from these do not reach it.

        An exchange binds every variable that has passed a bound, and releases every one that the
        gradient pulls away from its bound.
        """
        tolerance = TOLERANCE * np.linalg.norm(self.target)
        for _ in range(MOST_EXCHANGES):
            x = self._best_given(sides)
            descent = self._descent(x)
            room = tolerance + ROUND_OFF * (np.abs(self.gram) @ np.abs(x))
            is_above = x > self.upper + room
            is_below = x < self.lower - room
            is_released = (sides * descent < -room) & ~self._is_fixed
            if not np.any(is_above | is_below | is_released):
                allowed = tolerance + TOLERANCE * np.abs(x).sum()
                is_stationary = np.all(np.abs(descent[sides == 0]) <= allowed)
                if not is_stationary:
                    return None
                return np.clip(x, self.lower, self.upper), sides
            sides = np.where(is_released, 0, sides) + is_above - is_below
        return None

    def _descent(self, x: Floats) -> Floats:
        """Minus half the gradient of the objective."""
        return np.asarray((self.target - self.matrix @ x) @ self.matrix)

    def _best_given(self, sides: Ints) -> Floats:
        """The best x that is at the bounds that the `sides` name, and ignores the others."""
        x = np.select([sides < 0, sides > 0], [self.lower, self.upper], 0.0)
        loose = np.flatnonzero(sides == 0)
        if not len(loose):
            return x
        triangle = _trusted_cholesky(self.gram[np.ix_(loose, loose)])
        if triangle is None:
            resid = self.target - self.matrix @ x
            x[loose] = np.linalg.lstsq(self.matrix[:, loose], resid, rcond=None)[0]
            return x
        # The first round solves the normal equations, and two more correct for their round-off.
        for _ in range(3):
            descent = self._descent(x)[loose]
            x[loose] += linalg.cho_solve((triangle, False), descent, check_finite=False)
        return x


def _trusted_cholesky(gram: Floats) -> Floats | None:
    """The upper Cholesky factor of a `_Box`'s cross-products, or None if it is ill-conditioned."""
    triangle, failed = linalg.lapack.dpotrf(gram)
    if failed:
        return None
    # No entry is over 1, so the matrix's order bounds its norm.
    inverse_condition, _ = linalg.lapack.dpocon(triangle, len(gram))
    if inverse_condition * MOST_CONDITION < 1:
        return None
    return np.asarray(triangle)


@dataclass(frozen=True, eq=False)
class BoundedProblem:
    """A ridge problem within bounds, at any `lam`.

    The objective is |columns u - target|^2 + lam |penalty u|^2 + |pins u|^2.
    """

    # The columns of u in canonical coordinates, (M + r, p).
    columns: Floats
    # The response in canonical coordinates, less the fit at u = 0.
    target: Floats
    # From u to the scaled coefficients of the columns that have a scale.
    penalty: Floats
    # Rows that hold at 0 the penalised coefficients that have no scale.
    zero_rows: Floats
    # The lower and upper bounds on u, (2, p).
    bounds: Floats
    # The shifted theta is `to_shifted` @ u + `origin`.
    to_shifted: Floats
    # The shifted theta at u = 0.
    origin: Floats
    # The `lam` that stands for any larger one, and for infinity.
    largest_lam: float
    # The positions of each set of columns that have bounds, and that the penalty ties together.
    ties: list[Ints]
    # The rotations of the terms without bounds, which take u to b - b0.
    unbounded: Basis

    @classmethod
    def of(cls, design: FactorisedDesign, response: Response | None = None) -> Self:
        """The problem of a design with bounds. Without a `response`, `solve` is given targets."""
        spectrum = design.spectrum
        mapping = design.map
        basis = design.penalty.basis
        bounds = np.array(design.penalty.bounds)
        if basis.prior is not None:
            bounds -= basis.prior
        bounded, unbounded = _split_rotations(basis, bounds)

        # T is orthogonal, so its transpose takes a bounded term's b - b0 to its theta.
        to_shifted = bounded.functionals(np.eye(mapping.width)).T
        origin = np.zeros(mapping.width)
        if design.penalty.intercept and np.isfinite(bounds[:, 0]).any():
            # The bounds are on the data's own intercept, so that is the variable.
            to_shifted[0] += mapping.shift @ to_shifted
            if response is not None:
                origin[0] = -response.shift

        root = mapping.root(spectrum.singular)
        target = -root @ origin
        if response is not None:
            target += np.append(response.spectrum.free_scores, response.spectrum.scores)
        return cls(
            columns=root @ to_shifted,
            target=target,
            penalty=mapping.scaled(to_shifted)[mapping.live],
            zero_rows=to_shifted[mapping.penalised[~mapping.live]],
            bounds=bounds,
            to_shifted=to_shifted,
            origin=origin,
            largest_lam=VAST * float(spectrum.squares.max(initial=1)),
            ties=[at for at, _ in bounded.rotations],
            unbounded=unbounded,
        )

    def on_training(self, training: Decomposition, informed: Floats, root: Floats) -> Self:
        """The same problem on a fold's `training` rows.

        Those were decomposed as the columns [Q @ `informed`, F] of the full data. `root` has the
        full data's shifted columns in their canonical coordinates.
        """
        response = training.projections[0]
        free_count = len(informed)
        to_training = np.vstack([informed.T @ root[:free_count], root[free_count:]])
        training_root = training.map.root(response.singular) @ to_training
        target = np.append(response.free_scores, response.scores) - training_root @ self.origin
        return replace(self, columns=training_root @ self.to_shifted, target=target)

    @cached_property
    def _data_gram(self) -> Floats:
        """The part of the objective's cross-products that `lam` does not multiply."""
        return self.columns.T @ self.columns + self.zero_rows.T @ self.zero_rows

    @cached_property
    def _penalty_gram(self) -> Floats:
        """The part of the objective's cross-products that `lam` multiplies."""
        return self.penalty.T @ self.penalty

    @cached_property
    def stiffest(self) -> float:
        """The largest `lam` that can be solved for. It is infinite unless there are `ties`."""
        data = np.diag(self._data_gram)
        penalty = np.diag(self._penalty_gram)
        ratios = [data[at].sum() / penalty[at].sum() for at in self.ties if penalty[at].any()]
        return STIFFEST * float(min(ratios, default=np.inf))

    def check(self, lam: float) -> None:
        """Refuse a `lam` beyond the `stiffest`."""
        if lam > self.stiffest:
            # The limit is quoted a little low, so that it is still allowed once it is rounded.
            raise RidgeError(
                "With bounds on the columns of a matrix or a difference, lam can be at most "
                f"{self.stiffest / 1.05:.2g} for these data; got {lam:.3g}. Beyond that, "
                "round-off hides which bounds hold."
            )

    def stacked(self, lam: float) -> tuple[Floats, Floats]:
        """The rows of the whole objective with columns of unit length, and the lengths they had."""
        root_lam = np.sqrt(min(lam, self.largest_lam))
        rows = np.vstack([self.columns, self.zero_rows, root_lam * self.penalty])
        lengths = np.sqrt(row_squares(rows.T))
        lengths[lengths == 0] = 1
        rows /= lengths
        return rows, lengths

    def along(self, lams: Floats) -> Iterator[tuple[Floats, Ints]]:
        """The shifted theta and the sides at each `lam`, each started from the last."""
        sides: Ints = np.zeros(len(self.origin), dtype=int)
        for lam in tracked(lams.tolist(), "fits"):
            u, sides = self.solve(lam, self.target, sides)
            yield self.to_shifted @ u + self.origin, sides

    def solve(self, lam: float, target: Floats, sides: Ints) -> tuple[Floats, Ints]:
        """The best u for this `target`, and its sides, from a guess at the `sides`."""
        matrix, lengths = self.stacked(lam)
        gram = self._data_gram + min(lam, self.largest_lam) * self._penalty_gram
        lower, upper = self.bounds * lengths
        box = _Box(
            matrix=matrix,
            gram=gram / np.outer(lengths, lengths),
            target=np.pad(target, (0, len(matrix) - len(target))),
            lower=lower,
            upper=upper,
        )
        x, sides = box.solve(sides)
        if lam == np.inf:
            # A vast lam leaves a trace of a loose variable that is penalised by itself.
            has_one_entry = np.count_nonzero(self.penalty, axis=1) == 1
            is_penalised_alone = self.penalty[has_one_entry].any(axis=0)
            x[is_penalised_alone & (sides == 0)] = 0
        return x / lengths, sides

    def whitener(self, lam: float, sides: Ints) -> tuple[Floats, bool]:
        """A root W, (p, k), of the loose variables' (G + P)^-1, and whether that inverse exists.

        G + P is the objective's Gram matrix. If it is singular, WW' is a generalised inverse.
        """
        matrix, lengths = self.stacked(lam)
        is_loose = sides == 0
        _, singular, right = thin_svd(matrix[:, is_loose])
        is_informed = singular > DEPENDENT
        rank = is_informed.sum()
        whitener = np.zeros((len(sides), rank))
        whitener[is_loose] = right[is_informed].T / singular[is_informed] / lengths[is_loose, None]
        return whitener, bool(rank == is_loose.sum())

    def edf(self, lam: float, sides: Ints) -> float:
        """The trace of the hat matrix of the loose variables."""
        whitener, _ = self.whitener(lam, sides)
        return float(np.sum((self.columns @ whitener) ** 2))


def _split_rotations(basis: Basis, bounds: Floats) -> tuple[Basis, Basis]:
    """The rotations of the terms that have a finite bound, and those of the other terms."""
    bounded = []
    unbounded = []
    for at, rotation in basis.rotations:
        if np.isfinite(bounds[:, at]).any():
            bounded.append((at, rotation))
        else:
            unbounded.append((at, rotation))
    return Basis(rotations=tuple(bounded)), Basis(rotations=tuple(unbounded))
