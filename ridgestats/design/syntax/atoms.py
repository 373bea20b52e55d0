"""One operand of a formula, such as `x` or `log(GNP.deflator + 1)`, as a label and Python code."""

import ast
import keyword
import re
import tokenize
from collections.abc import Collection
from dataclasses import dataclass

from patsy.tokens import pretty_untokenize

from ridgestats.design.syntax.precedence import in_r_order
from ridgestats.design.syntax.tokens import CLOSING, Token, placeholder, syntax_error
from ridgestats.errors import near_match

_FROM_R = {"^": "**", "as.factor": "factor", "as.numeric": "_as_numeric", "is.na": "_is_na"}
# What to write for R's operators that Python lacks, by their spelling without spaces.
_IN_PYTHON = {
    "%in%": "x.isin([...])",
    "%/%": "//",
    "%%": "%",
    "&&": "&",
    "||": "|",
    "!": "~ inside I(...) before a truth value, or x == 0 of a number",
}
_PYTHON_KINDS = {"string": tokenize.STRING, "number": tokenize.NUMBER, "symbol": tokenize.OP}


@dataclass(frozen=True)
class Atom:
    """In `code`, each of `variables` is called by its `placeholder`."""

    label: str
    code: str
    variables: tuple[str, ...]


def read_atom(tokens: list[Token], formula: str, columns: Collection[str]) -> Atom | str:
    """The atom, or simply the name if the tokens are a column's."""
    written = formula[tokens[0].start : tokens[-1].end]
    if len(tokens) == 1 and _unquoted(tokens[0]) in columns:
        return _unquoted(tokens[0])
    code, variables = _translate(tokens, columns)
    try:
        code = in_r_order(code)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        if written in columns:
            return written
        message = f"This cannot be read. {_advice(tokens, written, columns)}"
        raise syntax_error(message, formula, tokens[0], tokens[-1]) from None
    if written in columns and not variables:
        return written
    return Atom(_label(tokens, written), code, tuple(variables))


def _advice(tokens: list[Token], written: str, columns: Collection[str]) -> str:
    bare = "".join(token.text for token in tokens if token.kind != "string" and token.text != "!=")
    for in_r, in_python in _IN_PYTHON.items():
        if in_r in bare:
            return f"For R's {in_r}, write {in_python}."
    if re.search(r"[(,=]\d+:\d+[,)]", bare):
        return "R's a:b is range(a, b + 1), as in lag(x, range(0, 5))."
    match = near_match(written, columns)
    return f"Did you mean `{match}`?" if match else "Put a name with spaces in `backticks`."


def _unquoted(token: Token) -> str:
    return token.text[1:-1] if token.kind == "quoted" else token.text


def _label(tokens: list[Token], written: str) -> str:
    """patsy's spacing, so that names agree with statsmodels'; as written where patsy has none."""
    if any(token.text == "^" or token.kind == "quoted" for token in tokens):
        return written
    typed = [(_PYTHON_KINDS.get(token.kind, tokenize.NAME), token.text) for token in tokens]
    # An attribute after a bracket is one word here, but takes no space before it.
    spaced = [
        (tokenize.OP if text[0] == "." and kind == tokenize.NAME else kind, text)
        for kind, text in typed
    ]
    return str(pretty_untokenize(spaced))


def _translate(tokens: list[Token], columns: Collection[str]) -> tuple[str, list[str]]:
    """Python code, and the columns that it names."""
    parts: list[str] = []
    variables: dict[str, str] = {}
    texts = [token.text for token in tokens] + [""] * 3
    after_operand, at = False, 0
    while at < len(tokens):
        token, name, rest = tokens[at], None, ""
        if token.kind == "quoted":
            name = _unquoted(token)
        elif (
            texts[at : at + 2] == ["Q", "("] and texts[at + 3] == ")" and _is_string(tokens[at + 2])
        ):
            name, at = ast.literal_eval(texts[at + 2]), at + 3
        elif token.kind == "word" and not after_operand and texts[at + 1] != "=":
            name, rest = _column_in(token.text, texts[at + 1] == "(", columns)
        if token.kind == "word" and texts[at + 1] == "=":
            parts.append(token.text.replace(".", "_"))  # An argument of R's, such as na.rm.
        elif name is None:
            parts.append(_FROM_R.get(token.text, token.text))
        else:
            parts.append(variables.setdefault(name, placeholder(len(variables))) + rest)
        operator = token.kind == "symbol" or (name is None and keyword.iskeyword(token.text))
        after_operand = token.text in (*CLOSING, "True", "False", "None") or not operator
        at += 1
    return " ".join(parts), list(variables)


def _is_string(token: Token) -> bool:
    try:
        return token.kind == "string" and isinstance(ast.literal_eval(token.text), str)
    except (SyntaxError, ValueError):
        return False


def _column_in(word: str, called: bool, columns: Collection[str]) -> tuple[str | None, str]:
    """The longest column name that starts a dotted word, and the attributes that follow it."""
    pieces = word.split(".")
    for count in range(len(pieces) - called, 0, -1):
        name = ".".join(pieces[:count])
        if name in columns and not (name == "np" and count < len(pieces)):
            return name, word[len(name) :]
    # These would be lost to Python's syntax, or silently normalised, so must be missing columns.
    root = pieces[0]
    if not called and (not root.isascii() or (root[:1].isdigit() and not _is_literal(word))):
        return word, ""
    return None, ""


def _is_literal(word: str) -> bool:
    try:
        ast.literal_eval(word)
    except (SyntaxError, ValueError):
        return False
    return True
