"""What fitting learnt about the formula, and its replay on any rows.

A term is a product of operands, each known by its label: a column's name, or an expression's text.
`unseen` says what to do with a level that the fit never saw: "raise" refuses it, and "average"
gives it the pooled prediction if its factor has one.
"""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array

from ridgestats.arrays import Floats, Ints, Mask, Piece
from ridgestats.design.coding import Product, dense_product, sparse_product
from ridgestats.design.data import dtypes
from ridgestats.design.data.frames import Frame
from ridgestats.design.data.table import Request, Table, gaps_of, not_a_number_error
from ridgestats.design.evaluate.expression import Expression, Form, Functions
from ridgestats.design.evaluate.replay import (
    check_functions,
    check_new_rows,
    check_replayable,
    near_misses,
)
from ridgestats.design.evaluate.values import Coded, interpret, value_of
from ridgestats.design.syntax.shorthand import RandomTerm
from ridgestats.errors import RidgeError, counted, listing
from ridgestats.notes import announce

# A dense or sparse matrix of some of the design's columns, and their places in the design.
_Placed = tuple[Any, Ints]


class UnseenLevelError(RidgeError):
    """New rows have a level that the fit never saw. The arguments are that fact, and what to do."""

    def __str__(self) -> str:
        return "; ".join(self.args)


@dataclass(frozen=True, eq=False)
class Columns:
    """The design's columns on one table's rows."""

    # The dense columns, in pieces so that the data's own need not be copied.
    pieces: tuple[Piece, ...]
    # The place in the design of each column of the `pieces`.
    dense_at: Ints
    # The sparse columns, if there are any.
    sparse: sparse.csr_array | None
    # The place in the design of each of those.
    sparse_at: Ints
    # The sum of the formula's offsets, if it has any.
    offset: Floats | None
    # The columns of the random terms, if there are any. They are no part of the design.
    random: csr_array | None


