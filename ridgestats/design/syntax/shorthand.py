"""What a formula may hold beyond patsy's algebra: selectors, lme4's bars, and common slips.

A selector, such as `starts_with("x_")`, stands for the columns whose names it picks. A bar, as in
`(1 | g)`, makes a random term, in the notation of Bates, Mächler, Bolker and Walker (2015).
"""

import ast
import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ridgestats.arrays import Ints
from ridgestats.design.syntax.atoms import (
    CLOSING,
    OPENING,
    Atom,
    Token,
    is_column,
    placeholder,
    syntax_error,
    tokenize,
)
from ridgestats.errors import RidgeError, listing, warn

# The functions that pick columns by their names.
SELECTORS = ("starts_with", "matches")
# What pandas, polars, Arrow and Dask call an index that was saved with a file.
_ROW_NUMBERS = ("Unnamed: 0", "Unnamed: 0.1", "", "__index_level_0__", "__null_dask_index__")
# What R and reset_index() call one. Only the values show whether it is one.
PERHAPS_ROW_NUMBERS = ("rownames", "X", "...1", "V1", "index", "level_0")

# Beside any of these, a bar in brackets means "or".
_LOGICAL_OPERATORS = frozenset("< <= > >= == != & !".split())
# The calls that can make groups.
_GROUPING_CALLS = frozenset("gr C factor as.factor Q cut".split())
# A round bracket after one of these holds terms. After anything else it holds a call's arguments.
_BEFORE_TERMS = frozenset("~ + - * : / (".split())
# R applies these after it has added terms, whereas patsy applies them within one operand.
_LOOSER_THAN_PLUS_IN_R = frozenset("< <= > >= == != & |".split())
# The operators that combine terms.
_TERM_OPERATORS = frozenset("+ - * / : ^ **".split())


def is_selector(tokens: list[Token]) -> bool:
    """Whether an operand is a call of a selector, with one text in quotes.

    With any other argument, such as a column, it is a call of the user's own function.
    """
    if len(tokens) != 4:
        return False
    function, opening, argument, closing = tokens
    is_call = function.text in SELECTORS and opening.text == "(" and closing.text == ")"
    return is_call and argument.kind == "string"


def selected(tokens: list[Token], formula: str, names: Collection[str]) -> list[str]:
    """The names that a selector picks. It is refused if it picks none."""
    function, _, argument, closing = tokens
    text = argument.text.lstrip("rRuU")[1:-1]
    if argument.text[0] not in "rR":
        text = text.replace("\\\\", "\\")  # A backslash may be single, or doubled as R has it.
    pattern = text if function.text == "matches" else f"^{re.escape(text)}"
    try:
        regex = re.compile(pattern)
    except re.error as error:
        message = f"This is not a regular expression: {error}."
        raise syntax_error(message, formula, argument) from None
    picked = list(filter(regex.search, names))
    if not picked:
        message = f"This picks none of {listing(names)}. Case matters."
        raise syntax_error(message, formula, function, closing)
    return picked


def expanded(text: Any, names: Collection[str]) -> list[Any]:
    """The names that `text` picks if it is a selector, and otherwise `text` alone."""
    call_starts = tuple(f"{selector}(" for selector in SELECTORS)
    if isinstance(text, str) and text.lstrip().startswith(call_starts) and text not in names:
        tokens = tokenize(text)
        if is_selector(tokens):
            return selected(tokens, text, names)
    return [text]


@dataclass(frozen=True, eq=False)
class RandomTerm:
    """A random coefficient for each group, where a group is a combination of factors' levels.

    The parser gives one for each term before the bar. The design makes one for each of its columns.
    """

    label: str
    # The operands whose product the coefficient multiplies. A random intercept has none.
    slopes: tuple[str, ...]
    # The operands whose levels make the groups.
    factors: tuple[str, ...]
    # The label of all the terms of these groups that one bracket makes, such as (x | g).
    bracket: str
    # Whether it is correlated with the others of its bracket.
    is_correlated: bool
    # The name of its column, as a fixed coefficient's would be.
    name: str = ""
    # The parts of the `Product` that has its column, and the place of that column in it.
    parts: tuple[tuple[str, Any], ...] = ()
    column: int = 0
    # The codes of the combinations that a fit knows, rising.
    cells: Ints = field(default_factory=lambda: np.arange(0))
    # How many of those have no rows, and are known only through a kinship.
    unobserved: int = 0

    @property
    def grouping(self) -> str:
        """What stands after its bar."""
        before = f"(0 + {self.name} | " if self.slopes else "(1 | "
        return self.label.removeprefix(before).removesuffix(")")

    @property
    def group_count(self) -> int:
        """The number of groups that have rows."""
        return len(self.cells) - self.unobserved

    @property
    def size(self) -> int:
        """The number of its columns: one for each cell, and a last for any other combination."""
        return len(self.cells) + 1


def random_label(slopes: Sequence[Sequence[str]], group: Sequence[str], bar: str = "|") -> str:
    """The usual spelling of a bracket. An empty one of the `slopes` is the intercept."""
    written = [":".join(slope) for slope in slopes if slope]
    if all(slopes):
        written.insert(0, "0")
    return f"({' + '.join(written) or 1} {bar} {':'.join(group)})"


