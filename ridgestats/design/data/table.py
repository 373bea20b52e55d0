"""The complete rows of the columns that a model names."""

import zlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from ridgestats.arrays import Floats, Ints, Mask
from ridgestats.design.data import dtypes
from ridgestats.design.data.frames import Frame
from ridgestats.errors import RidgeError, counted, listing, shown


@dataclass(frozen=True)
class Tally:
    """How many rows were used and dropped, and how many values each column lacked."""

    used: int
    dropped: int
    weightless: int
    missing: dict[str, int]

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            self.used + other.used,
            self.dropped + other.dropped,
            self.weightless + other.weightless,
            dict(Counter(self.missing) + Counter(other.missing)),
        )


@dataclass(frozen=True, eq=False)
class Table:
    """`plain` holds the plain numeric terms as views that `owners` protect from later edits."""

    plain: list[Floats]
    columns: dict[str, Any]
    weights: Floats | None
    keep: Mask | None
    index: pd.Index
    tally: Tally
    owners: list[Any]
    values: dict[str, Any] = field(default_factory=dict)

    def __len__(self) -> int:
        return self.tally.used

    def checksum(self) -> int:
        total, weights = 0, [] if self.weights is None else [self.weights]
        for column in [*self.plain, *self.columns.values(), *weights]:
            values = np.asarray(column)
            hashed = values.T if column.dtype.kind in "biuf" else pd.util.hash_array(values)
            total = zlib.crc32(np.ascontiguousarray(hashed).data, total)
        return total


@dataclass(frozen=True, eq=False)
class Request:
    """What to read from each frame.

    `plain` columns go to the core as they are. The others are read as Series; rows may lack those
    in `optional`. `kinds` is what each held when the model was learnt, and `headers` were the names
    within each matrix.
    """

    plain: Sequence[str]
    others: Sequence[str]
    optional: frozenset[str] = frozenset()
    weights: str | None = None
    missing: str = "drop"
    kinds: Mapping[str, str] = field(default_factory=dict)
    headers: Mapping[str, Sequence[str]] = field(default_factory=dict)

    def read(self, frame: Frame) -> Table:
        owners, plain = _read_plain(frame, self.plain)
        columns = {name: self._column(frame, name) for name in self.others}
        weights = None if self.weights is None else _read_weights(frame, self.weights)
        live = np.True_ if weights is None else weights != 0

        absent, infinite = _scan(plain, self.plain)
        for name, column in columns.items():
            if name not in self.optional and (missing := gaps_of(column)).any():
                absent[name] = missing
        if weights is not None and np.isnan(weights).any():
            absent[str(self.weights)] = np.isnan(weights)
        counts = {name: int(np.count_nonzero(rows & live)) for name, rows in absent.items()}
        counts = {name: count for name, count in counts.items() if count}
        if counts and self.missing == "raise":
            raise RidgeError(
                f"Values are missing in {describe_missing(counts)}. Fill them in, or use "
                "missing='drop' to leave those rows out."
            )
        keep = np.full(len(frame), True) & live
        weightless = len(frame) - int(keep.sum())
        for rows in absent.values():
            keep &= ~rows
        for name, rows in infinite.items():
            if np.any(rows & keep):
                raise infinite_error(name, frame.index[rows & keep])

        used, index = int(keep.sum()), frame.index
        if used < len(frame):
            plain, index = [piece[keep] for piece in plain], index[keep]
            columns = {name: subset(column, keep) for name, column in columns.items()}
            weights, owners = None if weights is None else weights[keep], []
        columns = {name: dtypes.settled(column) for name, column in columns.items()}
        for name, column in columns.items():
            if used and name in self.kinds:
                _check_kind(name, column, self.kinds[name])
        owners = [*owners, *columns.values()]
        tally = Tally(used, len(frame) - used - weightless, weightless, counts)
        return Table(
            plain, columns, weights, keep if used < len(frame) else None, index, tally, owners
        )

    def _column(self, frame: Frame, name: str) -> Any:
        if name in self.headers:
            return frame.matrix(name, self.headers[name])
        return dtypes.normalised(frame.column(name))


def describe_missing(counts: Mapping[str, int]) -> str:
    worst = sorted(counts, key=lambda name: -counts[name])
    named = ", ".join(f"{name.rstrip()} ({counts[name]:,})" for name in worst[:6])
    return named + (f" and {counted(len(worst) - 6, 'more column')}" if len(worst) > 6 else "")


