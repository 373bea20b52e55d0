"""Make the lags of new rows that follow a history, for a forecast.

The history and the new rows are stacked, the lags are taken down the whole, and the new rows are
cut out again. A history may end in rows that have no outcome, its blank tail. The new rows may be
those same rows, or may come after them, so their place has first to be found.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ridgestats.arrays import Floats, Ints, Mask
from ridgestats.design.blueprint import Blueprint
from ridgestats.design.data import dtypes
from ridgestats.design.data.dtypes import as_typed
from ridgestats.design.data.frames import Frame
from ridgestats.design.data.table import Table, gaps_of, subset
from ridgestats.design.dates import check_carry_on, check_lags, column_of_dates, dates_in, dates_of
from ridgestats.design.lags import (
    Lags,
    check_fed,
    copies_of_left_side,
    response_sources,
    series_of,
    with_columns,
)
from ridgestats.errors import RidgeError, counted, listing, shown


class _Dates(NamedTuple):
    """The dates of the history's rows, and of the new ones."""

    history: pd.DatetimeIndex
    new: pd.DatetimeIndex


class Continuation:
    """The rows of a forecast: those of a `history` that come before the `new` ones, and then those.

    `feeds` is whether the model can take its own forecasts as the values of lags. `is_given` is
    whether the user gave the history, so that it ends where they say.
    """

    # The blueprint for rows that have their lags as columns.
    blueprint: Blueprint
    # The code of each row's series.
    series: Ints
    # Each row's step in its series: 0 for the first new one, and -1 for the last of the history.
    step: Ints
    # Where the new rows are among them all.
    new_rows: slice
    # The columns that take the model's own forecasts.
    fed: list[str]
    # The left side in each row. It is NaN where it is not known, and throughout if nothing is fed.
    left_side: Floats

    def __init__(
        self, blueprint: Blueprint, history: Frame, new: Frame, feeds: bool, is_given: bool
    ) -> None:
        self._lags = Lags(blueprint)
        self._new = new
        self.blueprint = self._lags.blueprint
        self._outcomes = _outcomes_to_forecast(blueprint, self.blueprint)
        _check_has_groups(self._lags, new)

        # Stack the new rows under the whole history, to find each row's series.
        inputs = {
            name: _stacked(history, new, name, is_outcome=name in self._outcomes)
            for name in self._lags.inputs
        }
        labels = pd.Index([*history.index, *new.index], dtype=object, tupleize_cols=False)
        columns = self._lags.columns(inputs, labels)
        self._depths, groupings = self._lags.reaches(columns)
        series = _shared_series(groupings, len(history), len(new))

        # Leave out the rows of the history that the new ones replace.
        past: Ints = np.arange(len(history))
        if self._lags.parts:
            if is_given:  # The fit has checked its own rows.
                check_lags(history, self._lags)
            past = _rows_before(blueprint, history, new, series, is_given)
        # A panel's other series have no part in these forecasts.
        past = past[np.isin(series[past], series[len(history) :])]
        rows = np.append(past, len(history) + np.arange(len(new)))
        self._inputs = {name: subset(column, rows) for name, column in inputs.items()}
        self._labels = labels[rows]
        self.series = series[rows]
        self.new_rows = slice(len(past), None)
        self.step = _steps_from_first_new(self.series, len(past))

        # Find the columns that the forecasts feed, and the history's values of them.
        self.fed = copies_of_left_side(blueprint, self._outcomes) if feeds else []
        step_count = int(self.step.max()) + 1
        check_fed(blueprint, columns, self._outcomes, self.fed, steps=step_count, feeds=feeds)
        self.left_side = np.full(len(rows), np.nan)
        if self.fed:
            self.left_side[: len(past)] = _left_side(blueprint, history)[past]
        if np.isnan(self.left_side).all():
            self.fed = []  # The first new row will say what it lacks.

    @property
    def depth(self) -> int:
        """How many rows back the lags reach."""
        return max(self._depths.values(), default=0)

    def table(self, left: Floats) -> Table:
        """The new rows with their lags, given the left side of all the rows."""
        fed = dict.fromkeys(self.fed, pd.Series(left))
        columns = self._lags.columns(self._inputs, self._labels, fed)
        new_parts = {name: subset(columns[name], self.new_rows) for name in self._lags.parts}
        frame = with_columns(self._new, new_parts, self._lags.parts)
        table = self.blueprint.read_new(frame)
        if table.tally.dropped:
            first_with_gap = next(iter(table.tally.missing))
            raise self._gap_error(first_with_gap, frame)
        return table

    def _gap_error(self, name: str, frame: Frame) -> RidgeError:
        """The error for the first gap in a column of the new rows, traced back to its cause."""
        first_gap = int(np.flatnonzero(gaps_of(frame.column(name)))[0])
        row = self.new_rows.start + first_gap
        label = shown(self._labels[row])
        depth = self._depths.get(name, 0)
        if not depth:
            return RidgeError(f"Row {label} of the new data lacks {name!r}. Fill it in.")
        # A part's name is its expression's label, with spaces added to tell the parts apart.
        lag = name.rstrip()
        series_so_far = np.flatnonzero(self.series[: row + 1] == self.series[row])
        if len(series_so_far) <= depth:
            return RidgeError(
                f"The history is too short: {lag} reaches back {counted(depth, 'row')}, "
                f"and row {label} of the new data follows only {len(series_so_far) - 1:,}."
            )
        fact = f"{lag} has no value for row {label} of the new data"
        for earlier in series_so_far[-depth - 1 :].tolist():
            is_new = earlier >= self.new_rows.start
            for source in self._lags.sources(name):
                is_forecast = is_new and source in self._outcomes
                if gaps_of(self._inputs[source])[earlier] and not is_forecast:
                    where = "the new data" if is_new else "the history"
                    return RidgeError(
                        f"{fact}: there is a gap in {source!r}, in row "
                        f"{shown(self._labels[earlier])} of {where}. Fill it in, or forecast from "
                        "before it."
                    )
        return RidgeError(f"{fact}. Check that row's by= and the values that it lags.")


