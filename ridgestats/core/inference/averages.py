"""Sums of predictions and of their slopes over groups of rows, with their gradients."""

from typing import Any

import numpy as np
from scipy import special
from scipy.sparse import csr_array, issparse

from ridgestats.arrays import Floats, Ints
from ridgestats.core.link import IDENTITY, Link
from ridgestats.core.rows.blocks import Block

# What is added to the design: runs of columns, each with its first position; and to the offset.
Change = tuple[list[tuple[int, Any]], Floats | float]


class Averager:
    """Each method gives (groups * K, 2 + K * p): the weight, the weighted sum, and its gradient.

    `params` and `eta` have a column for each of K classes, whose means are their probabilities; or
    they are vectors, and K is 1.
    """

    def __init__(
        self, params: Floats, link: Link, block: Block, eta: Floats, groups: Ints, count: int
    ) -> None:
        self._eta = eta.reshape(len(eta), -1)
        self._params, self._link = params.reshape(-1, self._eta.shape[1]), link
        self._has_classes = params.ndim > 1
        self._is_linear = link is IDENTITY and not self._has_classes
        self._matrix = block.shifted(np.zeros(block.width))
        self._weights, self._groups, self._count = block.row_weights, groups, count
        self._plain_sums = self._column_sums(np.ones((len(block), 1)))
        places = groups, np.arange(len(block))
        self._members = csr_array((block.row_weights, places), shape=(count, len(block)))
        self._totals = np.repeat(self._members.sum(axis=1), self._eta.shape[1])

    def mean(self, change: Change) -> Floats:
        mean, slopes = self._curve(self._eta + self._moved(change))
        gradient = self._plain_sums.copy() if self._is_linear else self._column_sums(slopes)
        self._add(gradient, change, slopes)
        return self._with_sums(mean, gradient)

    def slope(self, change: Change, derivative: Change) -> Floats:
        eta, rate = self._eta + self._moved(change), self._moved(derivative)
        (mean, slopes), gradient = self._curve(eta), np.zeros_like(self._plain_sums)
        rises = np.einsum("ikj,ij->ik", slopes, rate)
        if not self._is_linear:
            if self._has_classes:
                bends = _outer(rises, mean) - mean[:, :, None] * rises[:, None]
            else:
                bends = (self._link.bend(eta) * rate)[:, None]
            gradient = self._column_sums(bends)
            self._add(gradient, change, bends)
        self._add(gradient, derivative, slopes)
        return self._with_sums(rises, gradient)

    def _curve(self, eta: Floats) -> tuple[Floats, Floats]:
        """The means, (m, K), and the slope of each in each of eta, (m, K, K)."""
        if not self._has_classes:
            return self._link.mean(eta), self._link.slope(eta)[:, None]
        shares = special.softmax(eta, axis=1)
        return shares, _outer(shares, shares)

    def _moved(self, change: Change) -> Floats:
        runs, offset = change
        moves = (columns @ self._params[at : at + columns.shape[1]] for at, columns in runs)
        return np.asarray(sum(moves, np.zeros_like(self._eta)) + np.reshape(offset, (-1, 1)))

    def _summed(self, columns: Any, multipliers: Floats) -> Floats:
        """A row for each group and each of a row's `multipliers`."""
        values = multipliers.reshape(len(self._weights), -1) * self._weights[:, None]
        rows, each = values.shape
        places = np.ravel(self._groups[:, None] * each + np.arange(each))
        members = values.ravel(), places, np.arange(rows + 1) * each
        sums = csr_array(members, shape=(rows, self._count * each)).T @ columns
        return np.asarray(sums.toarray() if issparse(sums) else sums)

    def _column_sums(self, multipliers: Floats) -> Floats:
        matrix, dense = self._matrix, self._summed(self._matrix.dense, multipliers)
        sums = np.empty((len(dense), matrix.width))
        sums[:, matrix.dense_at] = dense
        if matrix.sparse is not None:
            sums[:, matrix.sparse_at] = self._summed(matrix.sparse, multipliers)
        return sums

    def _add(self, gradient: Floats, change: Change, multipliers: Floats) -> None:
        for at, columns in change[0]:
            gradient[:, at : at + columns.shape[1]] += self._summed(columns, multipliers)

    def _with_sums(self, values: Floats, gradient: Floats) -> Floats:
        sums = np.ravel(self._members @ values)
        return np.column_stack([self._totals, sums, gradient.reshape(len(sums), self._params.size)])


def _outer(first: Floats, shares: Floats) -> Floats:
    """diag(first) - first shares', for each row."""
    return np.asarray(first[:, :, None] * (np.eye(shares.shape[1]) - shares[:, None]))
