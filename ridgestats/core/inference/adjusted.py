"""The sandwiches that hold with few or uneven rows or clusters.

A *unit* is a row or a cluster, and the units are independent. Their scores are adjusted for
leverage, and each contrast has the degrees of freedom of Satterthwaite (1946).

A unit's rows are turned until its block of the hat matrix is diagonal. Turned row i has the
leverage h, and the weight c in a contrast. If its residual is divided by (1 - h)^power, the unit
adds `o = sum c^2 (1 - h)^(1 - 2 power)` to the mean of the estimated variance. Dividing each term
by its 1 - h gives the unit's `d = sum c^2 (1 - h)^(-2 power)`. Summed over the units, the df are at
least `(sum o)^2 / sum(d o)`. Their exact form has `sum o^2` below, and a term for each pair of
units, whose residuals covary (Bell and McCaffrey, 2002).

This d is not the singular values, the d of spectrum.py. The fit has r coordinates, and k with any
nuisances.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from ridgestats.arrays import Floats, Ints, Mask, divided, thin_svd
from ridgestats.core.inference.covariance_types import Meat
from ridgestats.core.inference.sandwich import (
    Adjusted,
    ByCluster,
    TwoWay,
    WorkingModel,
    WorkingRows,
)
from ridgestats.core.inference.statements import SINGULAR
from ridgestats.core.rows.blocks import Keyed, merged_lazily
from ridgestats.core.rows.sums import cells_of, compressed, pooled_sums, sums_by

# A direction whose leverage is this near 1 is fitted to one unit alone, and leaves no residual.
ALONE = 1e-8
# A contrast has no error if more than this share of its variance lies in such directions.
MOST_WITHOUT_RESIDUAL = 0.05
# The df are exact up to this many clusters.
MOST_PAIRED = 200
# A joint test's are exact only if the clusters times its contrasts are no more than this.
MOST_PAIRED_JOINTLY = 2000
# Beyond that d is at most this many times o. A cluster that holds half of a direction has 1 df
# there, and the bound is far too low for one with a level of its own.
MOST_CLUSTER_SPREAD = 2.0
# Every unit's rows are held, up to this many cells.
MOST_EXACT_CELLS = 1_000_000
# Beyond that, a unit with less than this leverage is *slight*, and is not held. Its leverage then
# stands for its share of any contrast, which widens an interval by 4% at the very most.
SLIGHT_LEVERAGE = 0.02


@dataclass(frozen=True, eq=False)
class Batch:
    """Some units of one size: G of them, each with m turned rows."""

    # The turned rows, in the fit's coordinates, (G, m, r).
    rows: Floats
    # The same in coordinates where the hat matrix is their products, (G, m, k).
    hat_roots: Floats
    # Each turned row's h, (G, m).
    leverages: Floats
    # The number of copies of each unit, (G,).
    copies: Floats

    @classmethod
    def of_scores(cls, scores: Floats, leverages: Floats, copies: Floats) -> Self:
        """Units whose df show how few of these scores, (G, r), hold the variance.

        Each unit has one row, its score. Its c^2 is then its observed part of a contrast's
        variance, so the same formula gives the df of those parts. The scores only fill the place of
        `hat_roots`, which the jackknife's exact df alone use.
        """
        rows = scores[:, None]
        return cls(rows=rows, hat_roots=rows, leverages=leverages[:, None], copies=copies)

    @property
    def is_alone(self) -> Mask:
        """Whether each turned row is fitted by itself alone, and so leaves no residual."""
        return self.leverages > 1 - ALONE

    @property
    def one_minus_h(self) -> Floats:
        """1 - h for the turned rows that have a residual, and 1 for the others."""
        return np.where(self.is_alone, 1, 1 - self.leverages)

    def take(self, units: Mask) -> Self:
        """A batch of only these units."""
        return type(self)(
            rows=self.rows[units],
            hat_roots=self.hat_roots[units],
            leverages=self.leverages[units],
            copies=self.copies[units],
        )

    def gram(self, weights: Floats) -> Floats:
        """The cross-products of all copies of the rows, under these weights, (G, m)."""
        scaled = self.rows * np.sqrt(weights * self.copies[:, None])[:, :, None]
        flat = scaled.reshape(weights.size, scaled.shape[2])
        return np.asarray(flat.T @ flat)

    def row_weights(self, weights: Floats) -> Floats:
        """Each turned row's c in each of q contrasts, (G, m, q), from their `weights`, (r, q)."""
        flat = self.rows.reshape(self.leverages.size, len(weights))
        return np.reshape(flat @ weights, (*self.leverages.shape, weights.shape[1]))


