"""The parts of scaled coefficients that the data do not inform: those outside the span of V."""

from functools import cached_property

import numpy as np
from scipy import linalg
from scipy.sparse import csr_array

from ridgestats.arrays import Floats, row_squares
from ridgestats.core.factorise.coefficient_map import CoefficientMap
from ridgestats.core.factorise.spectrum import Spectrum

# Below this share of a squared length, what subtraction leaves has lost too many digits.
CANCELLING = 1e-4
ROWS_AT_ONCE = 256
# Idle directions have entries of about 1, or else round-off below this.
UNMOVED = 1e-9


class NullSpace:
    """The `idle` directions, (p, k), are left out: they are the coding's, and mean nothing."""

    def __init__(
        self, spectrum: Spectrum, mapping: CoefficientMap, idle: csr_array | None = None
    ) -> None:
        self._singular, self._mapping = spectrum.singular, mapping
        self._negligible = mapping.negligible
        self._live = mapping.live
        self.idle = csr_array((mapping.width, 0)) if idle is None else _open(idle, mapping)
        self._empty = spectrum.rank + self.idle.shape[1] == self._live.sum()

    @cached_property
    def idle_basis(self) -> Floats:
        """Orthonormal, in the scaled coefficients."""
        return np.linalg.qr(self._mapping.scaled(self.idle.toarray()))[0]

    @property
    def _right(self) -> Floats:
        return self._mapping.right

    def parts(self, scaled: Floats) -> Floats:
        """The part of each row, (k, q), in the null space; 0 where that is round-off."""
        if self._empty:
            return np.zeros_like(scaled)
        outside = scaled - scaled @ self._right @ self._right.T
        outside -= outside @ self.idle_basis @ self.idle_basis.T
        outside -= outside @ self._right @ self._right.T
        # Beside a column in huge units a real part is minute, so measure the angle between the row
        # and its part as it would be with columns of equal length.
        row_length = np.sqrt(row_squares(scaled / self._lengths))
        part_length = np.sqrt(row_squares(outside * self._lengths))
        real = row_squares(outside) > self._negligible**0.5 * row_length * part_length
        return np.asarray(outside * real[:, None])

    def squares(self, scaled: Floats, seen: Floats) -> Floats:
        """The squared length of each row's part, (k,); `seen` is `scaled` @ V."""
        if self._empty:
            return np.zeros(len(scaled))
        total = row_squares(scaled)
        outside = total - row_squares(seen) - row_squares(scaled @ self.idle_basis)
        close = outside <= CANCELLING * total
        if close.any():
            outside[close] = row_squares(self.parts(scaled[close]))
        return outside

    @cached_property
    def column_squares(self) -> Floats:
        """`squares` of each row of the whitening, (q,), without a q-by-q identity."""
        if self._empty:
            return np.zeros(len(self._live))
        seen = self._mapping.seen_squares(np.ones(len(self._singular)))
        outside = np.where(self._live, 1 - seen - row_squares(self.idle_basis), 0)
        close = np.flatnonzero(self._live & (outside < CANCELLING))
        close = np.union1d(close, self._mapping.whitening.mixed)
        for first in range(0, len(close), ROWS_AT_ONCE):
            some = close[first : first + ROWS_AT_ONCE]
            units = (some[:, None] == np.arange(len(outside))).astype(float)
            outside[some] = row_squares(self.parts(self._mapping.whitening.times(units.T).T))
        return outside

    @cached_property
    def _lengths(self) -> Floats:
        """Of the scaled columns; one that has none is taken as typical."""
        lengths = np.sqrt(self._mapping.seen_squares(self._singular))
        return np.where(
            lengths > 0, lengths, np.median(lengths[lengths > 0]) if lengths.any() else 1
        )


def _open(idle: csr_array, mapping: CoefficientMap) -> csr_array:
    """The combinations that move no coefficient that is fixed at 0."""
    fixed = idle[mapping.penalised[~mapping.live]]
    if not fixed.nnz or abs(fixed).max() < UNMOVED:
        return idle
    return csr_array(idle @ linalg.null_space(fixed.toarray(), UNMOVED))
