"""patsy's coding of terms as columns, with factors kept sparse; and its linear hypotheses.

A factor in a term is coded fully, with a column for every level, or is reduced by a contrast to one
column fewer. patsy writes each term as a sum of subterms, each with its own choice for each factor,
so that the term adds just what the earlier ones do not span. In `a + a:b`, the term `a:b` has `a`
full and `b` reduced. That is the reference coding. Full coding gives every level a column instead,
so that a penalty treats the levels alike.
"""

import functools
import itertools
import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import patsy
from patsy import PatsyError, Treatment
from patsy.contrasts import code_contrast_matrix
from patsy.desc import Term as PatsyTerm
from patsy.redundancy import pick_contrasts_for_term
from scipy import sparse

from ridgestats.arrays import Floats
from ridgestats.design import limits
from ridgestats.design.syntax.formula import Term
from ridgestats.errors import RidgeError, listing

# The name of the intercept's term and of its column, as patsy has it.
INTERCEPT = "Intercept"
# Whether each factor of a subterm is coded with a column for every level.
Subterm = dict[str, bool]
# The matrix that codes a factor, (levels, columns), and the suffix of each column's name.
_Coding = tuple[sparse.csr_array, list[str]]


@dataclass(frozen=True, eq=False)
class Factor:
    """An operand that has levels."""

    levels: list[Any]
    # The contrast that the formula wrote for it, or None for the default, treatment coding.
    contrast: Any


@dataclass(frozen=True, eq=False)
class Product:
    """A run of the design's columns: all the products of one column from each of its parts."""

    # The place of its first column in the design.
    start: int
    # Each operand's label, with the matrix that codes its levels if it is a factor.
    # The first part varies fastest.
    parts: tuple[tuple[str, sparse.csr_array | None], ...]

    @property
    def labels(self) -> list[str]:
        """The labels of its operands."""
        return [label for label, _ in self.parts]


def ordered_terms(terms: list[Term], factors: Collection[str]) -> list[Term]:
    """The terms in patsy's order.

    They are grouped by their numeric operands, with those that have none first. Within a group,
    terms of fewer operands come first.
    """
    groups: dict[frozenset[str], list[Term]] = {frozenset(): []}
    for term in terms:
        numeric = frozenset(term).difference(factors)
        groups.setdefault(numeric, []).append(term)
    return [term for group in groups.values() for term in sorted(group, key=len)]


