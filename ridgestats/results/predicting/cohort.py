"""The predictions that `validate` scores on an outside cohort."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ridgestats.arrays import Floats, Ints
from ridgestats.core.factorise.solution import linear_predictors
from ridgestats.core.rows.blocks import Block, HeldRows
from ridgestats.design.blueprint import variables_of
from ridgestats.design.data.sources import Source
from ridgestats.design.data.table import Table, describe_missing, gaps_of
from ridgestats.design.evaluate.replay import near_misses
from ridgestats.errors import RidgeError, counted, listing
from ridgestats.notes import Alarm, Caveat, Note
from ridgestats.outcomes.base import Sample
from ridgestats.results.notes.of_design import left_out
from ridgestats.results.predicting.new_rows import check_unseen, one_frame, source_for
from ridgestats.results.predicting.validation import Scored, without_columns
from ridgestats.state.fit import STRETCHES, FitState, HeldOut
from ridgestats.state.multi import spec_of
from ridgestats.state.spec import block_of

# A value this many SDs from the mean is more likely a code than a measurement.
FAR = 20
_OWN_ROWS = Alarm(
    "These are the rows that the model was fitted to, so the scores flatter it.",
    "Leave out data= to cross-validate.",
)


def on_cohort(
    fits: list[FitState], data: Any, groups: Any, unseen: str, times: Any
) -> Iterator[Scored]:
    spec, first = spec_of(fits), fits[0]
    blueprint = spec.blueprint
    check_unseen(blueprint, unseen)
    is_counted = spec.outcome.reading.trials == "counts" if blueprint.has_trials else first.counted
    source = source_for(spec, one_frame(data, "data="), response=True, counted=is_counted)
    table, tally, several = source.first, source.first.tally, bool(blueprint.responses)
    codes = _units(first, source, groups)
    if several:
        own = [fit.spec.blueprint.response_at or 0 for fit in fits]
        ys = blueprint.gappy_responses(table)[:, own]
        used = np.flatnonzero(~np.isnan(ys).all(axis=1))
        table, ys, codes = table.take(used), ys[used], None if codes is None else codes[used]
    more = {"groups": blueprint.strata_of(table), "counts": table.weights if is_counted else None}
    block = block_of(blueprint, table, unseen, not several, **more)
    outcome = spec.outcome.checked(Sample(source, blueprint, HeldRows(block)))
    outcome = outcome if times is None else outcome.by_times(times, first.solution, block)
    solutions = [fit.solution for fit in fits]
    linear = outcome.predictors(solutions, first.basis.block(block), blueprint, table)

    each = list(zip(ys.T, linear.T[:, :, None], strict=True)) if several else [(block.y, linear)]
    told = [*left_out(tally), *_of_cohort(first, table, block)]
    told += [_OWN_ROWS] * _is_own(first, each[0][0], linear[:, 0])
    bare, index = without_columns(block, codes), table.index.copy()
    for y, predictors in each:
        at = np.flatnonzero(~gaps_of(y))
        held_out = HeldOut(at, at * 0, predictors[at], "Outside cohort", False, True)
        lacking = tally.used - len(at)
        gaps = [Note(f"Dropped {counted(lacking, 'row')} without this response.")] * bool(lacking)
        dropped = tally.dropped + tally.weightless + lacking
        yield Scored(replace(bare, y=y), index, held_out, outcome, told + gaps, dropped)


def _units(fit: FitState, source: Source, groups: Any) -> Ints | None:
    """What to resample whole: the user's groups, or those that the fit knows, or stretches."""
    if groups is not None:
        return np.asarray(pd.factorize(source.labels("groups", groups))[0])
    blueprint, kind = fit.spec.blueprint, fit.spec.covariance
    names = [kind.labels.get("cluster")] if kind and kind.labels else []
    for term in blueprint.random:
        names += variables_of(list(term.factors), blueprint.expressions)[0][:1]
    for name in names:
        if isinstance(name, str):
            with contextlib.suppress(RidgeError):  # The cohort need not have the clusters.
                return _units(fit, source, name)
    if names or kind is None or kind.assumes_independence:
        return None
    return np.arange(len(source.first)) * STRETCHES // len(source.first)


def _is_own(fit: FitState, y: Floats, linear: Floats) -> bool:
    own, known = fit.data.held_rows and fit.data.held_rows.held, ~gaps_of(y)
    if not own or not np.array_equal(own.y, y[known]):
        return False
    return np.allclose(linear_predictors([fit.solution], own)[:, 0], linear[known])


def _of_cohort(fit: FitState, table: Table, block: Block) -> Iterator[Note]:
    """What its rows were scored on besides their own values, and what may be a code for a gap."""
    blueprint, stats = fit.spec.blueprint, fit.data.design.data_stats
    response = blueprint.expressions.get(str(blueprint.response))
    yield from near_misses([response] if response else [], table)
    gaps = {
        name: int(gaps_of(table.columns[name]).sum())
        for name in blueprint.fillings
        if name in table.columns
    }
    if filled := {name: count for name, count in gaps.items() if count}:
        yield Caveat(f"Gaps in {describe_missing(filled)} were filled with the fit's values.")
    if pooled := int(blueprint.unseen_rows(table, blueprint.averaged).sum()):
        yield Note(f"A level that the fit never saw was pooled in {counted(pooled, 'row')}.")
    matrix = block.shifted(np.zeros(block.width))
    is_far = np.abs(matrix.dense - stats.mean[matrix.dense_at]) > FAR * stats.sd[matrix.dense_at]
    is_far &= stats.sd[matrix.dense_at] > 0
    if is_far.any():
        terms = dict.fromkeys(
            blueprint.column_terms[at] for at in matrix.dense_at[is_far.any(axis=0)]
        )
        yield Caveat(
            f"In {counted(int(is_far.any(axis=1).sum()), 'row')}, {listing(terms, 3)} is over "
            f"{FAR} SDs from the fit's mean, and such rows can decide the scores.",
            "Look for a code such as 999, or for other units.",
        )
