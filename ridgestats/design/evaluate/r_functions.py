"""R's functions, with R's arguments, where NumPy's or Python's of the same name mean otherwise."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import patsy.builtins

from ridgestats.design import limits
from ridgestats.design.data.dtypes import check_is_not_numbers
from ridgestats.design.evaluate.arithmetic import as_number, kind
from ridgestats.errors import RidgeError, listing, shown


@dataclass(frozen=True)
class FirstLevel:
    """Stands for a factor's `levels`, or those that it turns out to have, with `level` first."""

    level: str
    levels: Any


def as_numeric(x: Any) -> Any:
    if kind(x) not in ("b", "i", "f"):
        raise RidgeError(
            "as.numeric takes numbers and truth values. For a factor's codes write x.cat.codes, "
            "which starts at 0; for numbers held as text, x.astype(float); for dates, subtract one."
        )
    return as_number(x)


def log(x: Any, base: Any = None) -> Any:
    logs = np.log(as_number(x))
    return logs if base is None else logs / np.log(base)


def round_(x: Any, digits: int = 0) -> Any:
    """The nearer of the two candidates as they are stored; NumPy's scaling can pick the other."""
    if kind(x) != "f" or not 0 < digits < 300:
        return np.round(x, digits)
    unit = 10.0**digits
    lower = np.floor(np.abs(x) * unit)
    up, down = np.ceil(np.abs(x) * unit) / unit - np.abs(x), np.abs(x) - lower / unit
    return (
        np.sign(x) * (lower + ((up < down) | ((up == down) & (up > 0) & (lower % 2 == 1)))) / unit
    )


def ifelse(test: Any, yes: Any, no: Any) -> Any:
    if kind(test) not in ("b", "i", "f"):
        raise RidgeError("the test must be true or false. Write a comparison, such as g == 'a'.")
    return np.where(test, yes, no)


def pmin(x: Any, *others: Any) -> Any:
    return functools.reduce(np.minimum, others, x)


def pmax(x: Any, *others: Any) -> Any:
    return functools.reduce(np.maximum, others, x)


def c(*values: Any) -> Any:
    """One flat list, however its arguments nest."""
    flat: list[Any] = []
    for value in values:
        flat += list(value) if np.ndim(value) else [value]
    return flat


def cbind(*columns: Any) -> Any:
    for column in columns:
        if kind(column) not in ("b", "i", "f") or not np.ndim(column):
            example = listing(pd.unique(np.ravel(column)).tolist(), 3)
            raise RidgeError(f"cbind takes columns of numbers, but one holds {example}.")
    return np.column_stack([np.asarray(column, dtype=float) for column in columns])


def surv(time: Any, time2: Any = None, event: Any = None, *more: Any, **options: Any) -> Any:
    """The time and the status, and then any start."""
    times = [time] if time2 is None or event is None else [time2, time]
    if more or options not in ({}, {"type": "right" if len(times) == 1 else "counting"}):
        raise RidgeError(
            "Write Surv(time, event) or Surv(start, stop, event). Other kinds of censoring are not "
            "supported."
        )
    event = time2 if event is None else event
    event = np.ones(len(time)) if event is None else event
    for each in (each for each in times if kind(each) not in ("i", "f")):
        if kind(each) == "O":
            check_is_not_numbers("time", pd.unique(np.ravel(each)).tolist())
        raise RidgeError(
            "Surv's time must be numbers. From dates, write (end - origin).dt.days; a start needs "
            "the same origin."
        )
    if not np.ndim(event) and kind(event) not in ("b", "i", "f"):
        raise RidgeError("Surv's event cannot be C() or factor(). Write, say, status == 1.")
    if kind(event) not in ("b", "i", "f"):
        labels = pd.unique(np.ravel(event)).tolist()
        raise RidgeError(
            f"Surv's event holds {listing(labels, 3)}. Say which is the event, as in "
            "Surv(time, status == label)."
        )
    return cbind(times[0], event, *times[1:])


# A summary always skips gaps, so na.rm changes nothing.
def mean(x: Any, *, na_rm: bool = True) -> Any:
    return _flat(x).mean()


