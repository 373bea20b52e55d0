"""Rows that repeat other rows, which a model of independent noise reads as no noise.

A matrix product can round two equal rows differently, as in a spline's constraint, a structured
penalty's rotation or a prior's offset. So values that differ by round-off count as equal here.
"""

from collections.abc import Callable

import numpy as np

from ridgestats.arrays import Floats, Ints, divided
from ridgestats.core.factorise.spectrum import Spectrum
from ridgestats.core.rows.blocks import Block
from ridgestats.core.rows.moments import ColumnStats

# With more rows than this for each column, equal rows are a designed experiment's or chance's.
SCARCE_ROWS_PER_COLUMN = 4
# With this many, a copy hardly moves its twin's prediction. Fewer distinct rows are cells.
AMPLE_ROWS_PER_COLUMN, LEAST_DISTINCT = 100, 20
# Rows are equal if this many random sums of their columns agree, to within this many SDs.
FINGERPRINTS, NEAR = 4, 1e-7
# The round-off in a value, as a share of its size.
ROUND_OFF = 1e-13


def equal_rows(block: Block, stats: ColumnStats) -> list[Ints]:
    """The positions of each set of two or more rows that are equal in X."""
    mixture = np.random.default_rng(0).normal(size=(block.width, FINGERPRINTS))
    units = np.sqrt(block.width) * (stats.sd + stats.rms * ROUND_OFF / NEAR)
    prints = block.times(divided(mixture, units[:, None]))
    places: dict[tuple[int, ...], list[int]] = {}
    for position, key in enumerate(zip(*(_ranks(each, NEAR) for each in prints.T), strict=True)):
        places.setdefault(key, []).append(position)
    return [np.array(same) for same in places.values() if len(same) > 1]


def first_equal_rows(block: Block, stats: ColumnStats) -> Ints:
    """For each row, the position of the first that equals it in X."""
    firsts = np.arange(len(block))
    for same in equal_rows(block, stats):
        firsts[same] = same[0]
    return firsts


def scarce_copies(block: Block, stats: ColumnStats) -> int:
    """How many rows repeat others, in their response too; 0 unless rows are scarce."""
    if len(block) >= SCARCE_ROWS_PER_COLUMN * block.width:
        return 0
    return sum(len(same) - len(np.unique(block.y[same])) for same in equal_rows(block, stats))


def sets_of_copies(block: Block, stats: ColumnStats) -> Ints | None:
    """A code for each row that its copies share, if it has any and they are no matter of chance.

    Equal rows are chance's if they are among few cells, or if others differ only in the response.
    """
    if len(block) >= AMPLE_ROWS_PER_COLUMN * block.width:
        return None
    firsts = first_equal_rows(block, stats)
    if np.any(block.y != block.y[firsts]):
        return None
    distinct, codes = np.unique(firsts, return_inverse=True)
    return codes if LEAST_DISTINCT <= len(distinct) < len(block) else None


def response_ranks(y: Floats) -> Ints:
    """Equal where the responses are."""
    return _ranks(y, ROUND_OFF * np.abs(y).max())


def _ranks(values: Floats, near: float) -> Ints:
    order, ranks = np.argsort(values), np.zeros(len(values), dtype=int)
    ranks[order[1:]] = np.cumsum(np.diff(values[order]) > near)
    return ranks


def distinct_counts(targets: Floats) -> Ints:
    """How many different values each column has."""
    steps = np.diff(np.sort(targets.T.copy()))
    return np.asarray(1 + np.sum(steps > ROUND_OFF * np.abs(targets).max(axis=0)[:, None], axis=1))


def misleading_copies(
    equal: Callable[[], list[Ints]], targets: Floats, spectrum: Spectrum, columns: int
) -> list[int]:
    """For each response, how many rows are copies if they would decide the estimate of the noise.

    They would if rows are scarce and copies are most of least squares' residual df.
    `equal` gives the `equal_rows`.
    """
    count, ols_df, found = spectrum.count, spectrum.ols_df, [0] * targets.shape[1]
    if not ols_df or count >= SCARCE_ROWS_PER_COLUMN * columns:
        return found
    # Where too few responses repeat, the rows need not be compared.
    for at in np.flatnonzero(2 * (count - distinct_counts(targets)) > ols_df):
        ranks = response_ranks(targets[:, at])
        copies = count - len(ranks) + sum(len(own) - len(np.unique(ranks[own])) for own in equal())
        scarce = count < 2 * columns or count - copies < columns
        found[at] = min(copies, ols_df) if scarce and 2 * copies > ols_df else 0
    return found