def infinite_error(label: str, rows: pd.Index, advice: str = "") -> RidgeError:
    advice = advice or "Replace those values with NaN to have the rows dropped."
    return RidgeError(
        f"{label} is not finite in {counted(len(rows), 'row')} ({listing(rows, 3)}). {advice}"
    )


def not_a_number_error(label: str, rows: pd.Index) -> RidgeError:
    cause = "An infinity, a log of zero or less, or a division by zero does that"
    return infinite_error(label, rows, f"{cause}: shift the values, or remove those rows.")


def gaps_of(column: Any) -> Mask:
    """The rows in which a Series or a matrix lacks a value."""
    missing = np.asarray(pd.isna(column))
    return missing if missing.ndim == 1 else np.asarray(missing.any(axis=1))


def subset(column: Any, rows: Mask | Ints) -> Any:
    if isinstance(column, pd.Series):
        return column.iloc[rows].reset_index(drop=True)
    return column[rows]


def _read_plain(frame: Frame, names: Sequence[str]) -> tuple[list[Any], list[Floats]]:
    """Two-dimensional pieces: one for each column, or one for all if the data are wide."""
    if len(names) > max(100, len(frame) // 20):
        numeric = frame.numeric(names)
        if all(numeric):
            batch = frame.batch(names)
            return [batch], [batch.to_numpy(float)]
        whole, mask = np.empty((len(frame), len(names)), order="F"), np.array(numeric)
        if mask.any():
            whole[:, mask] = frame.batch(np.array(names, dtype=object)[mask].tolist()).to_numpy(
                float
            )
        for at in np.flatnonzero(~mask).tolist():
            whole[:, at] = _floats(names[at], frame.column(names[at]))
        return [], [whole]
    owners = [frame.column(name) for name in names]
    return owners, [
        _floats(name, owner)[:, None] for name, owner in zip(names, owners, strict=True)
    ]


def _floats(name: str, column: Any) -> Floats:
    if column.ndim != 1:
        raise RidgeError(
            f"{name!r} was one column when the model was set up, but here has several."
        )
    if column.dtype != np.float64:
        column = dtypes.normalised(column)
        if column.notna().any():
            _check_kind(name, column.dropna(), "numbers")
        column = column.astype(object) if column.dtype.kind == "O" else column
        return np.asarray(column.to_numpy(float, na_value=np.nan))
    return np.asarray(column)


def _check_kind(name: str, column: Any, expected: str) -> None:
    found = dtypes.kind_of(column)
    if found != expected:
        values = pd.unique(np.ravel(column))[:1000].tolist()
        odd = [v for v in values if pd.isna(pd.to_numeric(str(v), errors="coerce"))] or values
        raise RidgeError(
            f"{name!r} held {expected} when the model was set up, but here holds {found}, such as "
            f"{shown(odd[0])}. Give it one type throughout, as read_csv's dtype= does."
        )


def _scan(pieces: list[Floats], names: Sequence[str]) -> tuple[dict[str, Mask], dict[str, Mask]]:
    """The rows that are NaN, and those that are infinite, in each column that has any."""
    absent, infinite, first = {}, {}, 0
    for piece in pieces:
        with np.errstate(all="ignore"):
            # One fast product shows that a column is clean.
            totals = piece[:, 0] @ piece if piece.shape[1] == 1 else np.ones(len(piece)) @ piece
        for at in np.flatnonzero(~np.isfinite(totals)).tolist():
            name, column = names[first + at], piece[:, at]
            absent[name], infinite[name] = np.isnan(column), np.isinf(column)
        first += piece.shape[1]
    return absent, infinite


def _read_weights(frame: Frame, name: str) -> Floats:
    column = dtypes.normalised(frame.column(name))
    if column.ndim != 1 or column.dtype.kind not in "biuf":
        raise RidgeError(
            f"weights must be one number per row; got {listing(np.ravel(column)[:3].tolist())}."
        )
    weights = np.array(column.to_numpy(float, na_value=np.nan))
    bad = (weights < 0) | np.isinf(weights)
    if bad.any():
        raise RidgeError(
            f"weights must be finite and not negative; got {weights[bad][0]:g} in row "
            f"{shown(frame.index[bad].tolist()[0])}. A weight of 0 leaves a row out."
        )
    return weights