def bar_in(tokens: Sequence[Token], opening: int) -> int | None:
    """The place of the bar, if the bracket at `opening` holds a random term and not an "or"."""
    places = list(_outside_inner_brackets(tokens, opening))
    texts = [tokens[at].text for at in places]
    if "|" not in texts:
        return None
    bar = texts.index("|")
    groups = texts[bar + 1 :]
    is_double_bar = groups[:1] == ["|"]
    first_two = "".join(token.text for token in tokens[opening + 1 : opening + 3])
    if is_double_bar or first_two in ("0+", "1+", "-1", "1|"):
        return places[bar]
    # An "or" has a comparison, or a test such as is.na(x) where the groups would stand.
    calls = [name for name, after in itertools.pairwise(["", *groups]) if after == "("]
    has_test = not _GROUPING_CALLS.issuperset(calls)
    if _LOGICAL_OPERATORS.intersection(texts) or "|" in groups or has_test:
        return None
    return places[bar]


def _outside_inner_brackets(tokens: Sequence[Token], opening: int) -> Iterator[int]:
    """The places of the tokens within this bracket. Of an inner bracket, only its opening."""
    depth = 0
    for at in range(opening + 1, len(tokens)):
        if depth == 0:
            if tokens[at].text in CLOSING:
                return
            yield at
        depth += tokens[at].depth_change


def has_random_terms(formula: object) -> bool:
    """Whether a formula has a random term, judged from its text without the data."""
    if not isinstance(formula, str) or "|" not in formula:
        return False
    tokens = tokenize(formula)
    # For each bracket that is open, whether it is part of an expression, as a call's is.
    in_expression: list[bool] = []
    for at, token in enumerate(tokens):
        if token.text in OPENING:
            holds_terms = token.text == "(" and (at == 0 or tokens[at - 1].text in _BEFORE_TERMS)
            in_expression.append(not holds_terms)
            if not any(in_expression) and bar_in(tokens, at) is not None:
                return True
        elif token.text in CLOSING:
            in_expression.pop()
    return False


def grouping(label: str, atom: Atom | None) -> tuple[Atom, str | None]:
    """An operand after a bar as a factor, whatever its type; and the name of any covariance.

    The `atom` is None for a bare column. A covariance is written as in `gr(g, cov=K)`.
    """
    if atom is None:
        return Atom(f"gr({label})", f"_stratum({placeholder(0)})", (label,)), None
    call = ast.parse(atom.code, mode="eval").body
    if not isinstance(call, ast.Call) or ast.unparse(call.func) != "gr":
        return Atom(f"gr({label})", f"_stratum({atom.code})", atom.variables), None
    options = {keyword.arg: keyword.value for keyword in call.keywords}
    covariance = options.pop("cov", None)
    if len(call.args) != 1 or options or not isinstance(covariance, ast.Name | None):
        raise RidgeError(f"In {label}, write gr(group, cov=K), where K is the name of a DataFrame.")
    code = f"_stratum({ast.unparse(call.args[0])})"
    if covariance is None:
        return Atom(label, code, atom.variables), None
    if is_column(covariance):
        # A column has that name too, so it was read as the atom's last variable.
        return Atom(label, code, atom.variables[:-1]), atom.variables[-1]
    return Atom(label, code, atom.variables), covariance.id


def check_row_numbers(terms: Collection[object], named: Collection[str]) -> None:
    """Refuse saved row numbers among the terms, unless the formula has `named` them.

    In a sorted file they would predict the outcome.
    """
    for name in _ROW_NUMBERS:
        if name in terms and name not in named:
            raise row_numbers_error(name)


def row_numbers_error(name: str) -> RidgeError:
    """The error for a column of row numbers that `.` brings in."""
    return RidgeError(
        f"`.` includes {name!r}, which is probably a saved row number. Drop the column, as pandas' "
        f"index_col=0 does, or write '. - `{name}`'. To keep it, write '. + `{name}`'."
    )


def warn_of_ranges(terms: list[tuple[str, ...]], columns: Collection[str]) -> None:
    """Warn of a product such as `x_001:x_100` that was probably meant as a range of columns.

    It was, if nothing else uses those two columns or the like-named ones between them.
    """
    pairs = [term for term in terms if len(term) == 2 and _stem(term[0]) == _stem(term[1])]
    if not pairs:
        return
    uses = Counter(itertools.chain.from_iterable(terms))
    names = list(columns)
    for pair in pairs:
        if not all(name in columns and uses[name] == 1 for name in pair):
            continue
        first, last = sorted(map(names.index, pair))
        between = names[first + 1 : last]
        stem = _stem(pair[0])
        if between and all(_stem(name) == stem and not uses[name] for name in between):
            warn(
                f"In a formula `:` is a product, not a range: {':'.join(pair)} is one column. "
                "For a set of columns, write starts_with('...') or matches('...')."
            )


def _stem(name: str) -> str:
    """A name with its numbers blanked out, which a numbered run of columns shares."""
    return re.sub(r"[\d.]+", "#", name)


def warn_of_loose_comparison(tokens: list[Token], start: int, end: int, written: str) -> None:
    """Warn of a comparison beside other terms, as in `x + z > 0`, which R would read otherwise.

    `tokens[start:end]` is the operand, here `z > 0`, and `written` is its text.
    """
    operand = tokens[start:end]
    depths = itertools.accumulate(token.depth_change for token in operand)
    is_loose = any(
        token.text in _LOOSER_THAN_PLUS_IN_R and depth == 0
        for token, depth in zip(operand, depths, strict=True)
    )
    neighbours = {tokens[start - 1].text, tokens[end].text}
    if is_loose and neighbours & _TERM_OPERATORS:
        warn(
            f"{written} is fitted as a term of its own, as in patsy; R would include the terms "
            "beside it in the comparison. Write I(...) around what is meant."
        )
