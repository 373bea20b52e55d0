"""Refit a model from the start on each training set, and predict the rows that it left out."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ridgestats.arrays import Floats, Ints, divided
from ridgestats.core.factorise.penalty import Penalty
from ridgestats.core.link import Link
from ridgestats.core.rows.blocks import Block, HeldRows
from ridgestats.core.tuning.folds import (
    CV,
    SplitRows,
    SplitterError,
    fold_labels,
    is_a_number,
    label_of,
    splits_of,
)
from ridgestats.core.tuning.rules import HOLDING_OUT
from ridgestats.core.tuning.search import Choice
from ridgestats.design.data.sources import Source
from ridgestats.design.data.table import Table
from ridgestats.design.evaluate.replay import check_functions, same
from ridgestats.errors import RidgeError, RidgeWarning, muted
from ridgestats.models.choosing import depends_on_design, penalty_groups
from ridgestats.models.design import Design, DesignOptions, learn_design
from ridgestats.models.options import PerTerm
from ridgestats.models.tuner import forward_if_in_time, without_repeats
from ridgestats.outcomes.base import Outcome
from ridgestats.progress import Progress, working
from ridgestats.state.fit import STRETCHES, FitState, HeldOut, MultiState
from ridgestats.state.spec import block_of

# A split needs this many rows or groups, for them to be ranked within it.
LEAST_RANKED = 2
_COPIES_TOGETHER = ", copies together"


@dataclass(frozen=True, eq=False)
class Validator:
    """What a fit keeps so that it can be made again from the user's own data: its `Refitter`."""

    # The design of the whole fit.
    design: Design
    options: DesignOptions
    # As the user gave it.
    lam: Any
    # Whether that left the rule to the model.
    is_default: bool
    # It fits the same model to a design, with a lam.
    fit: Callable[[Design, Any], FitState | MultiState]

    def held_out(self, fixed: Any, outcome: Outcome, in_time: bool, **folds: Any) -> HeldOut:
        """Predict each split's held-out rows from a fit to its training rows.

        `folds` are an `rs.CV`'s arguments, of which any that is None is left to the fit. A `fixed`
        lam replaces the one that is chosen. A fit `in_time` takes its rows as a series.
        """
        self._check_terms_can_be_split()
        option, label_ending = self._completed_option(folds, in_time)
        labels = fold_labels(option)
        block, rows = self._rows_to_split(option, labels)
        repeats = splits_of(option, rows)
        pairs = (pair for splits in repeats for pair in splits.pairs(block))
        bar = Progress("folds", total=sum(splits.count for splits in repeats))
        with working("validating", self.design.cells), bar as progress:
            by_split = self._predict_splits(pairs, fixed, outcome, progress)
            tests, predictors, same_response = zip(*by_split, strict=True)

        positions = np.concatenate(tests)
        if option.forward:
            groups = _stretches(self.design.times(), positions)
        elif option.groups is not None:
            groups = block.groups["folds"]
        else:
            groups = None
        is_random = is_a_number(option) and not option.forward
        units = rows.groups or len(block)
        return HeldOut(
            positions=positions,
            splits=np.repeat(np.arange(len(tests)), [len(test) for test in tests]),
            predictors=np.concatenate(predictors),
            label=label_of(option, repeats[0], "") + label_ending,
            rows_at_random=is_random and labels is None,
            same_response=all(same_response),
            groups=groups,
            has_pairs=is_random and units >= LEAST_RANKED * repeats[0].count,
            groups_are_copies=label_ending == _COPIES_TOGETHER,
        )

    def choices(self, rule: str, penalty: Penalty) -> list[Choice] | None:
        """Each response's choice by another rule; or None if the path alone would give the same."""
        if rule not in HOLDING_OUT or not depends_on_design(self.design):
            return None
        # The penalty already holds any ratios between the terms, so none are to be chosen again.
        design = replace(self.design, penalty=penalty, has_penalty_factors=True)
        with muted(RidgeWarning):
            return [fit.choice for fit in _fits_of(self.fit(design, rule))]

    def labels(self, argument: str, given: Any) -> pd.Series:
        """The rows' labels, from the column's name or the labels that an `argument` was given."""
        return self.design.source.labels(argument, given)

    def _check_terms_can_be_split(self) -> None:
        """Refuse a term whose value in one row depends on the other rows.

        A lag has become a column, and is split with the others. No other such term can be.
        """
        inputs = self.design.inputs
        expressions = self.design.learnt.expressions
        check_functions(expressions.values(), inputs.functions)
        for label, expression in expressions.items():
            if not expression.row_wise and inputs.expressions[label].row_wise:
                raise RidgeError(
                    f"{label} depends on the other rows, so validate() cannot split them. Compute "
                    "it as a column first."
                )

    def _completed_option(self, folds: dict[str, Any], in_time: bool) -> tuple[CV, str]:
        """The user's splits, with what they left open filled in; and words for the label's end.

        The splits keep together the rows that the fit knows to belong together.
        """
        given = {name: value for name, value in folds.items() if value is not None}
        option = forward_if_in_time(CV(**given), replace(self.design, is_in_time=in_time))
        if not is_a_number(option) or option.forward:
            return option, ""
        label_ending = ""
        if option.groups is None:
            groups, label_ending = self._known_groups()
            option = replace(option, groups=groups)
        if "stratify" not in given:
            option = replace(option, stratify=self.design.outcome.has_classes)
        return option, label_ending

    def _known_groups(self) -> tuple[Any, str]:
        """The fit's clusters, groups or sets of equal rows, if any; and words for the label."""
        design = self.design
        per_row = design.inputs.per_row
        if "cluster" in per_row:
            return per_row["cluster"], " by cluster"
        has_groups = isinstance(self.lam, CV) and self.lam.groups is not None
        if "folds" in per_row and (has_groups or design.blueprint.has_starts):
            return per_row["folds"], " by group"
        sets = design.repeated_sets
        if sets is None:
            return None, ""
        _, codes = sets
        if codes.max() + 1 == design.row_count:
            return None, ""
        keep = design.source.first.keep
        if keep is not None:
            # Labels are for the rows as they were given. A dropped row takes a neighbour's.
            place_among_used = (np.cumsum(keep) - 1).clip(0)
            codes = codes[place_among_used]
        return codes, _COPIES_TOGETHER

    def _rows_to_split(self, option: CV, labels: Any) -> tuple[Block, SplitRows]:
        """All the rows, with the codes of any `labels` under the role "folds"; and their record."""
        source = self.design.source
        block = self.design.rows.head(1)
        group_count = 0
        if labels is not None:
            argument = "folds" if option.groups is None else "groups"
            codes, names = pd.factorize(self.labels(argument, labels), sort=True)
            block = replace(block, groups={"folds": codes})
            group_count = len(names)
        rows = SplitRows(
            rows=HeldRows(block),
            count=len(block),
            keep=source.first.keep,
            groups=group_count,
            labels_of=self.design.outcome.labels_of,
            times=self.design.times,
        )
        return block, rows

    def _predict_splits(
        self, pairs: Iterator[tuple[Ints, Ints]], fixed: Any, outcome: Outcome, progress: Progress
    ) -> Iterator[tuple[Ints, Floats, bool]]:
        """Each split's test rows, with what `_predict` gives. An error names its split."""
        y = self.design.outcome.labels_of(self.design.rows.head(1).y)
        for number, (train, test) in enumerate(pairs, 1):
            try:
                with muted(RidgeWarning):
                    predictors, same_response = self._predict(np.sort(train), test, fixed, outcome)
            except RidgeError as error:
                cause = _cause_of_failure(error, y[train])
                raise RidgeError(f"In split {number} of validate(): {cause}") from None
            yield test, predictors, same_response
            progress.update()

    def _predict(
        self, train: Ints, test: Ints, fixed: Any, outcome: Outcome
    ) -> tuple[Floats, bool]:
        """The test rows' linear predictors, and whether they are of the whole fit's response."""
        design = self._training_design(train)
        fits = self._training_fits(design, fixed)
        return self._predictors(design, fits, train, self.design.source.first.take(test), outcome)

    def _predictors(
        self, design: Design, fits: list[FitState], train: Ints, test_table: Table, outcome: Outcome
    ) -> tuple[Floats, bool]:
        """What `_predict` gives, from the fits to the design of some training rows."""
        table = self.design.source.first
        solutions = [fit.solution for fit in fits]
        test_block = _block_to_predict(design, test_table)
        predictors = outcome.predictors(solutions, test_block, design.blueprint, test_table)
        if design.penalty.basis.centre is not None:
            # Each split centres on its own rows, and scores that pool them need one origin.
            of_all_rows = solutions[0].linear_predictor(_block_to_predict(design, table))
            predictors[:, 0] -= np.average(of_all_rows, weights=table.weights)
            return predictors, True
        split_y = design.rows.head(1).y
        whole_y = self.design.rows.head(1).y[train]
        return _in_whole_units(predictors, fits[0].path.model.link, split_y, whole_y)

    def _training_design(self, train: Ints) -> Design:
        """The design that is learnt afresh from these of the rows used."""
        table = self.design.source.first
        # A list of splits that chooses lam has positions in the whole frame.
        is_used = np.full(len(table), True) if table.keep is None else table.keep
        in_frame = np.flatnonzero(is_used)[train]
        keep = np.isin(np.arange(len(is_used)), in_frame)
        source = Source.of_table(replace(table.take(train), keep=keep))
        design = learn_design(source, self.design.inputs, self.options, self.design.outcome)
        design.outcome.check_training(design, self.design)
        if self.design.is_in_time:
            design = replace(design, known_times=self.design.times()[train])
        return design

    def _training_fits(self, design: Design, fixed: Any) -> list[FitState]:
        """Each response's fit to a training design, by the user's rule or at a `fixed` lam."""
        if fixed is None:
            return _fits_of(self.fit(design, self.lam))
        if not self._has_ratios:
            return _fits_of(self.fit(design, fixed))
        # The rule must still choose the ratios that the fixed lam multiplies.
        chosen = MultiState(_fits_of(self.fit(design, self.lam)))
        lams = pd.Series(fixed, chosen.names).tolist()
        return chosen.with_lams(lams).fits

    @cached_property
    def _has_ratios(self) -> bool:
        """Whether the data chose ratios between the terms' penalties, which `lam` multiplies."""
        if self.is_default:
            return bool(penalty_groups(without_repeats(self.design)))
        return isinstance(self.lam, PerTerm)


