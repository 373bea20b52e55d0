"""Penalise a factor's main effect by the variance of its contribution, whatever its labels.

Divided by their root mean squares, a factor's columns have a covariance R. The scaled columns are
those times M = R^(-1/2), which makes them uncorrelated. For dummies R = I - uu', where u has the
roots of the levels' shares. So M stretches one direction, and the rows can stay sparse.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from ridgestats.arrays import Floats, Ints, divided

# A direction with less variance than this is constant, as when the reference level has no rows.
CONSTANT = 1e-12


@dataclass(frozen=True, eq=False)
class MainEffect:
    """A factor's columns, and the contrast that codes its levels unless they are dummies."""

    columns: Ints
    contrast: Floats | None = None

    def directions(self, means: Floats) -> tuple[Floats, Floats]:
        """Eigenvalues and eigenvectors of R, from the columns' means. Any others are 1."""
        if self.contrast is None:
            roots = np.sqrt(means.clip(0))
            return np.array([1 - means.sum()]), divided(roots, np.sqrt(means.sum()))[:, None]
        with_constant = np.column_stack([np.ones(len(self.contrast)), self.contrast])
        shares = np.linalg.solve(with_constant.T, np.append(1, means)).clip(0)
        centred = divided(self.contrast - means, np.sqrt(shares @ self.contrast**2))
        return np.linalg.eigh(centred.T * shares @ centred)


@dataclass(frozen=True, eq=False)
class Whitening:
    """M: it multiplies each of the orthonormal `directions`, (q, m), by one of the `stretches`."""

    directions: csr_array | None = None
    stretches: Floats | None = None

    @classmethod
    def of(cls, effects: Sequence[MainEffect], means: Floats, penalised: Ints) -> "Whitening":
        """`means` are of all the columns, and `penalised` has the places of the q."""
        if not effects:
            return cls()
        stretches, vectors, places = zip(*_stretched(effects, means), strict=True)
        starts = np.cumsum([0, *map(len, places)])
        entries = np.concatenate(vectors), np.searchsorted(penalised, np.concatenate(places))
        by_row = csr_array((*entries, starts), shape=(len(stretches), len(penalised)))
        return cls(csr_array(by_row.T), np.array(stretches))

    @cached_property
    def mixed(self) -> Ints:
        """The places of the scaled columns that it changes."""
        if self.directions is None:
            return np.arange(0)
        return np.flatnonzero(np.diff(self.directions.indptr))

    def of_columns(self, at: Ints) -> "Whitening":
        """For only these of the q. It must not change the others."""
        return self if self.directions is None else Whitening(self.directions[at], self.stretches)

    def times(self, values: Floats, power: float = 1) -> Floats:
        """M to that power, times `values`, (q, ...)."""
        if self.directions is None or self.stretches is None:
            return values
        along = (self.directions.T @ values).T * (self.stretches**power - 1)
        return np.asarray(values + self.directions @ along.T)

    def spread(self, sizes: Floats) -> Floats:
        """A bound on the size of `times`, (q,), from the sizes of its values."""
        if self.directions is None or self.stretches is None:
            return sizes
        magnitudes = abs(self.directions)
        return np.asarray(sizes + magnitudes @ (np.abs(self.stretches - 1) * (sizes @ magnitudes)))


def _stretched(
    effects: Sequence[MainEffect], means: Floats
) -> Iterator[tuple[float, Floats, Ints]]:
    for effect in effects:
        variances, vectors = effect.directions(means[effect.columns])
        for variance, vector in zip(variances.tolist(), vectors.T, strict=True):
            stretch = variance**-0.5 if variance > CONSTANT else 1.0
            yield stretch, vector, effect.columns
