"""Rows as the core sees them: a source of blocks, whether in memory or not.

`Rows` is a source, whose one operation is a pass over its blocks. A `Block` refers to the user's
own data. A pass cuts it into slices, and copies each into a `Matrix` for the arithmetic.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol, Self, TypeVar

import numpy as np
from scipy.sparse import csr_array, vstack

from ridgestats.arrays import (
    Floats,
    Ints,
    Mask,
    Piece,
    as_slice,
    row_squares,
    tall_product,
    tall_rows,
)
from ridgestats.threads import map_reduce

T = TypeVar("T")
# The group of each row of a matrix, and that matrix.
Keyed = tuple[Ints, Floats]

# Rows per slice of a pass: enough to amortise NumPy's call overhead, few enough to stay in cache.
SLICE_ROWS = 8192
# A slice with about this many cells stays in the cache.
CACHE_CELLS = 240_000
# A sparse column whose squared mean is this share of its mean square is full, and far from 0.
OFFSET_SHARE = 0.999
# With more dense columns than this, BLAS makes good use of its own threads, so a pass starts none.
THIN_DENSE = 500
# With more columns in all than this, each of a pass's threads would hold a large sum.
THIN_IN_ALL = 2000


def scaled_rows(sparse: csr_array, factors: Floats) -> csr_array:
    """A sparse matrix with each row multiplied by its factor. It shares the original's indices."""
    entries_per_row = np.diff(sparse.indptr)
    data = sparse.data * np.repeat(factors, entries_per_row)
    return csr_array((data, sparse.indices, sparse.indptr), shape=sparse.shape)


@dataclass(frozen=True, eq=False)
class Matrix:
    """A matrix X whose dense and sparse columns are stored apart."""

    dense: Floats
    # The position in X of each dense column. They are in order unless there are sparse ones.
    dense_at: Ints
    sparse: csr_array | None
    # The position in X of each sparse column.
    sparse_at: Ints

    @classmethod
    def of(cls, dense: Floats) -> Self:
        """A matrix that has only these dense columns."""
        return cls(dense, np.arange(dense.shape[1]), None, np.arange(0))

    def __len__(self) -> int:
        return len(self.dense)

    @property
    def width(self) -> int:
        """The number of columns."""
        return len(self.dense_at) + len(self.sparse_at)

    def take(self, rows: slice | Ints) -> Self:
        """The matrix of some of the rows, in the same layout."""
        sparse = None if self.sparse is None else self.sparse[rows]
        if isinstance(rows, slice) or not self.dense.flags.f_contiguous:
            return replace(self, dense=self.dense[rows], sparse=sparse)
        return replace(self, dense=tall_rows(self.dense, rows), sparse=sparse)

    def scaled(self, row_factors: Floats) -> Self:
        """A copy with each row multiplied by its factor."""
        sparse = None if self.sparse is None else scaled_rows(self.sparse, row_factors)
        return replace(self, dense=self.dense * row_factors[:, None], sparse=sparse)

    def times(self, right: Floats) -> Floats:
        """The product X @ right."""
        product = tall_product(self.dense, right[self.dense_at])
        if self.sparse is not None:
            product += self.sparse @ right[self.sparse_at]
        return product

    def transposed_times(self, right: Floats) -> Floats:
        """The product X.T @ right."""
        if self.sparse is None:
            return self.dense.T @ right
        product = np.empty((self.width, *right.shape[1:]))
        product[self.dense_at] = self.dense.T @ right
        product[self.sparse_at] = self.sparse.T @ right
        return product

    def gram(self) -> Floats:
        """The cross-products of the columns, X.T @ X."""
        dense: Floats = self.dense.T @ self.dense
        if self.sparse is None:
            return dense
        mixed = self.sparse.T @ self.dense
        gram = np.block([[dense, mixed.T], [mixed, (self.sparse.T @ self.sparse).toarray()]])
        # That has the dense columns first, so put them all back in their places.
        order = np.argsort(np.concatenate([self.dense_at, self.sparse_at]))
        return gram[np.ix_(order, order)]

    def kernel(self) -> Floats:
        """The cross-products of the rows, X @ X.T."""
        kernel: Floats = self.dense @ self.dense.T
        if self.sparse is not None and self.sparse.nnz:
            kernel += (self.sparse @ self.sparse.T).toarray()
        return kernel

    def column_squares(self) -> Floats:
        """The sum of squares of each column."""
        squares = np.empty(self.width)
        squares[self.dense_at] = row_squares(self.dense.T)
        if self.sparse is not None:
            squares[self.sparse_at] = self.sparse.power(2).sum(axis=0)
        return squares

    def scale_columns(self, factors: Floats) -> Self:
        """The matrix with each column multiplied by its factor. The dense ones are overwritten."""
        np.multiply(self.dense, factors[self.dense_at], out=self.dense)
        if self.sparse is None:
            return self
        sparse = self.sparse.copy()
        sparse.data *= factors[self.sparse_at][sparse.indices]
        return replace(self, sparse=sparse)

    def toarray(self) -> Floats:
        """X as a dense array. That is no copy if X has no sparse columns."""
        if self.sparse is None:
            return self.dense
        array = np.empty((len(self), self.width), order="F")
        array[:, self.dense_at] = self.dense
        array[:, self.sparse_at] = self.sparse.toarray()
        return array


