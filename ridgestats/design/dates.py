"""Warn where rows are taken in their order, and the dates in their index say otherwise."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from ridgestats.arrays import Ints
from ridgestats.notes import Alarm, Note

_SORT = "Sort them with data.sort_index()."
_PANEL = "For a panel, sort by group and then by date, and write lag(x, by=group)."


def is_dated(index: pd.Index) -> bool:
    return isinstance(index, pd.DatetimeIndex | pd.PeriodIndex)


def unsorted_dates(index: pd.Index, each: Iterable[Ints]) -> list[Note]:
    """Of rows that are taken in order, within the series that `each` lag has."""
    if not is_dated(index):
        return []
    places = pd.Series(pd.factorize(index, sort=True)[0])
    steps = np.array([places.groupby(series).diff() for series in each])
    taken = "but the model takes each row to follow the one above it."
    if np.any(steps == 0):
        return [Alarm(f"The dates in the index repeat, {taken}", _PANEL)]
    fact = f"The dates in the index are not in rising order, {taken}"
    return [Alarm(fact, _PANEL if index.has_duplicates else _SORT)] if np.any(steps < 0) else []


def splits_out_of_time(label: str, index: pd.Index) -> list[Note]:
    """`label` names the splitter."""
    alarm = Alarm(
        "TimeSeriesSplit goes by position, and the dates in the index are not in rising order, so "
        "its splits are trained on later rows than they predict.",
        "Sort by date, or give a list of (training, test) positions.",
    )
    is_unsorted = is_dated(index) and not index.is_monotonic_increasing
    return [alarm] if is_unsorted and "TimeSeriesSplit" in label else []
