"""Records to and from plain data: a JSON tree that refers to a list of arrays.

A record is stored under a name from RECORDS and its field names, so modules can move freely. To
rename or remove a field, raise the format version and add a migration in storage.py.
"""

import dataclasses
import math
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from ridgestats.core.factorise.penalty import Penalty
from ridgestats.core.factorise.refinement import Solution
from ridgestats.core.factorise.routes import Factorisation
from ridgestats.core.factorise.spectrum import Directions, Spectrum
from ridgestats.core.inference.sandwich import Meat
from ridgestats.core.linear.trace import TraceValues
from ridgestats.core.rows.blocks import Block
from ridgestats.core.rows.moments import ColumnStats
from ridgestats.core.tuning.choice import Choice
from ridgestats.design.blueprint import Blueprint
from ridgestats.design.coding import Product
from ridgestats.design.data.table import Tally
from ridgestats.design.evaluate.expression import Expression
from ridgestats.errors import RidgeError
from ridgestats.results.fit import Fit, Model


@dataclasses.dataclass(frozen=True)
class Withheld:
    """Stands for the cross-products of a fit that was saved without them."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise RidgeError(
            "This needs the cross-products of the training rows, which the file leaves out: it was "
            "saved with covariance=False, or they would have given a row away (such as the only "
            "row of a level). Save with covariance=True, or use pickle."
        )


RECORDS: dict[str, type] = {
    "fit": Fit,
    "model": Model,
    "tally": Tally,
    "blueprint": Blueprint,
    "product": Product,
    "expression": Expression,
    "factorisation": Factorisation,
    "penalty": Penalty,
    "column stats": ColumnStats,
    "spectrum": Spectrum,
    "directions": Directions,
    "withheld": Withheld,
    "solution": Solution,
    "choice": Choice,
    "meat": Meat,
    "trace": TraceValues,
    "block": Block,
}
_NAMES = {kind: name for name, kind in RECORDS.items()}


def encode(value: Any, arrays: list[Any]) -> Any:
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
        arrays.append(value)
        return {"array": len(arrays) - 1}
    if isinstance(value, csr_array):
        return {"sparse": each([value.data, value.indices, value.indptr, list(value.shape)])}
    if isinstance(value, pd.Timestamp):
        return {"timestamp": value.isoformat()}
    if type(value) in _NAMES:
        fields = {f.name: encode(getattr(value, f.name), arrays) for f in dataclasses.fields(value)}
        return {"record": [_NAMES[type(value)], fields]}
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
        return RECORDS[name](**{field: decode(part, arrays) for field, part in fields.items()})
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
