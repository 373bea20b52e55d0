"""Sums over rows that each span a run of places: the rows' times at risk, among the events'."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator

from ridgestats.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class Spans:
    """Each row spans from `begin` up to `end`, among `count` places.

    Its operators, (count, rows), add up what the rows hold at each place, times their sizes.
    """

    begin: Ints
    end: Ints
    count: int

    def running(self, sizes: Floats) -> LinearOperator:
        """A row is added at its beginning and taken off at its end: linear time, but it cancels."""
        signed = np.outer(sizes * (self.begin < self.end), [1, -1]).ravel()
        places = np.column_stack([self.begin, self.end]).ravel()
        layout = signed, places, np.arange(0, len(places) + 1, 2)
        steps = sparse.csc_array(layout, (self.count + 1, len(sizes)))

        def sums(values: Floats) -> Floats:
            changes = steps @ values
            return np.asarray(np.cumsum(changes, axis=0, out=changes)[:-1])

        def transposed(values: Floats) -> Floats:
            later = np.zeros((self.count + 1, *values.shape[1:]))
            np.cumsum(values[::-1], axis=0, out=later[-2::-1])
            return np.asarray(steps.T @ later)

        return LinearOperator((self.count, len(sizes)), sums, transposed, sums, float, transposed)

    def by_tree(self, logs: Floats, top: Floats) -> LinearOperator:
        """For sizes exp(logs) of any range, over each place's exp(`top`). It only ever adds."""
        (rows, nodes), peaks = self._pieces, self._peaks(logs)
        places, levels = np.indices(self._above.shape).reshape(2, -1)
        above = self._above[places, levels]
        gather = np.exp(logs[rows] - peaks[nodes]), (nodes, rows)
        descend = np.exp(peaks[above] - top[places]), (places, above)
        return aslinearoperator(
            sparse.csr_array(descend, (self.count, len(peaks)))
        ) @ aslinearoperator(sparse.csr_array(gather, (len(peaks), len(logs))))

    def greatest(self, values: Floats) -> Floats:
        """At each place, of the rows that span it."""
        return np.asarray(self._peaks(values)[self._above].max(axis=1))

    def _peaks(self, values: Floats) -> Floats:
        (rows, nodes), peaks = self._pieces, np.full(2 * self.count, -np.inf)
        np.maximum.at(peaks, nodes, values[rows])
        return peaks

    @cached_property
    def _above(self) -> Ints:
        """Each place's nodes in a segment tree, whose leaves are numbered from `count`."""
        leaves = self.count + np.arange(self.count)
        return leaves[:, None] >> np.arange((2 * self.count).bit_length())

    @cached_property
    def _pieces(self) -> tuple[Ints, Ints]:
        """Pairs of a row and a node. A row's nodes make up its span."""
        rows, low, high = np.arange(len(self.end)), self.begin + self.count, self.end + self.count
        pairs = [(rows[:0], rows[:0])]
        while (going := low < high).any():
            rows, low, high = rows[going], low[going], high[going]
            left, right = low % 2 == 1, high % 2 == 1
            pairs += [(rows[left], low[left]), (rows[right], high[right] - 1)]
            low, high = (low + 1) // 2, high // 2
        rows, nodes = np.hstack(pairs)
        return rows, nodes
