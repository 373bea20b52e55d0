"""Turn an `rs.CV` into splits of the rows that a fit uses."""

import numbers
from typing import Any

import numpy as np

from ridgestats.arrays import Ints
from ridgestats.core.factorise.routes import Problem, factorise
from ridgestats.core.rows.splits import Listed, Partition, Splits, listed_splits, random_partition
from ridgestats.core.tuning.cross_validation import KFold
from ridgestats.errors import RidgeError, warn
from ridgestats.models.options import CV, read_grid
from ridgestats.models.prepare import Prepared

# Up to this many folds, the factorising pass keeps each fold's sums apart and so serves both.
MOST_FUSED_FOLDS = 20


def fold_labels(lam: object) -> Any:
    """The labels per row that a rule needs from the data, if any."""
    if not isinstance(lam, CV):
        return None
    if _is_count(lam) or _is_splitter(lam):
        return lam.groups
    if lam.groups is not None:
        raise RidgeError("CV was given both a fold label per row and groups=. Give only one.")
    return lam.folds


def factorise_with_folds(prepared: Prepared, rule: CV) -> tuple[Problem, KFold]:
    if prepared.source.chunked and fold_labels(rule) is None and _is_count(rule):
        # Rows cannot be dealt into folds until a pass has counted them.
        problem = factorise(prepared.rows, prepared.penalty)
        return problem, plan_folds(prepared, rule)
    plan = plan_folds(prepared, rule)
    splits, small = plan.splits, len(prepared.penalty.names) <= 3000
    fused = isinstance(splits, Partition) and splits.count <= MOST_FUSED_FOLDS and small
    fold_of = splits.fold_of if fused and isinstance(splits, Partition) else None
    return factorise(prepared.rows, prepared.penalty, fold_of), plan


def plan_folds(prepared: Prepared, rule: CV) -> KFold:
    if rule.seed and not _is_count(rule):
        raise RidgeError("CV's seed= applies only to a number of folds. Seed the splitter itself.")
    splits, count = _splits(prepared, rule), prepared.source.tally.used
    if splits.count < 2 and (isinstance(splits, Partition) or rule.one_se):
        raise RidgeError(
            "Cross-validation needs at least two folds; these rows or groups make one."
        )
    held_out = sum(len(test) for _, test in splits.listed) if isinstance(splits, Listed) else count
    grid = None if rule.grid is None else read_grid("grid", rule.grid)
    if _is_count(rule) and rule.groups is not None and splits.count < rule.folds != CV.folds:
        warn(
            f"There are only {splits.count} groups, so there are {splits.count} folds, not "
            f"{rule.folds}."
        )
    return KFold(splits, held_out, grid, bool(rule.one_se))


def _is_count(rule: CV) -> bool:
    return isinstance(rule.folds, numbers.Integral)


def _is_splitter(rule: CV) -> bool:
    return hasattr(rule.folds, "get_n_splits") or (
        callable(getattr(rule.folds, "split", None)) and not isinstance(rule.folds, str)
    )


def _splits(prepared: Prepared, rule: CV) -> Splits:
    groups = len(prepared.learnt.groups.get("folds", ()))
    if _is_count(rule):
        units = groups or prepared.source.tally.used
        return random_partition(units, int(rule.folds), rule.seed, by_group=groups > 0)
    # Listing the splits of leave-one-group-out would take rows times groups of memory.
    if not _is_splitter(rule) or (groups and type(rule.folds).__name__ == "LeaveOneGroupOut"):
        return Partition(groups, np.arange(groups), by_group=True)
    return _from_splitter(prepared, rule.folds)


def _from_splitter(prepared: Prepared, splitter: Any) -> Splits:
    block, keep = prepared.rows.held, prepared.keep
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
