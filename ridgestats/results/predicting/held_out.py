"""The predictions that `validate` scores, and those of rows that are held out in turn."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ridgestats.core.factorise.factorised import FactorisedData
from ridgestats.core.factorise.prepared import PathData
from ridgestats.core.inference.collinearity import repeated_rows, response_repeats
from ridgestats.core.rows.blocks import Block
from ridgestats.core.tuning.folds import CV
from ridgestats.design.dates import splits_out_of_time
from ridgestats.errors import RidgeError, blamed_on, check_choice
from ridgestats.notes import LAM, Alarm, Caveat, Note
from ridgestats.results.predicting.cohort import on_cohort
from ridgestats.results.predicting.validation import Scored, without_columns
from ridgestats.state.fit import FitState, HeldOut
from ridgestats.state.multi import MultiState, data_of

_CHOSEN = Note(f"Each split learnt its columns and {LAM} afresh.")
_GIVEN = Note(
    f"Each split learnt its columns afresh, at the given {LAM}. If that was chosen from these "
    "rows, the scores flatter the fit."
)
_UNGROUPED = Caveat(
    "Rows were held out at random, though the fit takes them as grouped or in order, so the scores "
    "may flatter it.",
    "Call fit.validate() with no options, or give it groups=.",
)
_LEAKY = Alarm(
    "Some rows are copies or replicates of others, and were held out apart from them, so the "
    "scores flatter the fit.",
    "Keep each set together with fit.validate(groups=...).",
)
_KNOWN_GROUPS = Note(
    "Rows were held out at random, so the scores are for the groups that the fit knows.",
    "For new groups, give fit.validate() groups=.",
)
_PARTED = Alarm(
    "The rows have start times but no groups, so if a person has several, they were held out apart "
    "and the scores may flatter the fit.",
    "Name the person with fit.validate(groups=...).",
)
_RELEARNT = Alarm(
    "The response is learnt from the rows, so each split predicted one of its own, but is scored "
    "on the whole fit's. The scores can be too low.",
    "Write the response with fixed numbers.",
)


def scored_rows(
    whole: FitState | MultiState, lam: Any, data: Any, unseen: str, times: Any = None, **folds: Any
) -> list[Scored]:
    """Those of each response. `folds` are an `rs.CV`'s arguments."""
    check_choice("unseen", unseen, ("raise", "average"))
    found: dict[FitState, Scored] = {}
    if data is None:
        if unseen != "raise":
            raise RidgeError("unseen= is for data=. Folds pool an unseen level wherever they can.")
        # One refit for each split serves all the parts that have the same rows.
        refitted: dict[object, HeldOut] = {}
        for part in whole.parts:
            with blamed_on(whole.own_names(part)):
                found |= zip(part, _by_folds(part, lam, times, folds, refitted), strict=True)
    else:
        for name, value in folds.items():
            is_default = value is None or (np.isscalar(value) and value == getattr(CV, name))
            if name != "groups" and not is_default:
                raise RidgeError(f"validate(data=) makes no folds, so it takes no {name}=.")
        for part in whole.parts:
            with blamed_on(whole.own_names(part)):
                scored = on_cohort(part, data, folds["groups"], unseen, times)
                found |= zip(part, scored, strict=True)
    return [found[fit] for fit in (whole.fits if isinstance(whole, MultiState) else [whole])]


def _by_folds(
    fits: list[FitState],
    lam: Any,
    times: Any,
    folds: dict[str, Any],
    refitted: dict[object, HeldOut],
) -> Iterator[Scored]:
    """The splits keep `lam` if it was given and not chosen."""
    first = fits[0]
    if first.refitter is None or first.index is None:
        raise RidgeError(
            "validate() refits the model, so it needs a fit that was made here from data in "
            "memory, and not a stored one or one from chunks. Give it other rows as data=, or fit "
            "again, on a sample if need be."
        )
    outcome = first.spec.outcome
    if times is not None:
        outcome = outcome.by_times(times, first.solution, first.held("validate()")[0])
    is_fixed, (block, index) = first.choice.rule == "fixed", first.held("validate()")
    if first.refitter not in refitted:
        fixed = lam if is_fixed else None
        refitted[first.refitter] = first.refitter.held_out(
            fixed, outcome, first.spec.is_in_time, **folds
        )
    found, data = refitted[first.refitter], data_of(fits) if len(fits) > 1 else first.data
    told = [_GIVEN if is_fixed else _CHOSEN, *_of_folds(first, data, block, found)]
    bare = without_columns(block, found.groups)
    for fit in fits:
        rows = replace(bare, y=fit.data.rows.head(1).y)
        yield Scored(rows, index, found, outcome, told, None, fit.spec.blueprint.response_at or 0)


def _of_folds(fit: FitState, data: PathData, block: Block, found: HeldOut) -> Iterator[Note]:
    kind = fit.spec.covariance
    if found.dealt and fit.spec.blueprint.has_starts:
        yield _PARTED
    elif found.dealt and (
        set(block.groups) - {"strata", "filled"} or (kind and not kind.assumes_independence)
    ):
        yield _UNGROUPED
    if found.dealt and block.random is not None and np.bincount(block.random.indices).max() > 1:
        yield _KNOWN_GROUPS
    watched = data if found.dealt and isinstance(data, FactorisedData) else None
    if watched and (any(repeated_rows(watched)) or response_repeats(watched)):
        yield _LEAKY
    yield from splits_out_of_time(found.label, fit.held("validate()")[1])
    if not found.same_response:
        yield _RELEARNT
