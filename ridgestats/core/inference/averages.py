"""Sums of predictions and of their slopes over groups of rows, with their gradients."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse

from ridgestats.arrays import Floats, Ints
from ridgestats.core.link import IDENTITY, Link
from ridgestats.core.rows.blocks import Block

# What is added to the design: runs of columns, each with its first position; and to the offset.
Change = tuple[list[tuple[int, Any]], Floats | float]


class Averager:
    """Each method gives (groups, 2 + p): the weight, the weighted sum, and its gradient in b."""

    def __init__(
        self, params: Floats, link: Link, block: Block, eta: Floats, groups: Ints, count: int
    ) -> None:
        self._params, self._link, self._eta = params, link, eta
        self._matrix = block.shifted(np.zeros(block.width))
        places = groups, np.arange(len(block))
        self._members = csr_array((block.row_weights, places), shape=(count, len(block)))
        self._plain_sums = self._column_sums(np.ones(len(block)))

    def mean(self, change: Change) -> Floats:
        eta = self._eta + self._moved(change)
        slope = self._link.slope(eta)
        gradient = self._plain_sums.copy() if self._link is IDENTITY else self._column_sums(slope)
        self._add(gradient, change, slope)
        return self._with_sums(self._link.mean(eta), gradient)

    def slope(self, change: Change, derivative: Change) -> Floats:
        eta, rate = self._eta + self._moved(change), self._moved(derivative)
        slope, gradient = self._link.slope(eta), np.zeros_like(self._plain_sums)
        if self._link is not IDENTITY:
            bend = self._link.bend(eta) * rate
            gradient = self._column_sums(bend)
            self._add(gradient, change, bend)
        self._add(gradient, derivative, slope)
        return self._with_sums(slope * rate, gradient)

    def _moved(self, change: Change) -> Floats:
        runs, offset = change
        moves = (columns @ self._params[at : at + columns.shape[1]] for at, columns in runs)
        return np.asarray(sum(moves, np.zeros(len(self._eta))) + offset)

    def _summed(self, columns: Any, multipliers: Floats) -> Floats:
        sums = self._members.multiply(multipliers[None, :]).tocsr() @ columns
        return np.asarray(sums.toarray() if issparse(sums) else sums)

    def _column_sums(self, multipliers: Floats) -> Floats:
        matrix = self._matrix
        sums = np.empty((self._members.shape[0], matrix.width))
        sums[:, matrix.dense_at] = self._summed(matrix.dense, multipliers)
        if matrix.sparse is not None:
            sums[:, matrix.sparse_at] = self._summed(matrix.sparse, multipliers)
        return sums

    def _add(self, gradient: Floats, change: Change, multipliers: Floats) -> None:
        for at, columns in change[0]:
            gradient[:, at : at + columns.shape[1]] += self._summed(columns, multipliers)

    def _with_sums(self, values: Floats, gradient: Floats) -> Floats:
        return np.column_stack([self._members.sum(axis=1), self._members @ values, gradient])
