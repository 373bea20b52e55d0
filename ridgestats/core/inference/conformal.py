"""Jackknife+ prediction intervals (Barber, Candes, Ramdas and Tibshirani), without refitting."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from ridgestats.arrays import Floats, Ints, Mask, row_squares
from ridgestats.core.factorise.factorised import FactorisedData
from ridgestats.core.factorise.rotated import Rotated, left_out_residuals
from ridgestats.core.factorise.spectrum import Projection
from ridgestats.core.rows.blocks import Block
from ridgestats.core.tuning.leave_out import GroupDeletion
from ridgestats.errors import RidgeError, warn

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
    design, ends, new = data.design, [], new.one_copy()
    _check_offered(data)
    groups = _groups(data)
    clusters = data.rows.head(1).groups.get("cluster")
    if clusters is not None and len(np.unique(clusters)) < least_clusters(alpha):
        return np.full((len(new), 2), np.inf)
    by_row = partial(_by_row, data.spectrum, lam)
    deletions = by_row if groups is None else _by_cluster(data, lam, groups)
    errors = _Errors(deletions, by_own_weight=new.weights is None)
    farthest = max(float(row_squares(reach).max()) for reach in _reaches(data, lam, new)) ** 0.5
    band = _band(data, errors, farthest, alpha)
    if band is None:
        return np.full((len(new), 2), np.inf)
    width = max(band.rank, len(design.spectrum.singular), 1)
    for batch in new.slices(max(MOST_TAIL_CELLS // width, 1)):
        reach = np.vstack(list(_reaches(data, lam, batch)))
        ends.append(_ends(data, errors, band, reach) / np.sqrt(batch.row_weights))
    return np.hstack(ends).T


def least_clusters(alpha: float) -> int:
    """With fewer, intervals for new clusters covered under 1 - 2 alpha in simulation."""
    return math.ceil(0.25 / alpha - WHOLE)


def _check_offered(data: FactorisedData) -> None:
    stats, spectrum = data.design.stats, data.design.spectrum
    if "second cluster" in data.rows.head(1).groups:
        raise RidgeError("conformal() does not support two-way clusters. Fit with one of them.")
    if (stats.count - stats.rows) * (spectrum.rank + 2) > MOST_CLUSTER_CELLS:
        raise RidgeError(
            f"conformal() ranks every copy of a row, and {stats.count:,} are too many. Use "
            "summary_frame()."
        )


def _reaches(data: FactorisedData, lam: float, new: Block) -> Iterator[Floats]:
    """How sqrt(w) times each prediction responds to the canonical response, in slices of rows."""
    design = data.design
    for part, rows in new.design_slices(design.map.shift):
        on_free, scaled = design.map.split(rows)
        reach = np.hstack([on_free, design.map.seen(scaled)]) * design.spectrum.bread(lam)
        yield reach * np.sqrt(part.row_weights)[:, None]


def _rank(alpha: float, count: int) -> int:
    return math.floor(alpha * (count + 1) + WHOLE)


def _by_row(spectrum: Projection, lam: float, rows: Rotated) -> tuple[Floats, Floats, Mask]:
    rows = rows.one_copy()
    held_out = left_out_residuals(rows, spectrum, np.array([lam]))
    return held_out[:, 0], rows.basis * held_out, ~rows.unpredictable


def _groups(data: FactorisedData) -> Ints | None:
    """The clusters, or the groups that the rule's folds hold out; of both, the fewer."""
    given, width = data.rows.head(1).groups, data.spectrum.free_count + data.spectrum.rank
    for role in sorted(given.keys() & {"cluster", "folds"}, key=lambda x: (given[x].max(), x)):
        sizes = np.bincount(given[role])
        if data.rows.held is not None and sizes @ (sizes + width) <= MOST_CLUSTER_CELLS:
            return given[role]
        if role == "cluster":
            raise RidgeError(
                "conformal() leaves out whole clusters, which needs the rows in memory and "
                "clusters of moderate size. Fit a sample of the rows, or without rs.Cluster to "
                "leave out single rows."
            )
        warn(
            "conformal() cannot leave out the groups of the folds, which are too large or in "
            "chunks. Its intervals are for new rows of the groups that the fit knows."
        )
    return None


