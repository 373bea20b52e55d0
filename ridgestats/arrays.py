"""Array types that every layer shares."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.floating[Any]]
Ints: TypeAlias = NDArray[np.integer[Any]]
Mask: TypeAlias = NDArray[np.bool_]

EPS = float(np.finfo(float).eps)


def divided(top: Floats | float, bottom: Floats | float, fill: float = 0.0) -> Floats:
    """`top / bottom`, with `fill` where `bottom` is 0."""
    out = np.full(np.broadcast(top, bottom).shape, fill)
    np.divide(top, bottom, out=out, where=np.not_equal(bottom, 0))
    return out


def row_squares(matrix: Floats) -> Floats:
    """The sum of squares of each row, without a temporary of the matrix's size."""
    sums: Floats = np.einsum("ij,ij->i", matrix, matrix)
    return sums


def tall_product(tall: Floats, right: Floats) -> Floats:
    """`tall @ right`, laid out by columns: BLAS is quicker with the long side contiguous."""
    return np.asarray((right.T @ tall.T).T)


def as_slice(positions: Ints) -> slice | Ints:
    """Consecutive positions as a slice, which indexes without a copy."""
    if len(positions) and positions[-1] - positions[0] == len(positions) - 1:
        return slice(positions[0], positions[-1] + 1)
    return positions
