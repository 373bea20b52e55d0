"""What leaving out each cluster does to a ridge fit, in bounded memory."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy.sparse import csr_array

from ridgestats.arrays import Floats, Ints
from ridgestats.core.factorise.factorised import FactorisedData
from ridgestats.core.factorise.rotated import Rotated
from ridgestats.core.rows.blocks import Block, Keyed, merged_lazily
from ridgestats.core.rows.keyed import compressed
from ridgestats.core.tuning.leave_out import GroupDeletion

# The clusters are shared among passes so that each holds about this many numbers.
MOST_HELD_CELLS = 20_000_000


def cluster_deletions(data: FactorisedData, lam: float) -> Iterator[Floats]:
    """For each cluster, (G, M + r): what its deletion takes from the canonical response."""
    passes = _passes(data)
    for turn in range(passes):
        clusters, rows = _gathered(data, turn, passes)
        held_out, _ = GroupDeletion(data, clusters, rows).residuals(lam)
        members = np.flatnonzero(clusters >= 0)
        sums = csr_array(
            (held_out[members], (clusters[members], members)), shape=(clusters.max() + 1, len(rows))
        )
        yield sums @ rows[:, :-1]


def _passes(data: FactorisedData) -> int:
    width = data.spectrum.free_count + data.spectrum.rank + 1
    if data.design.stats.rows * width <= MOST_HELD_CELLS:
        return 1

    def sizes_of(block: Block) -> Ints:
        return np.bincount(block.groups["cluster"])

    def merge(left: Ints, right: Ints) -> Ints:
        length = max(len(left), len(right))
        return np.asarray(sum(np.pad(part, (0, length - len(part))) for part in (left, right)))

    sizes = data.rows.reduce(sizes_of, merge)
    return min(math.ceil(np.minimum(sizes, width).sum() * width / MOST_HELD_CELLS), len(sizes))


def _gathered(data: FactorisedData, turn: int, passes: int) -> Keyed:
    """[Q, F, E] of this turn's clusters, numbered from 0, and of all other rows as cluster -1."""

    def summarise(rows: Rotated) -> list[Keyed]:
        place, share = np.divmod(rows.block.groups["cluster"], passes)
        matrix = np.column_stack([rows.basis, rows.resid])
        return [compressed([(np.where(share == turn, place, -1), matrix)])]

    return compressed(data.rotated.reduce(summarise, partial(merged_lazily, compressed)))
