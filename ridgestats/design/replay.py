"""Checks that an expression will mean on new rows what it meant on the training rows."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ridgestats.design.expression import Expression, Functions
from ridgestats.design.table import Table
from ridgestats.errors import RidgeError, listing

_PROBE_STEPS = np.array([-1.3, -0.6, -0.2, 0.1, 0.4, 0.9, 1.7])


def examined(expression: Expression, table: Table, functions: Functions) -> Expression:
    """The expression with `row_wise` and `probe` filled in. Built-in ones need neither."""
    unfrozen = any(
        state == {"value": None} for name, state in expression.transforms if name == "_aggregate"
    )
    if not expression.functions and not unfrozen and expression.unstorable_part() is None:
        return expression
    columns = {name: table.columns[name] for name in expression.variables}
    row_wise = _is_row_wise(expression, columns, functions)
    inputs = {name: _made_up(column) for name, column in columns.items()}
    usable = expression.functions and all(value is not None for value in inputs.values())
    outputs = _outputs(expression, _as_columns(inputs), functions) if usable else None
    return replace(
        expression, row_wise=row_wise, probe=None if outputs is None else (inputs, outputs)
    )


def check_functions(expressions: Iterable[Expression], functions: Functions) -> None:
    for expression in expressions:
        if absent := [name for name in expression.functions if name not in functions]:
            raise RidgeError(
                f"{expression.label} uses {listing(absent)}, which a file does not hold. Pass it "
                f"when loading: rs.load(path, functions={{{absent[0]!r}: {absent[0]}}})."
            )
        if expression.probe is not None and expression.row_wise:
            inputs, expected = expression.probe
            if not _same(_outputs(expression, _as_columns(inputs), functions), expected):
                raise RidgeError(
                    f"{listing(expression.functions)} no longer gives the values that it gave when "
                    f"{expression.label} was fitted. Supply the original function, or refit."
                )


def _is_row_wise(expression: Expression, columns: Mapping[str, Any], functions: Functions) -> bool:
    whole = _outputs(expression, columns, functions)
    if whole is None:
        return False
    rows = np.random.default_rng(0).permutation(len(whole))
    # A cap at a quantile shows only in the extreme rows.
    ranked = np.argsort(whole.reshape(len(whole), -1)[:, 0])
    for some in (rows[:2], rows[: min(len(rows) // 2 + 1, 200)], ranked[:3], ranked[-3:]):
        part = {
            name: column.iloc[some].reset_index(drop=True)
            if isinstance(column, pd.Series)
            else column[some]
            for name, column in columns.items()
        }
        if not _same(_outputs(expression, part, functions), whole[some]):
            return False
    return True


def _made_up(column: Any) -> Any:
    """Inputs of the column's general size that are no row's own."""
    if column.dtype.kind in "iuf":
        values = np.asarray(column, dtype=float)
        centre, spread = (float(f"{size:.2g}") for size in (np.nanmean(values), np.nanstd(values)))
        made_up = centre + spread * _PROBE_STEPS
        return made_up if values.ndim == 1 else np.add.outer(made_up, np.arange(values.shape[1]))
    levels = pd.unique(column.dropna()).tolist()
    plain = all(isinstance(level, str | bool) for level in levels)
    return np.resize(np.array(sorted(levels, key=str)), len(_PROBE_STEPS)) if plain else None


def _as_columns(inputs: Mapping[str, Any]) -> dict[str, Any]:
    return {name: pd.Series(value) if value.ndim == 1 else value for name, value in inputs.items()}


def _outputs(expression: Expression, columns: Mapping[str, Any], functions: Functions) -> Any:
    """The expression's value as numbers or text, or None if it fails on these rows."""
    try:
        with warnings.catch_warnings(action="ignore"):
            result = expression.evaluate(columns, functions)
    except RidgeError:
        return None
    values = np.atleast_1d(np.asarray(result.data if hasattr(result, "contrast") else result))
    return values.astype(float if values.dtype.kind in "biuf" else str)


def _same(found: Any, expected: Any) -> bool:
    if found is None or (found.shape, found.dtype.kind) != (expected.shape, expected.dtype.kind):
        return False
    if found.dtype.kind != "f":
        return bool(np.all(found == expected))
    size = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return bool(np.allclose(found, expected, rtol=1e-9, atol=1e-12 * size, equal_nan=True))
