"""Linear combinations of named columns, as text."""

import numpy as np

from ridgestats.arrays import Floats, Ints

MOST_PARTS = 8


def combination(names: list[str], columns: Ints, multipliers: Floats) -> str:
    parts = [
        f"{'-' if value < 0 else '+'} {_times(abs(value))}{names[at]}"
        for at, value in zip(columns[:MOST_PARTS], multipliers, strict=False)
    ]
    rest = f" + ... ({len(columns):,} columns in all)" if len(columns) > MOST_PARTS else ""
    return f"{' '.join(parts).removeprefix('+ ') or 0}{rest}"


def hypotheses(names: list[str], matrix: Floats, values: Floats) -> str:
    """The first few of `matrix` @ b = `values`."""
    found = [
        f"{combination(names, np.flatnonzero(row), row[row != 0])} = {value:zg}"
        for row, value in zip(matrix[:MOST_PARTS], values, strict=False)
    ]
    return "; ".join(found + ["..."] * (len(matrix) > MOST_PARTS))


def _times(multiplier: float) -> str:
    text = f"{multiplier:.6g}"
    return "" if text == "1" else f"{text} * "