@dataclass(frozen=True, eq=False)
class Units:
    """The `DfModel` of a sum of squares over units, at a power of 1/2, by the lower bound."""

    # The units that are held.
    batches: Sequence[Batch]
    # The cross-products of the rows of all units.
    information: Floats
    # The same of the units that are too slight to be held, each times its leverage.
    slight: Floats

    @classmethod
    def of(cls, batch: Batch, leverages: Floats, least_held: float, information: Floats) -> Self:
        """The units of a batch, of which only those with enough leverage, (G,), are held."""
        is_held = leverages >= least_held
        slight_leverages = np.where(is_held, 0, leverages.clip(0))
        slight = batch.gram(slight_leverages[:, None] * np.ones_like(batch.leverages))
        return cls([batch.take(is_held)], information, slight)

    def joined(self, other: Self) -> Self:
        """These units together with some more of the same model."""
        batches = [*self.batches, *other.batches]
        return replace(self, batches=batches, slight=self.slight + other.slight)

    def _shares(self, batch: Batch) -> Floats:
        """What each turned row adds to o, over its c^2."""
        return np.where(batch.is_alone, 0.0, 1.0)

    def _spreads(self, batch: Batch, contrasts: int) -> Floats:
        """What each turned row adds to d, over what it adds to o, in a test of some contrasts."""
        return 1 / batch.one_minus_h

    def _pairs_variance(self, weights: Floats) -> float:
        """What pairs of units add to the variance of a joint test's meat, beyond the spreads."""
        return 0.0

    @cached_property
    def without_residual(self) -> Floats:
        """The part of the information whose noise leaves no residual."""
        total = np.zeros_like(self.slight)
        for batch in self.batches:
            if batch.is_alone.any():
                total += batch.gram(batch.is_alone.astype(float))
        return total

    @cached_property
    def expected(self) -> Floats:
        """The mean of the meat, if the noise is even, independent and of variance 1."""
        total = self.information - self.without_residual
        for batch in self.batches:
            excess = (self._shares(batch) - 1).clip(0)
            total += batch.gram(excess)
        return total

    def dfs(self, weights: Floats) -> Floats:
        """Satterthwaite's df for each of q contrasts, the columns of `weights`, (r, q).

        They are NaN for a contrast whose variance the residuals cannot show.
        """
        is_lacking = lacks_residuals(weights, self.without_residual, self.information)
        dfs = np.full(len(is_lacking), np.nan)
        dfs[~is_lacking] = self._satterthwaite(weights[:, ~is_lacking])
        return dfs

    def _satterthwaite(self, weights: Floats) -> Floats:
        """For each column, the squared mean of its estimated variance over half its variance."""
        means = _quadratic_forms(weights, self.expected)
        half_variances = means * _quadratic_forms(weights, self.slight)
        half_variances += [self._pairs_variance(column[:, None]) / 2 for column in weights.T]
        for batch in self.batches:
            parts_of_o = batch.row_weights(weights) ** 2 * self._shares(batch)[:, :, None]
            o = parts_of_o.sum(axis=1)
            d = np.einsum("gmk,gm->gk", parts_of_o, self._spreads(batch, 1))
            half_variances += batch.copies @ (o * d)
        return np.maximum(divided(means**2, half_variances, np.inf), 1)

    @property
    def typical_df(self) -> float:
        """The median of the df of the canonical coordinates."""
        dfs = self._satterthwaite(np.eye(len(self.slight)))
        return float(np.median(dfs)) if len(dfs) else np.inf

    def joint_df(self, weights: Floats) -> float:
        """The Wishart df of Tipton and Pustejovsky (2015), for a test of all the columns.

        It matches the sum of the variances of the meat's entries, once their mean is the identity.
        """
        count = weights.shape[1]
        weights = standardised(weights, self.expected)
        if np.isnan(weights).any() or np.isnan(self.dfs(weights)).any():
            return np.nan
        variance = 2 * _quadratic_forms(weights, self.slight).sum() + self._pairs_variance(weights)
        for batch in self.batches:
            parts = batch.row_weights(weights) * np.sqrt(self._shares(batch))[:, :, None]
            products = parts @ parts.swapaxes(1, 2)
            diagonal = np.einsum("gii->gi", products)
            by_row = diagonal * diagonal.sum(axis=1, keepdims=True) + np.sum(products**2, axis=2)
            variance += batch.copies @ np.sum(by_row * self._spreads(batch, count), axis=1)
        return float(max(count * (count + 1) / variance, 1))


