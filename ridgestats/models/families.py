"""Read `family=`, and check the response and the weights against it."""

from typing import Any

import numpy as np

from ridgestats.core.glm.families import TRIALS, Family
from ridgestats.core.glm.table import NAMED
from ridgestats.core.inference.covariance_types import CovarianceType
from ridgestats.core.inference.sandwich import Sandwich
from ridgestats.core.inference.serial import NeweyWest
from ridgestats.design.data.table import Table
from ridgestats.errors import RidgeError, check_choice, counted, listing
from ridgestats.models.design import Design

# Precision weights that average more than this are probably something else.
SUSPECT_WEIGHT = 4


def read_family(family: Any) -> dict[str, Any]:
    """The settings of its path."""
    if isinstance(family, str):
        check_choice("family", family, NAMED, " Or give one of statsmodels' family objects.")
        return {"family": family}
    from ridgestats.core.glm.from_statsmodels import described

    return described(family)


def trials_of(family: Family) -> str | None:
    """What the trials of a cbind response are to this family. A free scale keeps them grouped."""
    return None if not family.is_binomial else "weights" if family.free_scale else "counts"


def check_response(design: Design, name: str, family: Family) -> Any:
    """Refuse a response outside the family's range. Returns the level that is modelled, if any."""
    blueprint, holds = design.plan.blueprint, family.range.holds
    levels, wanted = blueprint.response_levels, f"A {name} response must be {family.range.words}"
    if levels is not None and len(levels) != 2:
        raise RidgeError(
            f"{wanted}; {blueprint.response} holds {listing(levels, 3)}. {TRIALS.remedy}"
        )

    def summarise(table: Table, start: int) -> tuple[int, list[Any], list[float], set[float]]:
        y = blueprint.response_of(table)
        odd = np.flatnonzero(~holds(y) & (not blueprint.has_trials))
        return len(odd), table.index[odd[:3]].tolist(), y[odd[:1]].tolist(), {y.min(), y.max()}

    count, rows, values, ends = design.source.reduce(
        summarise, lambda a, b: (a[0] + b[0], (a[1] + b[1])[:3], a[2] or b[2], a[3] | b[3])
    )
    if count:
        raise RidgeError(
            f"{wanted}; {blueprint.response} is not in {counted(count, 'row')}, such as "
            f"{listing(rows)}, where the first holds {values[0]:g}. {family.range.remedy}"
        )
    if family.is_binomial and ends in ({0}, {1}):
        raise RidgeError(
            f"A {name} response must have both outcomes, but {blueprint.response} has one class "
            "only."
        )
    return None if not family.is_binomial else levels[1] if levels else 1


def weight_cautions(design: Design, family: Family, mean_weight: float) -> tuple[str, ...]:
    request = design.inputs.request
    if family.free_scale or request.counted or mean_weight <= SUSPECT_WEIGHT:
        return ()
    return (
        f"The weights average {mean_weight:,.4g}, and are taken as precisions: each row counts as "
        "that much evidence, yet is left out whole when lam is chosen. For counts, use "
        "weights=rs.Counts(...). For survey weights, use cov_type='HC1'.",
    )


def trial_cautions(design: Design, covariance: CovarianceType | None) -> tuple[str, ...]:
    """Robust errors take each trial of a binomial cbind as an observation."""
    request = design.inputs.request
    if not (request.trials and request.counted and isinstance(covariance, Sandwich)):
        return ()
    remedy = "For rows as the units, use family='quasibinomial'"
    if isinstance(covariance, NeweyWest):
        raise RidgeError(f"rs.HAC does not support trials, which have no order in a row. {remedy}.")
    if not covariance.assumes_independence:
        return ()
    return (
        f"{covariance.name} takes each trial as independent, so it does not allow for rows that "
        f"vary more than a binomial's. {remedy}, or rs.Cluster.",
    )
