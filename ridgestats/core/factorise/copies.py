"""Rows that repeat other rows exactly, which a model of independent noise reads as no noise."""

import hashlib

import numpy as np

from ridgestats.arrays import Ints
from ridgestats.core.factorise.spectrum import Spectrum
from ridgestats.core.rows.blocks import Block, slice_rows

# With more rows than this for each column, equal rows are a designed experiment's or chance's.
SCARCE_ROWS_PER_COLUMN = 4


def equal_rows(block: Block, with_response: bool) -> list[Ints]:
    """The positions of each set of two or more equal rows."""
    places: dict[bytes, list[int]] = {}
    for part in block.slices(slice_rows(block.width)):
        # Adding 0 turns -0 into 0, whose bytes differ.
        rows = part.shifted(np.zeros(block.width + 1)).toarray() + 0.0
        for position, row in enumerate(rows if with_response else rows[:, :-1], part.start):
            places.setdefault(hashlib.blake2b(row.tobytes()).digest(), []).append(position)
    return [np.array(same) for same in places.values() if len(same) > 1]


def misleading_copies(block: Block, spectrum: Spectrum, columns: int) -> int:
    """How many rows are exact copies, if they would decide the estimate of the noise; or else 0.

    They would if rows are scarce and copies are most of least squares' residual df.
    """
    count, spare = spectrum.count, spectrum.spare
    if not spare or count >= SCARCE_ROWS_PER_COLUMN * columns or not spectrum.scores.any():
        return 0
    copies = sum(len(same) - 1 for same in equal_rows(block, with_response=True))
    scarce = count < 2 * columns or count - copies < columns
    return min(copies, spare) if scarce and 2 * copies > spare else 0