class _ScoreUnits(Units):
    """Units whose rows are the observed scores, so that the df fall if a few of those dominate.

    A joint test takes no spread, since Hotelling's test is cautious enough without one.
    """

    def _spreads(self, batch: Batch, contrasts: int) -> Floats:
        if contrasts == 1:
            return 1 / batch.one_minus_h
        return np.ones_like(batch.one_minus_h)


class _DeletedUnits(Units):
    """Units at a power of 1, which is the jackknife's. Their df are exact if they are few."""

    def _is_exact(self, contrasts: int) -> bool:
        """Whether the units are few enough for a term for each pair."""
        count = sum(len(batch.rows) for batch in self.batches)
        return 0 < count <= min(MOST_PAIRED, MOST_PAIRED_JOINTLY / contrasts)

    def _shares(self, batch: Batch) -> Floats:
        return np.where(batch.is_alone, 0.0, 1 / batch.one_minus_h)

    def _spreads(self, batch: Batch, contrasts: int) -> Floats:
        most = 1 if self._is_exact(contrasts) else MOST_CLUSTER_SPREAD
        return np.minimum(1 / batch.one_minus_h, most)

    def _pairs_variance(self, weights: Floats) -> float:
        if not self._is_exact(weights.shape[1]):
            return 0.0
        by_batch = []
        for batch in self.batches:
            on_residuals = batch.row_weights(weights) * self._shares(batch)[:, :, None]
            by_batch.append(on_residuals.swapaxes(1, 2) @ batch.hat_roots)
        # What the fit takes of each unit's part of each contrast, (G, q, k).
        fitted = np.concatenate(by_batch)
        # Up to sign, the covariance of unit g's part of contrast s with unit h's part of t.
        covariances = np.tensordot(fitted, fitted, (2, 2))
        units = np.arange(len(covariances))
        covariances[units, :, units] = 0
        traces = np.einsum("gshs->gh", covariances)
        return float(np.sum(traces**2) + np.einsum("gsht,gths", covariances, covariances))


class Robust(Adjusted):
    """HC2 of MacKinnon and White (1985), on a bound on the df of Bell and McCaffrey (2002)."""

    name = "robust"

    def meat(self, model: WorkingModel) -> Meat:
        """HC2's meat, from the rows' scores adjusted for leverage, with the models of its df."""
        # Names of their own, so that a scheduler ships no more than it needs.
        kept = model.kept
        rank = model.rank
        least_held = _least_held(model)
        identity = np.eye(rank)

        def adjust(rows: WorkingRows) -> tuple[Floats, Batch]:
            return _adjusted_scores(rows.roots, rows.scores, rows.counts, kept, rank, power=0.5)

        def summarise(rows: WorkingRows) -> tuple[Floats, Units]:
            scores, batch = adjust(rows)
            units = Units.of(batch, batch.leverages.sum(axis=1), least_held, identity)
            return (scores.T * rows.counts) @ scores, units

        def merge(left: tuple[Floats, Units], right: tuple[Floats, Units]) -> tuple[Floats, Units]:
            return left[0] + right[0], left[1].joined(right[1])

        matrix, units = model.reduce(summarise, merge)
        meat = _meat_of(matrix, units, model)
        if not model.has_long_tails:
            return meat
        # A few residuals may hold most of the variance, so a second pass caps the df by the scores.
        inverse = np.linalg.pinv(matrix, hermitian=True)

        def score_units(rows: WorkingRows) -> Units:
            scores, turned = adjust(rows)
            batch = Batch.of_scores(scores, turned.leverages.sum(axis=1), rows.counts)
            leverages_in_meat = np.sum((scores @ inverse) * scores, axis=1)
            return _ScoreUnits.of(batch, leverages_in_meat, least_held, matrix)

        return replace(meat, df_models=[units, model.reduce(score_units, Units.joined)])


