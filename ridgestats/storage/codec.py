"""Plain data to and from a JSON tree that refers to a list of arrays."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from ridgestats.errors import RidgeError


@dataclass
class Record:
    """Named values, as a file has them."""

    name: str
    fields: dict[str, Any]


def encode(value: Any, arrays: dict[int, tuple[int, Any]]) -> Any:
    """`arrays` gathers each array once, by its identity, with its place in the list."""

    def each(items: Any) -> list[Any]:
        return [item if type(item) is str else encode(item, arrays) for item in items]

    if isinstance(value, np.generic):
        return encode(float(value) if isinstance(value, np.floating) else value.item(), arrays)
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": repr(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list):
        return each(value)
    if isinstance(value, tuple):
        return {"tuple": each(value)}
    if isinstance(value, dict):
        return {"dict": [each(value), each(value.values())]}
    if isinstance(value, np.ndarray) and value.dtype.kind in "biufU":
        return {"array": arrays.setdefault(id(value), (len(arrays), value))[0]}
    if isinstance(value, csr_array):
        # Views, since a loaded matrix does not share its parts, and must give the same file.
        parts = [part.view() for part in (value.data, value.indices, value.indptr)]
        return {"sparse": each([*parts, list(value.shape)])}
    if isinstance(value, pd.Timestamp):
        return {"timestamp": value.isoformat()}
    if isinstance(value, Record):
        fields = {key: encode(part, arrays) for key, part in value.fields.items()}
        return {"record": [value.name, fields]}
    raise RidgeError(
        f"The fit holds a {type(value).__name__}, which cannot be stored. Keep the state of a "
        "custom transform in numbers, strings, lists and arrays."
    )


def decode(tree: Any, arrays: Any) -> Any:
    if isinstance(tree, list):
        return [item if type(item) is str else decode(item, arrays) for item in tree]
    if not isinstance(tree, dict):
        return tree
    ((tag, content),) = tree.items()
    if tag == "record":
        name, fields = content
        return Record(name, {key: decode(part, arrays) for key, part in fields.items()})
    readers = {
        "float": float,
        "tuple": tuple,
        "dict": lambda sides: dict(zip(*sides, strict=True)),
        "array": arrays.__getitem__,
        "sparse": _sparse,
        "timestamp": pd.Timestamp,
    }
    return readers[tag](decode(content, arrays))


def _sparse(parts: list[Any]) -> csr_array:
    matrix = csr_array(tuple(parts[:3]), shape=tuple(parts[3]))
    matrix.check_format()
    return matrix