class Coder:
    """Codes terms in patsy's order, remembering which margins earlier ones have covered.

    `widths` has the number of columns of each numeric operand, and `headers` any names for them.
    """

    def __init__(
        self,
        factors: Mapping[str, Factor],
        widths: Mapping[str, int],
        headers: Mapping[str, Sequence[str]],
        intercept: bool,
    ) -> None:
        self._factors = factors
        self._widths = widths
        self._headers = headers
        # patsy's record of the subterms that are spanned, for each set of numeric operands.
        self._covered: dict[frozenset[str], set[Any]] = {frozenset(): set()}
        self._codings: dict[tuple[str, bool], _Coding] = {}
        if intercept:
            pick_contrasts_for_term(PatsyTerm([]), (), self._covered[frozenset()])

    def reference(self, term: Term) -> list[Subterm]:
        """The subterms of a term under patsy's own coding. They then count as covered."""
        numeric = frozenset(term).difference(self._factors)
        factor_count = len(term) - len(numeric)
        name = ":".join(term)
        limits.check(factor_count, limits.FACTORS_PER_TERM, "crossed factors", name, "Cross fewer.")
        covered = self._covered.setdefault(numeric, set())
        return list(pick_contrasts_for_term(PatsyTerm(term), numeric, covered))

    def full(self, term: Term, reference: list[Subterm]) -> list[Subterm] | None:
        """The subterms under full coding, or None if the term has no factor to recode.

        Only the factors without a written contrast are recoded. There is usually one subterm.
        """
        factors = [label for label in term if label in self._factors]
        written = [label for label in factors if self._factors[label].contrast is not None]
        if len(written) == len(factors):
            return None
        if not all(self._can_be_full(label) for label in written):
            # A contrast given as a matrix cannot take in the margins, so patsy's subterms stay.
            return [
                {label: is_full or label not in written for label, is_full in subterm.items()}
                for subterm in reference
            ]
        merged = dict.fromkeys(factors, True)
        for label in written:
            # It stays reduced only if every one of patsy's subterms has it so.
            merged[label] = any(subterm.get(label, True) for subterm in reference)
        return [merged]

    def width(self, term: Term, subterm: Subterm) -> int:
        """The number of a subterm's columns."""
        width = 1
        for label in term:
            if label in subterm:
                width *= self._factor_width(label, subterm[label])
            else:
                width *= self._widths.get(label, 1)
        return width

    def nonzeros(self, term: Term, subterm: Subterm, sparse_nonzeros: Mapping[str, int]) -> int:
        """At most how many values a row holds in a subterm, given those of the sparse operands."""
        per_row = dict(sparse_nonzeros)
        for label, is_full in subterm.items():
            matrix, _ = self._coding(label, is_full)
            per_row[label] = int(np.diff(matrix.indptr).max())
        return math.prod(int(per_row.get(label, self._widths.get(label, 1))) for label in term)

    def product(self, term: Term, subterm: Subterm, start: int) -> tuple[Product, list[str]]:
        """The product that makes a subterm's columns from `start` on, and those columns' names."""
        parts: list[tuple[str, sparse.csr_array | None]] = []
        names_by_part = []
        for label in term:
            if label in subterm:
                matrix, suffixes = self._coding(label, subterm[label])
                parts.append((label, matrix))
                names_by_part.append([label + suffix for suffix in suffixes])
            elif label not in self._factors:
                parts.append((label, None))
                names_by_part.append(self._numeric_names(label))
        # itertools varies the last part fastest, and a product the first.
        backwards = itertools.product(*reversed(names_by_part))
        names = [":".join(reversed(combination)) for combination in backwards]
        return Product(start, tuple(parts)), names

    def _numeric_names(self, label: str) -> list[str]:
        """The names of a numeric operand's columns."""
        headers = self._headers.get(label, range(self._widths[label]))
        if len(headers) > 1:
            return [f"{label}[{header}]" for header in headers]
        return [label]

    def _can_be_full(self, label: str) -> bool:
        """Whether a factor's contrast can give as many columns as it has levels."""
        return self._factor_width(label, is_full=True) >= len(self._factors[label].levels)

    def _factor_width(self, label: str, is_full: bool) -> int:
        """The number of columns that code a factor."""
        factor = self._factors[label]
        if factor.contrast is None:
            return len(factor.levels) if is_full else len(factor.levels) - 1
        _, suffixes = self._coding(label, is_full)
        return len(suffixes)

    def _coding(self, label: str, is_full: bool) -> _Coding:
        """A factor's full or reduced coding, which is made once."""
        if (label, is_full) not in self._codings:
            factor = self._factors[label]
            if factor.contrast is None:
                coding = _treatment_coding(factor.levels, is_full)
            else:
                coding = _written_coding(label, factor, is_full)
            self._codings[label, is_full] = coding
        return self._codings[label, is_full]


def level_name(level: Any) -> str:
    """A level as patsy writes it in a column's name."""
    return level if isinstance(level, str) else repr(level)


def _treatment_coding(levels: list[Any], is_full: bool) -> _Coding:
    """patsy's Treatment coding, made without its dense identity matrix."""
    names = [level_name(level) for level in levels]
    row_starts = np.arange(len(levels) + 1)
    if is_full:
        suffixes = [f"[{name}]" for name in names]
    else:
        # The first level is the reference, and its row is empty.
        suffixes = [f"[T.{name}]" for name in names[1:]]
        row_starts = (row_starts - 1).clip(0)
    width = len(suffixes)
    columns = np.arange(width, dtype=np.int32)
    entries = (np.ones(width), columns, row_starts.astype(np.int32))
    return sparse.csr_array(entries, shape=(len(levels), width)), suffixes


def _written_coding(label: str, factor: Factor, is_full: bool) -> _Coding:
    """The coding of a factor by the contrast that the formula wrote for it."""
    levels = factor.levels
    if isinstance(factor.contrast, str | int | float):
        raise RidgeError(
            f"In {label}, the second argument must be a contrast. For a reference level, write "
            f"Treatment({factor.contrast!r})."
        )
    remedy = "Leave out the contrast."
    limits.check(len(levels), limits.CONTRAST_LEVELS, "levels under a contrast", label, remedy)
    try:
        coded = code_contrast_matrix(is_full, levels, factor.contrast, default=Treatment)
        matrix = sparse.csr_array(np.asarray(coded.matrix, dtype=float))
    except (PatsyError, AttributeError, IndexError, TypeError, ValueError) as error:
        raise RidgeError(f"The contrast in {label} cannot be used: {error}") from None
    if matrix.shape[0] != len(levels) or not np.isfinite(matrix.data).all():
        raise RidgeError(
            f"The contrast in {label} needs a finite row for each of {len(levels)} levels."
        )
    return matrix, list(coded.column_suffixes)


