"""A penalty matrix as orthogonal directions with a factor each."""

import numpy as np
from scipy import linalg

from ridgestats.arrays import EPS, Floats

# A given matrix may miss symmetry, or have a negative eigenvalue, by this share of its size.
ROUNDED = 1e-8


def is_symmetric(matrix: Floats) -> bool:
    return bool(np.abs(matrix - matrix.T).max() <= ROUNDED * np.abs(matrix).max())


def of_matrix(matrix: Floats) -> tuple[Floats, Floats]:
    """The directions, and their factors: 0 in the null space, and negative if it is indefinite."""
    values, vectors = np.linalg.eigh((matrix + matrix.T) / 2)
    largest = np.abs(values).max()
    # Where rounding has left a negative value, it can have left a positive one as large.
    round_off = max(
        10 * np.sqrt(len(values)) * EPS * largest, min(-2 * values[0], ROUNDED * largest)
    )
    return vectors, np.where(np.abs(values) <= round_off, 0, values)


def of_root(root: Floats) -> tuple[Floats, Floats]:
    """As `of_matrix` of root'root, which would lose the smooth directions of a long difference."""
    _, singular, right = np.linalg.svd(root)
    singular[singular <= 10 * np.sqrt(root.shape[1]) * EPS * singular.max(initial=0)] = 0
    return right.T, np.pad(singular**2, (0, len(right) - len(singular)))


def without_idle(rotation: Floats, factors: Floats, idle: Floats) -> tuple[Floats, Floats]:
    """Penalise the part of the null space that `idle`, (k, j), shows other free columns to span.

    That changes no fit, and picks the coefficients that have nothing along it.
    """
    null, rotation, factors = np.flatnonzero(factors == 0), rotation.copy(), factors.copy()
    if not len(null) or not idle.size:
        return rotation, factors
    spanned = linalg.orth(idle, ROUNDED)
    left, cosines, _ = np.linalg.svd(rotation[:, null].T @ spanned)
    rotation[:, null] = rotation[:, null] @ left
    factors[null[: np.count_nonzero(cosines > 1 - ROUNDED)]] = factors.max() or 1
    return rotation, factors
