"""The groups of the random terms, and any covariance that relates them.

Such a covariance is a kinship, which a formula names as in `(1 | gr(id, cov=K))`. It has often been
through a file, so its entries may be rounded, and its labels may not be spelt as the data's are.
"""

import itertools
import math
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg, sparse
from scipy.linalg import lapack
from scipy.sparse import csr_array

from ridgestats.arrays import Floats, Ints, row_squares
from ridgestats.design import limits
from ridgestats.design.blueprint import Blueprint
from ridgestats.design.coding import INTERCEPT, Coder, ordered_terms, sparse_product
from ridgestats.design.data.dtypes import as_typed, plain_level
from ridgestats.design.data.table import Table
from ridgestats.design.syntax.shorthand import RandomTerm
from ridgestats.errors import RidgeError, counted, listing, shown

# A covariance may miss being symmetric and positive semi-definite by this share of its largest
# entry, as one that was saved to a few figures does.
ROUNDED = 1e-4
# A pivot or an eigenvalue that is below this share of that entry is round-off.
EXHAUSTED = 1e-12
# Its negative eigenvalues may sum to this share of its trace, as when pairs have their own markers.
MOST_NEGATIVE = 0.1


@dataclass(frozen=True, eq=False)
class Kinship:
    """A covariance between the levels of a random term's factor."""

    # What the formula calls the matrix.
    name: str
    # The label of each of its rows.
    levels: list[Any]
    # (levels, rank). The matrix is root @ root.T.
    root: Floats
    # Whether the levels are just pandas' row numbers.
    is_unlabelled: bool = False
    # Its least eigenvalue, if that was negative beyond rounding, and so was set to 0.
    clipped: float = 0.0

    def levels_like(self, data_levels: list[Any]) -> list[Any]:
        """The kinship's levels, spelt as the data's are. It must have each of those, just once."""
        if self.is_unlabelled and "0" not in map(_loose_text, data_levels):
            raise RidgeError(
                f"cov={self.name} has no labels but pandas' own, from 0, and no id is 0, so its "
                "rows may be out of step. Label it with the ids of its rows, as "
                f"pd.DataFrame({self.name}.to_numpy(), ids, ids) does. Its header may have them."
            )
        match_exactly = set(map(_text, data_levels)) <= set(map(_text, self.levels))
        key_of = _text if match_exactly else _loose_text
        keys = [key_of(level) for level in self.levels]
        in_data = {key_of(level): level for level in data_levels}
        lacking = [in_data[key] for key in in_data.keys() - set(keys)]
        if lacking:
            raise RidgeError(
                f"cov={self.name} lacks {counted(len(lacking), 'level')} of the data: "
                f"{listing(sorted(lacking, key=str))}. Its own are {listing(self.levels, 3)}. "
                "Spell them alike, add those, or leave out their rows."
            )
        if len(in_data) < len(data_levels) or len(set(keys)) < len(keys):
            raise RidgeError(
                f"Some ids differ only in their form, so cov={self.name} cannot tell them apart. "
                "Spell each one way, here and in the data."
            )
        # A level that the data lack is given their type, since new rows may have it.
        retyped = [_text(level) for level in self.levels]
        if not isinstance(data_levels[0], str):
            retyped = _as_numbers(retyped)
        return [in_data.get(key, level) for key, level in zip(keys, retyped, strict=True)]


def with_groups(
    blueprint: Blueprint,
    terms: list[RandomTerm],
    kinships: Mapping[str, Kinship],
    table: Table,
    coder_with: Callable[[bool], Coder],
) -> Blueprint:
    """The blueprint with these random terms, whose groups are the `table`'s or their kinship's.

    `coder_with` makes a coder of terms, given whether they have an intercept beside them.
    """
    levels = dict(blueprint.levels)
    for label, kinship in kinships.items():
        levels[label] = kinship.levels_like(blueprint.levels[label])
    blueprint = replace(blueprint, levels=levels)
    intercepts = {term.factors for term in terms if not term.slopes}
    random = []
    for _, of_bracket in itertools.groupby(terms, lambda term: term.bracket):
        members = list(of_bracket)
        first = members[0]
        # Beside an intercept of the same groups, a truth value is a slope of 0 or 1.
        are_truths = all(_is_truth(blueprint, label) for term in members for label in term.slopes)
        coder = coder_with(not first.slopes or (are_truths and first.factors in intercepts))
        cells, unobserved = _cells(first, blueprint, kinships, table)
        columns = _by_column(members, coder, blueprint.levels)
        random += [replace(term, cells=cells, unobserved=unobserved) for term in columns]
    _check_distinct(random)
    return replace(blueprint, random=random)