def _outcomes_to_forecast(blueprint: Blueprint, with_lags_made: Blueprint) -> set[str]:
    """The left side's variables, less any that the right side reads in the same row.

    They are what is being forecast, so any values that the new rows hold for them are ignored.
    """
    request = with_lags_made.request()
    return set(response_sources(blueprint)).difference(request.plain, request.others)


def _check_has_groups(lags: Lags, new: Frame) -> None:
    """Refuse new rows that lack a column of some lag's `by=`."""
    absent = sorted(lags.grouping.intersection(lags.inputs).difference(new.positions))
    if absent:
        raise RidgeError(f"Each new row needs its group. Give a table with {listing(absent)}.")


def _stacked(history: Frame, new: Frame, name: str, is_outcome: bool) -> Any:
    """A column of the history and then of the new rows, where an outcome or absent one is blank."""
    past = dtypes.normalised(history.column(name))
    is_known = name in new.positions and not is_outcome
    if past.ndim == 2:
        ahead = new.column(name) if is_known else np.full((len(new), past.shape[1]), np.nan)
        return np.vstack([past, ahead])
    if is_known:
        ahead = dtypes.normalised(new.column(name))
        if not ahead.isna().all():
            return dtypes.normalised(pd.concat([past, ahead], ignore_index=True))
    return past.reindex(pd.RangeIndex(len(history) + len(new)))


def _shared_series(
    groupings: list[pd.MultiIndex | None], history_count: int, new_count: int
) -> Ints:
    """The code of each stacked row's series, given the rows' groups under each lag.

    The lags must agree on the groups, and each new row's must have some history.
    """
    groups = groupings[0] if groupings else None
    for other in groupings:
        is_same = other is groups or (other is not None and other.equals(groups))
        if not is_same:
            raise RidgeError("forecast() needs every lag to have the same by=.")
    series = series_of(groups, history_count + new_count)
    if groups is None:
        return series
    lacks_history = ~np.isin(series[history_count:], series[:history_count])
    if lacks_history.any():
        new_groups = groups[history_count:][lacks_history].unique()
        names = [":".join(str(as_typed(level)) for level in group) for group in new_groups]
        raise RidgeError(
            f"The history has no rows of the group {listing(names)}, so its lags are not known. "
            "Add them to history=."
        )
    return series


def _steps_from_first_new(series: Ints, past_count: int) -> Ints:
    """Each row's place in its series, counted from that series' first new row."""
    from_start = pd.Series(series).groupby(series).cumcount().to_numpy()
    past_lengths = np.bincount(series[:past_count], minlength=series.max() + 1)
    return np.asarray(from_start - past_lengths[series])


def _left_side(blueprint: Blueprint, history: Frame) -> Floats:
    """The left side in each row of the history that has it, whatever else the row lacks."""
    response_only = replace(blueprint, plain=[], products=[], offsets=[])
    lags = Lags(response_only, response=True)
    table = lags.blueprint.read_new(lags.added_to(history), response=True)
    left = np.full(len(history), np.nan)
    if len(table):
        rows = slice(None) if table.keep is None else table.keep
        left[rows] = blueprint.response_of(table)
    return left


