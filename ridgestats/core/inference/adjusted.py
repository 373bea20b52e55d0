"""The sandwiches that hold with few or uneven rows or clusters."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from ridgestats.arrays import Floats, Ints, divided
from ridgestats.core.inference.clusters import ByCluster, TwoWay
from ridgestats.core.inference.covariance_types import Meat
from ridgestats.core.inference.units import Batch, DeletedUnits, ScoreUnits, Units, adjusted_scores
from ridgestats.core.inference.working_model import Adjusted, WorkingModel, WorkingRows
from ridgestats.core.rows.blocks import Keyed, merged_lazily
from ridgestats.core.rows.keyed import cells_of, compressed, pooled_sums, sums_by

# Beyond this many cells, a unit with less than this leverage is not held. That leverage then
# stands for its share of any contrast, which widens an interval by 4% at the very most.
MOST_EXACT_CELLS, SLIGHT_LEVERAGE = 1_000_000, 0.02


class Robust(Adjusted):
    """HC2, on Bell and McCaffrey's degrees of freedom."""

    name = "robust"

    def meat(self, model: WorkingModel) -> Meat:
        adjust = partial(_adjusted_rows, model.kept, model.rank)
        least, identity = _least_held(model), np.eye(model.rank)

        def summarise(rows: WorkingRows) -> tuple[Floats, Units]:
            scores, batch = adjust(rows)
            units = Units(*_parted(batch, batch.leverages.sum(axis=1), least, identity))
            return scores.T * rows.counts @ scores, units

        matrix, units = model.reduce(summarise, lambda a, b: (a[0] + b[0], a[1].joined(b[1])))
        meat = _meat_of(matrix, units, model)
        if not model.has_long_tails:
            return meat
        inverse = np.linalg.pinv(matrix, hermitian=True)

        def of_residuals(rows: WorkingRows) -> Units:
            scores, turned = adjust(rows)
            batch = Batch.of_scores(scores, turned.leverages.sum(axis=1), rows.counts)
            shares = np.sum(scores @ inverse * scores, axis=1)
            return ScoreUnits(*_parted(batch, shares, least, matrix))

        return replace(meat, df_models=[units, model.reduce(of_residuals, Units.joined)])


def _adjusted_rows(kept: Floats, rank: int, rows: WorkingRows) -> tuple[Floats, Batch]:
    return adjusted_scores(rows.roots, rows.scores, rows.counts, kept, 0.5, rank)


def _least_held(model: WorkingModel) -> float:
    return SLIGHT_LEVERAGE if model.rows * model.rank > MOST_EXACT_CELLS else -np.inf


def _parted(
    batch: Batch, leverages: Floats, least: float, information: Floats
) -> tuple[list[Batch], Floats, Floats]:
    """The fields of `Units`."""
    is_held = leverages >= least
    of_slight = np.where(is_held, 0, leverages.clip(0))[:, None] * np.ones_like(batch.leverages)
    return [batch.take(is_held)], information, batch.gram(of_slight)


def _meat_of(matrix: Floats, units: Units, model: WorkingModel) -> Meat:
    """Noise that leaves no residual is taken to be as large as the rest."""
    scale = divided(np.trace(matrix), np.trace(units.expected))
    return Meat(matrix + scale * units.unseen + model.modelled, units.typical_df, None, [units])


class ClusterJackknife(ByCluster, Adjusted):
    """CR3, on Satterthwaite's degrees of freedom."""

    key = "adjusted cluster"

    def meat(self, model: WorkingModel) -> Meat:
        return _jackknife(model.whole(), self.roles[0])


class SeriesJackknife(ClusterJackknife):
    """Its clusters are the groups within which a formula's lags are taken."""

    key = "series cluster"
    roles = ("series",)

    def __init__(self) -> None:
        self.labels = {}


class TwoWayJackknife(ClusterJackknife):
    """Each way's CR3 less the meat of their cells, but never less than the other way's alone.

    That is taken both ways round, and averaged.
    """

    name = TwoWay.name
    key = "adjusted two-way cluster"
    roles = TwoWay.roles

    def meat(self, model: WorkingModel) -> Meat:
        model, roles, rank = model.whole(), self.roles, model.rank
        ways = [_jackknife(replace(model, modelled=0.0), role) for role in roles]

        def summarise(rows: WorkingRows) -> list[Keyed]:
            return [sums_by(cells_of(rows.groups, roles), rows.scores[:, :rank], rows.counts)]

        cells = pooled_sums(model.reduce(summarise, partial(merged_lazily, pooled_sums)))[1]
        excess = [replace(way, matrix=way.matrix - cells.T @ cells) for way in ways]
        matrices = [meat.without_negatives().matrix for meat in [*ways, *excess]]
        return Meat(
            np.sum(matrices, axis=0) / 2 + model.modelled,
            min(way.df for way in ways),
            df_models=[own for way in ways for own in way.df_models],
        )


def _jackknife(model: WorkingModel, role: str) -> Meat:
    """Two passes: for each cluster's score and leverage, and for the rows of those held."""
    kept, rank = model.kept, model.rank

    def sums_of(rows: WorkingRows) -> list[Keyed]:
        parts = np.column_stack([rows.scores, rows.leverages(kept)])
        return [sums_by(rows.groups[role], parts, rows.counts)]

    clusters, sums = pooled_sums(model.reduce(sums_of, partial(merged_lazily, pooled_sums)))
    scores, leverages = sums[:, :-1], sums[:, -1] * (clusters >= 0)
    is_held = (leverages >= _least_held(model)) & (clusters >= 0)
    of_slight = np.where(is_held, 0, leverages)

    def gather(rows: WorkingRows) -> tuple[list[Keyed], Floats]:
        places = np.searchsorted(clusters, rows.groups[role]).repeat(rows.roots.shape[1])
        roots = rows.roots.reshape(len(places), len(kept))
        slight = roots[:, :rank] * np.sqrt(of_slight[places, None])
        return [compressed([(places[is_held[places]], roots[is_held[places]])])], slight.T @ slight

    held, slight = model.reduce(
        gather, lambda a, b: (merged_lazily(compressed, a[0], b[0]), a[1] + b[1])
    )
    deletions, batches = scores[:, :rank] / (1 - of_slight[:, None]), []
    for places, roots in _by_size(*compressed(held)):
        copies = np.ones(len(places))
        deletions[places], batch = adjusted_scores(roots, scores[places], copies, kept, 1.0, rank)
        batches.append(batch)
    units = DeletedUnits(batches, np.eye(rank), slight)
    return _meat_of(deletions.T @ deletions, units, model)


def _by_size(codes: Ints, rows: Floats) -> Iterator[tuple[Ints, Floats]]:
    """From sorted rows: the groups of each size, and their rows, (G, m, k)."""
    present, starts, sizes = np.unique(codes, return_index=True, return_counts=True)
    for size in np.unique(sizes):
        yield present[sizes == size], rows[starts[sizes == size, None] + np.arange(size)]