@dataclass(frozen=True, eq=False)
class Block:
    """Some m consecutive rows of a source, all of positive weight."""

    # The dense columns of X, side by side. They stay as two-dimensional views of the user's own
    # data until a pass stacks a slice of them.
    pieces: tuple[Piece, ...]
    # The position in X of each dense column.
    dense_at: Ints
    # The sparse columns of X, such as a factor's dummies.
    sparse: csr_array | None
    # The position in X of each sparse column.
    sparse_at: Ints
    # The response, (m,), or a column for each of its parts or of several responses.
    y: Floats
    # The weight of each row, which is that of all its copies together.
    weights: Floats | None = None
    # A known part of the linear predictor.
    offset: Floats | None = None
    # Each row's integer code under each role, such as "folds" or "cluster".
    groups: Mapping[str, Ints] = field(default_factory=dict)
    # The position of the first row in the source.
    start: int = 0
    # How many copies of itself each row stands for.
    counts: Floats | None = None
    # The columns of any random terms. They are no part of X.
    random: csr_array | None = None

    def __len__(self) -> int:
        return len(self.y)

    @property
    def width(self) -> int:
        """The number of columns of X, p."""
        return len(self.dense_at) + len(self.sparse_at)

    @property
    def entries(self) -> int:
        """The number of values of X that are held."""
        of_sparse = 0 if self.sparse is None else self.sparse.nnz
        return len(self) * len(self.dense_at) + of_sparse

    @property
    def span(self) -> slice:
        """The positions of the rows in the source."""
        return slice(self.start, self.start + len(self))

    @property
    def targets(self) -> Floats:
        """Y: each response less the offset, (m, k)."""
        responses = self.y[:, None] if self.y.ndim == 1 else self.y
        if self.offset is None:
            return responses
        return responses - self.offset.reshape(len(self), -1)

    @property
    def row_weights(self) -> Floats:
        """The weight of each row, which is 1 if none were given."""
        return np.ones(len(self)) if self.weights is None else self.weights

    @property
    def row_counts(self) -> Floats:
        """The count of each row, which is 1 if none were given."""
        return np.ones(len(self)) if self.counts is None else self.counts

    def one_copy(self) -> Self:
        """The block with each row standing for one observation, and with the weight of one."""
        if self.counts is None:
            return self
        return replace(self, weights=self.row_weights / self.counts, counts=None)

    def take(self, rows: slice | Ints, start: int = 0) -> Self:
        """The block of some of the rows, which are numbered from `start`."""
        if isinstance(rows, slice) and rows.indices(len(self)) == (0, len(self), 1):
            return replace(self, start=start)  # SciPy would copy the sparse columns.
        return replace(
            self,
            pieces=tuple(piece[rows] for piece in self.pieces),
            sparse=None if self.sparse is None else self.sparse[rows],
            y=self.y[rows],
            weights=None if self.weights is None else self.weights[rows],
            offset=None if self.offset is None else self.offset[rows],
            groups={role: codes[rows] for role, codes in self.groups.items()},
            start=start,
            counts=None if self.counts is None else self.counts[rows],
            random=None if self.random is None else self.random[rows],
        )

    def of_columns(self, at: Ints) -> Self:
        """The block with only the columns at these positions, which must rise."""
        among_dense = np.flatnonzero(np.isin(self.dense_at, at))
        among_sparse = np.flatnonzero(np.isin(self.sparse_at, at))
        sparse = None
        if self.sparse is not None and len(among_sparse):
            sparse = self.sparse[:, among_sparse]
        return replace(
            self,
            pieces=self._pieces_of(among_dense),
            dense_at=np.searchsorted(at, self.dense_at[among_dense]),
            sparse=sparse,
            sparse_at=np.searchsorted(at, self.sparse_at[among_sparse]),
        )

    def _pieces_of(self, among_dense: Ints) -> tuple[Piece, ...]:
        """The pieces cut down to these of the dense columns, as views where that is possible."""
        widths = [piece.shape[1] for piece in self.pieces]
        starts = np.cumsum([0, *widths])
        # Piece i holds the columns among_dense[cuts[i] : cuts[i + 1]].
        cuts = np.searchsorted(among_dense, starts)
        pieces = []
        for at in np.flatnonzero(np.diff(cuts)).tolist():
            piece = self.pieces[at]
            within = among_dense[cuts[at] : cuts[at + 1]] - starts[at]
            if len(within) < widths[at]:
                piece = np.asarray(piece)[:, as_slice(within)]
            pieces.append(piece)
        return tuple(pieces)

    def with_responses(self, some: slice | Ints) -> Self:
        """The block with only some of its responses. A single one becomes a vector."""
        y = self.y[:, some]
        return replace(self, y=y[:, 0] if y.shape[1] == 1 else y)

    def slices(self, size: int) -> Iterator[Self]:
        """The rows in order, as blocks of at most `size` rows."""
        for first in range(0, len(self), size):
            yield self.take(slice(first, first + size), self.start + first)

    def means(self) -> Floats:
        """Weighted means of [X, Y], (p + k,), with 0 for the sparse columns that need no shift."""
        shares = self.row_weights / self.row_weights.sum()
        means = np.zeros(self.width)
        # einsum converts a narrow type as it goes, where a product would copy it whole.
        of_pieces = [np.einsum("i,ij->j", shares, piece) for piece in self.pieces]
        means[self.dense_at] = np.concatenate([[], *of_pieces])
        if self.sparse is not None:
            sparse_means = shares @ self.sparse
            mean_squares = shares @ self.sparse.power(2)
            needs_shift = sparse_means**2 > OFFSET_SHARE * mean_squares
            means[self.sparse_at] = np.where(needs_shift, sparse_means, 0)
        return np.append(means, shares @ self.targets)

    def _densified(self, is_chosen: Mask) -> Self:
        """The block with the chosen ones of its sparse columns made dense."""
        assert self.sparse is not None
        new_piece = self.sparse[:, np.flatnonzero(is_chosen)].toarray()
        return replace(
            self,
            pieces=(*self.pieces, new_piece),
            dense_at=np.append(self.dense_at, self.sparse_at[is_chosen]),
            sparse=self.sparse[:, np.flatnonzero(~is_chosen)],
            sparse_at=self.sparse_at[~is_chosen],
        )

    def shifted(self, shift: Floats) -> Matrix:
        """The matrix [X, Y] - shift, or X - shift if that has length p.

        Its dense part is new, so the caller may overwrite it. A shift makes a sparse column dense.
        """
        if self.sparse is not None and shift[self.sparse_at].any():
            return self._densified(shift[self.sparse_at] != 0).shifted(shift)
        dense_at = np.append(self.dense_at, np.arange(self.width, len(shift)))
        dense = np.empty((len(self), len(dense_at)), order="F")
        pieces = (*self.pieces, self.targets) if len(shift) > self.width else self.pieces
        if len(pieces) == 1:
            np.subtract(pieces[0], shift[dense_at], out=dense)
        elif pieces:
            # Two calls, however many the pieces: threads queue for Python between calls.
            np.concatenate(pieces, axis=1, out=dense)
            dense -= shift[dense_at]
        return Matrix(dense, dense_at, self.sparse, self.sparse_at)

    def times(self, right: Floats) -> Floats:
        """The product X @ `right`, in bounded memory."""
        parts = self.slices(slice_rows(len(self.dense_at)))
        no_shift = np.zeros(self.width)
        return np.concatenate([part.shifted(no_shift).times(right) for part in parts])

    def design_slices(self, shift: Floats) -> Iterator[tuple["Block", Floats]]:
        """Slices of the rows, each with its X - shift as a dense array of bounded size."""
        for part in self.slices(slice_rows(self.width)):
            yield part, part.shifted(shift).toarray()

    def weighted(self, shift: Floats) -> Matrix:
        """The `shifted` rows times sqrt(w): those of an unweighted problem with the same answer."""
        matrix = self.shifted(shift)
        if self.weights is None:
            return matrix
        roots = np.sqrt(self.weights)
        np.multiply(matrix.dense, roots[:, None], out=matrix.dense)
        if matrix.sparse is None:
            return matrix
        return replace(matrix, sparse=scaled_rows(matrix.sparse, roots))

    def weighted_targets(self, shift: Floats) -> Floats:
        """The responses' columns of `weighted`. There are none if `shift` has length p."""
        y_shift = shift[self.width :]
        roots = np.sqrt(self.row_weights)[:, None]
        return np.asarray((self.targets[:, : len(y_shift)] - y_shift) * roots)


