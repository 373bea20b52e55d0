"""Jackknife+ prediction intervals (Barber, Candes, Ramdas and Tibshirani), without refitting."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from ridgestats.arrays import Floats, Mask
from ridgestats.core.factorise.factorised import FactorisedData
from ridgestats.core.factorise.rotated import Rotated, left_out_residuals
from ridgestats.core.factorise.spectrum import Projection
from ridgestats.core.rows.blocks import Block
from ridgestats.core.tuning.leave_out import GroupDeletion
from ridgestats.errors import RidgeError

# New rows are taken in batches whose tails hold about this many numbers.
MOST_TAIL_CELLS = 2_000_000
MOST_CLUSTER_CELLS = 50_000_000
# 0.05 * 20 must count as 1, however 0.05 is rounded.
WHOLE = 1e-9

# For some rows: their held-out residuals, what their deletion takes from the canonical response,
# (m, M + r), and which of them have a held-out prediction.
Deletions = Callable[[Rotated], tuple[Floats, Floats, Mask]]


def jackknife_plus(data: FactorisedData, lam: float, new: Block, alpha: float) -> Floats:
    """How far each new row's interval reaches below and above its prediction, (k, 2).

    Deleting row i moves a prediction by -x'A x_i w_i e_i / (1 - h_i). The ends are order statistics
    of the moved prediction minus and plus that row's held-out error, which is rescaled from its
    weight to the new row's if the new rows have weights. Clustered rows are deleted together.
    """
    design, ends = data.design, []
    clustered = "cluster" in data.rows.head(1).groups
    deletions = _by_cluster(data, lam) if clustered else partial(_by_row, data.spectrum, lam)
    tail = max(_rank(alpha, design.spectrum.count), 1)
    for batch in new.slices(max(MOST_TAIL_CELLS // tail, 1)):
        for part, rows in batch.design_slices(design.map.shift):
            on_free, scaled = design.map.split(rows)
            reach = np.hstack([on_free, scaled @ design.map.right]) * design.spectrum.bread(lam)
            tails, count = _tails(data, deletions, reach, part.weights, tail)
            rank = _rank(alpha, count)
            ends.append(np.sort(tails)[..., -rank] if rank else np.full((2, len(part)), np.inf))
    return np.hstack(ends).T


def _rank(alpha: float, count: int) -> int:
    return math.floor(alpha * (count + 1) + WHOLE)


def _by_row(spectrum: Projection, lam: float, rows: Rotated) -> tuple[Floats, Floats, Mask]:
    held_out = left_out_residuals(rows, spectrum, np.array([lam]))
    return held_out[:, 0], rows.basis * held_out, ~rows.unpredictable


def _by_cluster(data: FactorisedData, lam: float) -> Deletions:
    block, width = data.rows.held, data.spectrum.free_count + data.spectrum.rank
    sizes = None if block is None else np.bincount(block.groups["cluster"])
    if block is None or sizes is None or sizes @ (sizes + width) > MOST_CLUSTER_CELLS:
        raise RidgeError(
            "conformal() leaves out whole clusters, which needs the rows in memory and clusters of "
            "moderate size. Fit a sample of the rows, or without rs.Cluster to leave out single "
            "rows."
        )
    clusters = block.groups["cluster"]
    held_out, scored = GroupDeletion(data, clusters).residuals(lam)
    taken = np.zeros((len(sizes), width))
    np.add.at(taken, clusters, data.rotated.collect(lambda rows: rows.basis) * held_out[:, None])
    return lambda rows: (
        held_out[rows.block.span],
        taken[clusters[rows.block.span]],
        scored[rows.block.span],
    )


def _tails(
    data: FactorisedData, deletions: Deletions, reach: Floats, weights: Floats | None, tail: int
) -> tuple[Floats, int]:
    """The `tail` farthest reaches below and above each prediction, and the number of rows used."""

    def largest(values: Floats) -> Floats:
        if values.shape[-1] <= tail:
            return values
        return np.partition(values, -tail, axis=-1)[..., -tail:].copy()

    def summarise(rows: Rotated) -> tuple[Floats, int]:
        held_out, taken, usable = deletions(rows)
        moved = -reach @ taken[usable].T
        precision = rows.block.row_weights[usable] if weights is None else weights[:, None]
        error = np.abs(held_out[usable]) / np.sqrt(precision)
        return largest(np.stack([error - moved, error + moved])), int(usable.sum())

    def merge(left: tuple[Floats, int], right: tuple[Floats, int]) -> tuple[Floats, int]:
        return largest(np.concatenate([left[0], right[0]], axis=-1)), left[1] + right[1]

    return data.rotated.reduce(summarise, merge, len(reach))
