"""Make the lags of rows that follow a history."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ridgestats.arrays import Floats, Ints
from ridgestats.design.blueprint import Blueprint
from ridgestats.design.data import dtypes
from ridgestats.design.data.dtypes import as_typed
from ridgestats.design.data.frames import Frame
from ridgestats.design.data.table import Table, gaps_of, subset
from ridgestats.design.lags import Lags, response_sources, series_of, with_columns
from ridgestats.errors import RidgeError, counted, listing, shown


class Continuation:
    """`new` rows after a `history`, in which the left side is known.

    Each row has its `series`, and its `step` there: 0 for the first new one, and -1 for the last
    of the history. `left` is the left side of them all, and NaN where it is not known.
    """

    def __init__(self, blueprint: Blueprint, history: Frame, new: Frame, feeds: bool) -> None:
        self._lags, self._new = Lags(blueprint), new
        self.blueprint, self.ahead = self._lags.blueprint, slice(len(history), None)
        self._request = self.blueprint.request()
        self._index = history.index.append(new.index)
        # The outcomes that `new` may hold are what is being forecast.
        hidden = set(response_sources(blueprint)).difference(
            self._request.plain, self._request.others
        )
        self._given = {
            name: _joined(history, new, name, name in hidden) for name in self._lags.inputs
        }
        columns = self._lags.columns(self._given, self._index)
        self._depths, groupings = self._lags.reaches(columns)
        groups = groupings[0] if groupings else None
        if not all(own is groups or (own is not None and own.equals(groups)) for own in groupings):
            raise RidgeError("forecast() needs every lag to have the same by=.")
        self.series, self.step = self._places(groups, len(history))
        self.left = np.full(len(self._index), np.nan)
        self.fed: list[str] = []
        if feeds and hidden.intersection(self._lags.inputs):
            self.left[: len(history)] = _left_side(blueprint, history)
            self.fed = [name for name, column in columns.items() if _equals(column, self.left)]

    @property
    def depth(self) -> int:
        """How far back the lags reach."""
        return max(self._depths.values(), default=0)

    def table(self, left: Floats) -> Table:
        """The new rows, given the left side of all the rows."""
        fed = dict.fromkeys(self.fed, pd.Series(left))
        columns = self._lags.columns(self._given, self._index, fed)
        ahead = {name: subset(columns[name], self.ahead) for name in self._lags.parts}
        frame = with_columns(self._new, ahead, ahead)
        table = self.blueprint.read_new(frame)
        if table.tally.dropped:
            raise self._gap_error(next(iter(table.tally.missing)), frame)
        return table

    def _places(self, groups: pd.MultiIndex | None, known: int) -> tuple[Ints, Ints]:
        series = series_of(groups, len(self._index))
        if groups is not None and (strangers := ~np.isin(series[known:], series[:known])).any():
            names = [
                ":".join(str(as_typed(x)) for x in own)
                for own in groups[known:][strangers].unique()
            ]
            raise RidgeError(
                f"The history has no rows of the group "
                f"{listing(names)}, so its lags are not known. Add "
                "them to history=."
            )
        before = np.bincount(series[:known], minlength=series.max() + 1)
        return series, pd.Series(series).groupby(series).cumcount().to_numpy() - before[series]

    def _gap_error(self, name: str, frame: Frame) -> RidgeError:
        at = int(np.flatnonzero(gaps_of(frame.column(name)))[0])
        row, depth = shown(frame.index.tolist()[at]), self._depths.get(name, 0)
        if not depth:
            return RidgeError(f"Row {row} of the new data lacks {name!r}. Fill it in.")
        earlier = int(np.sum(self.series[: self.ahead.start + at] == self.series[self.ahead][at]))
        if earlier < depth:
            return RidgeError(
                f"The history is too short: {name.rstrip()} reaches back {counted(depth, 'row')}, "
                f"and row {row} of the new data follows only {earlier:,}."
            )
        return RidgeError(
            f"{name.rstrip()} has no value for row {row} of the new data. Either there is a gap in "
            f"{listing(self._lags.sources(name))}, in the history or in an earlier new row, or a "
            "value that the term cannot take; or it is an outcome that is not fed from earlier "
            "forecasts. Only a linear fit's own response is, lagged just as it is written. Fill it "
            "in, or forecast fewer steps."
        )


def _joined(history: Frame, new: Frame, name: str, is_hidden: bool) -> Any:
    past = dtypes.normalised(history.column(name))
    is_known = name in new.positions and not is_hidden
    if past.ndim == 2:
        ahead = new.column(name) if is_known else np.full((len(new), past.shape[1]), np.nan)
        return np.vstack([past, ahead])
    if not is_known or (ahead := dtypes.normalised(new.column(name))).isna().all():
        return past.reindex(pd.RangeIndex(len(history) + len(new)))
    return dtypes.normalised(pd.concat([past, ahead], ignore_index=True))


def _left_side(blueprint: Blueprint, history: Frame) -> Floats:
    """On the rows that have it, whatever else they lack."""
    nothing: Any = {"plain": [], "products": [], "offsets": []}
    lags = Lags(replace(blueprint, **nothing), response=True)
    table = lags.blueprint.read_new(lags.added_to(history), response=True)
    left = np.full(len(history), np.nan)
    if len(table):
        left[slice(None) if table.keep is None else table.keep] = blueprint.response_of(table)
    return left


def _equals(column: Any, left: Floats) -> bool:
    """Whether a column is the left side, wherever that is known, and has no new values."""
    if not dtypes.is_numeric(column) or np.isnan(left).all():
        return False
    values, known = np.asarray(column.to_numpy(float, na_value=np.nan)), ~np.isnan(left)
    return bool(np.isnan(values[-1]) and np.allclose(values[known], left[known], 1e-12, 0))