def joined(blocks: Sequence[Block]) -> Block:
    """One block of all these rows, in order. It is dense if the blocks' sparse columns differ."""
    first = blocks[0]
    if len(blocks) == 1:
        return first
    if not all(np.array_equal(block.sparse_at, first.sparse_at) for block in blocks):
        return joined([_all_dense(block) for block in blocks])

    def dense_columns(block: Block) -> Floats:
        no_columns = np.empty((len(block), 0))
        return np.hstack([no_columns, *block.pieces])

    dense = np.vstack([dense_columns(block) for block in blocks])
    y = np.concatenate([block.y for block in blocks])
    groups = {}
    for role in first.groups:
        groups[role] = np.concatenate([block.groups[role] for block in blocks])
    whole = replace(first, pieces=(dense,), y=y, groups=groups)
    if first.sparse is not None:
        whole = replace(whole, sparse=vstack([block.sparse for block in blocks], format="csr"))
    if first.weights is not None:
        whole = replace(whole, weights=np.concatenate([block.row_weights for block in blocks]))
    if first.offset is not None:
        whole = replace(whole, offset=np.concatenate([block.offset for block in blocks]))
    if first.counts is not None:
        whole = replace(whole, counts=np.concatenate([block.row_counts for block in blocks]))
    return whole