def _fits_of(state: FitState | MultiState) -> list[FitState]:
    """The fit of each response, be they one or several."""
    return list(state.fits) if isinstance(state, MultiState) else [state]


def _cause_of_failure(error: RidgeError, y: Floats) -> str:
    """Words for why a split could not be fitted, given its training rows' outcomes."""
    rows = len(y)
    last_column = y.reshape(rows, -1)[:, -1]
    if not np.ptp(last_column):
        return "Its training rows all have one outcome."
    if isinstance(error, SplitterError):
        return f"Choosing lam within its {rows:,} training rows failed. {error}"
    return str(error)


def _block_to_predict(design: Design, table: Table) -> Block:
    """The table's rows in the design's columns. A level that it lacks gets its levels' average."""
    blueprint = replace(design.blueprint, averaged=list(design.blueprint.levels))
    return design.penalty.basis.block(block_of(blueprint, table, "average"))


def _stretches(times: Ints, tested: Ints) -> Ints:
    """A code for each row's stretch of time. The `tested` rows fill enough to be resampled."""
    tested_times = np.unique(times[tested])
    return np.asarray(np.searchsorted(tested_times, times) * STRETCHES // len(tested_times))


def _in_whole_units(
    predictors: Floats, link: Link, split_y: Floats, whole_y: Floats
) -> tuple[Floats, bool]:
    """A split's linear predictors in the units of the whole fit, and whether they could be put so.

    A response such as scale(y) is learnt afresh in each split. So the training rows have `split_y`
    there, and `whole_y` in the whole fit. The predictors are converted if a line joins the two.
    """
    if np.array_equal(split_y, whole_y):
        return predictors, True
    rows = len(split_y)
    split_y = split_y.reshape(rows, -1)
    whole_y = whole_y.reshape(rows, -1)
    slope = divided(whole_y.std(axis=0), split_y.std(axis=0), 1.0)

    def converted(values: Floats) -> Floats:
        return np.asarray(whole_y.mean(axis=0) + slope * (values - split_y.mean(axis=0)))

    if not same(converted(split_y), whole_y):
        return predictors, False
    means = converted(link.mean(predictors))
    return link.linear(means), True
