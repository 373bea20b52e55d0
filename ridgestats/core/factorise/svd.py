"""Singular value decompositions and roots that keep small singular values accurate."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import linalg

from ridgestats.arrays import EPS, Floats, divided, row_squares, thin_svd
from ridgestats.core.rows.blocks import Block, Rows, slice_rows, sweep
from ridgestats.errors import RidgeError

# Cross-products square the condition number; up to this one they leave about nine digits.
TRUSTED_CONDITION = 1e6
# Beyond this ratio of column lengths, an ordinary SVD blurs the short columns.
GRADED = 1e3
# Cross-products of columns with up to this condition number lose nothing that matters to a QR.
NEARLY_ORTHOGONAL = 100


@dataclass(frozen=True, eq=False)
class Svd:
    """The decomposition matrix = left diag(singular) right', without its null directions."""

    # The left singular vectors, (n, r).
    left: Floats
    # The singular values, (r,), with the largest first.
    singular: Floats
    # The right singular vectors, (q, r); but see `kernel_svd`.
    right: Floats
    # The rough relative error of the vectors.
    error: float


class Wide(Protocol):
    """A wide matrix Z that need only be multiplied by."""

    def times(self, right: Floats) -> Floats:
        """The product Z @ `right`."""

    def transposed_times(self, right: Floats) -> Floats:
        """The product Z' @ `right`."""


def triangle_of(matrix: Floats) -> Floats:
    """R of a QR decomposition: at most as many rows as columns, with the same cross-products."""
    return np.asarray(np.linalg.qr(matrix, mode="r"))


def quick_triangle_of(matrix: Floats, most_condition: float) -> Floats:
    """A triangle with the matrix's cross-products, by Cholesky's method where that is accurate.

    It takes a QR if, for columns of unit length, their condition number is over `most_condition`.
    """
    gram = matrix.T @ matrix
    to_unit_length = divided(1.0, np.sqrt(np.diag(gram)))
    scaled = gram * np.outer(to_unit_length, to_unit_length)
    triangle, failed = linalg.lapack.dpotrf(scaled)
    if failed:
        return triangle_of(matrix)
    inverse_condition, _ = linalg.lapack.dpocon(triangle, linalg.norm(scaled, 1))
    if inverse_condition * most_condition < 1:
        return triangle_of(matrix)
    return np.asarray(triangle / to_unit_length)


def revealing_svd(matrix: Floats, noise: Floats, rank: int) -> Svd:
    """An SVD of at most `rank` terms, which drops what lies within each column's `noise`, (q,).

    The rank is read from the pivoted QR of Businger and Golub (1965). That is of the columns
    divided by their noise, so the rank does not depend on their units.
    """
    live = np.flatnonzero((noise > 0) & (row_squares(matrix.T) > noise**2))
    rank = min(rank, len(live))
    if rank:
        basis, triangle, _ = linalg.qr(
            matrix[:, live] / noise[live], mode="economic", pivoting=True
        )
        pivots = np.abs(np.diag(triangle))[:rank]
        rank = int(np.count_nonzero(pivots > 1))
    right = np.zeros((matrix.shape[1], rank))
    if not rank:
        return Svd(np.empty((len(matrix), 0)), np.empty(0), right, EPS)
    basis = basis[:, :rank]
    left, singular, right[live] = _full_rank_svd(basis.T @ matrix[:, live], noise[live])
    error = float(1 / pivots[rank - 1])
    return Svd(basis @ left, singular, right, error)


def _full_rank_svd(matrix: Floats, noise: Floats) -> tuple[Floats, Floats, Floats]:
    """The left vectors, singular values and right vectors of an (r, q) matrix of rank r."""
    lengths = np.sqrt(row_squares(matrix.T))
    if lengths.max() <= GRADED * lengths.min():
        left, singular, right = thin_svd(matrix)
        return left, singular, right.T
    return _graded_svd(matrix, noise)


def _graded_svd(matrix: Floats, noise: Floats) -> tuple[Floats, Floats, Floats]:
    """The SVD of an (r, q) matrix of rank r whose columns differ widely in length.

    A pivoted QR makes it a square triangle. That goes to the Jacobi method of Drmač and Veselić
    (2008), which has high relative accuracy under row and column scaling.
    """
    rank, width = matrix.shape
    basis, triangle, order = linalg.qr(matrix, mode="economic", pivoting=True)
    row_space = None
    if rank < width:
        # A long duplicate column must not lend its round-off to the short columns. So clear that,
        # and work in a basis of the row space that keeps the zeros.
        triangle[np.abs(triangle) < noise[order] / 8] = 0
        rotation, triangle, reorder = linalg.qr(triangle, mode="economic", pivoting=True)
        basis = basis @ rotation
        order = order[reorder]
        row_space, mixing = np.linalg.qr(linalg.solve_triangular(triangle[:, :rank], triangle).T)
        triangle = triangle[:, :rank] @ mixing.T
    # joba=2 is LAPACK's "F", for that scaling. The transpose swaps the left and right vectors.
    values, pivoted_right, left, work, _, failed = linalg.lapack.dgejsv(
        triangle.T, joba=2, jobr=0, jobp=0
    )
    if failed:
        raise RidgeError("The SVD did not converge. Rescale the columns, or use standardize=True.")
    # LAPACK may have scaled the values, to keep them within range.
    singular = values * (work[0] / work[1])
    right = np.empty((width, rank))
    right[order] = pivoted_right if row_space is None else row_space @ pivoted_right
    return basis @ left, singular, right