def _all_dense(block: Block) -> Block:
    """The block with all its columns in one dense piece."""
    columns = np.arange(block.width)
    dense = block.shifted(np.zeros(block.width)).toarray()
    return replace(block, pieces=(dense,), dense_at=columns, sparse=None, sparse_at=columns[:0])


class Rows(Protocol):
    """A source that yields the same non-empty blocks on every pass."""

    @property
    def held(self) -> Block | None:
        """All the rows, if they are in memory."""

    def head(self, count: int) -> Block:
        """The first `count` rows or more; all of them if there are fewer."""

    def reduce(self, summarise: Callable[[Block], T], merge: Callable[[T, T], T]) -> T:
        """One pass: summarise each block, and merge neighbours, earlier rows on the left."""


@dataclass(frozen=True, eq=False)
class HeldRows:
    """`Rows` that are in memory, as one block."""

    held: Block

    def head(self, count: int) -> Block:
        return self.held

    def reduce(self, summarise: Callable[[Block], T], merge: Callable[[T, T], T]) -> T:
        return summarise(self.held)


@dataclass(frozen=True, eq=False)
class _Mapped:
    """`Rows` that are not in memory, whose blocks undergo a `change` on every pass."""

    rows: Rows
    change: Callable[[Block], Block]
    held = None

    def head(self, count: int) -> Block:
        return self.change(self.rows.head(count))

    def reduce(self, summarise: Callable[[Block], T], merge: Callable[[T, T], T]) -> T:
        change = self.change  # A name of its own, so that a scheduler does not ship the source.
        return self.rows.reduce(lambda block: summarise(change(block)), merge)


