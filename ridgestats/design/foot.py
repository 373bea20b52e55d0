"""Future rows at the foot of the data, which have no outcome, are forecast where they stand."""

import numpy as np
import pandas as pd

from ridgestats.arrays import Ints, Mask
from ridgestats.design.blueprint import Blueprint
from ridgestats.design.data import dtypes
from ridgestats.design.data.frames import Frame
from ridgestats.design.data.table import gaps_of
from ridgestats.design.lags import Lags, response_sources
from ridgestats.errors import RidgeError, counted

# Those of the history and of the new rows, if both have some.
Dates = tuple[pd.DatetimeIndex, pd.DatetimeIndex] | None


def rows_before(
    blueprint: Blueprint, history: Frame, new: Frame, series: Ints, dates: Dates, is_given: bool
) -> Ints:
    """The rows of the `history` that come before the `new` ones. `series` is of them both."""
    of_history, of_new = np.split(series, [len(history)])
    is_past = np.full(len(history), True)
    is_foot = _foot(blueprint, history, of_history)
    if not is_foot.any():
        return np.flatnonzero(is_past)
    places = _Places(blueprint, history, new, dates, is_given)
    firsts = pd.Series(np.arange(len(new))).groupby(of_new).indices
    feet = pd.Series(np.flatnonzero(is_foot)).groupby(of_history[is_foot])
    for own, foot in feet:
        if own in firsts:
            rows = foot.to_numpy()
            is_past[rows[places.start(rows, firsts[own]) :]] = False
    return np.flatnonzero(is_past)


def _foot(blueprint: Blueprint, history: Frame, series: Ints) -> Mask:
    """The rows of each series after its last outcome."""
    outcomes = [name for name in response_sources(blueprint) if name in history.positions]
    if not outcomes:
        return np.full(len(history), False)
    is_blank = np.any([gaps_of(dtypes.normalised(history.column(x))) for x in outcomes], axis=0)
    return np.asarray(pd.Series(is_blank[::-1]).groupby(series[::-1]).cummin())[::-1]


class _Places:
    """Tells where new rows stand, by their dates, their labels, or else their values."""

    def __init__(
        self, blueprint: Blueprint, history: Frame, new: Frame, dates: Dates, is_given: bool
    ) -> None:
        self._labels, self._is_given = (history.index, new.index), is_given
        self._dates = dates
        lags = Lags(blueprint)
        request = lags.blueprint.request()
        names = {*request.plain, *request.others, *lags.inputs} - {*response_sources(blueprint)}
        self._values = [
            [np.asarray(dtypes.normalised(frame.column(name))) for frame in (history, new)]
            for name in names.intersection(history.positions, new.positions)
        ]

    def start(self, foot: Ints, new: Ints) -> int:
        """How many rows of one series' `foot` come before its `new` rows."""
        labels, new_labels = self._labels
        if self._dates is not None:
            dates, new_dates = self._dates
            first = new_dates[new[:1]].tz_localize(None)[0]
            return int(np.sum(dates[foot].tz_localize(None) < first))
        label, known = new_labels[new[0]], labels[foot].tolist()
        is_labelled = not new_labels.equals(pd.RangeIndex(len(new_labels)))
        if is_labelled and label in known:
            return int(known.index(label))
        is_next = is_labelled and isinstance(known[-1], int) and label == known[-1] + 1
        if not is_next and self._agree(foot[: len(new)], new[: len(foot)]):
            return 0
        if is_next or self._is_given:
            return len(foot)
        raise RidgeError(
            f"The data end in {counted(len(foot), 'row')} with no outcome, and the new rows could "
            "replace those or follow them. Give history= the rows that come before the new ones."
        )

    def _agree(self, foot: Ints, new: Ints) -> bool:
        """Whether the new rows have the values of the foot, wherever that has any."""
        pairs = [
            (pd.DataFrame(past[foot]), pd.DataFrame(ahead[new])) for past, ahead in self._values
        ]
        return all((past.isna() | past.eq(ahead)).all(axis=None) for past, ahead in pairs)
