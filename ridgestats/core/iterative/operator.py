"""The design as products, centred, scaled and weighted without being made dense.

Theta has a value for each column. A penalised one is scaled, and stands for its column less the
fit of that to the free columns. So the two kinds are orthogonal, as in canonical coordinates.
"""

import math
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array

from ridgestats.arrays import Floats, Mask, divided
from ridgestats.core.factorise.penalty import CollinearFreeError, PenalisedDesign, Whitening
from ridgestats.core.rows.blocks import Block, Matrix, scaled_rows, stacked
from ridgestats.errors import RidgeError, listing
from ridgestats.threads import map_reduce

# The rows are in this many parts whatever the cores, so that those cannot change a result.
PARTS = 2
# Threads share the parts of a design that stores more entries than this.
THREADED_ENTRIES = 200_000
# The free columns' cross-products, with a unit diagonal, are factorised with this added.
JITTER = 1e-13
# The most cross-products of the dense free columns with all the columns that may be held.
MOST_CROSS_PRODUCTS = 100_000_000


class FreeColumns:
    """Least squares on the sparse `columns`, which have about unit length under the `weights`."""

    def __init__(self, columns: csr_array, weights: Floats) -> None:
        from scipy.sparse.linalg import splu

        self._columns = columns
        self._lu = None
        count = columns.shape[1]
        if count:
            gram = columns.T @ scaled_rows(columns, weights) + JITTER * sparse.identity(count)
            # The matrix is symmetric and definite, so it needs no pivoting.
            self._lu = splu(sparse.csc_array(gram), permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0)

    def solve(self, right: Floats) -> Floats:
        """The inverse of the columns' cross-products, times `right`."""
        return right if self._lu is None else np.asarray(self._lu.solve(right))

    def undetermined(self) -> Floats:
        """A random direction among those that the weighted rows say nothing of; or all but 0."""
        direction = np.random.default_rng(0).normal(size=self._columns.shape[1])
        # Each step of inverse iteration keeps such a direction, and shrinks any other to a trace.
        for _ in range(4):
            direction = JITTER * self.solve(direction)
        return np.asarray(direction)

    def unpredictable(self) -> Mask:
        """Whether each row's fit depends on a direction that the weighted rows say nothing of."""
        return np.asarray(np.abs(self._columns @ self.undetermined()) > 1e-9)


