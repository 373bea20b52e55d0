"""The SVD of a wide matrix Z from its kernel ZZ'."""

from typing import Protocol

import numpy as np

from ridgestats.arrays import EPS, Floats
from ridgestats.core.factorise.svd import TRUSTED_CONDITION, Svd, revealing_svd


class Wide(Protocol):
    def times(self, right: Floats) -> Floats: ...

    def transposed_times(self, right: Floats) -> Floats: ...


def kernel_svd(
    matrix: Wide, kernel: Floats, noise: Floats, rank: int, cancelled: float = 0.0
) -> Svd | None:
    """None if it would leave under nine digits. Its `right` is W, such that V = Z'W.

    `cancelled` is the squared length of what was projected out of the kernel after it was formed.
    """
    values, vectors = (part[..., ::-1] for part in np.linalg.eigh(kernel))
    largest = values[0] + cancelled
    floor = max(largest / TRUSTED_CONDITION, noise @ noise)
    strong = min(int(np.count_nonzero(values > floor)), rank)
    if 2 * strong <= rank:
        return None
    left, singular = vectors[:, :strong], np.sqrt(values[:strong])
    error = 10 * EPS * float(largest / values[strong - 1])
    if strong < rank:
        left, singular = _with_weak(matrix, vectors, singular, noise, rank)
    if len(singular) > strong:
        # Z'W cancels in a weak direction, and most of all in columns that are unusually long.
        condition = np.sqrt(largest) / singular[-1] * noise.max() / np.median(noise[noise > 0])
        if condition > TRUSTED_CONDITION:
            return None
        error = max(error, 10 * EPS * float(condition))
    return Svd(left, singular, left / singular, error)


def _with_weak(
    matrix: Wide, vectors: Floats, singular: Floats, noise: Floats, rank: int
) -> tuple[Floats, Floats]:
    """Add the weak directions that are real, from a second look. A repeated row's is null."""
    strong, weak = np.hsplit(vectors, [len(singular)])
    # The kernel's round-off leaves this much of each strong direction in each weak one.
    overlap = strong.T @ matrix.times(matrix.transposed_times(weak)) / singular[:, None] ** 2
    strong, weak = strong + weak @ overlap.T, weak - strong @ overlap
    found = revealing_svd(matrix.transposed_times(weak).T, noise, rank - len(singular))
    left, singular = np.hstack([strong, weak @ found.left]), np.append(singular, found.singular)
    order = np.argsort(-singular, kind="stable")
    return left[:, order], singular[order]