def _by_column(
    members: list[RandomTerm], coder: Coder, factors: Collection[str]
) -> list[RandomTerm]:
    """A term for each column of one bracket's terms, which are coded as a formula's own are."""
    first = members[0]
    slopes = ordered_terms([term.slopes for term in members if term.slopes], factors)
    coded = [(slope, subterm) for slope in slopes for subterm in coder.reference(slope)]
    count = sum(coder.width(slope, subterm) for slope, subterm in coded) + (not first.slopes)
    most = limits.CORRELATED_EFFECTS if first.is_correlated else limits.UNCORRELATED_EFFECTS
    remedy = "Use fewer. For a factor f of many levels, write (1 | g/f)."
    limits.check(count, most, "coefficients for each group", first.bracket, remedy)

    label_of = {term.slopes: term.label for term in members}
    columns = [] if first.slopes else [replace(first, name=INTERCEPT)]
    for slope, subterm in coded:
        product, names = coder.product(slope, subterm, start=0)
        for column, name in enumerate(names):
            label = label_of[slope].replace(f"0 + {':'.join(slope)}", f"0 + {name}", 1)
            term = replace(first, label=label, slopes=slope, name=name)
            columns.append(replace(term, parts=product.parts, column=column))
    return columns


def _check_distinct(terms: list[RandomTerm]) -> None:
    """Refuse a coefficient that two brackets both give to the same groups."""
    bracket_of: dict[str, str] = {}
    for term in terms:
        other = bracket_of.setdefault(term.label, term.bracket)
        if other != term.bracket:
            raise RidgeError(
                f"{other} and {term.bracket} both have {term.label}, so its variance cannot be "
                "split between them. Keep it in one, as in (x | g) + (0 + z | g)."
            )


def _cells(
    term: RandomTerm, blueprint: Blueprint, kinships: Mapping[str, Kinship], table: Table
) -> tuple[Ints, int]:
    """The codes of a term's groups, and how many of them only its kinship knows."""
    observed = np.unique(blueprint.cells_of(table, list(term.factors)))
    if len(observed) < 2:
        raise RidgeError(f"{term.bracket} has only one group in the rows used. Leave it out.")
    related = [at for at, label in enumerate(term.factors) if label in kinships]
    if not related:
        return observed, 0
    if len(related) > 1:
        raise RidgeError(f"In {term.bracket}, only one of the factors can have cov=.")
    # Every level of the kinship goes with each combination of the other factors that has rows.
    _, others = _split_cells(observed, term, blueprint, related[0])
    counts = [len(blueprint.levels[label]) for label in term.factors]
    steps = np.arange(counts[related[0]]) * math.prod(counts[related[0] + 1 :])
    cells = np.sort(np.add.outer(np.unique(others), steps), axis=None)
    return cells, len(cells) - len(observed)


def _split_cells(cells: Ints, term: RandomTerm, blueprint: Blueprint, at: int) -> tuple[Ints, Ints]:
    """Each cell's level of the term's factor `at` this place, and its code if that level were 0."""
    counts = [len(blueprint.levels[label]) for label in term.factors]
    step = math.prod(counts[at + 1 :])
    levels = cells // step % counts[at]
    return levels, cells - levels * step


def root_of_groups(
    term: RandomTerm, blueprint: Blueprint, kinships: Mapping[str, Kinship]
) -> tuple[Any, int]:
    """A root of the relative covariance of a term's effects, and its copies of a kinship.

    Each combination of the other factors has an unrelated copy. Without a kinship the root is None.
    """
    at = next((at for at, label in enumerate(term.factors) if label in kinships), None)
    if at is None:
        return None, 1
    root = kinships[term.factors[at]].root
    # A group that the fit lacks is unrelated to the rest, and has their mean variance.
    unrelated_sd = np.sqrt(row_squares(root).mean())
    if len(term.factors) == 1:
        return linalg.block_diag(root, unrelated_sd), 1
    remedy = "Keep only the levels of its kinship that are needed."
    limits.check(
        len(term.cells) * root.shape[1], limits.KINSHIP_CELLS, "cells", term.bracket, remedy
    )
    levels, others = _split_cells(term.cells, term, blueprint, at)
    distinct, copy_of = np.unique(others, return_inverse=True)
    in_copy = csr_array(sparse.identity(len(distinct)))[copy_of]
    crossed = sparse_product([csr_array(root)[levels], in_copy])
    return csr_array(sparse.block_diag([crossed, [[unrelated_sd]]])), len(distinct)