@dataclass(frozen=True, eq=False)
class Blueprint:
    """All that is needed to make a fit's columns and response from any rows.

    The design has three kinds of column: the intercept, `plain` columns that are taken from the
    data as they stand, and `products` of operands. In `y ~ x + log(z) + g:x`, x is plain, log(z) is
    a product of one operand, and g:x is a product of two.

    To replay it, `read_new` reads a table from a frame, and `build` makes that table's columns.
    """

    # The formula as the user wrote it.
    formula: str
    # The label of the left side, or None if the formula has none.
    response: str | None
    # The classes of a response that is labels, in the order of their codes.
    response_levels: list[Any] | None
    # Whether the first column, and the first term, is an intercept.
    intercept: bool
    # The name of each column, and so of each coefficient.
    names: list[str]
    # The name of each term.
    terms: list[str]
    # For each column, the place of its term in `terms`.
    term_of: Ints
    # The columns of the data that are design columns as they stand.
    plain: list[str]
    # The place in the design of each of those.
    plain_at: Ints
    # How all the other columns are made.
    products: list[Product]
    # The labels of the offsets.
    offsets: list[str]
    # By label, each operand that is not just a column of the data, with what it has learnt.
    expressions: dict[str, Expression]
    # By label, the levels of each operand that is a factor, in the order of their codes.
    levels: dict[str, list[Any]]
    # By label, the number of columns of each other operand.
    widths: dict[str, int]
    # What each variable held when it was fitted: "numbers", "text" or "dates".
    kinds: dict[str, str]
    # The factors for which an unseen level has a pooled prediction.
    averaged: list[str]
    # The caller's own functions that the expressions call, by name.
    functions: Functions = field(default_factory=dict)
    # The names of the columns within each matrix that was given as a table.
    headers: dict[str, list[str]] = field(default_factory=dict)
    # The name of each response, if the left side has several.
    responses: list[str] = field(default_factory=list)
    # The place among those of the one that this fit is of, or None for them all.
    response_at: int | None = None
    # The labels of a survival model's strata, which may be none; None in any other model.
    # A survival model's response is a time, a status and perhaps a start.
    strata: list[str] | None = None
    # The categories of a response that is a Categorical.
    response_form: Form | None = None
    # The random terms, whose columns are kept apart from the design's.
    random: list[RandomTerm] = field(default_factory=list)

    @property
    def classes(self) -> list[Any]:
        """The `response_levels` as the data had them."""
        return [dtypes.original_level(level) for level in self.response_levels or ()]

    @property
    def response_name(self) -> str:
        """The label of the left side, or the name of this fit's response among several."""
        return str(self.response) if self.response_at is None else self.responses[self.response_at]

    @property
    def has_trials(self) -> bool:
        """Whether the response is successes and failures, and is read as a proportion."""
        is_pair = self.widths.get(self.response or "") == 2
        return is_pair and not self.responses and self.strata is None

    @property
    def has_starts(self) -> bool:
        """Whether the response is of survival, with a time at which each row starts."""
        return self.strata is not None and self.widths[str(self.response)] == 3

    @cached_property
    def column_terms(self) -> list[str]:
        """The name of each column's term."""
        return [self.terms[at] for at in self.term_of.tolist()]

    @cached_property
    def fillings(self) -> dict[str, tuple[Any, int]]:
        """For each variable that is imputed, the value and the number of gaps that it filled.

        Variables that are imputed within a lag are included.
        """
        fillings: dict[str, tuple[Any, int]] = {}
        for expression in self.expressions.values():
            for part in (*expression.derived.values(), expression):
                fillings |= part.fillings
        return fillings

    @cached_property
    def smooths(self) -> set[str]:
        """The labels of the operands that are calls of `s()`."""
        return {label for label, expression in self.expressions.items() if expression.is_smooth}

    @cached_property
    def of_smooth(self) -> Mask:
        """Whether each column's term has an `s()`."""
        starts = [
            product.start
            for product in self.products
            if not self.smooths.isdisjoint(product.labels)
        ]
        return np.isin(self.term_of, self.term_of[starts])

    @cached_property
    def of_factor(self) -> Mask:
        """Whether each column's term has a factor."""
        starts = [
            product.start
            for product in self.products
            if any(coding is not None for _, coding in product.parts)
        ]
        return np.isin(self.term_of, self.term_of[starts])

    # Reading new data.

    def read_new(self, frame: Frame, weights: str | None = None, response: bool = False) -> Table:
        """The rows of new data that have every input, with the `response` too if it is wanted."""
        table = self.request(weights, response).read(frame)
        replayed = self.replayed(response)
        check_new_rows(replayed, table, self.functions)
        announce(near_misses(replayed, table))
        return table

    def request(self, weights: str | None = None, response: bool = False) -> Request:
        """What to read of new data. It refuses a formula that would not mean the same there."""
        replayed = self.replayed(response)
        check_replayable(replayed)
        check_functions(replayed, self.functions)
        variables, optional = variables_of(self._operands(response), self.expressions)
        return Request(
            self.plain, variables, optional, weights, "drop", kinds=self.kinds, headers=self.headers
        )

    def replayed(self, response: bool) -> list[Expression]:
        """The expressions that are evaluated on new rows, with or without the response's."""
        labels = dict.fromkeys(self._operands(response))
        return [self.expressions[label] for label in labels if label in self.expressions]

    def _operands(self, with_response: bool) -> list[str]:
        """The labels of all the operands but the plain columns, with repeats."""
        labels = [label for product in self.products for label in product.labels]
        labels += self.offsets
        labels += self.strata or []
        labels += [label for term in self.random for label in term.slopes + term.factors]
        if with_response and self.response:
            labels.append(self.response)
        return labels

    # Making the columns.

    def build(self, table: Table, unseen: str = "raise") -> Columns:
        """The design, the offset and the random terms' columns, on a table's rows."""
        placed = self._placed_columns(table, unseen)
        dense, dense_at = _unzipped([part for part in placed if not sparse.issparse(part[0])])
        sparse_pieces, sparse_at = _unzipped([part for part in placed if sparse.issparse(part[0])])
        sparse_columns = None
        if len(sparse_pieces) > 1:
            sparse_columns = _side_by_side(sparse_pieces)
        elif sparse_pieces:
            sparse_columns = sparse_pieces[0]
        elif np.any(np.diff(dense_at) < 0):
            dense = _in_order(dense, dense_at)
            dense_at = np.sort(dense_at)

        offsets = [self.floats(table, label)[:, 0] for label in self.offsets]
        offset = np.sum(offsets, axis=0) if offsets else None
        random_pieces = [self._random_columns(table, term, unseen) for term in self.random]
        random = _side_by_side(random_pieces) if random_pieces else None
        return Columns(tuple(dense), dense_at, sparse_columns, sparse_at, offset, random)

    def _placed_columns(self, table: Table, unseen: str) -> list[_Placed]:
        """The intercept, the plain columns and the products, each with its places in the design."""
        placed: list[_Placed] = []
        if self.intercept:
            placed.append((np.broadcast_to(1.0, (len(table), 1)), np.arange(1)))
        ends = np.cumsum([piece.shape[1] for piece in table.plain], dtype=int)
        placed += zip(table.plain, np.split(self.plain_at, ends), strict=False)
        for product in self.products:
            columns = self.product(table, product, unseen)
            placed.append((columns, product.start + np.arange(columns.shape[1])))
        return placed

    def product(self, table: Table, product: Product, unseen: str = "raise") -> Any:
        """The columns of one product on a table's rows. They are sparse if any of its parts is."""
        parts = []
        for label, coding in product.parts:
            if coding is None:
                parts.append(self._numbers(table, label))
            else:
                parts.append(self._factor_columns(table, label, coding, unseen))
        if any(sparse.issparse(part) for part in parts):
            return sparse_product([csr_array(part, dtype=float) for part in parts])
        return dense_product(parts)

    def _factor_columns(
        self, table: Table, label: str, coding: csr_array, unseen: str
    ) -> csr_array:
        """The row of the `coding` for each row's level. An unseen level takes their mean."""
        codes = self._codes(table, label, self._level_codes[label], unseen)
        if np.any(codes < 0):
            # The mean goes last, where the code -1 picks it.
            average = csr_array(coding.mean(axis=0).reshape(1, -1))
            coding = csr_array(sparse.vstack([coding, average], format="csr"))
        return coding[codes]

    def _random_columns(self, table: Table, term: RandomTerm, unseen: str) -> csr_array:
        """A column for each of a random term's groups, and a last one for any new group."""
        cells = self.cells_of(table, list(term.factors), unseen)
        places = np.searchsorted(term.cells, cells).clip(max=len(term.cells) - 1)
        is_new = term.cells[places] != cells
        if is_new.any() and unseen != "average":
            names = self.cell_names(term.factors, np.unique(cells[is_new]))
            fact = f"{term.label} has the group {listing(names)}, which the fit never saw"
            raise UnseenLevelError(fact, "the option unseen='average' gives it an effect of 0.")
        # Each row has one entry, even if that is 0: its value, in its group's column.
        entries = np.ones(len(table))
        if term.parts:
            values = self.product(table, Product(0, term.parts), unseen)[:, [term.column]]
            column = values.toarray() if sparse.issparse(values) else values
            entries = column[:, 0].astype(float)
        columns = np.where(is_new, len(term.cells), places)
        row_starts = np.arange(len(table) + 1)
        return csr_array((entries, columns, row_starts), shape=(len(table), term.size))

    # The response.

    def response_of(self, table: Table) -> Floats:
        """The response on a table's rows: (m,), or (m, k) for several responses or survival.

        Classes are given by their codes, and successes and failures as a proportion.
        """
        if self.response is None:
            return np.zeros(len(table))
        if self.response_levels is not None:
            class_codes = _numbered(self.response_levels)
            return self._codes(table, self.response, class_codes, "raise").astype(float)
        values = self.floats(table, self.response)
        if self.has_trials:
            return np.asarray(values[:, 0] / values.sum(axis=1))
        if self.response_at is None and values.shape[1] > 1:
            return values
        return values[:, self.response_at or 0]

    def responses_with_gaps(self, table: Table) -> Floats:
        """Several responses, (m, k), on rows that may lack some of them. Those are NaN."""
        label = str(self.response)
        expression = self.expressions.get(label)
        variables = expression.variables if expression else [label]
        is_complete = ~np.any([gaps_of(table.columns[name]) for name in variables], axis=0)
        if is_complete.any():
            # This refuses a bad value, which would otherwise pass for a gap.
            self.floats(table.take(np.flatnonzero(is_complete)), label)
        if expression:
            value = expression.evaluate(table.columns, self.functions)
        else:
            value = table.columns.get(label)
        values = csr_array(value).toarray() if sparse.issparse(value) else np.array(value, float)
        values = values.reshape(len(table), -1)
        if np.isinf(values).any():
            raise not_a_number_error(label, table.index[np.isinf(values).any(axis=1)])
        return values

    # One operand's values.

    def value(self, table: Table, label: str) -> Any:
        """An operand on a table's rows: a matrix of numbers, or `Coded` levels."""
        return value_of(label, self.expressions.get(label), table, self.functions)

    def floats(self, table: Table, label: str) -> Floats:
        """A numeric operand on a table's rows, as a dense matrix of floats."""
        value = self._numbers(table, label)
        return np.asarray(value.toarray() if sparse.issparse(value) else value, dtype=float)

    def _numbers(self, table: Table, label: str) -> Any:
        """A numeric operand as a matrix of any numeric type, which may be sparse."""
        value = self.value(table, label)
        if isinstance(value, Coded):
            levels = list(value.levels.seen)
            if not all(isinstance(level, int | float) for level in levels):
                dtypes.check_not_numbers_or_dates(label, levels)
                raise RidgeError(f"{label} must be numeric, but holds {listing(levels, 3)}.")
            value = np.array(levels, dtype=float)[value.codes, None]
        if value.shape[1] != self.widths[label]:
            raise RidgeError(
                f"{label} has {value.shape[1]} columns here, but had {self.widths[label]}."
            )
        return value

    # The levels of factors. A cell is a combination of the levels of several.

    def has_unseen_level(self, table: Table) -> bool:
        """Whether some row takes the pooled prediction for a level that the fit never saw.

        A random term's groups do not count, since its variance says how far a new one may lie.
        """
        grouping = {label for term in self.random for label in term.factors}
        fixed = [label for label in self.averaged if label not in grouping]
        return bool(self.unseen_rows(table, fixed).any())

    def unseen_rows(self, table: Table, factors: Sequence[str]) -> Mask:
        """Whether each row has an unseen level of any of these factors."""
        is_unseen = np.full(len(table), False)
        for label in factors:
            is_unseen |= self.cells_of(table, [label], "average") < 0
        return is_unseen

    def cells_of(self, table: Table, factors: list[str], unseen: str = "raise") -> Ints:
        """One code for each combination of the levels of these factors; -1 if a level is unseen."""
        cells = np.zeros(len(table), dtype=np.int64)
        for label in factors:
            codes = self._codes(table, label, self._level_codes[label], unseen)
            is_unseen = (cells < 0) | (codes < 0)
            cells = np.where(is_unseen, -1, cells * len(self.levels[label]) + codes)
        return cells

    def cell_names(self, factors: Sequence[str], codes: Ints) -> list[Any]:
        """The level that each code stands for; or for several factors, their levels as one text."""
        codes_by_factor = np.unravel_index(codes, [len(self.levels[label]) for label in factors])
        levels_by_factor = []
        for label, factor_codes in zip(factors, codes_by_factor, strict=True):
            levels = [self.levels[label][code] for code in factor_codes.tolist()]
            levels_by_factor.append([dtypes.original_level(level) for level in levels])
        if len(factors) == 1:
            return levels_by_factor[0]
        return [":".join(map(str, cell)) for cell in zip(*levels_by_factor, strict=True)]

    def strata_of(self, table: Table) -> dict[str, Ints]:
        """The rows' codes under the role "strata", if the model has any."""
        return {"strata": self.cells_of(table, self.strata)} if self.strata else {}

    @cached_property
    def _level_codes(self) -> dict[str, dict[Any, int]]:
        """For each factor, the code of each of its levels."""
        return {label: _numbered(levels) for label, levels in self.levels.items()}

    def _codes(self, table: Table, label: str, level_codes: dict[Any, int], unseen: str) -> Ints:
        """The code of each row's level of a factor; -1 for an unseen one that may be pooled."""
        value = self.value(table, label)
        if not isinstance(value, Coded):
            value = interpret(label, _AsLevels(value[:, 0]), table.index, whole=True)
        assert isinstance(value, Coded)
        codes = value.recoded(level_codes)
        may_pool = unseen == "average" and label in self.averaged
        if np.any(codes < 0) and not may_pool:
            raise self._unseen_level_error(label, value, codes < 0, list(level_codes))
        return codes

    def _unseen_level_error(
        self, label: str, value: Coded, is_unseen: Mask, known_levels: list[Any]
    ) -> UnseenLevelError:
        """The error that names a factor's unseen levels, with the remedy that suits its role."""
        levels = list(value.levels.seen)
        new_levels = [levels[code] for code in np.unique(value.codes[is_unseen])]
        remedy = "Recode or drop those rows."
        if label in self.averaged:
            remedy = "The option unseen='average' gives such rows the pooled prediction."
        elif label in (self.strata or ()):
            remedy = "Each stratum has a baseline of its own, so a new one has no curve."
        elif label != self.response:
            remedy += " unseen='average' can pool only a penalised factor under coding='full'."
        # The factor of a random term has the label gr(g), where the user wrote g.
        name = re.sub(r"^gr\(([^,]*)\)$", r"\1", label)
        rows = counted(int(np.sum(is_unseen)), "row")
        return UnseenLevelError(
            f"{name} has the level {listing(new_levels)}, which the fit never saw",
            f"it is in {rows}, and the fit knows {listing(known_levels)}. {remedy}",
        )


