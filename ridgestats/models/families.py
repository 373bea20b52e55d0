"""Read `family=`, and check the response and the weights against it."""

from functools import partial
from typing import Any

import numpy as np

from ridgestats.core.glm.families import TRIALS, Family
from ridgestats.core.glm.table import NAMED, family_of
from ridgestats.design.data.table import Table
from ridgestats.errors import RidgeError, check_choice, counted, listing
from ridgestats.models.design import Design
from ridgestats.models.outcomes import Outcome

MOST_CLASSES = 100


def read_family(family: Any) -> dict[str, Any]:
    """The settings of its path."""
    if isinstance(family, str):
        check_choice(
            "family",
            family,
            [*NAMED, "multinomial"],
            " Or give one of statsmodels' family objects.",
        )
        return {"family": family}
    from ridgestats.core.glm.from_statsmodels import described

    return described(family)


def outcome_of(settings: dict[str, Any]) -> Outcome:
    """A free scale keeps a cbind response's trials grouped."""
    family = family_of(**settings)
    check = partial(_check_response, settings["family"], family)
    if not family.is_binomial:
        return Outcome("numbers", check, None, family.free_scale)
    trials = "weights" if family.free_scale else "counts"
    return Outcome("numbers or levels", check, trials, family.free_scale)


def _check_classes(design: Design) -> None:
    blueprint = design.plan.blueprint
    count = len(np.unique(design.rows.head(1).y))
    if not 2 <= count <= MOST_CLASSES:
        raise RidgeError(
            f"A multinomial response must have from 2 to {MOST_CLASSES} classes, but "
            f"{blueprint.response} has {'one class only' if count == 1 else f'{count:,}'}."
        )
    if blueprint.offsets:
        raise RidgeError(
            "family='multinomial' does not support an offset: one that all the classes share "
            "changes no probability. Remove it."
        )


CLASSES = Outcome("classes", _check_classes, free_scale=False)


def _check_response(name: str, family: Family, design: Design) -> Any:
    """Refuse a response outside the family's range. Returns the level that is modelled, if any."""
    blueprint, holds = design.plan.blueprint, family.range.holds
    levels, wanted = blueprint.response_levels, f"A {name} response must be {family.range.words}"
    if levels is not None and len(levels) != 2:
        raise RidgeError(
            f"{wanted}; {blueprint.response} holds {listing(levels, 3)}. For more classes use "
            f"family='multinomial'. {TRIALS.remedy}"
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
