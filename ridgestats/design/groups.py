"""The groups of the random terms, and the covariances that relate their levels."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import lapack

from ridgestats.arrays import Floats
from ridgestats.design import limits
from ridgestats.design.blueprint import Blueprint
from ridgestats.design.data.dtypes import as_typed, plain_level
from ridgestats.design.data.table import Table
from ridgestats.design.syntax.random import RandomTerm
from ridgestats.errors import RidgeError, counted, listing, shown

# A covariance may miss being symmetric and positive semi-definite by this share of its largest
# entry, as one that was saved to a few figures does.
ROUNDED = 1e-4
# Beyond this much of that entry, what its root leaves of it is round-off.
EXHAUSTED = 1e-12


@dataclass(frozen=True, eq=False)
class Kinship:
    """The matrix is root @ root.T, and its rows are for these `levels`."""

    name: str
    levels: list[Any]
    root: Floats


def read_kinship(name: str, scope: Mapping[str, Any]) -> Kinship:
    frame = scope.get(name)
    if not isinstance(frame, pd.DataFrame):
        raise RidgeError(
            f"cov={name} must name a DataFrame whose index and columns are the levels, as "
            f"pd.DataFrame({name}, levels, levels) is; got {shown(frame)}."
        )
    limits.check(len(frame), limits.SHORTER_SIDE, "levels", f"cov={name}", "Keep those needed.")
    rows, columns = (pd.Index(map(_text, axis)) for axis in frame.axes)
    if not (rows.is_unique and len(rows) == len(columns) and rows.isin(columns).all()):
        raise RidgeError(
            f"cov={name} must have each level once in its index, {listing(rows, 3)}, and once in "
            f"its columns, {listing(columns, 3)}. From a file, read it with index_col=0."
        )
    if any(kind.kind not in "biuf" for kind in frame.dtypes) or not np.isfinite(frame).all(
        axis=None
    ):
        raise RidgeError(f"cov={name} must hold finite numbers, with no gaps.")
    matrix = frame.to_numpy(float)[:, columns.get_indexer(rows)]
    size = np.abs(matrix).max(initial=0)
    if np.abs(matrix - matrix.T).max(initial=0) > ROUNDED * size:
        raise RidgeError(f"cov={name} is not symmetric. Fill in both of its triangles.")
    return Kinship(name, frame.index.tolist(), _root(name, (matrix + matrix.T) / 2, size))


def _root(name: str, matrix: Floats, size: float) -> Floats:
    """A pivoted Cholesky factor is many times quicker than the eigenvalues, where it serves."""
    lower, pivots, rank, _ = lapack.dpstrf(matrix, EXHAUSTED * size, lower=True)
    root, rest = np.tril(lower[:, :rank])[np.argsort(pivots)], pivots[rank:] - 1
    missed = matrix[np.ix_(rest, rest)] - root[rest] @ root[rest].T
    if rank and np.abs(missed).max(initial=0) <= EXHAUSTED**0.75 * size:
        return np.asarray(root)
    values, vectors = np.linalg.eigh(matrix)
    if not size or values[0] < -ROUNDED * size * len(values) ** 0.5:
        raise RidgeError(
            f"cov={name} is not positive semi-definite, or is 0: its least eigenvalue is "
            f"{values.min(initial=0):.3g}. Give a covariance and not distances, and save it with "
            "more decimals."
        )
    kept = values > EXHAUSTED * size
    return np.asarray(vectors[:, kept] * np.sqrt(values[kept]))


def _text(level: Any) -> str:
    """A file's header is text, where its first column and the data may be numbers."""
    return str(plain_level(as_typed(level)))


def with_groups(
    blueprint: Blueprint, terms: list[RandomTerm], kinships: Mapping[str, Kinship], table: Table
) -> Blueprint:
    """With these random terms, whose groups are those in the `table`, or in their kinship."""
    levels = {label: _levels(blueprint.levels[label], own) for label, own in kinships.items()}
    blueprint, found = replace(blueprint, levels=blueprint.levels | levels), []
    for term in terms:
        if any(blueprint.widths.get(label) != 1 for label in term.slopes):
            raise RidgeError(
                f"The slope of {term.label} must be one number. For a factor f, write (1 | g:f)."
            )
        cells = np.unique(blueprint.cells_of(table, list(term.factors)))
        if len(cells) < 2:
            raise RidgeError(f"{term.label} has only one group in the rows used. Leave it out.")
        if kinships.keys() & {*term.factors}:
            if len(term.factors) > 1:
                raise RidgeError(f"In {term.label}, a factor with cov= cannot be crossed.")
            cells = np.arange(len(levels[term.factors[0]]))
        found.append(replace(term, cells=cells))
    return replace(blueprint, random=found)


def _levels(seen: list[Any], kinship: Kinship) -> list[Any]:
    """The kinship's, of the data's type."""
    texts, own = list(map(_text, kinship.levels)), {_text(level): level for level in seen}
    if lacking := [own[text] for text in own.keys() - {*texts}]:
        raise RidgeError(
            f"cov={kinship.name} lacks {counted(len(lacking), 'level')} of the data: "
            f"{listing(sorted(lacking, key=str))}. Add those, or leave out their rows."
        )
    if isinstance(seen[0], str):
        return list(texts)
    numbers = pd.to_numeric(pd.Series(texts), errors="coerce").tolist()
    return [
        own.get(text, text if np.isnan(number) else number)
        for text, number in zip(texts, numbers, strict=True)
    ]
