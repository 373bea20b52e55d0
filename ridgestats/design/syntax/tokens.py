"""Split a formula into tokens, so that nothing later reaches inside a name or a string."""

import ast
import re
from dataclasses import dataclass

from ridgestats.design import limits
from ridgestats.errors import RidgeError

# Any character beyond ASCII may be part of a name, as the brackets and unit of 面積（㎡） are.
_IN_WORD = r"(?:[\w.]|[^\x00-\x7f\s])"
_TOKEN = re.compile(
    rf"""(?P<string>[rRuU]?(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'))
    |(?P<quoted>`[^`]*`)
    |(?P<number>(?>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)(?!{_IN_WORD}))
    |(?P<word>{_IN_WORD}+)
    |(?P<symbol>\*\*|//|<=|>=|==|!=|<<|>>|\S)""",
    re.VERBOSE,
)
OPENING, CLOSING = ("(", "[", "{"), (")", "]", "}")


@dataclass(frozen=True, slots=True)
class Token:
    kind: str
    text: str
    start: int

    @property
    def end(self) -> int:
        return self.start + len(self.text)


def tokenize(formula: str) -> list[Token]:
    size = len(formula)
    limits.check(
        size, limits.FORMULA_CHARACTERS, "characters", formula, "Use `.` for many columns."
    )
    tokens, opened = [], []
    for match in _TOKEN.finditer(formula):
        token = Token(match.lastgroup or "", match.group(), match.start())
        tokens.append(token)
        if token.text in OPENING:
            opened.append(token)
            limits.check(len(opened), limits.NESTING, "levels of brackets", formula, "Flatten it.")
        elif token.text in CLOSING:
            if not opened or OPENING.index(opened.pop().text) != CLOSING.index(token.text):
                raise syntax_error("This bracket closes nothing.", formula, token)
        elif token.text in ("'", '"', "`"):
            raise syntax_error("This quote is never closed.", formula, token)
        elif token.text == "#":
            raise syntax_error("Put a name that contains # in backticks.", formula, token)
    if opened:
        raise syntax_error("This bracket is never closed.", formula, opened[-1])
    return tokens


def split_arguments(call: list[Token]) -> list[list[Token]] | None:
    """The tokens of each argument; None if one is empty, or if more follows the call."""
    arguments: list[list[Token]] = [[]]
    depth = 0
    for token in call[2:-1]:
        depth += (token.text in OPENING) - (token.text in CLOSING)
        if depth < 0:
            return None
        if token.text == "," and not depth:
            arguments.append([])
        else:
            arguments[-1].append(token)
    return arguments if all(arguments) else None


def syntax_error(message: str, formula: str, first: Token, last: Token | None = None) -> RidgeError:
    """An error that underlines the tokens in their part of the formula."""
    start, end = first.start, min((last or first).end, first.start + 60)
    left = max(start - 30, 0)
    excerpt = re.sub(r"\s", " ", formula[left : end + 30])
    return RidgeError(f"{message}\n    {excerpt}\n    {' ' * (start - left)}{'^' * (end - start)}")


# In an operand's code, its column i is called `_column{i}`, whatever the name looks like.
def placeholder(position: int) -> str:
    return f"_column{position}"


def is_column(node: ast.AST) -> bool:
    return isinstance(node, ast.Name) and node.id.startswith("_column")