def _rows_before(
    blueprint: Blueprint, history: Frame, new: Frame, series: Ints, is_given: bool
) -> Ints:
    """The rows of the history that come before the new ones. `series` is of them both.

    If both have dates, the new ones must carry on from those rows'.
    """
    history_series, new_series = np.split(series, [len(history)])
    dates = _dates_of_both(history, new, history_series)
    is_past = np.full(len(history), True)
    in_tail = _in_blank_tail(blueprint, history, history_series)
    if in_tail.any():
        placer = _Placer(blueprint, history, new, dates, is_given)
        new_rows = pd.Series(np.arange(len(new))).groupby(new_series).indices
        tails = pd.Series(np.flatnonzero(in_tail)).groupby(history_series[in_tail])
        for code, tail_rows in tails:
            if code in new_rows:
                tail = tail_rows.to_numpy()
                replaced = tail[placer.count_before(tail, new_rows[code]) :]
                is_past[replaced] = False
    past = np.flatnonzero(is_past)
    if dates is not None and len(past):
        is_unbroken = past[-1] == len(past) - 1
        # A slice keeps the dates' frequency.
        past_dates = dates.history[: len(past)] if is_unbroken else dates.history[past]
        check_carry_on(past_dates, dates.new, np.append(history_series[past], new_series))
    return past


def _dates_of_both(history: Frame, new: Frame, history_series: Ints) -> _Dates | None:
    """The dates of the history and of the new rows, or None unless both have some."""
    history_dates, name = dates_in(history, history_series)
    new_dates = dates_of(new.index)
    if new_dates is None and name in new.date_names:
        new_dates = column_of_dates(new, str(name))
    if history_dates is None or new_dates is None:
        return None
    return _Dates(history_dates, new_dates)


def _in_blank_tail(blueprint: Blueprint, history: Frame, series: Ints) -> Mask:
    """Whether each row of the history comes after the last outcome of its series."""
    outcomes = [name for name in response_sources(blueprint) if name in history.positions]
    if not outcomes:
        return np.full(len(history), False)
    gaps = [gaps_of(dtypes.normalised(history.column(name))) for name in outcomes]
    is_blank = np.any(gaps, axis=0)
    # Going backwards, a row is in the tail as long as its series has been blank throughout.
    backwards = pd.Series(is_blank[::-1]).groupby(series[::-1]).cummin()
    return np.asarray(backwards)[::-1]


class _Placer:
    """Places new rows in a history's blank tail: by their dates, their labels, or their values."""

    def __init__(
        self, blueprint: Blueprint, history: Frame, new: Frame, dates: _Dates | None, is_given: bool
    ) -> None:
        self._history_labels = history.index
        self._new_labels = new.index
        self._dates = dates
        self._is_given = is_given
        lags = Lags(blueprint)
        request = lags.blueprint.request()
        variables = {*request.plain, *request.others, *lags.inputs}
        predictors = variables.difference(response_sources(blueprint))
        # For each predictor that both have, its values in the history and in the new rows.
        self._values = [
            (_values_of(history, name), _values_of(new, name))
            for name in predictors.intersection(history.positions, new.positions)
        ]

    def count_before(self, tail: Ints, new: Ints) -> int:
        """How many rows of one series' blank `tail` come before its `new` rows."""
        if self._dates is not None:
            first_date = self._dates.new[new[:1]].tz_localize(None)[0]
            return int(np.sum(self._dates.history[tail].tz_localize(None) < first_date))

        first_label = self._new_labels[new[0]]
        tail_labels = self._history_labels[tail].tolist()
        # pandas' own numbers from 0 say nothing of where the rows belong.
        is_labelled = not self._new_labels.equals(pd.RangeIndex(len(self._new_labels)))
        if is_labelled and first_label in tail_labels:
            return int(tail_labels.index(first_label))
        last_label = tail_labels[-1]
        if is_labelled and isinstance(last_label, int) and first_label == last_label + 1:
            return len(tail)

        overlap = min(len(tail), len(new))
        if self._have_same_values(tail[:overlap], new[:overlap]):
            return 0
        if self._is_given:
            return len(tail)
        raise RidgeError(
            f"The data end in {counted(len(tail), 'row')} with no outcome, and the new rows could "
            "replace those or follow them. Give history= the rows that come before the new ones."
        )

    def _have_same_values(self, tail: Ints, new: Ints) -> bool:
        """Whether the `new` rows have the predictors of the `tail`, wherever that has any."""
        for history_values, new_values in self._values:
            of_tail = pd.DataFrame(history_values[tail])
            of_new = pd.DataFrame(new_values[new])
            if not (of_tail.isna() | of_tail.eq(of_new)).all(axis=None):
                return False
        return True


def _values_of(frame: Frame, name: str) -> Any:
    """A frame's column as an array."""
    return np.asarray(dtypes.normalised(frame.column(name)))