class ClusterJackknife(ByCluster, Adjusted):
    """CR3 of Bell and McCaffrey (2002), on Satterthwaite's degrees of freedom."""

    key = "adjusted cluster"

    def meat(self, model: WorkingModel) -> Meat:
        """CR3's meat, from the clusters' scores adjusted for leverage, with the model of its df."""
        return _jackknife(model.whole(), self.roles[0])


class SeriesJackknife(ClusterJackknife):
    """The CR3 whose clusters are the groups within which a formula's lags are taken."""

    key = "series cluster"
    roles = ("series",)

    def __init__(self) -> None:
        """Ask for no labels: the design already gives each row its group, in the role "series"."""
        self.labels = {}


class TwoWayJackknife(ClusterJackknife):
    """Two-way CR3: both ways' meats less that of their cells, but never less than one way's.

    With V1 and V2 for the ways, V12 for the cells' plain meat and + for the positive part, it is
    the mean of V1 + (V2 - V12)+ and V2 + (V1 - V12)+.
    """

    name = TwoWay.name
    key = "adjusted two-way cluster"
    roles = TwoWay.roles

    def meat(self, model: WorkingModel) -> Meat:
        """The two ways' CR3 meats combined, on the lesser of their df."""
        model = model.whole()
        roles = self.roles
        rank = model.rank
        # What crossing random terms add is counted once, at the end.
        ways = [_jackknife(replace(model, modelled=0.0), role) for role in roles]

        def summarise(rows: WorkingRows) -> list[Keyed]:
            return [sums_by(cells_of(rows.groups, roles), rows.scores[:, :rank], rows.counts)]

        _, cell_scores = pooled_sums(model.reduce(summarise, partial(merged_lazily, pooled_sums)))
        of_cells = cell_scores.T @ cell_scores
        excesses = [replace(way, matrix=way.matrix - of_cells) for way in ways]
        matrices = [meat.without_negatives().matrix for meat in [*ways, *excesses]]
        first, second = ways
        return Meat(
            matrix=np.sum(matrices, axis=0) / 2 + model.modelled,
            df=min(first.df, second.df),
            df_models=[*first.df_models, *second.df_models],
        )


def _jackknife(model: WorkingModel, role: str) -> Meat:
    """CR3's meat for the clusters of one role, in two passes.

    The first sums each cluster's score and leverage. The second gathers the rows of those with
    enough leverage to be held.
    """
    kept = model.kept
    rank = model.rank
    clusters, scores, leverages = _cluster_sums(model, role)
    # The code -1 gathers the rows that lie in no cluster, such as a crossing term's penalty.
    # Each random effect's penalty is one more row, which has no cluster if its term spans several.
    # Such rows are never deleted: the variance of those terms comes in as `model.modelled`.
    is_cluster = clusters >= 0
    is_held = is_cluster & (leverages >= _least_held(model))
    slight_leverages = np.where(is_cluster & ~is_held, leverages, 0)

    def gather(rows: WorkingRows) -> tuple[list[Keyed], Floats]:
        """The roots of the held clusters, by their places, and the slight ones' cross-products.

        `compressed` replaces a cluster of over k rows by a triangle with the same cross-products,
        which are all that the adjustment needs.
        """
        places = np.searchsorted(clusters, rows.groups[role]).repeat(rows.roots.shape[1])
        roots = rows.roots.reshape(len(places), len(kept))
        slight_roots = roots[:, :rank] * np.sqrt(slight_leverages[places, None])
        to_hold = is_held[places]
        return [compressed([(places[to_hold], roots[to_hold])])], slight_roots.T @ slight_roots

    def merge(
        left: tuple[list[Keyed], Floats], right: tuple[list[Keyed], Floats]
    ) -> tuple[list[Keyed], Floats]:
        return merged_lazily(compressed, left[0], right[0]), left[1] + right[1]

    held, slight = model.reduce(gather, merge)
    # A slight cluster's leverage stands for its block of the hat matrix.
    deletions = scores[:, :rank] / (1 - slight_leverages[:, None])
    batches = []
    for places, roots in _by_size(*compressed(held)):
        copies = np.ones(len(places))
        adjusted, batch = _adjusted_scores(roots, scores[places], copies, kept, rank, power=1.0)
        deletions[places] = adjusted
        batches.append(batch)
    units = _DeletedUnits(batches, np.eye(rank), slight)
    return _meat_of(deletions.T @ deletions, units, model)