def mapped(rows: Rows, change: Callable[[Block], Block]) -> Rows:
    """The rows with a `change` made to each block: at once in memory, or else on every pass."""
    if rows.held is None:
        return _Mapped(rows, change)
    return HeldRows(change(rows.held))


@dataclass(frozen=True, eq=False)
class _Chosen:
    """`Rows` that are a subset of some that are not in memory."""

    rows: Rows
    # From a block to its chosen rows, of which there may be none.
    choose: Callable[[Block], Block]
    held = None

    def head(self, count: int) -> Block:
        to_read = count
        while True:
            block = self.rows.head(to_read)
            chosen = self.choose(block)
            is_exhausted = len(block) < to_read
            if len(chosen) >= count or is_exhausted:
                return chosen
            to_read = 2 * len(block)

    def reduce(self, summarise: Callable[[Block], T], merge: Callable[[T, T], T]) -> T:
        choose = self.choose  # A name of its own, so that a scheduler does not ship the source.

        # A summary travels in a list, which is empty while no row has been chosen.
        def summarise_chosen(block: Block) -> list[T]:
            chosen = choose(block)
            return [summarise(chosen)] if len(chosen) else []

        def merge_if_both(left: list[T], right: list[T]) -> list[T]:
            if left and right:
                return [merge(left[0], right[0])]
            return left + right

        return self.rows.reduce(summarise_chosen, merge_if_both)[0]


def in_group(rows: Rows, role: str, code: int) -> Rows:
    """The rows that have this code under the `role`. Their `head` is empty if none has."""

    def choose(block: Block) -> Block:
        return block.take(np.flatnonzero(block.groups[role] == code), block.start)

    if rows.held is None:
        return _Chosen(rows, choose)
    return HeldRows(choose(rows.held))


def with_responses(rows: Rows, some: slice | Ints) -> Rows:
    """The rows with only some of their responses."""
    return mapped(rows, lambda block: block.with_responses(some))


def sweep(rows: Rows, summarise: Callable[[Block], T], merge: Callable[[T, T], T], size: int) -> T:
    """One pass over `rows` in slices of at most `size` rows, which threads may share."""

    def summarise_block(block: Block) -> T:
        is_thin = len(block.dense_at) <= THIN_DENSE and block.width <= THIN_IN_ALL
        is_long = len(block) > 3 * size
        return map_reduce(summarise, merge, block.slices(size), threaded=is_thin and is_long)

    return rows.reduce(summarise_block, merge)


def slice_rows(width: int) -> int:
    """Rows per slice for a pass that makes dense arrays of `width` columns."""
    width = max(width, 1)
    within_cache = max(CACHE_CELLS // width, 1024)
    # Very wide rows cannot stay in the cache, and then it is their memory that limits them.
    within_memory = max(2_000_000 // width, 64)
    return min(SLICE_ROWS, within_cache, within_memory)


def gram_rows(width: int, dense_width: int) -> int:
    """Rows per slice for cross-products, where each slice also costs a width-by-width sum."""
    worth_the_sum = width**2 // 4
    within_memory = 4_000_000 // max(dense_width, 1)
    return max(SLICE_ROWS, min(worth_the_sum, within_memory))


def slices(count: int, size: int) -> list[slice]:
    """Slices of at most `size` positions that cover `count` positions in order."""
    return [slice(first, first + size) for first in range(0, count, size)]


def added(left: tuple[Floats, ...], right: tuple[Floats, ...]) -> tuple[Floats, ...]:
    """Merge two summaries that are tuples of sums, by adding them part by part."""
    return tuple(a + b for a, b in zip(left, right, strict=True))


def stacked(left: Floats, right: Floats) -> Floats:
    """Merge two summaries that have a value for each row, by joining them end to end."""
    return np.concatenate([left, right])


def merged_lazily(
    pool: Callable[[list[Keyed]], Keyed], left: list[Keyed], right: list[Keyed]
) -> list[Keyed]:
    """Merge two lists of keyed rows, and `pool` them once the later parts outgrow the first.

    Pooling only when the rows have doubled keeps both time and memory linear.
    """
    parts = left + right
    pooled_keys, _ = parts[0]
    backlog = sum(len(keys) for keys, _ in parts[1:])
    if backlog > len(pooled_keys):
        return [pool(parts)]
    return parts
