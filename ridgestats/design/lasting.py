"""What a change that lasts does to the design: a variable moves, and so do all its lags."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ridgestats.arrays import Floats
from ridgestats.design.blueprint import Blueprint
from ridgestats.design.data import dtypes
from ridgestats.design.data.frames import Frame
from ridgestats.design.data.table import Table, gaps_of, subset
from ridgestats.design.derivative import derivative
from ridgestats.design.evaluate.as_given import column_of
from ridgestats.design.evaluate.expression import Expression
from ridgestats.design.evaluate.r_functions import lag
from ridgestats.design.lags import unlagged
from ridgestats.design.syntax.tokens import placeholder
from ridgestats.design.variables import Variables, as_column

Columns = Mapping[str, Any]
# A table's column for each row's place in the frame. No formula can name it.
_PLACE = "`place`"
# Slopes have about eight digits, so less than this is what is left of x - lag(x).
CANCELLED = 1e-7


class LastingVariables(Variables):
    """The lags are made again on the whole `frame`. Use its `table`, or some of that one's rows."""

    def __init__(self, blueprint: Blueprint, frame: Frame, table: Table) -> None:
        super().__init__(blueprint)
        self._index, self._used = frame.index, table
        self._given = self._lags.given(frame)
        self._as_given = self._lags.columns(self._given, self._index)
        places = np.arange(len(frame)) if table.keep is None else np.flatnonzero(table.keep)
        inputs = {name: subset(column, places) for name, column in self._given.items()}
        self.table = replace(table, columns=inputs | table.columns | {_PLACE: pd.Series(places)})

    def _whole(self, held: Columns) -> dict[str, Any]:
        fixed = {name: as_column(value, len(self._index)) for name, value in held.items()}
        return self._lags.columns(self._given | fixed, self._index) if held else self._as_given

    def with_values(self, table: Table, values: Columns) -> Table:
        whole, places = self._whole(values), table.columns[_PLACE].to_numpy()
        read = [name for name in self._lags.parts if name in table.columns]
        lags = {name: dtypes.settled(subset(whole[name], places)) for name in read}
        return super().with_values(replace(table, columns=table.columns | lags), values)

    def _rates(
        self, table: Table, name: str, span: tuple[float, float], held: Columns
    ) -> Iterator[tuple[str, Floats]]:
        places, of_frame = table.columns[_PLACE].to_numpy(), self._column_rates(name, held)
        for label in self.smooth_uses(name):
            expression = self._blueprint.expressions.get(label)
            if expression is None or not expression.derived:
                yield label, self._rate(table, name, label, span)
                continue
            rates = {key: of_frame[key][places] for key in expression.variables if key in of_frame}
            operand = partial(self._operand, table, label)
            yield label, _chained(expression, operand, table.columns, rates, self._used.columns)

    def _column_rates(self, name: str, held: Columns) -> dict[str, Floats]:
        """How fast each column of numbers moves with the variable, in all the frame's rows."""
        rates: dict[str, Floats] = {name: np.ones((len(self._index), 1))}
        whole = self._whole(held)
        if name in self._blueprint.fillings and name in self._given:
            # An earlier row's gap must not hide that part of a lasting change.
            whole = whole | {name: whole[name].fillna(self._blueprint.fillings[name][0][0])}
        for made, part in self._lags.parts.items():
            inner = unlagged(part)
            own = {key: rates[key] for key in inner.variables if key in rates}
            if not own or not (whole[made].ndim == 2 or dtypes.is_numeric(whole[made])):
                continue
            rates[made] = _on_complete_rows(inner, whole, own, self._as_given)
            if part.is_lag:
                moved = part.evaluate(whole, {}, lag=partial(_lag_of, rates[made]))
                rates[made] = np.nan_to_num(_as_matrix(moved))
        return rates


def _lag_of(rates: Floats, x: Any, k: Any = 1, *, by: Any = None) -> Any:
    return lag(rates.reshape(np.shape(x)), k, by=by)


def _on_complete_rows(
    part: Expression, whole: Columns, rates: Mapping[str, Floats], usual: Columns
) -> Floats:
    rows = ~np.any([gaps_of(whole[name]) for name in part.variables], axis=0)
    columns = {name: subset(whole[name], rows) for name in part.variables}

    def value(columns: Columns) -> Floats:
        return _as_matrix(column_of(part, columns, pd.RangeIndex(rows.sum())))

    found = _chained(part, value, columns, {key: own[rows] for key, own in rates.items()}, usual)
    spread = np.zeros((len(rows), found.shape[1]))
    spread[rows] = found
    return spread


def _chained(
    expression: Expression,
    value: Callable[[Columns], Floats],
    columns: Columns,
    rates: Mapping[str, Floats],
    usual: Columns,
) -> Floats:
    """The rate of its `value`, by the chain rule. No nudge leaves the `usual` columns' range."""
    if expression.code == placeholder(0) and rates:
        return rates[expression.variables[0]]

    def nudged(name: str, at: int, x: Floats) -> Floats:
        matrix = _as_matrix(columns[name])
        matrix[:, at] = x
        return value({**columns, name: matrix if columns[name].ndim == 2 else pd.Series(x)})

    total, sizes = np.zeros((2, *value(columns).shape))
    for name, rate in rates.items():
        both = np.vstack([_as_matrix(columns[name]), _as_matrix(usual[name])])
        for at, x in enumerate(_as_matrix(columns[name]).T):
            span = np.nanmin(both[:, at]), np.nanmax(both[:, at])
            part = derivative(partial(nudged, name, at), x, span, expression.label) * rate[:, [at]]
            total, sizes = total + part, sizes + np.abs(part)
    return np.where(np.abs(total) > CANCELLED * sizes, total, 0)


def _as_matrix(column: Any) -> Floats:
    return np.array(pd.DataFrame(column).to_numpy(float, na_value=np.nan))
