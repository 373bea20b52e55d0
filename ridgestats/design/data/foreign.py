"""Columns of polars and Arrow as pandas Series that mean the same."""

from typing import Any

import numpy as np
import pandas as pd

from ridgestats.errors import RidgeError


def is_foreign(value: Any) -> bool:
    """Whether `value` is a polars Series or an Arrow array."""
    library = type(value).__module__.partition(".")[0]
    return library in ("polars", "pyarrow") and not hasattr(value, "columns")


def as_series(name: str, column: Any) -> pd.Series:
    is_arrow = type(column).__module__.startswith("pyarrow")
    return _from_arrow(name, column) if is_arrow else _from_polars(name, column)


def _from_arrow(name: str, column: Any) -> pd.Series:
    import pyarrow as pa
    from pyarrow import compute

    column = pa.chunked_array([column]) if isinstance(column, pa.Array) else column
    if pa.types.is_run_end_encoded(column.type):
        column = compute.run_end_decode(column)
    if pa.types.is_dictionary(column.type):
        return _from_dictionaries(name, column)
    if pa.types.is_nested(column.type):
        raise _nested_error(name, column.type)
    if pa.types.is_integer(column.type) and column.null_count:
        return _with_gaps(column.fill_null(0).to_numpy(), column.is_null().to_numpy())
    return column.to_pandas(date_as_object=False)


def _from_dictionaries(name: str, column: Any) -> pd.Series:
    """Pieces that list their levels differently declare no order, as with data in chunks."""
    pieces = [pd.Series(_from_dictionary(name, piece)) for piece in column.chunks if len(piece)]
    if not pieces:
        return pd.Series([], dtype="category")
    if not all(piece.cat.categories.equals(pieces[0].cat.categories) for piece in pieces):
        pieces = [piece.astype(object) for piece in pieces]
    return pd.concat(pieces, ignore_index=True).astype("category")


def _from_dictionary(name: str, piece: Any) -> pd.Categorical:
    # A dictionary may hold a null, or one value twice.
    places, levels = pd.factorize(_from_arrow(name, piece.dictionary))
    at = piece.indices.cast("int64").fill_null(-1).to_numpy()
    return pd.Categorical.from_codes(np.append(places, -1)[at], levels, piece.type.ordered)


def _from_polars(name: str, column: Any) -> pd.Series:
    import polars as pl

    dtype = column.dtype
    if dtype.is_nested():
        raise _nested_error(name, dtype)
    # The order of a Categorical's levels is an accident of the rows; an Enum's is declared.
    if dtype == pl.Enum:
        return pd.Series(pd.Categorical(column.to_numpy(), dtype.categories.to_list()))
    if str(dtype).endswith("Int128"):
        whole = column.cast(pl.Int64, strict=False)
        column = whole if whole.null_count() == column.null_count() else column.cast(pl.Float64)
    if column.dtype.is_integer() and column.null_count():
        return _with_gaps(column.fill_null(0).to_numpy(), column.is_null().to_numpy())
    # polars copies a buffer before it writes to one that is shared, so a view of numbers is safe.
    series = pd.Series(column.to_numpy(), copy=not column.dtype.is_numeric())
    zone = getattr(dtype, "time_zone", None)
    # NumPy has no time zones, so it is given UTC.
    return series if zone is None else series.dt.tz_localize("UTC").dt.tz_convert(zone)


def _with_gaps(integers: Any, gaps: Any) -> pd.Series:
    return pd.Series(pd.arrays.IntegerArray(integers, gaps, copy=True))


def _nested_error(name: str, dtype: Any) -> RidgeError:
    return RidgeError(
        f"{name!r} holds lists or other containers ({dtype}). Give one value a row: unnest it into "
        "columns, or leave it out."
    )
