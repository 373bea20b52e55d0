"""The rows in which `impute()` filled a gap."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ridgestats.arrays import Floats, Mask
from ridgestats.design.blueprint import Blueprint
from ridgestats.design.data.frames import Frame
from ridgestats.design.data.table import Table, gaps_of
from ridgestats.design.evaluate.r_functions import lag
from ridgestats.design.lags import Lags, unlagged


def filled_rows(blueprint: Blueprint, table: Table) -> Mask:
    """The rows that have a filled gap in one of their own values."""
    is_filled = np.full(len(table), False)
    for expression in blueprint.expressions.values():
        for name in expression.fillings:
            is_filled |= gaps_of(table.columns[name])
    return is_filled


def filled_through_lags(blueprint: Blueprint, frame: Frame) -> Mask:
    """The rows of the frame that take a filled value from an earlier one."""
    lags = Lags(blueprint)
    columns = lags.columns(lags.given(frame), frame.index)
    is_filled = {name: np.full(len(frame), False) for name in lags.inputs}
    for name, part in lags.parts.items():
        source = unlagged(part)
        marks = [is_filled[own] for own in source.variables]
        marks += [gaps_of(columns[own]) for own in source.fillings]
        is_filled[name] = np.any(marks, axis=0)
        if part.is_lag:
            moved = part.evaluate(columns, {}, lag=partial(_lag_of, is_filled[name] * 1.0))
            is_filled[name] = (pd.DataFrame(moved) > 0).any(axis=1).to_numpy()
    used = [
        name for own in blueprint.replayed(False) for name in own.variables if name in lags.parts
    ]
    return np.asarray(np.any([np.full(len(frame), False), *(is_filled[name] for name in used)], 0))


def _lag_of(marks: Floats, x: Any, k: Any = 1, *, by: Any = None) -> Any:
    return lag(pd.Series(marks), k, by=by)
