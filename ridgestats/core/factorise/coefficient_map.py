"""The one map from the solver's coordinates to coefficients. It hides shift, scale and penalty."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ridgestats.arrays import Floats, Ints, Mask, as_slice, divided, row_squares, tall_product
from ridgestats.core.factorise.levels import Whitening
from ridgestats.core.factorise.right_vectors import RightVectors
from ridgestats.core.factorise.spectrum import Projection

# Round-off is given this much room over its estimate, but never so much that it hides real data.
NEGLIGIBLE_ROOM, MOST_NEGLIGIBLE = 30, 1e-10
NULL_ROOM, LEAST_NULL, MOST_NULL = 10, 1e-13, 1e-9


@dataclass(frozen=True, eq=False)
class CoefficientMap:
    """In the notation of spectrum.py, with V as `right`. `error` is its rough relative accuracy.

    The core fits X - shift, which moves only the intercept and keeps large offsets from cancelling.
    `shift` is 0 for the intercept itself, and wholly 0 in a model without one.
    """

    free: Ints
    penalised: Ints
    shift: Floats
    inverse_scale: Floats
    free_basis: Floats
    coupling: Floats
    held_right: Floats | RightVectors
    error: float
    whitening: Whitening = field(default_factory=Whitening)

    @property
    def right(self) -> Floats:
        return np.asarray(self.held_right)

    @property
    def width(self) -> int:
        return len(self.shift)

    @property
    def negligible(self) -> float:
        """The share of a squared length that round-off alone can produce."""
        return min((NEGLIGIBLE_ROOM * self.error) ** 2, MOST_NEGLIGIBLE)

    @property
    def null_share(self) -> float:
        """Below this, what some rows leave of a canonical direction is round-off."""
        return min(max(NULL_ROOM * self.error, LEAST_NULL), MOST_NULL)

    @property
    def live(self) -> Mask:
        """The penalised columns, (q,), that have a scale."""
        return self.inverse_scale > 0

    @cached_property
    def inert(self) -> Mask:
        """The penalised columns, (q,), that the free ones span: their coefficient is always 0."""
        if isinstance(self.held_right, RightVectors):
            return np.asarray(self.whitening.spread(self.held_right.columns.scale) == 0)
        return np.asarray(row_squares(self.right) == 0)

    def coefficients(self, free_scores: Floats, scaled: Floats) -> Floats:
        """Of the shifted columns, (p, L), from the fit along Q, (M, L), and scaled ones, (q, L)."""
        coefficients = np.empty_like(scaled, shape=(self.width, scaled.shape[1]))
        coefficients[as_slice(self.penalised)] = self.whitening.times(scaled)
        coefficients[as_slice(self.penalised)] *= self.inverse_scale[:, None]
        through_free = self.coupling @ coefficients[as_slice(self.penalised)]
        coefficients[self.free] = self.free_basis @ (free_scores - through_free)
        return coefficients

    def ridge_path(self, spectrum: Projection, lams: Floats) -> Floats:
        """Ridge coefficients of the shifted columns, (p, L)."""
        right, gains = self.held_right, spectrum.gains(lams)
        scaled = (
            right.times(gains) if isinstance(right, RightVectors) else tall_product(right, gains)
        )
        return self.coefficients(np.atleast_2d(spectrum.free_scores).T, scaled)

    def seen(self, scaled: Floats) -> Floats:
        """`scaled` @ V, (k, r): what the data show of weights on the scaled coefficients."""
        if isinstance(self.held_right, RightVectors):
            return self.held_right.transposed_times(scaled.T).T
        return scaled @ self.right

    def seen_squares(self, factors: Floats) -> Floats:
        """The squared length of each row of V * `factors`, (q,)."""
        if isinstance(self.held_right, RightVectors):
            return self.held_right.row_squares(factors)
        return np.asarray(np.einsum("ij,ij,j->i", self.right, self.right, factors**2))

    def unshifted(self, coefficients: Floats, constant: float) -> Floats:
        """The data's own coefficients, (p, ...), given the `constant` taken from the response."""
        restored = coefficients.copy(order="K")
        restored[:1] += constant - self.shift @ coefficients
        return restored

    def scaled(self, coefficients: Floats) -> Floats:
        """The scaled coefficients, (q, ...), of these, (p, ...)."""
        return self.whitening.times(
            divided(coefficients[self.penalised].T, self.inverse_scale).T, -1
        )

    def unscaled_slopes(self, slopes: Floats) -> Floats:
        """Weights on the scaled coefficients, (..., q), as weights on the penalised ones."""
        return divided(self.whitening.times(slopes.T, -1).T, self.inverse_scale)

    def unscaled_variances(self, variances: Floats) -> Floats:
        """Those of the penalised coefficients, (q,), from those of the whitening times V g."""
        return variances * self.inverse_scale**2

    def shifted(self, functionals: Floats) -> Floats:
        """Rows a, (k, p), that give a'b, up to a constant, from the shifted coefficients."""
        return functionals - functionals[:, :1] * self.shift

    def units(self, columns: Ints) -> Floats:
        """The shifted functionals that pick out these coefficients."""
        return self.shifted((columns[:, None] == np.arange(self.width)).astype(float))

    def split(self, rows: Floats) -> tuple[Floats, Floats]:
        """Shifted functionals, (k, p), as weights on Q's fit and on the scaled coefficients."""
        on_free = rows[:, self.free] @ self.free_basis
        direct, through_free = rows[:, self.penalised], on_free @ self.coupling
        return on_free, self.whitening.times(((direct - through_free) * self.inverse_scale).T).T

    def joined(self, weights: Floats, at: Ints) -> Floats:
        """The functionals, (k, p), that put `weights` on the live scaled coefficients `at`."""
        slopes = np.zeros((len(weights), len(self.penalised)))
        slopes[:, at] = weights
        functionals = np.zeros((len(weights), self.width))
        functionals[:, self.penalised] = self.unscaled_slopes(slopes)
        return functionals

    def root(self, singular: Floats) -> Floats:
        """The shifted columns in canonical coordinates, (M + r, p)."""
        free, root = len(self.free), np.zeros((len(self.free) + len(singular), self.width))
        root[:free, self.free] = np.linalg.inv(self.free_basis)
        root[:free, self.penalised] = self.coupling
        root[free:, self.penalised] = self.unscaled_slopes((self.right * singular).T)
        return root

    def gradient(self, singular: Floats, canonical: Floats) -> Floats:
        """A slope in the canonical coordinates, (M + r,), as one in the data's coefficients."""
        free = len(self.free)
        slopes = np.empty(self.width)
        slopes[self.free] = np.linalg.solve(self.free_basis.T, canonical[:free])
        slopes[self.penalised] = canonical[:free] @ self.coupling
        slopes[self.penalised] += self.unscaled_slopes(self.right @ (singular * canonical[free:]))
        return np.asarray(slopes + slopes[:1] * self.shift)

    def rescaled(self, multipliers: Floats, right: Floats) -> "CoefficientMap":
        """With the scaled columns multiplied, which gives them the new V `right`."""
        return replace(self, inverse_scale=self.inverse_scale * multipliers, held_right=right)