def _cluster_sums(model: WorkingModel, role: str) -> tuple[Ints, Floats, Floats]:
    """The clusters' codes in order, and each one's score and leverage, in one pass."""
    kept = model.kept

    def summarise(rows: WorkingRows) -> list[Keyed]:
        columns = np.column_stack([rows.scores, rows.leverages(kept)])
        return [sums_by(rows.groups[role], columns, rows.counts)]

    clusters, sums = pooled_sums(model.reduce(summarise, partial(merged_lazily, pooled_sums)))
    return clusters, sums[:, :-1], sums[:, -1]


def _by_size(codes: Ints, rows: Floats) -> Iterator[tuple[Ints, Floats]]:
    """The groups of each size, with their rows, (G, m, k). The rows are sorted by their codes."""
    groups, starts, sizes = np.unique(codes, return_index=True, return_counts=True)
    for size in np.unique(sizes):
        has_size = sizes == size
        yield groups[has_size], rows[starts[has_size, None] + np.arange(size)]


def _least_held(model: WorkingModel) -> float:
    """The least leverage at which a unit's rows are held."""
    return SLIGHT_LEVERAGE if model.rows * model.rank > MOST_EXACT_CELLS else -np.inf


def _adjusted_scores(
    roots: Floats, scores: Floats, copies: Floats, kept: Floats, rank: int, power: float
) -> tuple[Floats, Batch]:
    """Each unit's score, (G, rank), with its residuals divided by (I - H)^power; and the units.

    `roots`, (G, m, k), has m rows for each unit, whose cross-products are its information: in a
    linear model, its weighted rows. `scores` are (G, k). `kept` is the share of each coordinate
    that the penalty keeps, so a unit's block of H is roots diag(kept) roots'.
    """
    leverages, turn = np.linalg.eigh((roots * kept) @ roots.swapaxes(1, 2))
    rows = turn.swapaxes(1, 2) @ roots
    batch = Batch(
        rows=rows[:, :, :rank],
        hat_roots=rows * np.sqrt(kept),
        leverages=leverages.clip(0),
        copies=copies,
    )
    growth = np.where(batch.is_alone, 0, batch.one_minus_h**-power) - 1
    # A turned row times the shrunken score of its unit is h times that row's residual.
    added_resid = np.einsum("gmk,gk->gm", rows, scores * kept) * divided(growth, batch.leverages)
    return scores[:, :rank] + np.einsum("gm,gmk->gk", added_resid, batch.rows), batch


def _meat_of(matrix: Floats, units: Units, model: WorkingModel) -> Meat:
    """The meat from the cross-products of the adjusted scores.

    Noise that leaves no residual is taken to be as large as the rest.
    """
    scale = divided(np.trace(matrix), np.trace(units.expected))
    whole = matrix + scale * units.without_residual + model.modelled
    return Meat(whole, units.typical_df, df_models=[units])


def lacks_residuals(weights: Floats, without_residual: Floats, variance: Floats) -> Mask:
    """Whether too much of each column's `variance` lies in the part that leaves no residual."""
    allowed = MOST_WITHOUT_RESIDUAL * _quadratic_forms(weights, variance)
    return _quadratic_forms(weights, without_residual) > allowed


def _quadratic_forms(weights: Floats, matrix: Floats) -> Floats:
    """w' matrix w, for each column w."""
    return np.asarray(np.einsum("ik,ik->k", weights, matrix @ weights))


def standardised(weights: Floats, matrix: Floats) -> Floats:
    """Combinations of the columns that are orthonormal under the `matrix`; NaN if there are none.

    They are orthogonal as they stand too, so they depend on nothing but the columns' span.
    """
    if not np.isfinite(weights).all():
        return weights * np.nan
    unit_columns = divided(weights, np.linalg.norm(weights, axis=0))
    span, singular, _ = thin_svd(unit_columns)
    values, vectors = np.linalg.eigh(span.T @ matrix @ span)
    are_dependent = len(singular) < weights.shape[1] or singular[-1] <= SINGULAR
    if are_dependent or values[0] <= SINGULAR * values[-1]:
        return weights * np.nan
    return np.asarray(span @ vectors / np.sqrt(values))
