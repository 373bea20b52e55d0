"""Thin SVDs that keep small singular values accurate and do not mistake round-off for rank."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from ridgestats.arrays import EPS, Floats, divided, row_squares
from ridgestats.errors import RidgeError

# Cross-products square the condition number; up to this one they leave about nine digits.
TRUSTED_CONDITION = 1e6
# Beyond this ratio of column lengths, an ordinary SVD blurs the short columns.
GRADED = 1e3


@dataclass(frozen=True, eq=False)
class Svd:
    """matrix = left diag(singular) right', with a rough relative `error` of the vectors."""

    left: Floats
    singular: Floats
    right: Floats
    error: float


def triangle_of(matrix: Floats) -> Floats:
    """R of a QR decomposition: at most as many rows as columns, with the same cross-products."""
    return np.asarray(np.linalg.qr(matrix, mode="r"))


def quick_triangle_of(matrix: Floats, most_condition: float) -> Floats:
    """As `triangle_of`, from the cross-products if their condition number allows."""
    gram = matrix.T @ matrix
    unit = divided(1.0, np.sqrt(np.diag(gram)))
    scaled = gram * np.outer(unit, unit)
    triangle, failed = linalg.lapack.dpotrf(scaled)
    if failed or linalg.lapack.dpocon(triangle, linalg.norm(scaled, 1))[0] * most_condition < 1:
        return triangle_of(matrix)
    return np.asarray(triangle / unit)


def revealing_svd(matrix: Floats, noise: Floats, rank: int) -> Svd:
    """SVD of at most `rank` terms, dropping what lies within each column's `noise`, (q,).

    The rank is read from columns divided by their noise, so it does not depend on their units.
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
    return Svd(basis @ left, singular, right, float(1 / pivots[rank - 1]))


def _full_rank_svd(matrix: Floats, noise: Floats) -> tuple[Floats, Floats, Floats]:
    """SVD of an (r, q) matrix of rank r."""
    lengths = np.sqrt(row_squares(matrix.T))
    if lengths.max() <= GRADED * lengths.min():
        left, singular, right = np.linalg.svd(matrix, full_matrices=False)
        return left, singular, right.T
    basis, triangle, order = linalg.qr(matrix, mode="economic", pivoting=True)
    rank, rows = len(matrix), None
    if rank < len(order):
        # A long duplicate column must not lend its round-off to the short columns. So clear that,
        # and work in a basis of the row space that keeps the zeros.
        triangle[np.abs(triangle) < noise[order] / 8] = 0
        rotation, triangle, again = linalg.qr(triangle, mode="economic", pivoting=True)
        basis, order = basis @ rotation, order[again]
        rows, mixing = np.linalg.qr(linalg.solve_triangular(triangle[:, :rank], triangle).T)
        triangle = triangle[:, :rank] @ mixing.T
    # Jacobi's method has high relative accuracy under row and column scaling (joba="F").
    values, ordered, left, work, _, info = linalg.lapack.dgejsv(triangle.T, joba=2, jobr=0, jobp=0)
    if info:
        raise RidgeError("The SVD did not converge. Rescale the columns, or use standardize=True.")
    right = np.empty((len(order), rank))
    right[order] = ordered if rows is None else rows @ ordered
    return basis @ left, values * (work[0] / work[1]), right