def dense_product(parts: list[Floats]) -> Floats:
    """The Kronecker product, row by row, of dense matrices. The first varies fastest."""

    def crossed(fast: Floats, slow: Floats) -> Floats:
        products = np.multiply(slow[:, :, None], fast[:, None, :], dtype=float)
        return np.reshape(products, (len(fast), -1))

    return functools.reduce(crossed, parts)


def sparse_product(parts: list[sparse.csr_array]) -> sparse.csr_array:
    """The Kronecker product, row by row, of sparse matrices. The first varies fastest."""
    return functools.reduce(_row_products, parts)


def _row_products(fast: sparse.csr_array, slow: sparse.csr_array) -> sparse.csr_array:
    """In each row, every stored entry of `fast` times every stored entry of `slow`."""
    fast_counts = np.diff(fast.indptr)
    counts = fast_counts * np.diff(slow.indptr)
    indptr = np.append(0, np.cumsum(counts))
    # For each entry of the result: its row, and where its two factors are stored.
    row = np.repeat(np.arange(len(counts)), counts)
    in_slow, in_fast = np.divmod(np.arange(len(row)) - indptr[row], fast_counts[row])
    in_fast = in_fast + fast.indptr[row]
    in_slow = in_slow + slow.indptr[row]
    columns = slow.indices[in_slow] * fast.shape[1] + fast.indices[in_fast]
    entries = fast.data[in_fast] * slow.data[in_slow]
    shape = (len(counts), fast.shape[1] * slow.shape[1])
    return sparse.csr_array((entries, columns, indptr), shape=shape)


def read_hypotheses(hypotheses: Any, names: list[str]) -> tuple[Floats, Floats]:
    """R, (k, p), and q, (k,), of hypotheses R b = q on the coefficients of these `names`.

    The hypotheses are text such as "x1 = x2", or anything else that patsy reads as constraints.
    """
    texts = [hypotheses] if isinstance(hypotheses, str) else hypotheses
    if not isinstance(texts, list) or not all(isinstance(text, str) for text in texts):
        return _read_by_patsy(hypotheses, names, names)
    # patsy tries every name that it is given at each token, which is slow for thousands. So it is
    # given only those that occur in the text; or the first, since it needs one.
    unspaced = "".join(texts).replace(" ", "")
    places = [at for at, name in enumerate(names) if name.replace(" ", "") in unspaced] or [0]
    mentioned = [names[at] for at in places]
    # It would read the start of a name such as "2:x" as a number.
    aliases = {name: f"_{name}" for name in mentioned if re.match(r"[-+.\d][^:]*:", name)}
    texts = [_aliased(_respaced(text, mentioned), aliases) for text in texts]
    offered = [aliases.get(name, name) for name in mentioned]
    multipliers, values = _read_by_patsy(texts, offered, names)
    matrix = np.zeros((len(multipliers), len(names)))
    matrix[:, places] = multipliers
    return matrix, values


def _read_by_patsy(hypotheses: Any, offered: list[str], names: list[str]) -> tuple[Floats, Floats]:
    """R and q, with a column of R for each `offered` name. An error lists all the `names`."""
    try:
        constraint = patsy.DesignInfo(offered).linear_constraint(hypotheses)
        matrix = np.asarray(constraint.coefs, dtype=float)
        values = np.asarray(constraint.constants, dtype=float)
    except (PatsyError, IndexError, TypeError, ValueError) as error:
        raise RidgeError(
            f"The hypothesis cannot be read: {error}\nWrite it as 'x1 = x2', or give a row of "
            f"{len(names)} numbers, for the coefficients {listing(names)}."
        ) from None
    return matrix, values[:, 0]


def _respaced(text: str, names: list[str]) -> str:
    """The text with each call spaced as its coefficient's name is."""
    for name in names:
        if "(" in name and name not in text:
            any_spacing = r"\s*".join(map(re.escape, name.replace(" ", "")))
            text = re.sub(any_spacing, name.replace("\\", r"\\"), text)
    return text


def _aliased(text: str, names: Collection[str]) -> str:
    """The text with an underscore before each of these names."""
    if not names:
        return text
    longest_first = sorted(names, key=len, reverse=True)
    any_name = "|".join(map(re.escape, longest_first))
    return re.sub(rf"(?<![\w.:])({any_name})", r"_\1", text)
