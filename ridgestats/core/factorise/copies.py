"""Rows that repeat other rows exactly, which a model of independent noise reads as no noise."""

import hashlib
from collections.abc import Callable, Iterable

import numpy as np

from ridgestats.arrays import Floats, Ints
from ridgestats.core.factorise.spectrum import Spectrum
from ridgestats.core.rows.blocks import Block

# With more rows than this for each column, equal rows are a designed experiment's or chance's.
SCARCE_ROWS_PER_COLUMN = 4
# Only rows that agree in this many columns are compared in full.
SAMPLED_COLUMNS = 300


def equal_rows(block: Block) -> list[Ints]:
    """The positions of each set of two or more rows that are equal in X."""
    rng = np.random.default_rng(0)
    sample = rng.permutation(block.dense_at)[:SAMPLED_COLUMNS]
    glimpse = block.of_columns(np.sort(sample)).shifted(np.zeros(len(sample))).dense
    if block.sparse is not None:
        glimpse = np.column_stack([glimpse, block.sparse @ rng.random(len(block.sparse_at))])
    suspects = np.sort(np.concatenate([np.arange(0), *_equal(glimpse)]))
    slices = block.take(suspects).design_slices(np.zeros(block.width))
    return [suspects[same] for same in _equal(row for _, rows in slices for row in rows)]


def _equal(rows: Iterable[Floats]) -> list[Ints]:
    places: dict[bytes, list[int]] = {}
    for position, row in enumerate(rows):
        # Adding 0 turns -0 into 0, whose bytes differ.
        places.setdefault(hashlib.blake2b((row + 0.0).tobytes()).digest(), []).append(position)
    return [np.array(same) for same in places.values() if len(same) > 1]


def misleading_copies(
    equal: Callable[[], list[Ints]], y: Floats, spectrum: Spectrum, columns: int
) -> int:
    """How many rows are exact copies, if they would decide the estimate of the noise; or else 0.

    They would if rows are scarce and copies are most of least squares' residual df.
    `equal` gives the `equal_rows`.
    """
    count, ols_df = spectrum.count, spectrum.ols_df
    if not ols_df or count >= SCARCE_ROWS_PER_COLUMN * columns:
        return 0
    if 2 * (count - len(np.unique(y))) <= ols_df:
        return 0  # Too few responses repeat, so the rows need not be compared.
    copies = count - len(y) + sum(len(same) - len(np.unique(y[same])) for same in equal())
    scarce = count < 2 * columns or count - copies < columns
    return min(copies, ols_df) if scarce and 2 * copies > ols_df else 0
