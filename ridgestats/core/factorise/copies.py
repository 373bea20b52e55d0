"""Rows that repeat other rows, which a model of independent noise reads as no noise.

A matrix product can round two equal rows differently, as in a spline's constraint, a structured
penalty's rotation or a prior's offset. So values that differ by round-off count as equal here.
"""

from collections.abc import Callable

import numpy as np

from ridgestats.arrays import Floats, Ints, divided, places_of_equals
from ridgestats.core.factorise.spectrum import Spectrum
from ridgestats.core.rows.blocks import Block, HeldRows
from ridgestats.core.rows.moments import ColumnStats, column_stats

# With more rows than this for each column, equal rows are a designed experiment's or chance's.
SCARCE_ROWS_PER_COLUMN = 4
# With this many, a copy hardly moves its twin's prediction. Fewer distinct rows are cells.
AMPLE_ROWS_PER_COLUMN, LEAST_DISTINCT = 100, 20
# So many columns usually show that no two rows are equal.
GLANCED = 64
# Rows are equal if this many random sums of their columns agree, to within this many SDs.
FINGERPRINTS, NEAR = 4, 1e-7
# The round-off in a value, as a share of its size.
ROUND_OFF = 1e-13


def equal_rows(block: Block, stats: ColumnStats) -> list[Ints]:
    """The positions of each set of two or more rows that are equal in X."""
    firsts = first_equal_rows(block, stats)
    repeated = np.flatnonzero(np.bincount(firsts)[firsts] > 1)
    return [repeated[same] for same in places_of_equals(firsts[repeated].tolist())]


def first_equal_rows(block: Block, stats: ColumnStats) -> Ints:
    """For each row, the position of the first that equals it in X."""
    mixture = np.random.default_rng(0).normal(size=(block.width, FINGERPRINTS))
    units = np.sqrt(block.width) * (stats.sd + stats.rms * ROUND_OFF / NEAR)
    prints = block.times(divided(mixture, units[:, None]))
    return _firsts([_ranks(each, NEAR) for each in prints.T])


def _firsts(keys: list[Ints]) -> Ints:
    """For each row, the position of the first that has all the same `keys`."""
    firsts = np.zeros(len(keys[0]), dtype=int)
    for key in keys:
        joint = firsts * len(key) + key
        _, places, codes = np.unique(joint, return_index=True, return_inverse=True)
        firsts = places[codes]
        if len(places) == len(key):
            break
    return firsts


def scarce_copies(block: Block, stats: ColumnStats) -> int:
    """How many rows repeat others, in their response too; 0 unless rows are scarce."""
    if len(block) >= SCARCE_ROWS_PER_COLUMN * block.width:
        return 0
    return sum(len(same) - len(np.unique(block.y[same])) for same in equal_rows(block, stats))


def equal_sets(block: Block, numbers: int) -> tuple[Ints, Ints] | None:
    """Each row's code among those equal in X and y, and among those equal in X; or None.

    Unless the columns of `numbers` outnumber the distinct rows, equal rows are chance's if they are
    among few cells, or if others differ only in the response.
    """
    ample = AMPLE_ROWS_PER_COLUMN * block.width
    if _plainly_has_none(block, ample, numbers):
        return None
    in_x = _equal_in_x(block)
    known = [block.y] if block.offset is None else [block.y, block.offset]
    in_both = _firsts([in_x, *map(response_ranks, np.column_stack(known).T)])
    copies, replicates = (np.unique(each, return_inverse=True)[1] for each in (in_both, in_x))
    count = copies.max() + 1
    if replicates.max() + 1 == block.row_counts.sum():
        return None
    is_no_chance = count == replicates.max() + 1 and LEAST_DISTINCT <= count < ample
    return (copies, replicates) if is_no_chance or 2 < count < numbers else None


def _plainly_has_none(block: Block, ample: int, numbers: int) -> bool:
    """The first rows of tall data, or some columns of wide data, settle most cases quickly."""
    head = block.take(slice(2 * ample))
    is_counted = bool(np.any(block.row_counts > 1))
    if len(block) < numbers:
        some = np.unique(np.linspace(0, block.width - 1, GLANCED).astype(int))
        return not is_counted and len(np.unique(_equal_in_x(block.of_columns(some)))) == len(block)
    responses = distinct_counts(head.y.reshape(len(head), -1)[:, :1])[0]
    if responses >= ample or (responses == len(block) and not is_counted):
        return True
    if len(head) == len(block):
        return False
    firsts = _equal_in_x(head)
    distinct = len(np.unique(firsts))
    return distinct >= ample or (distinct >= numbers and bool(np.any(head.y != head.y[firsts])))


def _equal_in_x(block: Block) -> Ints:
    return first_equal_rows(block, column_stats(HeldRows(block)).of(slice(block.width)))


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