def variables_of(
    labels: list[str], expressions: dict[str, Expression]
) -> tuple[list[str], frozenset[str]]:
    """The columns that these operands read, and those of them that may have missing values."""
    is_required: dict[str, bool] = {}
    for label in labels:
        expression = expressions.get(label)
        variables = expression.variables if expression else [label]
        filled = expression.optional if expression else set()
        for name in variables:
            is_required[name] = is_required.get(name, False) or name not in filled
    optional = frozenset(name for name in is_required if not is_required[name])
    return list(is_required), optional


@dataclass(frozen=True)
class _AsLevels:
    """Numbers in a box like that of patsy's `C()`, so that `interpret` takes them for levels."""

    data: Floats
    contrast: None = None
    levels: None = None


def _numbered(levels: list[Any]) -> dict[Any, int]:
    """The code of each level, which is its place in the list."""
    return {level: code for code, level in enumerate(levels)}


def _unzipped(placed: list[_Placed]) -> tuple[list[Any], Ints]:
    """The matrices in one list, and the places of all their columns in one array."""
    matrices = [matrix for matrix, _ in placed]
    places = [at for _, at in placed]
    return matrices, np.concatenate([np.arange(0), *places])


def _side_by_side(matrices: list[Any]) -> csr_array:
    return csr_array(sparse.hstack(matrices, format="csr"))


def _in_order(pieces: list[Any], places: Ints) -> list[Piece]:
    """The pieces, cut where need be, so that their columns run in the design's order."""
    # Each run of neighbouring columns, with the place of its first.
    runs: list[tuple[int, Piece]] = []
    first = 0
    for piece in pieces:
        piece_places = places[first : first + piece.shape[1]]
        jumps = np.flatnonzero(np.diff(piece_places) != 1) + 1
        if len(jumps):
            for start, stop in itertools.pairwise([0, *jumps, len(piece_places)]):
                runs.append((piece_places[start], piece[:, start:stop]))
        else:
            runs.append((piece_places[0], piece))
        first += piece.shape[1]
    runs.sort(key=lambda run: run[0])
    return [piece for _, piece in runs]