def _is_truth(blueprint: Blueprint, label: str) -> bool:
    """Whether an operand's levels are False and True."""
    levels = blueprint.levels.get(label, [])
    return len(levels) == 2 and all(isinstance(level, bool) for level in levels)


def read_kinship(name: str, scope: Mapping[str, Any]) -> Kinship:
    """The kinship in the caller's DataFrame of this `name`, which must be a covariance."""
    frame = scope.get(name)
    if not isinstance(frame, pd.DataFrame):
        raise RidgeError(
            f"cov={name} must name a DataFrame whose index and columns are the levels, as "
            f"pd.DataFrame({name}, levels, levels) is; got {shown(frame)}."
        )
    _check_square(name, frame)
    limits.check(len(frame), limits.SHORTER_SIDE, "levels", f"cov={name}", "Keep those needed.")
    if frame.index.has_duplicates:
        repeated = listing(frame.index[frame.index.duplicated()], 3)
        raise RidgeError(f"cov={name} has more than one row for {repeated}. Keep one.")
    matrix = _finite_numbers(name, frame)
    matrix = matrix[:, _column_order(name, frame, matrix)]
    if not _is_symmetric(matrix):
        if np.triu(matrix, 1).any() and np.tril(matrix, -1).any():
            advice = "Check that each row has the label of its own column."
        else:
            advice = "Fill in both of its triangles."
        raise RidgeError(f"cov={name} is not symmetric. {advice}")
    root, clipped = _root(name, (matrix + matrix.T) / 2)
    return Kinship(name, frame.index.tolist(), root, _is_unlabelled(frame), clipped)


def _is_unlabelled(frame: pd.DataFrame) -> bool:
    """Whether a frame's index is just pandas' row numbers."""
    return bool(frame.index.equals(pd.RangeIndex(len(frame))))


def _check_square(name: str, frame: pd.DataFrame) -> None:
    """Refuse a frame that is not square, with a guess from its shape at how it was misread."""
    rows, columns = frame.shape
    if rows == columns:
        return
    is_unlabelled = _is_unlabelled(frame)
    index_columns = 0 if is_unlabelled else frame.index.nlevels
    advice = "Give it a row and a column for each level."
    if columns + index_columns == 3 and rows > 3:
        advice = (
            "For a long table of pairs, pivot it: table.pivot(index=first, columns=second, "
            "values=value). If it has each pair once, follow with K.combine_first(K.T)."
        )
    elif columns == rows + 1 and is_unlabelled:
        advice = "If its labels are its first column, read it with index_col=0."
    elif columns - rows in (1, 2):
        advice = "If its file has no header, read it with header=None and index_col=0."
    elif columns < 2:
        advice = "Its file may have another separator: read it with sep=."
    raise RidgeError(
        f"cov={name} has {counted(rows, 'row')} and {counted(columns, 'column')}. {advice}"
    )


def _finite_numbers(name: str, frame: pd.DataFrame) -> Floats:
    """A frame's entries as floats. Text and gaps are refused."""
    text_columns = [column for column, dtype in frame.dtypes.items() if dtype.kind not in "biuf"]
    if text_columns:
        raise RidgeError(
            f"cov={name} must hold numbers, but its column {listing(text_columns, 3)} has text. "
            "Check the file's header=, decimal= and na_values=."
        )
    matrix = frame.to_numpy(float, na_value=np.nan)
    gaps = np.argwhere(~np.isfinite(matrix))
    if len(gaps):
        row = frame.index.tolist()[gaps[0, 0]]
        column = frame.columns.tolist()[gaps[0, 1]]
        raise RidgeError(
            f"cov={name} has {counted(len(gaps), 'gap')}, the first in row {shown(row)} and column "
            f"{shown(column)}. Give a finite number for each pair, in both triangles."
        )
    return np.asarray(matrix)


