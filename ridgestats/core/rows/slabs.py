"""Wide rows a few columns at a time, so that no copy of the whole is made."""

from collections.abc import Iterator

import numpy as np

from ridgestats.arrays import Floats, Ints
from ridgestats.core.rows.blocks import Block
from ridgestats.core.rows.matrix import Matrix

SLAB_CELLS = 1_000_000


class Slabs:
    """Some `columns` of sqrt(w) (X - shift). The sparse ones make one slab."""

    def __init__(self, block: Block, columns: Ints, shift: Floats) -> None:
        is_sparse = np.isin(columns, block.sparse_at)
        dense, size = np.flatnonzero(~is_sparse), max(SLAB_CELLS // len(block), len(block))
        places = [*np.array_split(dense, len(dense) // size + 1), np.flatnonzero(is_sparse)]
        self._slabs = [
            (at, block.of_columns(columns[at]), shift[columns[at]]) for at in places if len(at)
        ]

    def __iter__(self) -> Iterator[tuple[Ints, Matrix]]:
        """Each slab's places among the columns, and a new matrix of its values."""
        return ((at, block.weighted(shift)) for at, block, shift in self._slabs)