class Operator:
    """Products with the design in theta. Its methods take and give columns, (p, k) or (n, k)."""

    def __init__(self, block: Block, design: PenalisedDesign) -> None:
        self.free = design.penalty.free
        self.width = block.width
        self.rows = len(block)
        self._has_intercept = design.penalty.intercept
        # What is taken from each column, so that large means do not cancel.
        self.shift = np.zeros(block.width)
        if self._has_intercept:
            self.shift[1:] = block.means()[1 : block.width]
        self._scale_penalised(design)
        self._split_rows(block)
        self._factorise_free(block, design)
        self._cross_products = self._free_cross_products(block.row_weights)

    def _scale_penalised(self, design: PenalisedDesign) -> None:
        """Find the scale and the whitening of the penalised columns."""
        penalty = design.penalty
        stats = design.stats
        # Each penalised column's squared length, with only the intercept taken out.
        self.squares = np.zeros(self.width)
        variances = penalty.scaled_variances(stats, penalty.spread(stats))
        self.squares[penalty.penalised] = stats.weight * variances
        # Whether each column is penalised, and has a length.
        self.live = self.squares > 0
        self._scale = np.zeros(self.width)
        self._scale[penalty.penalised] = penalty.inverse_scale(stats)
        self._scale *= self.live
        means = (penalty.basis.stats or stats).mean
        self._whitening = Whitening.of(penalty.main_effects, means, np.arange(self.width))

    def _split_rows(self, block: Block) -> None:
        """Hold the shifted rows in parts, which threads may share."""
        parts = replace(block, start=0).slices(math.ceil(len(block) / PARTS))
        self._parts = [(part.span, part.shifted(self.shift)) for part in parts]
        self._is_threaded = block.entries > THREADED_ENTRIES

    def _factorise_free(self, block: Block, design: PenalisedDesign) -> None:
        """Factorise the free columns, or refuse them if they are too many or collinear."""
        free = block.of_columns(self.free).shifted(self.shift[self.free])
        if len(free.dense_at) * block.width > MOST_CROSS_PRODUCTS:
            raise RidgeError(
                "An iterative fit of this width takes at most "
                f"{MOST_CROSS_PRODUCTS // block.width:,} unpenalised dense columns. Penalise more "
                "of them."
            )
        weights = block.row_weights
        columns = _in_order(free, free.dense, free.sparse)
        self._free_scale = divided(1.0, np.sqrt(weights @ columns.power(2)))
        # The free columns, each of unit length, and least squares on them.
        self.free_columns = csr_array(columns.multiply(self._free_scale[None, :]))
        self.on_free = FreeColumns(self.free_columns, weights)
        collinear = self.free[np.abs(self.on_free.undetermined()) > 1e-6]
        if len(collinear):
            raise CollinearFreeError(
                "The unpenalised columns are collinear: "
                f"{listing(design.penalty.names[at] for at in collinear)}. Penalise or remove some."
            )

    def _free_cross_products(self, weights: Floats) -> csr_array:
        """The weighted cross-products of the free columns with all the shifted ones, (M, p)."""
        weighted = scaled_rows(self.free_columns, weights)

        def of_part(rows: slice, part: Matrix) -> csr_array:
            left = csr_array(weighted[rows].T)
            with_sparse = None if part.sparse is None else left @ part.sparse
            return _in_order(part, left @ part.dense, with_sparse)

        return self._over_parts(of_part, operator.add)

    def _over_parts(
        self, work: Callable[[slice, Matrix], Any], merge: Callable[[Any, Any], Any]
    ) -> Any:
        """Do some `work` on each part's span and rows, and merge the results in order."""
        return map_reduce(lambda part: work(*part), merge, self._parts, self._is_threaded)

    def times(self, theta: Floats) -> Floats:
        """X @ theta."""
        shifted = self.coefficients(theta)
        return np.asarray(self._over_parts(lambda _, part: part.times(shifted), stacked))

    def transposed_times(self, values: Floats) -> Floats:
        """X' @ values."""

        def of_part(rows: slice, part: Matrix) -> Floats:
            return part.transposed_times(values[rows])

        return self.functionals(self._over_parts(of_part, operator.add))

    def gram_times(self, weights: Floats, theta: Floats) -> Floats:
        """X'WX @ theta, with a column of `weights` for each of theta's, or one for all."""
        shifted = self.coefficients(theta)

        # Each part's two products are made together, so that a thread has both.
        def of_part(rows: slice, part: Matrix) -> Floats:
            return part.transposed_times(part.times(shifted) * weights[rows])

        return self.functionals(self._over_parts(of_part, operator.add))

    def coefficients(self, theta: Floats) -> Floats:
        """The coefficients of the shifted columns that theta stands for."""
        shifted = self._whitening.times(theta) * self._scale[:, None]
        through_free = self.on_free.solve(self._cross_products @ shifted)
        shifted[self.free] = (theta[self.free] - through_free) * self._free_scale[:, None]
        return np.asarray(shifted)

    def functionals(self, slopes: Floats) -> Floats:
        """Slopes in the coefficients of the shifted columns, as slopes in theta."""
        of_free = slopes[self.free] * self._free_scale[:, None]
        in_theta = slopes - self._cross_products.T @ self.on_free.solve(of_free)
        in_theta *= self._scale[:, None]
        in_theta[self.free] = of_free
        return self._whitening.times(in_theta)

    def unshifted(self, shifted: Floats) -> Floats:
        """The coefficients of the data's own columns, from those of the shifted ones."""
        params = shifted.copy()
        if self._has_intercept:
            params[0] -= self.shift @ shifted
        return params

    def of_contrasts(self, contrasts: Floats, idle: Floats) -> Floats:
        """Rows of weights on the coefficients, as slopes in theta that no `idle` direction has."""
        on_shifted = contrasts - np.outer(contrasts[:, 0], self.shift)
        slopes = self.functionals(on_shifted.T)
        scaled_idle = self.scaled(idle)
        along_idle = np.linalg.lstsq(scaled_idle, slopes, rcond=None)[0]
        return np.asarray(slopes - scaled_idle @ along_idle)

    def without_idle(self, params: Floats, idle: Floats) -> Floats:
        """The coefficients of least norm that differ from these only along `idle` directions."""
        scaled = self.scaled(np.column_stack([idle, params]))
        along_idle = np.linalg.lstsq(scaled[:, :-1], scaled[:, -1], rcond=None)[0]
        return np.asarray(params - idle @ along_idle)

    def scaled(self, coefficients: Floats) -> Floats:
        """The penalised part of theta for these coefficients, with 0 for the free part."""
        return self._whitening.times(divided(coefficients, self._scale[:, None]), -1)


def _in_order(like: Matrix, of_dense: Floats, of_sparse: csr_array | None) -> csr_array:
    """Columns that stand for the dense and the sparse ones of a matrix, as one in its order."""
    parts = [csr_array(of_dense)]
    if of_sparse is not None:
        parts.append(of_sparse)
    order = np.argsort(np.append(like.dense_at, like.sparse_at))
    return csr_array(sparse.hstack(parts, format="csr")[:, order])
