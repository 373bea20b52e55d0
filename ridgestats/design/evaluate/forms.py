"""Give a column of new rows the level order, time unit and time zone that it was fitted with."""

from typing import Any

import pandas as pd

from ridgestats.design.data.dtypes import kind_of, plain_level
from ridgestats.errors import RidgeError, listing

# Plain data: {"unit", "zone"} for times, {"levels", "ordered"} for categories, {} for text, and
# {"columns"} for a matrix that was given as a table.
Form = dict[str, Any]


def form_of(column: Any, order_matters: bool) -> Form | None:
    """None if nothing about the column's type can change what an expression makes of it."""
    if column.ndim != 1:
        return None
    if isinstance(column.dtype, pd.CategoricalDtype):
        if not order_matters and not column.cat.ordered:
            return None
        levels = [plain_level(level) for level in column.cat.categories.tolist()]
        return {"levels": levels, "ordered": bool(column.cat.ordered)}
    if column.dtype.kind in "mM":
        zone = getattr(column.dtype, "tz", None)
        return {"unit": column.dt.unit, "zone": None if zone is None else str(zone)}
    return {} if kind_of(column) == "text" else None


def conformed(name: str, column: pd.Series, form: Form, by_code: bool) -> pd.Series:
    """`by_code` refuses a level that the form lacks, since no code for it would mean anything."""
    if "levels" in form:
        return _with_levels(name, column, form, by_code)
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = pd.Series(column.to_numpy())
    return _with_clock(name, column, form) if "unit" in form else column


def _with_levels(name: str, column: pd.Series, form: Form, by_code: bool) -> pd.Series:
    given = pd.Categorical(column).remove_unused_categories()
    found = {plain_level(level): level for level in given.categories.tolist()}
    levels = [found.pop(level, level) for level in form["levels"]]
    if found and (by_code or form["ordered"]):
        raise RidgeError(
            f"{name!r} has the level {listing(found)}, which has no place in its order, "
            f"{listing(form['levels'])}. Give the column the same categories throughout."
        )
    return pd.Series(given.set_categories([*levels, *found.values()], form["ordered"]))


def _with_clock(name: str, column: pd.Series, form: Form) -> pd.Series:
    if column.dtype.kind not in "mM":
        column = pd.Series(column.tolist())
        column = column if column.dtype.kind in "mM" else pd.to_datetime(column)
    zone = getattr(column.dtype, "tz", None)
    if (zone is None) != (form["zone"] is None):
        raise RidgeError(
            f"{name!r} had the time zone {form['zone']} when the model was set up, but here has "
            f"{zone}. Make them agree with .dt.tz_localize()."
        )
    if zone is not None and str(zone) != form["zone"]:
        column = column.dt.tz_convert(form["zone"])
    return column.dt.as_unit(form["unit"])
