"""Penalised IRLS in canonical coordinates.

There the design is orthonormal under the prior weights and the penalty is diag(lam / d^2), so one
solver serves collinear, rank-deficient and wide data, with at most min(n, p) unknowns.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ridgestats.arrays import Floats, Ints, row_squares
from ridgestats.core.factorise import Problem
from ridgestats.core.families import Family
from ridgestats.core.matrix import Matrix
from ridgestats.core.rows import Block, slice_rows
from ridgestats.errors import RidgeError

MOST_STEPS = 200
# The largest change in the linear predictor at which a fit has converged.
TOLERANCE = 1e-10
# A step this small barely changes the working weights, so it cannot overshoot.
SAFE_STEP = 0.1


class SeparationError(RidgeError):
    """The deviance falls without limit in a direction that the penalty does not restrain."""


@dataclass(frozen=True, eq=False)
class Coordinates:
    """The rows' canonical coordinates as `matrix` @ `rotation`; a factor's columns stay sparse."""

    matrix: Matrix
    rotation: Floats | None

    def take(self, rows: slice | Ints) -> "Coordinates":
        return replace(self, matrix=self.matrix.take(rows))

    def times(self, right: Floats) -> Floats:
        return self.matrix.times(right if self.rotation is None else self.rotation @ right)

    def transposed_times(self, right: Floats) -> Floats:
        product = self.matrix.transposed_times(right)
        return product if self.rotation is None else self.rotation.T @ product

    def gram(self, weights: Floats) -> Floats:
        roots = np.sqrt(weights)
        size = max(slice_rows(len(self.matrix.dense_at)), self.matrix.width**2 // 16)
        gram = np.zeros((self.matrix.width,) * 2)
        for at in self._slices(size):
            gram += self.matrix.take(at).scaled(roots[at]).gram()
        return gram if self.rotation is None else self.rotation.T @ gram @ self.rotation

    def squared_lengths(self, right: Floats) -> Floats:
        """|row @ right|^2 for each row."""
        right = right if self.rotation is None else self.rotation @ right
        parts = self._slices(slice_rows(right.shape[1]))
        return np.concatenate([row_squares(self.matrix.take(at).times(right)) for at in parts])

    def _slices(self, size: int) -> list[slice]:
        return [slice(first, first + size) for first in range(0, len(self.matrix), size)]


@dataclass(frozen=True, eq=False)
class Glm:
    """`precision` is the penalty on each canonical coefficient at lam = 1."""

    coordinates: Coordinates
    y: Floats
    weights: Floats
    offset: Floats
    precision: Floats
    family: Family

    @classmethod
    def of(cls, problem: Problem, block: Block, family: Family) -> "Glm":
        spectrum, shift = problem.spectrum, problem.factorisation.shift
        if problem.canonical is None and block.sparse is not None:
            coordinates = Coordinates(block.shifted(shift), problem.rotation[:, :-1])
        else:
            basis = problem.rotated.collect(lambda rows: rows.basis)
            coordinates = Coordinates(
                Matrix.of(np.asfortranarray(basis / np.sqrt(block.row_weights)[:, None])), None
            )
        offset = np.zeros(len(block)) if block.offset is None else block.offset
        precision = np.append(np.zeros(spectrum.free_count), spectrum.singular**-2.0)
        return cls(coordinates, block.y, block.row_weights, offset, precision, family)

    def take(self, rows: Ints) -> "Glm":
        return replace(
            self,
            coordinates=self.coordinates.take(rows),
            y=self.y[rows],
            weights=self.weights[rows],
            offset=self.offset[rows],
        )

    def linear(self, theta: Floats) -> Floats:
        return self.offset + self.coordinates.times(theta)

    def deviance(self, eta: Floats) -> float:
        return float(self.weights @ self.family.deviance(self.y, eta))

    def gram(self, eta: Floats) -> Floats:
        return self.coordinates.gram(self.weights * self.family.variance(eta))

    def start(self) -> Floats:
        """The least-squares fit of the free columns to a safely finite link of the response."""
        mean = float(self.weights @ self.y / self.weights.sum())
        eta = self.family.linear((self.y + mean + 0.05) / 2.1) - self.offset
        return np.asarray(
            self.coordinates.transposed_times(self.weights * eta) * (self.precision == 0)
        )


@dataclass(frozen=True, eq=False)
class GlmFit:
    glm: Glm
    lam: float
    theta: Floats
    eta: Floats

    @cached_property
    def deviance(self) -> float:
        return self.glm.deviance(self.eta)

    @cached_property
    def gram(self) -> Floats:
        return self.glm.gram(self.eta)

    @cached_property
    def whitener(self) -> Floats:
        """T with T T' = (G + P)^-1."""
        return _whitener(self.gram, self.glm.precision, self.lam)

    @property
    def edf(self) -> float:
        return float(np.sum(self.whitener * (self.gram @ self.whitener)))

    @property
    def penalty(self) -> float:
        return _penalty(self.glm, self.lam, self.theta)


