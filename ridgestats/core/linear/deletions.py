"""What leaving out each cluster does to a ridge fit, in bounded memory."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy.sparse import csr_array

from ridgestats.arrays import Floats, Ints
from ridgestats.core.factorise.factorised import FactorisedData
from ridgestats.core.factorise.rotated import Rotated
from ridgestats.core.factorise.svd import triangle_of
from ridgestats.core.rows.blocks import Block, merged_lazily
from ridgestats.core.tuning.leave_out import GroupDeletion

# The clusters are shared among passes so that each holds about this many numbers.
MOST_HELD_CELLS = 20_000_000

# Rows of [Q, F, E], and the cluster of each.
_Held = tuple[Ints, Floats]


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


def _gathered(data: FactorisedData, turn: int, passes: int) -> _Held:
    """This turn's clusters, numbered from 0, and all other rows as the cluster -1."""

    def summarise(rows: Rotated) -> list[_Held]:
        place, share = np.divmod(rows.block.groups["cluster"], passes)
        matrix = np.column_stack([rows.basis, rows.resid])
        return [_compressed([(np.where(share == turn, place, -1), matrix)])]

    return _compressed(data.rotated.reduce(summarise, partial(merged_lazily, _compressed)))


def _compressed(parts: list[_Held]) -> _Held:
    """A cluster with more rows than columns gives way to a triangle of the same cross-products."""
    clusters, rows = (np.concatenate(side) for side in zip(*parts, strict=True))
    order, width = np.argsort(clusters, kind="stable"), rows.shape[1]
    clusters, rows, kept = clusters[order], rows[order], np.full(len(order), True)
    _, starts, sizes = np.unique(clusters, return_index=True, return_counts=True)
    for start, size in zip(starts[sizes > width], sizes[sizes > width], strict=True):
        rows[start : start + width] = triangle_of(rows[start : start + size])
        kept[start + width : start + size] = False
    return clusters[kept], rows[kept]
