"""What every outcome does, as a plain number does it."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ridgestats.arrays import Floats, Ints
from ridgestats.core.factorise.solution import Solution
from ridgestats.core.inference.covariance_types import CovarianceType
from ridgestats.core.inference.held_out_scores import numeric_scores
from ridgestats.core.inference.sandwich import Sandwich
from ridgestats.core.inference.serial import NeweyWest
from ridgestats.core.rows.blocks import Block, Rows
from ridgestats.core.rows.moments import ColumnStats
from ridgestats.core.tuning.path import Path
from ridgestats.design.blueprint import Blueprint
from ridgestats.design.data.sources import Source
from ridgestats.design.inputs import Inputs, Reading
from ridgestats.errors import RidgeError, listing
from ridgestats.notes import LAM, Alarm, Note

# Precision weights that average more than this are probably something else.
SUSPECT_WEIGHT = 4
# Held-out predictions on the response's scale, and their scores.
Scored = tuple[Floats, dict[str, float]]


@dataclass(frozen=True, eq=False)
class Sample:
    """The rows that are used, as the user gave them and as the core takes them."""

    source: Source
    inputs: Inputs
    blueprint: Blueprint
    rows: Rows


@dataclass(frozen=True, eq=False)
class Outcome:
    """A response of numbers. Others may have an `event`: the value whose chance is modelled."""

    event: Any = None

    @property
    def reading(self) -> Reading:
        return Reading()

    @property
    def free_scale(self) -> bool:
        """Without one, the size of the weights matters."""
        return True

    def checked(self, sample: Sample) -> Self:
        """With its `event`; or a refusal of a response that will not do."""
        return self

    def check_training(self, training: Sample, whole: Sample) -> None:
        """Refuse a split's training rows if they lack a value that the model needs."""
        known, every = (each.blueprint.response_levels or [] for each in (training, whole))
        if lacking := [level for level in every if level not in known]:
            raise RidgeError(
                f"Its training rows lack the class {listing(lacking)}. Use stratify=True, and pool "
                "any class that has one row."
            )

    def labels_of(self, y: Floats) -> Floats:
        """What a stratified fold should have its share of."""
        return y

    def columns(self, blueprint: Blueprint) -> list[Any]:
        """The labels of a row's linear predictors, if it has several."""
        return []

    def scored(self, path: Path, solution: Solution, rows: Block, linear: Floats) -> Scored:
        """From the held-out `rows` and their `linear` predictors."""
        predicted = np.asarray(path.link.mean(linear))
        return predicted, numeric_scores(rows.y, predicted, rows.row_weights)

    def score_cautions(self, rows: Block, scored: Scored, splits: Ints) -> list[Alarm]:
        return []

    def draw(self, rows: Block, predicted: Floats, blueprint: Blueprint, ax: Any) -> Any:
        from ridgestats.plots.validation import plot_observed

        return plot_observed(rows.y, predicted, blueprint.response_name, ax)

    def cautions(
        self, sample: Sample, stats: ColumnStats, covariance: CovarianceType | None
    ) -> tuple[Note, ...]:
        request, mean_weight = sample.inputs.request, stats.weight / stats.count
        if isinstance(covariance, Sandwich):
            return _of_robust_trials(covariance) if request.trials and request.counted else ()
        if self.free_scale or request.counted or mean_weight <= SUSPECT_WEIGHT:
            return ()
        fact = (
            f"The weights average {mean_weight:,.4g}, and are taken as precisions: each row counts "
            f"as that much evidence, yet is left out whole when {LAM} is chosen."
        )
        advice = "For counts, use weights=rs.Counts(...). For survey weights, use cov_type='HC1'."
        return (Alarm(fact, advice),)


def _of_robust_trials(covariance: Sandwich) -> tuple[Note, ...]:
    remedy = "For rows as the units, use family='quasibinomial'"
    if isinstance(covariance, NeweyWest):
        raise RidgeError(f"rs.HAC does not support trials, which have no order in a row. {remedy}.")
    if not covariance.assumes_independence:
        return ()
    fact = (
        f"{covariance.name} takes each trial as independent, so it does not allow for rows that "
        "vary more than a binomial's."
    )
    return (Alarm(fact, f"{remedy}, or rs.Cluster."),)
