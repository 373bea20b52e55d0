"""Warnings and refusals for formulas that are valid, but seldom mean what was intended."""

import itertools
import re
from collections import Counter
from collections.abc import Collection

from ridgestats.design.syntax.tokens import CLOSING, OPENING, Token
from ridgestats.errors import RidgeError, warn

# What pandas, polars, Arrow and Dask call an index that was saved with a file.
_ROW_NUMBERS = ("Unnamed: 0", "Unnamed: 0.1", "", "__index_level_0__", "__null_dask_index__")
# What R and reset_index() call one. Only the values show whether it is one.
PERHAPS_ROW_NUMBERS = ("rownames", "X", "...1", "V1", "index", "level_0")
_LOOSER_THAN_PLUS_IN_R = frozenset("< <= > >= == != & |".split())
_TERM_OPERATORS = frozenset("+ - * / : ^ **".split())


def check_row_numbers(terms: Collection[object], named: Collection[str]) -> None:
    """In a sorted file they would predict the outcome. One that is `named` is meant."""
    for name in _ROW_NUMBERS:
        if name in terms and name not in named:
            raise row_numbers_error(name)


def row_numbers_error(name: str) -> RidgeError:
    return RidgeError(
        f"`.` includes {name!r}, which is probably a saved row number. Drop the column, as pandas' "
        f"index_col=0 does, or write '. - `{name}`'. To keep it, write '. + `{name}`'."
    )


def warn_of_ranges(terms: list[tuple[str, ...]], columns: Collection[str]) -> None:
    """`x_001:x_100`, where nothing else uses those columns or the ones between them."""
    pairs = [term for term in terms if len(term) == 2 and _stem(term[0]) == _stem(term[1])]
    uses = Counter(itertools.chain(*terms)) if pairs else Counter()
    for pair in pairs:
        if all(name in columns and uses[name] == 1 for name in pair):
            names = list(columns)
            first, last = sorted(map(names.index, pair))
            between = names[first + 1 : last]
            if between and all(_stem(n) == _stem(pair[0]) and not uses[n] for n in between):
                warn(
                    f"In a formula `:` is a product, not a range: {':'.join(pair)} is one column. "
                    "For a set of columns, write starts_with('...') or matches('...')."
                )


def _stem(name: str) -> str:
    return re.sub(r"[\d.]+", "#", name)


def warn_of_loose_comparison(tokens: list[Token], start: int, end: int, written: str) -> None:
    """`x + z > 0`, of which `tokens[start:end]` is the operand `z > 0`."""
    operand = tokens[start:end]
    depths = itertools.accumulate((t.text in OPENING) - (t.text in CLOSING) for t in operand)
    loose = any(
        token.text in _LOOSER_THAN_PLUS_IN_R and not depth
        for token, depth in zip(operand, depths, strict=True)
    )
    if loose and _TERM_OPERATORS & {tokens[start - 1].text, tokens[end].text}:
        warn(
            f"{written} is fitted as a term of its own, as in patsy; R would include the terms "
            "beside it in the comparison. Write I(...) around what is meant."
        )
