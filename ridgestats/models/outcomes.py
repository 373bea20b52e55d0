"""How each kind of model reads its response, and what it checks of it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ridgestats.core.inference.covariance_types import CovarianceType
from ridgestats.core.inference.sandwich import Sandwich
from ridgestats.core.inference.serial import NeweyWest
from ridgestats.core.rows.moments import ColumnStats
from ridgestats.design.inputs import Reading
from ridgestats.errors import RidgeError
from ridgestats.models.design import Design
from ridgestats.notes import LAM, Alarm, Note

# Precision weights that average more than this are probably something else.
SUSPECT_WEIGHT = 4


@dataclass(frozen=True, eq=False)
class Outcome:
    """`check` refuses a response that will not do, and gives its event, if it has one.

    The `trials` of a cbind response are "counts" or "weights". Without a `free_scale`, the size of
    the weights matters.
    """

    reading: Reading = "numbers"
    check: Callable[[Design], Any] = lambda design: None
    trials: str | None = None
    free_scale: bool = True

    def cautions(
        self, design: Design, stats: ColumnStats, covariance: CovarianceType | None
    ) -> tuple[Note, ...]:
        request, mean_weight = design.inputs.request, stats.weight / stats.count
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