def _by_cluster(data: FactorisedData, lam: float, clusters: Ints) -> Deletions:
    block, width = data.rows.head(1), data.spectrum.free_count + data.spectrum.rank
    held_out, scored = GroupDeletion.of(data, clusters).residuals(lam)
    taken = np.zeros((clusters.max() + 1, width))
    np.add.at(taken, clusters, data.rotated.collect(lambda rows: rows.basis) * held_out[:, None])
    held_out /= np.sqrt(block.row_counts)
    return lambda rows: (
        held_out[rows.block.span],
        taken[clusters[rows.block.span]],
        scored[rows.block.span],
    )


@dataclass(frozen=True)
class _Errors:
    """The usable rows' held-out errors, and what their deletions take from the response."""

    deletions: Deletions
    by_own_weight: bool

    def __call__(self, rows: Rotated) -> tuple[Floats, Floats]:
        held_out, taken, usable = self.deletions(rows)
        weights = rows.block.one_copy().row_weights if self.by_own_weight else 1
        copies = (usable * rows.block.row_counts).astype(int)
        return np.repeat(np.abs(held_out) / np.sqrt(weights), copies), np.repeat(taken, copies, 0)


@dataclass(frozen=True)
class _Band:
    """Every end lies from `low` to `high`, and is the `rank`-th largest of the rows that can too.

    No new row's reach is longer than `farthest`. With many rows, few of them can lie in the band.
    """

    farthest: float
    low: float
    high: float
    rank: int


def _limits(errors: Floats, taken: Floats, farthest: float) -> Floats:
    """The least and the most that each row can give, (2, m)."""
    room = farthest * np.sqrt(row_squares(taken))
    return np.stack([errors - room, errors + room])


def _band(data: FactorisedData, errors: _Errors, farthest: float, alpha: float) -> _Band | None:
    """None if there are too few rows for an interval."""
    most = max(_rank(alpha, data.design.spectrum.count), 1)

    def summarise(rows: Rotated) -> tuple[list[Floats], int]:
        limits = _limits(*errors(rows), farthest)
        return [limits], limits.shape[1]

    tails, count = data.rotated.reduce(
        summarise, lambda left, right: (_pooled(most, left[0], right[0]), left[1] + right[1])
    )
    if not (rank := _rank(alpha, count)):
        return None
    least, greatest = _largest(rank, tails)
    high = float(greatest.min())
    return _Band(farthest, float(least.min()), high, rank - int(np.count_nonzero(least > high)))


def _ends(data: FactorisedData, errors: _Errors, band: _Band, reach: Floats) -> Floats:
    """How far each interval reaches below and above its prediction, (2, k)."""
    merge, step = partial(_pooled, band.rank), max(MOST_TAIL_CELLS // len(reach), 1)

    def summarise(rows: Rotated) -> list[Floats]:
        error, taken = errors(rows)
        least, greatest = _limits(error, taken, band.farthest)
        near, tails = np.flatnonzero((least <= band.high) & (greatest >= band.low)), list[Floats]()
        for some in np.split(near, range(step, len(near), step)):
            moved = reach @ taken[some].T
            tails = merge(tails, [np.stack([error[some] + moved, error[some] - moved])])
        return tails

    return np.asarray(_largest(band.rank, data.rotated.reduce(summarise, merge)).min(axis=-1))


def _largest(count: int, parts: list[Floats]) -> Floats:
    values = np.concatenate(parts, axis=-1)
    return np.partition(values, -count, axis=-1)[..., -count:].copy()


def _pooled(count: int, left: list[Floats], right: list[Floats]) -> list[Floats]:
    # Cutting back only when the backlog has doubled keeps the time linear.
    parts = left + right
    return [_largest(count, parts)] if sum(part.shape[-1] for part in parts) > 2 * count else parts
