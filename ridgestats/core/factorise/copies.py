"""Rows that repeat other rows exactly, which a model of independent noise reads as no noise."""

import hashlib

import numpy as np

from ridgestats.arrays import Ints
from ridgestats.core.factorise.spectrum import Projection
from ridgestats.core.rows.blocks import Block, slice_rows

# With more rows than this for each column, equal rows are a designed experiment's or chance's.
SCARCE_ROWS_PER_COLUMN = 4


def equal_rows(block: Block, response: int | None = None) -> list[Ints]:
    """The positions of each set of two or more rows that are equal in X, and in `response`."""
    places: dict[bytes, list[int]] = {}
    for part in block.slices(slice_rows(block.width)):
        rows = part.shifted(np.zeros(block.width)).toarray()
        if response is not None:
            rows = np.column_stack([rows, part.targets[:, response]])
        # Adding 0 turns -0 into 0, whose bytes differ.
        for position, row in enumerate(rows + 0.0, part.start):
            places.setdefault(hashlib.blake2b(row.tobytes()).digest(), []).append(position)
    return [np.array(same) for same in places.values() if len(same) > 1]


def misleading_copies(block: Block, response: int, spectrum: Projection, columns: int) -> int:
    """How many rows are exact copies, if they would decide the estimate of the noise; or else 0.

    They would if rows are scarce and copies are most of least squares' residual df.
    """
    count, ols_df = spectrum.count, spectrum.ols_df
    if not ols_df or count >= SCARCE_ROWS_PER_COLUMN * columns or not spectrum.scores.any():
        return 0
    if 2 * (count - len(np.unique(block.targets[:, response]))) <= ols_df:
        return 0  # Too few responses repeat, so the rows need not be compared.
    copies = sum(len(same) - 1 for same in equal_rows(block, response))
    scarce = count < 2 * columns or count - copies < columns
    return min(copies, ols_df) if scarce and 2 * copies > ols_df else 0