def median(x: Any, na_rm: bool = True) -> Any:
    return _flat(x).median()


def sd(x: Any, na_rm: bool = True) -> Any:
    return _flat(x).std()


def min_(*values: Any, na_rm: bool = True) -> Any:
    return _one_collection(values, "pmin(a, b)").min()


def max_(*values: Any, na_rm: bool = True) -> Any:
    return _one_collection(values, "pmax(a, b)").max()


def sum_(*values: Any, na_rm: bool = True) -> Any:
    if len(values) == 1 and isinstance(values[0], list | tuple):
        return sum(values[0])  # Python's sum of a list of columns, row by row.
    numbers = _one_collection(values, "I(a + b)")
    return (numbers.astype(float) if kind(numbers) == "i" else numbers).sum()


def _flat(x: Any) -> pd.Series:
    return x if isinstance(x, pd.Series) else pd.Series(np.ravel(x))


def _one_collection(values: tuple[Any, ...], by_row: str) -> pd.Series:
    if len(values) > 1 and any(np.ndim(value) for value in values):
        raise RidgeError(f"in R this is one number for all rows. For one a row, write {by_row}.")
    return _flat(values[0] if len(values) == 1 else values)


def lag(x: Any, k: Any = 1, *, by: Any = None) -> Any:
    """The value `k` rows earlier, as dplyr's. Several `k` give a column each."""
    steps = lag_steps(k)
    if np.ndim(x) not in (1, 2):
        raise RidgeError("lag takes a column. For a factor, write C(lag(x)).")
    values = pd.Series(x) if np.ndim(x) == 1 else pd.DataFrame(x)
    if by is not None:
        ways = by if isinstance(by, list | tuple) else [by]
        if any(np.shape(way) != (len(x),) for way in ways):
            raise RidgeError("by must be a column, without quotes, or a list of them.")
        values = values.groupby([np.asarray(way) for way in ways], sort=False)
    if not np.ndim(k):
        return values.shift(steps[0])
    if np.ndim(x) != 1 or kind(x) not in ("b", "i", "f"):
        raise RidgeError("several lags need one column of numbers. Write a term for each.")
    limits.check_basis(len(steps), len(x), "lag")
    return pd.DataFrame({step: values.shift(step) for step in steps}).astype(float)


def lag_steps(k: Any) -> list[int]:
    if isinstance(k, range):
        limits.check_basis(len(k), 1, "lag")
    steps = np.ravel(k)
    is_whole = kind(steps) in ("i", "f") and np.all(steps >= 0) and not np.any(steps % 1)
    if not is_whole or not 0 < len(steps) == len(np.unique(steps)):
        raise RidgeError(
            f"k must be a whole number of 0 or more, or several that differ; got {shown(k)}. For "
            "a lead, write x.shift(-1)."
        )
    return list(map(int, steps))


def relevel(x: Any, ref: str) -> Any:
    if not isinstance(ref, str):
        raise RidgeError(f"R reads ref={shown(ref)} as a position. Name the level in quotes.")
    levels = getattr(x, "levels", None)
    if isinstance(levels, FirstLevel):
        raise RidgeError("relevel is applied twice. Give the order with C(x, levels=[...]).")
    return patsy.builtins.C(x, levels=FirstLevel(ref, levels))


def relabelled(x: Any, levels: Any, labels: Any) -> Any:
    """factor(x, levels, labels)."""
    if np.ndim(levels) != 1 or np.shape(levels) != np.shape(labels):
        raise RidgeError("labels= needs levels=, with one label for each level.")
    at = pd.Index(levels).get_indexer(x)
    if np.any(at < 0):
        strangers = pd.unique(np.asarray(x)[at < 0]).tolist()
        raise RidgeError(f"it meets {listing(strangers)}, which levels= does not list.")
    return pd.Series(list(labels)).take(at).reset_index(drop=True)


R_FUNCTIONS: dict[str, Callable[..., Any]] = {
    function.__name__.rstrip("_"): function
    for function in (round_, ifelse, pmin, pmax, c, mean, median, sd, min_, max_, sum_)
}
