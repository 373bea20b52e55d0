"""V of wide data is as large as they are, in float64. Most of its uses can read the data."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ridgestats.arrays import Floats, Ints, as_slice, row_squares
from ridgestats.core.factorise.levels import Whitening
from ridgestats.core.factorise.svd import triangle_of
from ridgestats.core.rows.slabs import SLAB_CELLS, Slabs

# A product with a triangle skips its zeros in this many steps, and so nearly half of the work.
PANELS = 6


@dataclass(frozen=True, eq=False)
class ScaledColumns:
    """The scaled penalised columns, less Q. That is taken from the short side of each product."""

    slabs: Slabs
    scale: Floats
    basis: Floats
    whitening: Whitening

    def projected(self, vectors: Floats) -> Floats:
        return vectors - self.basis @ (self.basis.T @ vectors)

    def times(self, right: Floats) -> Floats:
        right = self.whitening.times(right)
        product = np.zeros((len(self.basis), right.shape[1]))
        for at, slab in self.slabs:
            product += slab.times(right[at] * self.scale[at, None])
        return self.projected(product)

    def transposed_times(self, right: Floats) -> Floats:
        right, product = self.projected(right), np.empty((len(self.scale), right.shape[1]))
        for at, slab in self.slabs:
            product[as_slice(at)] = slab.transposed_times(right) * self.scale[at, None]
        return self.whitening.times(product)

    def columns_at(self, at: Ints) -> Floats:
        """These of the columns, (n, k)."""
        return self.times(1.0 * np.equal.outer(np.arange(len(self.scale)), at))


@dataclass(frozen=True, eq=False)
class RightVectors:
    """Stands for V = `columns`' @ `weights`. `np.asarray` forms it, once."""

    columns: ScaledColumns
    weights: Floats

    def times(self, right: Floats) -> Floats:
        return self.columns.transposed_times(self.weights @ right)

    def transposed_times(self, right: Floats) -> Floats:
        return self.weights.T @ self.columns.times(right)

    def row_squares(self, factors: Floats) -> Floats:
        """The squared length of each row of V * `factors`."""
        columns, squares = self.columns, np.zeros(len(self.columns.scale))
        triangle = triangle_of(columns.projected(self.weights * factors).T)
        for at, slab in columns.slabs:
            step = min(len(triangle) // PANELS, 2 * SLAB_CELLS // len(at)) + 1
            for first in range(0, len(triangle), step):
                panel = triangle[first : first + step, first:]
                squares[at] += row_squares(slab.take(slice(first, None)).transposed_times(panel.T))
        squares *= columns.scale**2
        if len(mixed := columns.whitening.mixed):
            squares[mixed] = row_squares(columns.columns_at(mixed).T @ triangle.T)
        return squares

    @cached_property
    def _formed(self) -> Floats:
        return self.columns.transposed_times(self.weights)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Floats:
        return self._formed
