"""The factorisation of C, the random columns' cross-products Z'WZ plus their penalty.

Most effects share rows with few others: a pupil with one school, or a slope with one intercept.
Those come `first`, and are eliminated by a sparse factorisation whose inverse is sparse too. Only
the `rest`, which link many of them, are factorised as a dense matrix.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.linalg import lapack
from scipy.sparse import csr_array

from ridgestats.arrays import Floats, Ints
from ridgestats.core.rows.blocks import scaled_rows, slice_rows, slices

SparseOrDense = Any


@dataclass(frozen=True, eq=False)
class RandomColumns:
    """The columns Z = [first, rest] of the independent coefficients."""

    # The columns that are eliminated, in that order.
    first: SparseOrDense
    # All the others.
    rest: SparseOrDense
    # Whether the `first` are a kinship's, rotated to be orthogonal under these rows' weights.
    is_rotated: bool = False

    def times(self, right: Floats) -> Floats:
        """The product Z @ `right`."""
        count = self.first.shape[1]
        return np.asarray(self.first @ right[:count] + self.rest @ right[count:])

    def transposed_times(self, right: Floats) -> Floats:
        """The product Z' @ `right`."""
        return np.concatenate([self._first_transposed @ right, self.rest.T @ right])

    def take(self, rows: Ints) -> "RandomColumns":
        """The columns on only these rows."""
        if not self.is_rotated:
            return replace(self, first=self.first[rows], rest=self.rest[rows])
        # They are not orthogonal on a subset of the rows, so none can be eliminated.
        no_columns = csr_array((len(rows), 0))
        return RandomColumns(no_columns, np.hstack([dense(self.first), dense(self.rest)])[rows])

    @cached_property
    def _first_transposed(self) -> SparseOrDense:
        return self.first.T

    @cached_property
    def _first_squares(self) -> SparseOrDense:
        """The squares of the `first` columns, transposed."""
        return (self.first * self.first).T

    @cached_property
    def _is_orthogonal(self) -> bool:
        """Whether the `first` columns are orthogonal, as they are if no row has two of them."""
        return self.is_rotated or np.diff(self.first.indptr).max() <= 1

    def products(self, weights: Floats) -> "RandomProducts":
        """The cross-products Z'WZ under these weights."""
        weighted_rest = _weighted(weights, self.rest)
        coupling = None
        if not self._is_orthogonal:
            below = sparse.tril(self._first_transposed @ _weighted(weights, self.first), -1)
            coupling = below + below.T
        return RandomProducts(
            diagonal=self._first_squares @ weights,
            cross=self._first_transposed @ weighted_rest,
            rest=dense(self.rest.T @ weighted_rest),
            coupling=coupling,
        )


@dataclass(frozen=True, eq=False)
class RandomProducts:
    """The cross-products Z'WZ = [[diag(diagonal) + coupling, cross], [cross', rest]]."""

    # Each of the first columns with itself.
    diagonal: Floats
    # The first columns with the others.
    cross: SparseOrDense
    # The other columns with themselves.
    rest: Floats
    # The first columns with each other, unless they are orthogonal.
    coupling: SparseOrDense | None = None

    def eliminated(self, precision: Floats) -> "Eliminated":
        """The factorisation of Z'WZ + diag(`precision`)."""
        count = len(self.diagonal)
        pivots: Floats = self.diagonal + precision[:count]
        uncoupling = None
        if self.coupling is not None:
            pivots, uncoupling = _sparse_factors(self.coupling + _diagonal_matrix(pivots))
        links = _solve_first(pivots, uncoupling, self.cross)
        schur_complement = self.rest - dense(self.cross.T @ links)
        schur_complement[np.diag_indices_from(schur_complement)] += precision[count:]
        if sparse.issparse(links):
            links = csr_array(links)
        # All the dense work is SciPy's, since the threads of NumPy's own BLAS would slow it.
        lower = schur_complement
        if len(lower):
            lower = linalg.cholesky(schur_complement, lower=True, check_finite=False)
        return Eliminated(pivots, links, lower, uncoupling)


