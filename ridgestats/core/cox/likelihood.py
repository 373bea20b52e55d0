"""Cox's partial likelihood, for the iterative solver."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ridgestats.arrays import Floats, Ints, Mask, divided, tall_product, tall_rows
from ridgestats.core.cox.risk_sets import Risks, RiskSets, stops_and_starts
from ridgestats.core.cox.spells import Spells
from ridgestats.core.factorise.svd import triangle_of
from ridgestats.core.newton.likelihood import Likelihood
from ridgestats.core.newton.working import whitener_of
from ridgestats.core.rows.blocks import Block
from ridgestats.core.rows.keyed import sums_by
from ridgestats.errors import RidgeError, counted


@dataclass(frozen=True, eq=False)
class PartialLikelihood(Likelihood):
    """Its rows are sorted as risk sets need, and `order` gives each one's place in the data."""

    rows: Floats
    time: Floats
    event: Mask
    strata: Ints
    order: Ints
    entry: Floats | None
    ties: str
    _latest: list[tuple[Floats, Risks | Spells]] = field(init=False, default_factory=list)

    @classmethod
    def of(
        cls, block: Block, rows: Floats, precision: Floats, null_share: float, ties: str = "efron"
    ) -> "PartialLikelihood":
        """`block.y` is a time, a status whose largest value is the event, and perhaps a start."""
        event, (time, entry) = block.y[:, 1] == block.y[:, 1].max(), stops_and_starts(block.y)
        strata = block.groups.get("strata", np.zeros(len(block), dtype=int))
        offset = np.zeros(len(block)) if block.offset is None else block.offset
        shared = block.row_weights, block.row_counts, offset, precision, null_share
        unsorted = cls(*shared, rows, time, event, strata, np.arange(len(block)), entry, ties)
        return unsorted.take(np.lexsort([event, -time, strata]))

    @cached_property
    def sets(self) -> RiskSets:
        strata = np.cumsum(np.diff(self.strata, prepend=self.strata[0]) != 0)
        return RiskSets.of(
            self.time, self.event, strata, self.weights, self.counts, self.entry, self.ties
        )

    def risks(self, eta: Floats) -> Risks | Spells:
        """A step asks for several things at one eta."""
        if not self._latest or self._latest[0][0] is not eta:
            self._latest[:] = [(eta, _risks(self.sets, eta))]
        return self._latest[0][1]

    def poisson_columns(self, columns: Floats, expected: Floats) -> Floats:
        """Those of a Poisson model of the `expected` events, whose leverages are near this one's.

        They are centred within each stratum, and a last, constant one stands for the baseline.
        """
        columns = np.column_stack([columns, np.ones(len(columns))])
        strata, sums = sums_by(self.strata, columns, expected)
        means = divided(sums[:, :-1], sums[:, -1:])
        columns[:, :-1] -= means[np.searchsorted(strata, self.strata)]
        return columns

    def working_rows(self, spells: Spells, columns: Floats) -> tuple[Floats, Floats]:
        """The scores and roots of `WorkingRows`, in the data's order, with one nuisance."""
        expected, places = spells.expected(), np.argsort(self.order)
        roots = self.poisson_columns(columns, expected) * np.sqrt(expected)[:, None]
        scores = np.column_stack([spells.scores(columns), spells.residuals / expected.sum() ** 0.5])
        return scores[places], (roots @ whitener_of(roots.T @ roots, 1))[places, None]

    def change(self, step: Floats) -> Floats:
        return tall_product(self.rows, step)

    def deviance(self, eta: Floats) -> float:
        return self.risks(eta).deviance

    def score(self, eta: Floats) -> Floats:
        return self.risks(eta).residuals @ self.rows

    def gram(self, eta: Floats) -> Floats:
        return self.risks(eta).gram(self.rows)

    def root(self, eta: Floats, columns: Mask) -> Floats:
        if not columns.any():
            return np.empty((0, 0))
        return triangle_of(self.risks(eta).root(self.rows[:, columns]))

    def bias_score(self, eta: Floats, whitener: Floats) -> Floats:
        return Spells(self.sets, eta).bias_residuals(self.change(whitener)) @ self.rows

    def adverse_change(self, change: Floats) -> Floats:
        """How far each event falls behind the foremost of its risk set."""
        sets, adverse_change = self.sets, np.zeros(len(change))
        foremost = sets.foremost(change)[sets.tie_of_event]
        adverse_change[sets.events] = foremost - change[sets.events]
        return adverse_change

    def places(self, train: Ints, test: Ints) -> tuple[Ints, Ints]:
        return np.flatnonzero(np.isin(self.order, train)), np.flatnonzero(np.isin(self.order, test))

    def take(self, rows: Ints) -> "PartialLikelihood":
        """`rows` must be in the order that risk sets need."""
        names = "weights counts offset time event strata order".split()
        taken = {name: getattr(self, name)[rows] for name in names}
        entry = None if self.entry is None else self.entry[rows]
        return replace(self, rows=tall_rows(self.rows, rows), entry=entry, **taken)

    def rotated(self, rotation: Floats, precision: Floats) -> "PartialLikelihood":
        return replace(self, rows=tall_product(self.rows, rotation), precision=precision)

    def check_training(self, train: Ints) -> None:
        if not self.event[train].any():
            raise RidgeError(
                f"The data have {counted(int(self.event.sum()), 'event')}, and a fold's training "
                "rows have none. Give lam as a number or rs.EffectiveDF(k), or with more events "
                "lam=rs.CV(stratify=True)."
            )

    def held_out_loss(self, train: Ints, test: Ints) -> Callable[[Floats], float]:
        """Verweij and van Houwelingen's: what the test rows add to the training rows' deviance."""
        rows = np.union1d(train, test)
        both = self if len(rows) == len(self.order) else self.take(rows)
        training, within = self.take(train).sets, np.searchsorted(rows, train)

        def loss(theta: Floats) -> float:
            eta = both.linear(theta)
            return both.deviance(eta) - _risks(training, eta[within]).deviance

        return loss


def _risks(sets: RiskSets, eta: Floats) -> Risks | Spells:
    """Without entries a risk set only grows, so its information need not cancel."""
    return Risks(sets, eta) if sets.entry is None else Spells(sets, eta)
