"""b = b0 + T theta: the coordinates in which a prior is 0 and a structured penalty is diagonal."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array, hstack

from ridgestats.arrays import Floats, Ints, Mask
from ridgestats.core.rows.blocks import Block
from ridgestats.core.rows.moments import ColumnStats


@dataclass(frozen=True, eq=False)
class Basis:
    """The core fits theta: its rows have the columns X T, and X b0 in their offset.

    Each of `rotations` is some rising positions, and T's orthogonal block there; elsewhere T is the
    identity. `stats` are those of the data's own [X, Y], unless the basis `is_plain`.
    In a model that no constant can change, X is measured from a `centre`. With several classes, the
    `prior` has a column for each.
    """

    prior: Floats | None = None
    rotations: tuple[tuple[Ints, Floats], ...] = ()
    stats: ColumnStats | None = None
    centre: Floats | None = None

    @property
    def is_plain(self) -> bool:
        return self.prior is None and not self.rotations and self.centre is None

    def tied_to(self, columns: Mask) -> Mask:
        """The columns that share a structured penalty with one of these."""
        tied = np.full(len(columns), False)
        for at, _ in self.rotations:
            tied[at] = columns[at].any()
        return tied

    def directions(self, theta: Floats) -> Floats:
        """T theta, (p, ...)."""
        moved = theta.copy() if self.rotations else theta
        for at, rotation in self.rotations:
            moved[at] = np.tensordot(rotation, theta[at], 1)
        return moved

    def params(self, theta: Floats) -> Floats:
        """b, (p, ...)."""
        moved = self.directions(theta)
        return moved if self.prior is None else np.asarray((moved.T + self.prior.T).T)

    def functionals(self, rows: Floats) -> Floats:
        """The rows, (k, p), that give from theta what these give from b - b0."""
        moved = np.array(rows, dtype=float) if self.rotations else rows
        for at, rotation in self.rotations:
            moved[:, at] = rows[:, at] @ rotation
        return moved

    def block(self, block: Block) -> Block:
        if self.centre is not None:
            columns, dense = np.arange(block.width), block.shifted(self.centre).toarray()
            places: Any = {"dense_at": columns, "sparse_at": columns[:0]}
            block = replace(block, pieces=(dense,), sparse=None, **places)
        if self.prior is not None:
            offset = block.times(self.prior)
            block = replace(block, offset=offset if block.offset is None else block.offset + offset)
        return self._rotated_block(block) if self.rotations else block

    def _rotated_block(self, block: Block) -> Block:
        """Runs of columns are taken in order, as a block without sparse ones must have them."""
        owner, place = np.full((2, block.width), -1)
        for number, (at, _) in enumerate(self.rotations):
            owner[at], place[at] = number, np.arange(len(at))
        products = [block.of_columns(at).times(rotation) for at, rotation in self.rotations]
        pieces, dense_at, sparse, sparse_at = list[Any](), [], [], [np.arange(0)]
        for run in np.split(np.arange(block.width), np.flatnonzero(np.diff(owner)) + 1):
            if owner[run[0]] >= 0:
                pieces.append(products[owner[run[0]]][:, place[run[0]] : place[run[-1]] + 1])
                dense_at.append(run)
                continue
            part = block.of_columns(run)
            pieces += part.pieces
            dense_at.append(run[part.dense_at])
            sparse.append(part.sparse)
            sparse_at.append(run[part.sparse_at])
        thin = None
        if block.sparse is not None:
            thin = csr_array(hstack([csr_array((len(block), 0)), *sparse], format="csr"))
        places: Any = {"dense_at": np.concatenate(dense_at), "sparse_at": np.concatenate(sparse_at)}
        return replace(block, pieces=tuple(pieces), sparse=thin, **places)


def centre_of(block: Block) -> Floats:
    """The columns' means, which for a constant one is exactly its value."""
    first = block.take(slice(1)).shifted(np.zeros(block.width)).toarray()[0]
    shares = block.row_weights / block.row_weights.sum()
    return np.asarray(first + block.shifted(first).transposed_times(shares))