@dataclass(frozen=True, eq=False)
class Eliminated:
    """A block factorisation of C.

    With A the first columns' block, C = [[A, A links], [links' A, lower lower' + links' A links]].
    """

    # A's inverse is U' diag(1 / pivots) U, where U is the `uncoupling`.
    pivots: Floats
    # The penalised regression of the other columns on the first.
    links: SparseOrDense
    # The Cholesky factor of what that leaves of the other columns' block, the Schur complement.
    lower: Floats
    # The inverse of A's unit triangle, or None if A is diagonal.
    uncoupling: csr_array | None = None
    # The answers of `trace`, since a linear model's fits along `lam` share them.
    _traces: dict[tuple[int, int], float] = field(init=False, default_factory=dict)

    @property
    def log_det(self) -> float:
        """The log of the determinant of C."""
        return float(np.log(self.pivots).sum() + 2 * np.log(np.diag(self.lower)).sum())

    def solve(self, right: Floats) -> Floats:
        """The solution x of C x = `right`, for a matrix with a column for each system."""
        count = len(self.pivots)
        first = _solve_first(self.pivots, self.uncoupling, right[:count])
        if not right[count:].size:
            return np.vstack([first, right[count:]])
        reduced = right[count:] - self.links.T @ right[:count]
        rest = linalg.cho_solve((self.lower, True), reduced, check_finite=False)
        return np.vstack([first - self.links @ rest, rest])

    @cached_property
    def _rest_inverse(self) -> Floats:
        """The inverse of the Schur complement, which is the other columns' block of C's inverse."""
        if not len(self.lower):
            return self.lower
        lower_half, _ = lapack.dpotri(self.lower, lower=True)
        return np.asarray(lower_half + np.tril(lower_half, -1).T)

    def trace(self, rows: Ints, columns: Ints) -> float:
        """The trace of one block of C's inverse: that of two terms' coefficients, or of one's.

        Each of the `rows` is among the first if, and only if, its partner in `columns` is.
        """
        key = int(rows[0]), int(columns[0])
        if key not in self._traces:
            count = len(self.pivots)
            is_first = rows < count
            of_rest = self._rest_inverse[rows[~is_first] - count, columns[~is_first] - count].sum()
            self._traces[key] = of_rest + self._trace_of_first(rows[is_first], columns[is_first])
        return self._traces[key]

    def _trace_of_first(self, rows: Ints, columns: Ints) -> float:
        """The `trace` of a block of the first coefficients: A's own part, and that of the links."""
        if self.uncoupling is None:
            own = (rows == columns) @ (1 / self.pivots[rows])
        else:
            products = self.uncoupling[:, rows] * self.uncoupling[:, columns]
            own = np.sum(products.T @ (1 / self.pivots))
        if not len(rows) or not len(self.lower):
            return float(own)
        linked = dense(self.links[rows].T @ self.links[columns])
        return float(own + np.einsum("ij,ij", linked, self._rest_inverse))

    def variances(self, rows: RandomColumns) -> Floats:
        """The quadratic form z' C^-1 z of each row z."""
        uncoupled = rows.first if self.uncoupling is None else rows.first @ self.uncoupling.T
        variances = np.asarray((uncoupled * uncoupled) @ (1 / self.pivots))
        if not len(self.lower):
            return variances
        for part in slices(len(variances), slice_rows(len(self.lower))):
            reduced = rows.rest[part] - rows.first[part] @ self.links
            variances[part] += (reduced * (reduced @ self._rest_inverse)).sum(axis=1)
        return variances


def _sparse_factors(matrix: SparseOrDense) -> tuple[Floats, csr_array]:
    """The `pivots` and the `uncoupling` of a sparse positive definite matrix, in its own order."""
    from scipy.sparse.linalg import splu

    in_order = {"permc_spec": "NATURAL", "diag_pivot_thresh": 0, "options": {"SymmetricMode": True}}
    matrix = sparse.csc_array(matrix)
    # SuperLU takes 32-bit indices. Its panels would only cost memory on blocks so small.
    matrix.indices = matrix.indices.astype(np.int32)
    matrix.indptr = matrix.indptr.astype(np.int32)
    try:
        factors = splu(matrix, relax=1, panel_size=1, **in_order)
    except RuntimeError as error:
        raise np.linalg.LinAlgError(error) from None
    pivots = factors.U.diagonal()
    if not np.all(pivots > 0):
        raise np.linalg.LinAlgError("The matrix is not positive definite.")
    # The inverse of I - N is (I + N)(I + N^2)(I + N^4)..., and a triangle's powers end at 0.
    identity = csr_array(_diagonal_matrix(np.ones(len(pivots))))
    power = -csr_array(sparse.tril(factors.L, -1))
    inverse = identity
    while power.nnz:
        inverse = inverse + power @ inverse
        power = power @ power
    return pivots, inverse


def _solve_first(pivots: Floats, uncoupling: csr_array | None, right: SparseOrDense) -> Any:
    """The inverse of the first columns' block, times `right`."""
    if uncoupling is None:
        return _weighted(1 / pivots, right)
    return uncoupling.T @ _weighted(1 / pivots, uncoupling @ right)


def dense(table: SparseOrDense) -> Floats:
    """The matrix as an array."""
    return np.asarray(table.toarray() if sparse.issparse(table) else table)


def side_by_side(tables: list[SparseOrDense]) -> SparseOrDense:
    """The matrices' columns in one matrix, which is sparse only if all of them are."""
    if all(sparse.issparse(table) for table in tables):
        return csr_array(sparse.hstack(tables, format="csr"))
    return np.hstack([dense(table) for table in tables])


def _weighted(factors: Floats, table: SparseOrDense) -> SparseOrDense:
    """The matrix with each row times its factor."""
    if sparse.issparse(table):
        return scaled_rows(csr_array(table), factors)
    return table * factors[:, None]


def _diagonal_matrix(diagonal: Floats) -> sparse.dia_array:
    size = len(diagonal)
    return sparse.dia_array((diagonal[None], [0]), shape=(size, size))
