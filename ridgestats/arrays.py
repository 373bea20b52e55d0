"""Array types, and small operations on arrays, that every layer shares."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

Floats: TypeAlias = NDArray[np.floating[Any]]
Ints: TypeAlias = NDArray[np.integer[Any]]
Mask: TypeAlias = NDArray[np.bool_]

# The gap between 1 and the next larger float.
EPS = float(np.finfo(float).eps)
# A count that arithmetic made may be this far from whole, relative to its size.
WHOLE_COUNT = 1e-9


def divided(top: Floats | float, bottom: Floats | float, fill: float = 0.0) -> Floats:
    """`top / bottom`, with `fill` where `bottom` is 0."""
    out = np.full(np.broadcast(top, bottom).shape, fill)
    np.divide(top, bottom, out=out, where=np.not_equal(bottom, 0))
    return out


def row_squares(matrix: Floats) -> Floats:
    """The sum of squares of each row, without a temporary of the matrix's size."""
    sums: Floats = np.einsum("ij,ij->i", matrix, matrix)
    return sums


def thin_svd(matrix: Floats) -> tuple[Floats, Floats, Floats]:
    """U, d and V' of a matrix, without the vectors beyond its shorter side."""
    try:
        left, singular, right = np.linalg.svd(matrix, full_matrices=False)
    except np.linalg.LinAlgError:
        # Divide and conquer can fail where many singular values are equal. QR iteration does not.
        left, singular, right = linalg.svd(matrix, full_matrices=False, lapack_driver="gesvd")
    return left, singular, right


def tall_product(tall: Floats, right: Floats) -> Floats:
    """`tall @ right`, laid out by columns: BLAS is quicker with the long side contiguous."""
    return np.asarray((right.T @ tall.T).T)


def tall_rows(tall: Floats, rows: Ints) -> Floats:
    """`tall[rows]`, laid out by columns. Indexing would read across them, several times slower."""
    return np.asarray(tall.T.take(rows, axis=1).T)


def as_slice(positions: Ints) -> slice | Ints:
    """Rising positions as a slice if they are consecutive, since that indexes without a copy."""
    if len(positions) and positions[-1] - positions[0] == len(positions) - 1:
        return slice(positions[0], positions[-1] + 1)
    return positions


@dataclass(frozen=True, eq=False)
class KeptColumn:
    """The column `values[positions, None]`, which gathers only the rows that are asked for."""

    # The whole column, with the rows that the fit drops.
    values: Floats
    # The positions of the rows that the fit keeps.
    positions: Ints

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.positions), 1

    def __getitem__(self, rows: slice | Ints) -> "KeptColumn":
        return KeptColumn(self.values, self.positions[rows])

    def __array__(self, dtype: Any = None, copy: Any = None) -> Floats:
        return np.asarray(self.values[self.positions][:, None], dtype)


# Some of a design's dense columns, in any numeric type: often a view of the user's own data.
Piece: TypeAlias = NDArray[Any] | KeptColumn


def numbers_in(names: list[str]) -> Floats:
    """The last number in each name, such as a wavelength or a lag; NaN if it has none."""
    numbers = np.full(len(names), np.nan)
    for at, name in enumerate(names):
        matches = re.findall(r"\d+(?:\.\d+)?", name)
        if matches:
            numbers[at] = float(matches[-1])
    return numbers


def places_of_equals(keys: Iterable[object]) -> list[list[int]]:
    """The positions of each distinct key, in the order in which they first come."""
    places: dict[object, list[int]] = {}
    for at, key in enumerate(keys):
        places.setdefault(key, []).append(at)
    return list(places.values())