def fit_glm(glm: Glm, lam: float, theta: Floats, gram: Floats | None = None) -> GlmFit:
    """Newton's method from `theta`, halving any step that does not lower the objective.

    A Gram matrix costs as much as many steps, so the last one (at first a neighbouring fit's
    `gram`) is kept for as long as the steps shrink quickly.
    """
    theta = theta * (glm.precision == 0) if lam == np.inf else theta
    restraint = glm.precision * (lam if lam < np.inf else 0)
    eta = glm.linear(theta)
    whitener = None if gram is None else _whitener(gram, glm.precision, lam)
    previous = np.inf
    for _ in range(MOST_STEPS):
        fresh = whitener is None
        if whitener is None:
            whitener = _whitener(glm.gram(eta), glm.precision, lam)
        pull = glm.coordinates.transposed_times(glm.weights * glm.family.resid(glm.y, eta))
        step = whitener @ ((pull - restraint * theta) @ whitener)
        change = glm.coordinates.times(step)
        size = float(np.abs(change).max())
        if lam in (0, np.inf) and size > SAFE_STEP:
            _check_separation(glm, change, eta - glm.offset)
        length = 1.0 if size <= SAFE_STEP else _step_length(glm, lam, (theta, step), (eta, change))
        theta, eta = theta + length * step, eta + length * change
        # Steps shrink geometrically, so the ratio of the last two foretells the next.
        shrinkage = size / previous
        at_round_off = fresh and size < 1e-6 and shrinkage > 0.5
        if size * (min(shrinkage, 1) or 1) < TOLERANCE or at_round_off:
            return GlmFit(glm, lam, theta, eta)
        if length < 1 or shrinkage > 1 / 8 or size > 1:
            whitener = None
        previous = size
    raise RidgeError(
        f"The fit did not converge in {MOST_STEPS} steps at lam = {lam:g}. The classes may be "
        "nearly separated, or an offset extreme; use a larger lam."
    )


def _step_length(
    glm: Glm, lam: float, thetas: tuple[Floats, Floats], etas: tuple[Floats, Floats]
) -> float:
    """Halve a step, given as (start, change) of theta and of eta, until the objective falls."""

    def objective(length: float) -> float:
        deviance = glm.deviance(etas[0] + length * etas[1])
        return deviance + _penalty(glm, lam, thetas[0] + length * thetas[1])

    start, size = objective(0), float(np.abs(etas[1]).max())
    length = min(1.0, 10 / size)
    while length * size > SAFE_STEP and not objective(length) <= start:
        length /= 2
    return length


def _check_separation(glm: Glm, *directions: Floats) -> None:
    """Raise if the likelihood of no row falls along one of these changes of eta."""
    escape = glm.family.escape(glm.y)
    for change in directions:
        harm = np.where(escape == 0, np.abs(change), -escape * change)
        if np.abs(change).max() > SAFE_STEP and harm.max() <= 1e-9 * np.abs(change).max():
            raise SeparationError("The outcome is perfectly predicted for some rows (separation).")


def _penalty(glm: Glm, lam: float, theta: Floats) -> float:
    return lam * float(glm.precision @ theta**2) if lam < np.inf else 0.0


def _whitener(gram: Floats, precision: Floats, lam: float) -> Floats:
    """Directions that neither the rows nor the penalty inform, as in a fold, are left out."""
    active = precision == 0 if lam == np.inf else np.ones(len(precision), dtype=bool)
    hessian = (gram + np.diag(precision * (lam if lam < np.inf else 0)))[np.ix_(active, active)]
    unit = 1 / np.sqrt(np.maximum(np.diag(hessian), 1e-300))
    scaled = hessian * np.outer(unit, unit)
    try:
        lower = np.linalg.cholesky(scaled)
        if np.any(np.diag(lower) < 1e-7):
            raise np.linalg.LinAlgError
        inverse = np.linalg.inv(lower).T
    except np.linalg.LinAlgError:
        values, vectors = np.linalg.eigh(scaled)
        inverse = vectors[:, values > 1e-14] / np.sqrt(values[values > 1e-14])
    whitener = np.zeros((len(precision), inverse.shape[1]))
    whitener[active] = unit[:, None] * inverse
    return whitener
