"""Turn an `rs.CV` into splits of the rows that a fit uses."""

import numbers
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ridgestats.arrays import Ints
from ridgestats.core.rows.moments import FoldOf
from ridgestats.core.rows.splits import Listed, Partition, Splits, listed_splits, random_partition
from ridgestats.core.tuning.cross_validation import KFold
from ridgestats.core.tuning.path import Path
from ridgestats.core.tuning.rules import DEFAULT_FOLDS, NAMED_RULES, by_folds
from ridgestats.errors import RidgeError, counted, warn
from ridgestats.models.design import Design
from ridgestats.models.options import CV, read_grid
from ridgestats.models.tuner import Tuned, Tuner
from ridgestats.progress import tracked

# Up to these sizes, the factorising pass keeps each fold's sums apart and so serves both.
MOST_FUSED_FOLDS, MOST_FUSED_COLUMNS = 20, 3000


class FoldTuner(Tuner):
    def __init__(self, option: CV) -> None:
        super().__init__(NAMED_RULES["cv"])
        self._option = option
        self._plan: KFold | None = None
        by_label = not _is_a_number(option) and not _is_splitter(option)
        if by_label and option.groups is not None:
            raise RidgeError("CV was given both a fold label per row and groups=. Give only one.")
        labels = option.folds if by_label else option.groups
        self.labels = {} if labels is None else {"folds": labels}

    def fold_of(self, design: Design) -> FoldOf | None:
        # Rows in chunks cannot be dealt into folds until a pass has counted them.
        if design.source.chunked and not self.labels and _is_a_number(self._option):
            return None
        self._plan = _plan_folds(design, self._option)
        splits = self._plan.splits
        few = splits.count <= MOST_FUSED_FOLDS and len(design.penalty.names) <= MOST_FUSED_COLUMNS
        return splits.fold_of if few and isinstance(splits, Partition) else None

    def tune(self, path: Path, design: Design) -> Tuned:
        plan = self._plan or _plan_folds(design, self._option)
        return Tuned(path, replace(self.rule, choose=partial(by_folds, plan))(path))

    def tune_each(self, whole: Any, design: Design) -> Iterator[Tuned]:
        plan = self._plan or _plan_folds(design, self._option)
        shared = whole.each_fold_errors(plan.splits) if whole.penalises else iter(())
        for path in tracked(whole.each_response(), "responses"):
            choose = partial(by_folds, plan, errors=next(shared, None))
            yield Tuned(path, replace(self.rule, choose=choose)(path))


def _plan_folds(design: Design, rule: CV) -> KFold:
    if rule.seed and not _is_a_number(rule):
        raise RidgeError("CV's seed= applies only to a number of folds. Seed the splitter itself.")
    splits, count = _splits(design, rule), design.source.tally.used
    if splits.count < 2 and (isinstance(splits, Partition) or rule.one_se):
        raise RidgeError(
            "Cross-validation needs at least two folds; these rows or groups make one."
        )
    held_out = sum(len(test) for _, test in splits.listed) if isinstance(splits, Listed) else count
    grid = None if rule.grid is None else read_grid("grid", rule.grid)
    # The default number of folds is no request, so fewer groups need no warning.
    requested = _is_a_number(rule) and rule.folds != DEFAULT_FOLDS
    if requested and rule.groups is not None and splits.count < rule.folds:
        warn(
            f"There are only {splits.count} groups, so there are {splits.count} folds, not "
            f"{rule.folds}."
        )
    label = None
    if isinstance(splits, Listed):
        label = f"{type(rule.folds).__name__}, {counted(splits.count, 'split')}"
    return KFold(splits, held_out, grid, bool(rule.one_se), label)


def _is_a_number(rule: CV) -> bool:
    return isinstance(rule.folds, numbers.Integral)


def _is_splitter(rule: CV) -> bool:
    return hasattr(rule.folds, "get_n_splits") or (
        callable(getattr(rule.folds, "split", None)) and not isinstance(rule.folds, str)
    )


def _splits(design: Design, rule: CV) -> Splits:
    groups = len(design.learnt.groups.get("folds", ()))
    if _is_a_number(rule):
        units = groups or design.source.tally.used
        return random_partition(units, int(rule.folds), rule.seed, by_group=groups > 0)
    # Listing the splits of leave-one-group-out would take rows times groups of memory.
    if not _is_splitter(rule) or (groups and type(rule.folds).__name__ == "LeaveOneGroupOut"):
        return Partition(groups, np.arange(groups), by_group=True)
    return _from_splitter(design, rule.folds)


def _from_splitter(design: Design, splitter: Any) -> Splits:
    block, keep = design.rows.held, design.source.first.keep
    if block is None:
        raise RidgeError(
            "A scikit-learn splitter needs the rows in memory. With data in chunks, give folds= a "
            "number or a column of fold labels."
        )
    count = len(block)
    try:
        splits = splitter.split(np.empty((count, 1)), block.y, block.groups.get("folds"))
        pairs = [(_positions(train), _positions(test)) for train, test in splits]
    except (TypeError, ValueError) as error:
        raise RidgeError(
            f"The splitter failed: {error} It gets groups from rs.CV(groups=...)."
        ) from None
    if not pairs or not all(len(train) and len(test) for train, test in pairs):
        raise RidgeError("The splitter must give splits that each have training and test rows.")
    last = max(int(rows.max()) for pair in pairs for rows in pair)
    if keep is not None and count <= last < len(keep):
        # It holds positions in the whole frame, as PredefinedSplit does.
        place = np.cumsum(keep) - 1
        pairs = [(place[a[keep[a]]], place[b[keep[b]]]) for a, b in pairs if keep[b].any()]
    elif last >= count:
        raise RidgeError(f"The splitter names row {last:,}, but the data have {count:,} rows.")
    return listed_splits(pairs, count)


def _positions(rows: Any) -> Ints:
    given = np.asarray(rows)
    if given.dtype.kind == "b":
        return np.flatnonzero(given)
    if given.size and (given.dtype.kind not in "iu" or given.min() < 0):
        raise ValueError("it must give row positions or masks.")
    return given
