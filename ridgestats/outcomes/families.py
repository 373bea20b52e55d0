"""The responses of GLMs: counts and amounts, and yes or no."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import special

from ridgestats.arrays import Floats, Ints
from ridgestats.core.factorise.solution import Solution
from ridgestats.core.glm.families import TRIALS, Family
from ridgestats.core.glm.path import family_at
from ridgestats.core.glm.table import family_of
from ridgestats.core.inference.held_out_scores import area_within, binary_scores, calibration_bins
from ridgestats.core.rows.blocks import Block
from ridgestats.core.tuning.path import Path
from ridgestats.design.blueprint import Blueprint
from ridgestats.design.data.table import Table
from ridgestats.design.inputs import Reading
from ridgestats.errors import RidgeError, counted, listing
from ridgestats.notes import Alarm
from ridgestats.outcomes.base import Outcome, Sample, Scored

_POOLED = (
    "Holding out events lowers the rate that their split predicts, so with a weak signal or few "
    "events the AUC and the calibration slope are too low."
)
# The loss of AUC to pooling beyond which it misleads.
POOLING_LOSS = 0.05


@dataclass(frozen=True, eq=False, kw_only=True)
class Amounts(Outcome):
    """`settings` make its family."""

    settings: dict[str, Any]

    @property
    def family(self) -> Family:
        return family_of(**self.settings)

    @property
    def free_scale(self) -> bool:
        return self.family.free_scale

    def checked(self, sample: Sample) -> Self:
        self._extremes(sample)
        return self

    def _extremes(self, sample: Sample) -> set[float]:
        """Each chunk's least and greatest value. Any outside the family's range is refused."""
        blueprint, family, holds = sample.blueprint, self.family, self.family.range.holds
        wanted = f"A {self.settings['family']} response must be {family.range.words}"
        if blueprint.response_levels is not None and len(blueprint.response_levels) != 2:
            raise RidgeError(
                f"{wanted}; {blueprint.response} holds {listing(blueprint.response_levels, 3)}. "
                f"For more classes use family='multinomial'. {TRIALS.remedy}"
            )

        def summarise(table: Table, start: int) -> tuple[int, list[Any], list[float], set[float]]:
            y = blueprint.response_of(table)
            odd = np.flatnonzero(~holds(y) & (not blueprint.has_trials))
            return len(odd), table.index[odd[:3]].tolist(), y[odd[:1]].tolist(), {y.min(), y.max()}

        count, rows, values, ends = sample.source.reduce(
            summarise, lambda a, b: (a[0] + b[0], (a[1] + b[1])[:3], a[2] or b[2], a[3] | b[3])
        )
        if count:
            raise RidgeError(
                f"{wanted}; {blueprint.response} is not in {counted(count, 'row')}, such as "
                f"{listing(rows)}, where the first holds {values[0]:g}. {family.range.remedy}"
            )
        return ends

    def scored(self, path: Path, solution: Solution, rows: Block, linear: Floats) -> Scored:
        predicted, scores = super().scored(path, solution, rows, linear)
        deviances = family_at(path, solution).deviance(rows.y, linear)
        scores["deviance"] = float(np.average(deviances, weights=rows.row_weights))
        return predicted, scores


class Events(Amounts):
    @property
    def reading(self) -> Reading:
        """A free scale keeps a cbind response's trials grouped."""
        return Reading(text=True, trials="weights" if self.free_scale else "counts")

    def checked(self, sample: Sample) -> Self:
        blueprint = sample.blueprint
        if self._extremes(sample) in ({0}, {1}):
            raise RidgeError(
                f"A {self.settings['family']} response must have both outcomes, but "
                f"{blueprint.response} has one class only."
            )
        return replace(self, event=(blueprint.response_levels or [0, 1])[1])

    def scored(self, path: Path, solution: Solution, rows: Block, linear: Floats) -> Scored:
        predicted = np.asarray(path.link.mean(linear))
        is_logit = path.link.name == "logit"
        odds = linear if is_logit else special.logit(predicted.clip(1e-15, 1 - 1e-15))
        # A proportion of trials is so much of each outcome.
        shares = np.append(rows.row_weights * rows.y, rows.row_weights * (1 - rows.y))
        parts = np.repeat([1.0, 0.0], len(rows)), np.tile(odds, 2), shares
        return predicted, binary_scores(*(part[shares > 0] for part in parts))

    def score_cautions(self, rows: Block, scored: Scored, splits: Ints) -> list[Alarm]:
        predicted, scores = scored
        within = area_within(rows.y, predicted, rows.row_weights, splits)
        # Splits of one row have no pairs, and then chance is the yardstick.
        if not scores["auc"] < np.nan_to_num(within, nan=0.5) - POOLING_LOSS:
            return []
        pairs = f" Among rows of the same split the AUC is {within:.2f}."
        return [Alarm(_POOLED if np.isnan(within) else _POOLED + pairs)]

    def draw(self, rows: Block, predicted: Floats, blueprint: Blueprint, ax: Any) -> Any:
        from ridgestats.plots.validation import plot_calibration

        return plot_calibration(rows.y, predicted, calibration_bins(rows, rows.y, predicted), ax)


def outcome_of(settings: dict[str, Any]) -> Outcome:
    return (Events if family_of(**settings).is_binomial else Amounts)(settings=settings)
