"""The one map from the solver's coordinates to coefficients, and the null space that it leaves.

The notation is that of spectrum.py. A *functional* is a row of weights a, which stands for a'b.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg
from scipy.sparse import csr_array

from ridgestats.arrays import Floats, Ints, Mask, as_slice, divided, row_squares, tall_product
from ridgestats.core.factorise.penalty import Whitening
from ridgestats.core.factorise.spectrum import Projection, Spectrum
from ridgestats.core.factorise.svd import triangle_of
from ridgestats.core.rows.sums import SLAB_CELLS, Slabs

# A product with a triangle skips its zeros in this many steps, and so nearly half of the work.
PANELS = 6
# Round-off in a length is taken to be up to this many times its estimate.
NEGLIGIBLE_ROOM = 30
# It is never taken to be more than this share of a squared length, which could hide real data.
MOST_NEGLIGIBLE = 1e-10
# What some rows leave of a canonical direction is null below this many times the map's error.
NULL_ROOM = 10
# That threshold is at least this, since the error is only a rough estimate.
LEAST_NULL = 1e-13
# It is at most this, so that it hides no real data.
MOST_NULL = 1e-9
# Below this share of a squared length, what subtraction leaves has lost too many digits.
CANCELLING = 1e-4
# Rows of the q-by-q identity are formed this many at a time.
ROWS_AT_ONCE = 256
# So many random directions probe a null space.
PROBES = 4
# What they move by this much, in squares, is far above round-off.
PLAINLY_MOVED = 1e-6
# Idle directions have entries of about 1, or else round-off below this.
UNMOVED = 1e-9


@dataclass(frozen=True, eq=False)
class ScaledColumns:
    """The scaled and whitened penalised columns with Q projected out, (n, q), as an operator.

    They are never formed. Q is taken from the short side of each product, which has n rows.
    """

    # The weighted and shifted penalised columns.
    slabs: Slabs
    # What each column is multiplied by, (q,). It is 0 for one that the free columns span.
    scale: Floats
    # Q, (n, M).
    basis: Floats
    whitening: Whitening

    def projected(self, vectors: Floats) -> Floats:
        """The `vectors`, (n, k), with Q projected out."""
        return vectors - self.basis @ (self.basis.T @ vectors)

    def times(self, right: Floats) -> Floats:
        """The product of the columns with `right`, (q, k)."""
        whitened = self.whitening.times(right)
        product = np.zeros((len(self.basis), whitened.shape[1]))
        for at, slab in self.slabs:
            product += slab.times(whitened[at] * self.scale[at, None])
        return self.projected(product)

    def transposed_times(self, right: Floats) -> Floats:
        """The product of their transpose with `right`, (n, k)."""
        right = self.projected(right)
        product = np.empty((len(self.scale), right.shape[1]))
        for at, slab in self.slabs:
            product[as_slice(at)] = slab.transposed_times(right) * self.scale[at, None]
        return self.whitening.times(product)

    def columns_at(self, at: Ints) -> Floats:
        """The columns at these k places, (n, k)."""
        units = np.equal.outer(np.arange(len(self.scale)), at).astype(float)
        return self.times(units)


@dataclass(frozen=True, eq=False)
class RightVectors:
    """V for wide data, as the unformed product `columns`' @ `weights`.

    It would be as large as the data. `np.asarray` forms it, once.
    """

    columns: ScaledColumns
    # F diag(1 / d), (n, r).
    weights: Floats

    def times(self, right: Floats) -> Floats:
        """The product V @ `right`."""
        return self.columns.transposed_times(self.weights @ right)

    def transposed_times(self, right: Floats) -> Floats:
        """The product V' @ `right`."""
        return self.weights.T @ self.columns.times(right)

    def row_squares(self, factors: Floats) -> Floats:
        """The squared length of each row of V * `factors`.

        Row j is z_j' A, for column z_j and A = `weights` * `factors`. A triangle T with T'T = AA'
        gives the same length as T z_j, for half the work.
        """
        columns = self.columns
        triangle = triangle_of(columns.projected(self.weights * factors).T)
        squares = np.zeros(len(columns.scale))
        for at, slab in columns.slabs:
            panel_rows = min(len(triangle) // PANELS, 2 * SLAB_CELLS // len(at)) + 1
            for first in range(0, len(triangle), panel_rows):
                panel = triangle[first : first + panel_rows, first:]
                later_rows = slab.take(slice(first, None))
                squares[at] += row_squares(later_rows.transposed_times(panel.T))
        squares *= columns.scale**2
        # That left out the whitening, so the few columns that it changes are done again.
        mixed = columns.whitening.mixed
        if len(mixed):
            squares[mixed] = row_squares(columns.columns_at(mixed).T @ triangle.T)
        return squares

    @cached_property
    def _formed(self) -> Floats:
        return self.columns.transposed_times(self.weights)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Floats:
        return self._formed


@dataclass(frozen=True, eq=False)
class CoefficientMap:
    """The linear map from the fit along Q, and the scaled coefficients, to the coefficients of X.

    The core fits X - shift, which moves only the intercept and keeps large offsets from cancelling.
    """

    # The positions in X of the free columns, (M,).
    free: Ints
    # The positions in X of the penalised columns, (q,).
    penalised: Ints
    # What is taken from each column, (p,): 0 for the intercept, and wholly 0 without an intercept.
    shift: Floats
    # 1 / (s sqrt(f)) of each penalised column, (q,), or 0 if it has no scale. Here s is the size
    # that standardises the column, such as its SD, and f is its penalty factor.
    inverse_scale: Floats
    # The matrix that takes the free columns to Q, (M, M).
    free_basis: Floats
    # Q'Z: the penalised columns' coordinates along Q, (M, q).
    coupling: Floats
    # V, (q, r), which for wide data is not formed until `right` is read.
    held_right: Floats | RightVectors
    # The map's rough relative accuracy.
    error: float
    # What follows the scaling, to make each factor's columns uncorrelated.
    whitening: Whitening = field(default_factory=Whitening)

    @property
    def right(self) -> Floats:
        """V as an array, (q, r). `along_right` and `right_row_squares` need not form it."""
        return np.asarray(self.held_right)

    @property
    def width(self) -> int:
        """The number of columns of X, p."""
        return len(self.shift)

    @property
    def negligible(self) -> float:
        """The share of a squared length that round-off alone can produce."""
        return min((NEGLIGIBLE_ROOM * self.error) ** 2, MOST_NEGLIGIBLE)

    @property
    def null_share(self) -> float:
        """The size below which what some rows leave of a canonical direction is round-off."""
        return min(max(NULL_ROOM * self.error, LEAST_NULL), MOST_NULL)

    @property
    def live(self) -> Mask:
        """Whether each penalised column, (q,), has a scale."""
        return self.inverse_scale > 0

    @cached_property
    def inert(self) -> Mask:
        """Whether the free columns span each penalised one, (q,), which then always gets 0.

        Nothing is left of such a column once Q is projected out, so its row of V is 0. Where V is
        not formed, that shows as a scale of 0 in it and in all that the whitening mixes with it.
        """
        if isinstance(self.held_right, RightVectors):
            return np.asarray(self.whitening.spread(self.held_right.columns.scale) == 0)
        return np.asarray(row_squares(self.right) == 0)

    def coefficients(self, free_scores: Floats, scaled: Floats) -> Floats:
        """The coefficients of the shifted columns, (p, L).

        They follow from the fit along Q, (M, L), and the scaled coefficients, (q, L).
        """
        penalised = as_slice(self.penalised)
        coefficients = np.empty_like(scaled, shape=(self.width, scaled.shape[1]))
        coefficients[penalised] = self.whitening.times(scaled)
        coefficients[penalised] *= self.inverse_scale[:, None]
        # The free columns fit what the penalised ones leave along Q.
        through_free = self.coupling @ coefficients[penalised]
        coefficients[self.free] = self.free_basis @ (free_scores - through_free)
        return coefficients

    def ridge_path(self, spectrum: Projection, lams: Floats) -> Floats:
        """The ridge coefficients of the shifted columns at each `lam`, (p, L)."""
        gains = spectrum.gains(lams)
        if isinstance(self.held_right, RightVectors):
            scaled = self.held_right.times(gains)
        else:
            scaled = tall_product(self.held_right, gains)
        return self.coefficients(np.atleast_2d(spectrum.free_scores).T, scaled)

    def along_right(self, scaled: Floats) -> Floats:
        """The coordinates along V, (k, r), of rows of weights on the scaled coefficients.

        That is `scaled` @ V: the part of those weights that the data inform.
        """
        if isinstance(self.held_right, RightVectors):
            return self.held_right.transposed_times(scaled.T).T
        return scaled @ self.right

    def right_row_squares(self, factors: Floats) -> Floats:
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
        """The scaled coefficients, (q, ...), that give these coefficients, (p, ...)."""
        unwhitened = divided(coefficients[self.penalised].T, self.inverse_scale).T
        return self.whitening.times(unwhitened, power=-1)

    def unscaled_slopes(self, slopes: Floats) -> Floats:
        """The weights on the penalised coefficients that equal these on the scaled, (..., q)."""
        return divided(self.whitening.times(slopes.T, power=-1).T, self.inverse_scale)

    def unscaled_variances(self, variances: Floats) -> Floats:
        """The penalised coefficients' variances, (q,), from those before `inverse_scale`.

        A coefficient is its `inverse_scale` times its entry of the whitening times V g. The
        `variances` are of those entries, so the caller has already applied the whitening.
        """
        return variances * self.inverse_scale**2

    def shifted(self, functionals: Floats) -> Floats:
        """The functionals, (k, p), as they apply to the shifted coefficients, up to a constant."""
        return functionals - functionals[:, :1] * self.shift

    def units(self, columns: Ints) -> Floats:
        """The shifted functionals that pick out these coefficients."""
        return self.shifted(identity_rows(columns, self.width))

    def split(self, rows: Floats) -> tuple[Floats, Floats]:
        """Split shifted functionals into weights on the fit along Q and on the scaled coefficients.

        `rows` is (k, p), and the two results are (k, M) and (k, q).
        """
        on_free = rows[:, self.free] @ self.free_basis
        direct = rows[:, self.penalised]
        through_free = on_free @ self.coupling
        unwhitened = (direct - through_free) * self.inverse_scale
        return on_free, self.whitening.times(unwhitened.T).T

    def functionals_of_scaled(self, weights: Floats, at: Ints) -> Floats:
        """The functionals, (k, p), that put `weights` on the live scaled coefficients `at`."""
        slopes = np.zeros((len(weights), len(self.penalised)))
        slopes[:, at] = weights
        functionals = np.zeros((len(weights), self.width))
        functionals[:, self.penalised] = self.unscaled_slopes(slopes)
        return functionals

    def root(self, singular: Floats) -> Floats:
        """The shifted columns in canonical coordinates, (M + r, p): a square root of X'WX."""
        free_count = len(self.free)
        root = np.zeros((free_count + len(singular), self.width))
        root[:free_count, self.free] = np.linalg.inv(self.free_basis)
        root[:free_count, self.penalised] = self.coupling
        root[free_count:, self.penalised] = self.unscaled_slopes((self.right * singular).T)
        return root

    def gradient(self, singular: Floats, canonical: Floats) -> Floats:
        """The gradient in the data's coefficients, (p,), from that in the canonical coordinates."""
        along_q = canonical[: len(self.free)]
        along_f = canonical[len(self.free) :]
        slopes = np.empty(self.width)
        slopes[self.free] = np.linalg.solve(self.free_basis.T, along_q)
        slopes[self.penalised] = along_q @ self.coupling
        slopes[self.penalised] += self.unscaled_slopes(self.right @ (singular * along_f))
        return np.asarray(slopes + slopes[:1] * self.shift)

    def rescaled(self, multipliers: Floats, right: Floats) -> "CoefficientMap":
        """The map once the scaled columns are multiplied, which gives them the new V `right`."""
        return replace(self, inverse_scale=self.inverse_scale * multipliers, held_right=right)


class NullSpace:
    """The directions of the scaled coefficients that the data do not inform: those outside V.

    The `idle` directions, (p, k), are left out: they are the coding's, and mean nothing.
    """

    def __init__(
        self, spectrum: Spectrum, mapping: CoefficientMap, idle: csr_array | None = None
    ) -> None:
        self._singular = spectrum.singular
        self._mapping = mapping
        self._negligible = mapping.negligible
        self._live = mapping.live
        if idle is None:
            self.idle = csr_array((mapping.width, 0))
        else:
            self.idle = _unblocked(idle, mapping)
        self._is_empty = spectrum.rank + self.idle.shape[1] == self._live.sum()

    @cached_property
    def idle_basis(self) -> Floats:
        """An orthonormal basis of the idle directions in the scaled coefficients, (q, k)."""
        basis, _ = np.linalg.qr(self._mapping.scaled(self.idle.toarray()))
        return basis

    def parts(self, scaled: Floats) -> Floats:
        """The part of each row, (k, q), in the null space; 0 where that is round-off."""
        if self._is_empty:
            return np.zeros_like(scaled)
        right = self._mapping.right
        outside = scaled - scaled @ right @ right.T
        outside -= outside @ self.idle_basis @ self.idle_basis.T
        # A second round removes what round-off left of V.
        outside -= outside @ right @ right.T
        # Beside a column in huge units a real part is minute, so measure the angle between the row
        # and its part as it would be with columns of equal length. That change multiplies a
        # direction of the coefficients, the part, by the lengths, and divides weights on them, the
        # row. So their product stays the part's squared length, and the test is of the cosine.
        # A cosine is a ratio of lengths, while `negligible` is one of squares: hence the root.
        row_length = np.sqrt(row_squares(scaled / self._column_lengths))
        part_length = np.sqrt(row_squares(outside * self._column_lengths))
        is_real = row_squares(outside) > self._negligible**0.5 * row_length * part_length
        return np.asarray(outside * is_real[:, None])

    def squares(self, scaled: Floats, seen: Floats) -> Floats:
        """The squared length of each row's part in the null space, (k,). `seen` is `scaled` @ V."""
        if self._is_empty:
            return np.zeros(len(scaled))
        total = row_squares(scaled)
        outside = total - row_squares(seen) - row_squares(scaled @ self.idle_basis)
        has_cancelled = outside <= CANCELLING * total
        if has_cancelled.any():
            outside[has_cancelled] = row_squares(self.parts(scaled[has_cancelled]))
        return outside

    @cached_property
    def column_squares(self) -> Floats:
        """The squared length of each coefficient's part in the null space, (q,).

        These are the `squares` of the rows of the whitening, found without a q-by-q identity.
        """
        if self._is_empty:
            return np.zeros(len(self._live))
        whitening = self._mapping.whitening
        along_right = self._mapping.right_row_squares(np.ones(len(self._singular)))
        outside = np.where(self._live, 1 - along_right - row_squares(self.idle_basis), 0)
        # That is wrong where it has cancelled, and where the whitening's row is no unit vector.
        cancelled = np.flatnonzero(self._live & (outside < CANCELLING))
        inexact = np.union1d(cancelled, whitening.mixed)
        for first in range(0, len(inexact), ROWS_AT_ONCE):
            batch = inexact[first : first + ROWS_AT_ONCE]
            units = identity_rows(batch, len(outside))
            outside[batch] = row_squares(self.parts(whitening.times(units.T).T))
        return outside

    @cached_property
    def plainly_moves_all(self) -> bool:
        """Whether a few random directions of it move every live scaled coefficient.

        That shows none to be estimable, without the `column_squares`, which take a product with V.
        """
        held = self._mapping.held_right
        if self._is_empty or not isinstance(held, RightVectors):
            return False
        probes = (
            np.random.default_rng(0).normal(size=(len(self._live), PROBES)) * self._live[:, None]
        )
        probes -= held.times(held.transposed_times(probes))
        probes -= self.idle_basis @ (self.idle_basis.T @ probes)
        return bool(np.all(row_squares(probes)[self._live] > PLAINLY_MOVED))

    @cached_property
    def _column_lengths(self) -> Floats:
        """The length of each scaled column, (q,). One that has none is given the median."""
        lengths = np.sqrt(self._mapping.right_row_squares(self._singular))
        typical = np.median(lengths[lengths > 0]) if lengths.any() else 1
        return np.where(lengths > 0, lengths, typical)


def _unblocked(idle: csr_array, mapping: CoefficientMap) -> csr_array:
    """The combinations of the idle directions that move no coefficient that is fixed at 0."""
    on_fixed = idle[mapping.penalised[~mapping.live]]
    if not on_fixed.nnz or abs(on_fixed).max() < UNMOVED:
        return idle
    return csr_array(idle @ linalg.null_space(on_fixed.toarray(), UNMOVED))


def identity_rows(at: Ints, size: int) -> Floats:
    """The rows at these positions of the identity matrix of this size."""
    return np.asarray(at[:, None] == np.arange(size), dtype=float)