def _column_order(name: str, frame: pd.DataFrame, matrix: Floats) -> Ints:
    """The place of the column that has each row's level, by ever looser spellings of the labels."""
    in_order = np.arange(len(frame))
    rows = frame.index.tolist()
    columns = frame.columns.tolist()
    # Columns that are only numbered, by pandas or R, stand in the order of the rows.
    numbers = [str(column).removeprefix("V") for column in columns]
    is_numbered = any(numbers == list(map(str, in_order + first)) for first in (0, 1, 2))
    for key_of in (_text, _loose_text, _as_r_name):
        column_keys = pd.Index(map(key_of, columns))
        if not column_keys.is_unique:
            continue
        order = column_keys.get_indexer([key_of(row) for row in rows])
        if sorted(order) != in_order.tolist():
            continue
        # Such numbers may match the rows' ids by chance, which would spoil the symmetry.
        if not is_numbered or _is_symmetric(matrix[:, order]):
            return np.asarray(order)
    if is_numbered:
        return in_order
    raise _unmatched_labels_error(name, frame)


def _unmatched_labels_error(name: str, frame: pd.DataFrame) -> RidgeError:
    """The error for a frame whose rows and columns are not of the same levels."""
    rows = frame.index.tolist()
    columns = frame.columns.tolist()
    if _is_unlabelled(frame):
        return RidgeError(
            f"cov={name} has labels on its columns, {listing(columns, 3)}, but none on its rows. "
            f"If they are in one order, write {name}.index = {name}.columns."
        )
    row_keys = set(map(_loose_text, rows))
    column_keys = set(map(_loose_text, columns))
    only_rows = [row for row in rows if _loose_text(row) not in column_keys]
    only_columns = [column for column in columns if _loose_text(column) not in row_keys]
    return RidgeError(
        f"cov={name} must have each level in its index and in its columns. Only the index has "
        f"{listing(only_rows, 3) or 'none'}, and only the columns have "
        f"{listing(only_columns, 3) or 'none'}. Spell them alike."
    )


def _is_symmetric(matrix: Floats) -> bool:
    """Whether a matrix is symmetric but for rounding."""
    asymmetry = np.abs(matrix - matrix.T).max(initial=0)
    return bool(asymmetry <= ROUNDED * np.abs(matrix).max(initial=0))


def _root(name: str, matrix: Floats) -> tuple[Floats, float]:
    """A root of a covariance, and its least eigenvalue if that was negative beyond rounding, or 0.

    A pivoted Cholesky factor is many times quicker than the eigenvalues, so it is tried first.
    """
    largest = np.abs(matrix).max(initial=0)
    lower, pivots, rank, _ = lapack.dpstrf(matrix, EXHAUSTED * largest, lower=True)
    root = np.tril(lower[:, :rank])[np.argsort(pivots)]
    # It serves if it also accounts for the rows at which it stopped. LAPACK counts those from 1.
    rest = pivots[rank:] - 1
    missed = matrix[np.ix_(rest, rest)] - root[rest] @ root[rest].T
    if rank and np.abs(missed).max(initial=0) <= EXHAUSTED**0.75 * largest:
        return np.asarray(root), 0.0

    values, vectors = np.linalg.eigh(matrix)
    negative_part = -values.clip(max=0).sum()
    if not largest or negative_part > MOST_NEGATIVE * np.trace(matrix):
        raise RidgeError(
            f"cov={name} is not positive semi-definite, or is 0: its least eigenvalue is "
            f"{values.min(initial=0):.3g}. Give a covariance, and not distances."
        )
    is_positive = values > EXHAUSTED * largest
    is_rounding = values[0] >= -ROUNDED * largest * len(values) ** 0.5
    clipped = 0.0 if is_rounding else values[0]
    return np.asarray(vectors[:, is_positive] * np.sqrt(values[is_positive])), clipped


def _text(level: Any) -> str:
    """A level as text. A file's header is text, though its first column may be read as numbers."""
    return str(plain_level(as_typed(level)))


def _loose_text(level: Any) -> str:
    """One text for all the forms that reading a file can give a label, such as 007, 7 and 7.0."""
    text = _text(level).strip()
    whole_number = re.fullmatch(r"0*(\d+)(\.0*)?", text)
    return whole_number[1] if whole_number else text


def _as_r_name(level: Any) -> str:
    """One text for a label and R's header for it, which has X before a digit and . for a symbol."""
    without_x = re.sub(r"^X(?=\d)", "", _loose_text(level))
    return _loose_text(re.sub(r"\W", ".", without_x))


def _as_numbers(texts: list[str]) -> list[Any]:
    """Each text as a number, if it reads as one."""
    numbers = pd.to_numeric(pd.Series(texts), errors="coerce").tolist()
    pairs = zip(texts, numbers, strict=True)
    return [text if np.isnan(number) else number for text, number in pairs]
