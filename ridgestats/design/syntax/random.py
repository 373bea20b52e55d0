"""Read lme4's bars: `(1 | g)`, `(x || a/b)` and `(1 | gr(g, cov=K))`."""

import ast
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from ridgestats.arrays import Ints
from ridgestats.design.syntax.atoms import Atom
from ridgestats.design.syntax.tokens import (
    CLOSING,
    OPENING,
    Token,
    is_column,
    placeholder,
    tokenize,
)
from ridgestats.errors import RidgeError

_COMPARISONS = frozenset("< <= > >= == != & !".split())
# The calls that can make groups.
_FACTORS = frozenset("gr C factor as.factor Q cut".split())


@dataclass(frozen=True, eq=False)
class RandomTerm:
    """A coefficient of the product of the `slopes`, for each combination of the `factors`' levels.

    `cells` are the codes of the combinations that a fit knows, rising. So many are `unobserved`,
    and known only through a kinship.
    """

    label: str
    slopes: tuple[str, ...]
    factors: tuple[str, ...]
    cells: Ints = field(default_factory=lambda: np.arange(0))
    unobserved: int = 0

    @property
    def group_count(self) -> int:
        return len(self.cells) - self.unobserved

    @property
    def size(self) -> int:
        """Its last column stands for any other combination."""
        return len(self.cells) + 1


def bar_in(tokens: Sequence[Token], opening: int) -> int | None:
    """The place of the bar, if the bracket at `opening` holds a random term and not an "or"."""
    level = list(_outside_brackets(tokens, opening))
    texts = [tokens[at].text for at in level]
    if "|" not in texts:
        return None
    bar = texts.index("|")
    start = "".join(token.text for token in tokens[opening + 1 : opening + 3])
    if texts[bar + 1 : bar + 2] == ["|"] or start in ("0+", "1+", "-1", "1|"):
        return level[bar]
    # An "or" has a comparison, or a test such as is.na(x) where the groups would stand.
    groups = texts[bar + 1 :]
    calls = [name for name, after in itertools.pairwise(["", *groups]) if after == "("]
    is_or = _COMPARISONS.intersection(texts) or "|" in groups or not _FACTORS.issuperset(calls)
    return None if is_or else level[bar]


def _outside_brackets(tokens: Sequence[Token], opening: int) -> Iterator[int]:
    """The places of the tokens within this bracket, less what any inner brackets hold."""
    depth = 0
    for at in range(opening + 1, len(tokens)):
        if not depth and tokens[at].text in CLOSING:
            return
        if not depth:
            yield at
        depth += (tokens[at].text in OPENING) - (tokens[at].text in CLOSING)


def has_random_terms(formula: object) -> bool:
    if not isinstance(formula, str) or "|" not in formula:
        return False
    tokens, calls = tokenize(formula), list[bool]()
    for at, token in enumerate(tokens):
        if token.text in OPENING:
            before = tokens[at - 1].text if at else "~"
            calls.append(token.text != "(" or before not in "~+-*:/(")
            if not any(calls) and bar_in(tokens, at) is not None:
                return True
        elif token.text in CLOSING:
            calls.pop()
    return False


def grouping(label: str, atom: Atom | None) -> tuple[Atom, str | None]:
    """An operand as a factor of its own, whatever its type; and the name of any covariance."""
    if atom is None:
        return Atom(f"gr({label})", f"_stratum({placeholder(0)})", (label,)), None
    call = ast.parse(atom.code, mode="eval").body
    if not isinstance(call, ast.Call) or ast.unparse(call.func) != "gr":
        return Atom(f"gr({label})", f"_stratum({atom.code})", atom.variables), None
    given = {each.arg: each.value for each in call.keywords}
    name = given.get("cov")
    if len(call.args) != 1 or given.keys() - {"cov"} or not isinstance(name, ast.Name | None):
        raise RidgeError(f"In {label}, write gr(group, cov=K), where K is the name of a DataFrame.")
    code, variables = f"_stratum({ast.unparse(call.args[0])})", atom.variables
    if name and is_column(name):
        return Atom(label, code, variables[:-1]), variables[-1]  # A column has that name too.
    return Atom(label, code, variables), name.id if name else None
