"""A matrix whose numeric columns are dense and whose factor columns are sparse."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from ridgestats.arrays import Floats, Ints, row_squares, tall_product, tall_rows


def scaled_rows(sparse: csr_array, factors: Floats) -> csr_array:
    data = sparse.data * np.repeat(factors, np.diff(sparse.indptr))
    return csr_array((data, sparse.indices, sparse.indptr), shape=sparse.shape)


@dataclass(frozen=True, eq=False)
class Matrix:
    """`dense_at` and `sparse_at` give the position of each stored column in the whole."""

    dense: Floats
    dense_at: Ints
    sparse: csr_array | None
    sparse_at: Ints

    @classmethod
    def of(cls, dense: Floats) -> Self:
        return cls(dense, np.arange(dense.shape[1]), None, np.arange(0))

    def __len__(self) -> int:
        return len(self.dense)

    @property
    def width(self) -> int:
        return len(self.dense_at) + len(self.sparse_at)

    def take(self, rows: slice | Ints) -> Self:
        sparse = None if self.sparse is None else self.sparse[rows]
        if isinstance(rows, slice) or not self.dense.flags.f_contiguous:
            return replace(self, dense=self.dense[rows], sparse=sparse)
        return replace(self, dense=tall_rows(self.dense, rows), sparse=sparse)

    def scaled(self, row_factors: Floats) -> Self:
        sparse = None if self.sparse is None else scaled_rows(self.sparse, row_factors)
        return replace(self, dense=self.dense * row_factors[:, None], sparse=sparse)

    def times(self, right: Floats) -> Floats:
        """X @ right."""
        product = tall_product(self.dense, right[self.dense_at])
        if self.sparse is not None:
            product += self.sparse @ right[self.sparse_at]
        return product

    def transposed_times(self, right: Floats) -> Floats:
        """X.T @ right."""
        if self.sparse is None:
            return self.dense.T @ right
        product = np.empty((self.width, *right.shape[1:]))
        product[self.dense_at] = self.dense.T @ right
        product[self.sparse_at] = self.sparse.T @ right
        return product

    def gram(self) -> Floats:
        """X.T @ X."""
        dense: Floats = self.dense.T @ self.dense
        if self.sparse is None:
            return dense
        mixed = self.sparse.T @ self.dense
        gram = np.block([[dense, mixed.T], [mixed, (self.sparse.T @ self.sparse).toarray()]])
        order = np.argsort(np.concatenate([self.dense_at, self.sparse_at]))
        return gram[np.ix_(order, order)]

    def kernel(self) -> Floats:
        """X @ X.T."""
        kernel: Floats = self.dense @ self.dense.T
        if self.sparse is not None and self.sparse.nnz:
            kernel += (self.sparse @ self.sparse.T).toarray()
        return kernel

    def column_squares(self) -> Floats:
        squares = np.empty(self.width)
        squares[self.dense_at] = row_squares(self.dense.T)
        if self.sparse is not None:
            squares[self.sparse_at] = self.sparse.power(2).sum(axis=0)
        return squares

    def scale_columns(self, factors: Floats) -> Self:
        """The dense columns are overwritten."""
        np.multiply(self.dense, factors[self.dense_at], out=self.dense)
        if self.sparse is None:
            return self
        sparse = self.sparse.copy()
        sparse.data *= factors[self.sparse_at][sparse.indices]
        return replace(self, sparse=sparse)

    def toarray(self) -> Floats:
        if self.sparse is None:
            return self.dense
        array = np.empty((len(self), self.width), order="F")
        array[:, self.dense_at] = self.dense
        array[:, self.sparse_at] = self.sparse.toarray()
        return array
