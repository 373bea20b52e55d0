"""Which columns are penalised and on what scale, and what every path holds of its data."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ridgestats.arrays import Floats, Ints, Mask, divided
from ridgestats.core.factorise.basis import Basis
from ridgestats.core.factorise.levels import MainEffect, Whitening
from ridgestats.core.factorise.random import RandomBlock
from ridgestats.core.rows.blocks import Rows
from ridgestats.core.rows.moments import ColumnStats
from ridgestats.errors import RidgeError


@dataclass(frozen=True, eq=False)
class Penalty:
    """The penalty sum f (s b)^2 before the data give s. The intercept, if any, is column 0.

    Columns with the same `pools` entry share one scale. `rank` bounds the design's rank: it is
    below p when the coding makes columns dependent by construction.

    All of that is in the coordinates of the `basis`. `bounds`, (2, p), are on the coefficients.
    Each of the `main_effects` is penalised by its variance, and not column by column.
    """

    names: list[str]
    factors: Floats
    pools: Ints
    intercept: bool
    standardize: bool
    rank: int
    basis: Basis = field(default_factory=Basis)
    bounds: Floats | None = None
    random: Sequence[RandomBlock] = ()
    main_effects: Sequence[MainEffect] = ()
    # Beside a rotation, the `factors` before its eigenvalues multiplied them.
    term_factors: Floats | None = None

    @property
    def free(self) -> Ints:
        return np.flatnonzero(self.factors == 0)

    @property
    def penalised(self) -> Ints:
        return np.flatnonzero(self.factors > 0)

    @property
    def structured(self) -> Mask:
        """The columns that a matrix or a difference acts on."""
        places = np.concatenate([[], *(at for at, _ in self.basis.rotations)])
        return np.isin(np.arange(len(self.factors)), places)

    @property
    def shrunk(self) -> Mask:
        """The data's columns that the penalty acts on."""
        return (self.factors > 0) | self.structured

    def times(self, multipliers: Floats) -> "Penalty":
        """With each column's factor multiplied, by a number that its whole term shares."""
        given = None if self.term_factors is None else self.term_factors * multipliers
        return replace(self, factors=self.factors * multipliers, term_factors=given)

    def of_columns(self, at: Ints) -> "Penalty":
        """Of only these columns of theta, which must rise and hold whole pools."""
        effects = [
            replace(effect, columns=np.searchsorted(at, effect.columns))
            for effect in self.main_effects
            if effect.columns[0] in at
        ]
        return Penalty(
            [self.names[column] for column in at],
            self.factors[at],
            np.unique(self.pools[at], return_inverse=True)[1],
            self.intercept,
            self.standardize,
            min(self.rank, len(at)),
            Basis(stats=self.basis.stats and self.basis.stats.of(at)),
            None if self.bounds is None else np.tile([[-np.inf], [np.inf]], len(at)),
            self.random,
            effects,
        )

    def spread(self, stats: ColumnStats) -> Floats:
        """Each column's SD, or its root mean square if there is no intercept, (p,)."""
        return stats.sd if self.intercept else stats.rms

    @property
    def of_main_effect(self) -> Mask:
        places = np.concatenate([[], *(effect.columns for effect in self.main_effects)])
        return np.isin(np.arange(len(self.factors)), places)

    @property
    def tied(self) -> Mask:
        """The columns that are not penalised each by itself."""
        return self.structured | self.of_main_effect

    def inverse_scale(self, stats: ColumnStats) -> Floats:
        """1 / (s sqrt(f)) of the penalised columns, (q,); 0 removes a column that has no scale."""
        scale = np.ones(len(self.factors))
        if self.standardize:
            scale = np.sqrt(np.bincount(self.pools, self.spread(stats) ** 2)[self.pools])
        for effect in self.main_effects:
            at = effect.columns
            scale[at] = (self.basis.stats or stats).rms[at] * (scale[at] > 0)
        return divided(self.factors[self.penalised] ** -0.5, scale[self.penalised])

    def whitening(self, stats: ColumnStats) -> Whitening:
        """What follows the `inverse_scale`."""
        return Whitening.of(self.main_effects, (self.basis.stats or stats).mean, self.penalised)

    def scaled_variances(self, stats: ColumnStats, spread: Floats) -> Floats:
        """Of the scaled columns, (q,), given the `spread` of each column, (p,)."""
        at = self.penalised
        variances = (spread[at] * self.inverse_scale(stats)) ** 2
        return np.where(self.of_main_effect[at], (variances > 0) / self.factors[at], variances)

    def norm(self, coefficients: Floats, stats: ColumnStats) -> float:
        """The root of the sum that `lam` multiplies."""
        scaled = divided(coefficients[self.penalised].T, self.inverse_scale(stats)).T
        return float(np.linalg.norm(self.whitening(stats).times(scaled, -1)))


class CollinearFreeError(RidgeError):
    """The unpenalised columns are linearly dependent."""


class NotStoredError(RidgeError):
    """A stored fit lacks what this needs."""


@dataclass(frozen=True, eq=False)
class PenalisedDesign:
    """The penalty, and the statistics of the columns that give it its scale."""

    penalty: Penalty
    stats: ColumnStats

    @property
    def data_stats(self) -> ColumnStats:
        """Of the data's own columns, which the penalty's basis may have rotated."""
        original = self.penalty.basis.stats
        return self.stats if original is None else original.of(slice(len(self.penalty.names)))


@dataclass(frozen=True, eq=False)
class PathData:
    """A design, and its rows if they are at hand."""

    design: PenalisedDesign
    held_rows: Rows | None = None

    @property
    def has_map(self) -> bool:
        return False

    @property
    def rows(self) -> Rows:
        return self.require_rows("This")

    def require_rows(self, need: str) -> Rows:
        if self.held_rows is None:
            raise NotStoredError(
                f"{need} needs the training rows, which this stored fit does not hold. Refit, or "
                "store a fit of data in memory with pickle, which keeps its rows."
            )
        return self.held_rows