def kernel_svd(
    matrix: Wide, kernel: Floats, noise: Floats, rank: int, cancelled: float = 0.0
) -> Svd | None:
    """The SVD of a wide matrix Z from its `kernel` ZZ', or None if that leaves under nine digits.

    The result's `right` is not V, but the (n, r) weights W such that V = Z'W.
    `cancelled` is the squared length of what was projected out of the kernel after it was formed.
    """
    values, vectors = np.linalg.eigh(kernel)
    values = values[::-1]
    vectors = vectors[:, ::-1]
    largest = values[0] + cancelled
    least_trusted = max(largest / TRUSTED_CONDITION, noise @ noise)
    strong_count = min(int(np.count_nonzero(values > least_trusted)), rank)
    if 2 * strong_count <= rank:
        return None  # A second look at most of the directions would save nothing.
    left = vectors[:, :strong_count]
    singular = np.sqrt(values[:strong_count])
    error = 10 * EPS * float(largest / values[strong_count - 1])
    if strong_count < rank:
        left, singular = _with_weak_directions(matrix, vectors, singular, noise, rank)
    if len(singular) > strong_count:
        # Z'W cancels in a weak direction, and most of all in columns that are unusually long.
        condition = np.sqrt(largest) / singular[-1] * noise.max() / np.median(noise[noise > 0])
        if condition > TRUSTED_CONDITION:
            return None
        error = max(error, 10 * EPS * float(condition))
    return Svd(left, singular, left / singular, error)


def _with_weak_directions(
    matrix: Wide, vectors: Floats, singular: Floats, noise: Floats, rank: int
) -> tuple[Floats, Floats]:
    """The left vectors and singular values, with those of the weak directions that are real.

    `vectors` are all the kernel's, and `singular` only the strong values. The weak directions get a
    second look at the matrix itself, which finds a repeated row's to be null.
    """
    rough_strong, rough_weak = np.hsplit(vectors, [len(singular)])
    # The kernel's round-off leaves this much of each strong direction in each weak one.
    overlap = rough_strong.T @ matrix.times(matrix.transposed_times(rough_weak))
    overlap /= singular[:, None] ** 2
    strong = rough_strong + rough_weak @ overlap.T
    weak = rough_weak - rough_strong @ overlap
    weak_svd = revealing_svd(matrix.transposed_times(weak).T, noise, rank - len(singular))
    left = np.hstack([strong, weak @ weak_svd.left])
    all_singular = np.append(singular, weak_svd.singular)
    order = np.argsort(-all_singular, kind="stable")
    return left[:, order], all_singular[order]


def corrected_root(gram: Floats, rows: Rows, shift: Floats, rank: int) -> tuple[Floats, float]:
    """An accurate R with R'R = `gram`, and its round-off beyond a QR's.

    `gram` has the weighted cross-products of the `rows` of [X, Y], the design's columns and then
    the responses, after each column's `shift` is taken from it.

    Cross-products hold the strong eigenvectors well and the weak ones badly. One more pass
    multiplies the rows by the weak ones alone and takes a blockwise QR of the result, which is as
    accurate as a QR of the whole design and costs in proportion to the number of weak directions.

    `rank` bounds the rank of [X, Y]; directions that it shows to be null need no pass. The
    round-off is relative to each column's length, and is 0 if there was no pass.
    """
    lengths = np.sqrt(np.diag(gram))
    to_unit_length = divided(1.0, lengths)
    values, vectors = np.linalg.eigh(gram * np.outer(to_unit_length, to_unit_length))
    is_strong = values * TRUSTED_CONDITION > values[-1]
    singular = np.sqrt(values[is_strong])
    strong = vectors[:, is_strong]
    weak = vectors[:, ~is_strong]
    root = singular[:, None] * strong.T
    if is_strong.sum() >= min(rank, np.count_nonzero(lengths)):
        return root * lengths, 0.0

    products, weak_root = _probe(rows, shift, to_unit_length[:, None] * weak)
    overlap = strong.T @ (to_unit_length[:, None] * products) / singular[:, None]
    root = np.vstack([root + overlap @ weak.T, weak_root @ weak.T])
    # The overlap is counted in both parts, so a null direction shows at that size. The factor of
    # 4 is a margin, so that such a direction falls clearly within the round-off.
    return root * lengths, 4 * float(np.linalg.norm(overlap))


def _probe(rows: Rows, shift: Floats, directions: Floats) -> tuple[Floats, Floats]:
    """A'AD and the triangle of AD, from one pass, for weighted rows A and these `directions` D."""

    def summarise(block: Block) -> tuple[Floats, Floats]:
        matrix = block.weighted(shift)
        probed = matrix.times(directions)
        return matrix.transposed_times(probed), quick_triangle_of(probed, NEARLY_ORTHOGONAL)

    def merge(left: tuple[Floats, Floats], right: tuple[Floats, Floats]) -> tuple[Floats, Floats]:
        left_products, left_triangle = left
        right_products, right_triangle = right
        triangle = triangle_of(np.vstack([left_triangle, right_triangle]))
        return left_products + right_products, triangle

    return sweep(rows, summarise, merge, slice_rows(directions.shape[1]))
