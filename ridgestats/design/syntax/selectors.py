"""`starts_with("x_")` and `matches(regex)`, which stand for the names that they pick."""

import re
from collections.abc import Collection
from typing import Any

from ridgestats.design.syntax.tokens import Token, syntax_error, tokenize
from ridgestats.errors import listing

SELECTORS = ("starts_with", "matches")


def is_selector(tokens: list[Token]) -> bool:
    """With any other argument, such as a column, it is a call of the user's own function."""
    texts = [token.text for token in tokens]
    is_call = len(tokens) == 4 and texts[0] in SELECTORS and texts[1::2] == ["(", ")"]
    return is_call and tokens[2].kind == "string"


def selected(tokens: list[Token], formula: str, names: Collection[str]) -> list[str]:
    quoted = tokens[2].text
    text = quoted.lstrip("rRuU")[1:-1]
    if quoted[0] not in "rR":
        text = text.replace("\\\\", "\\")  # A backslash may be single, or doubled as R has it.
    pattern = text if tokens[0].text == "matches" else f"^{re.escape(text)}"
    try:
        found = list(filter(re.compile(pattern).search, names))
    except re.error as error:
        message = f"This is not a regular expression: {error}."
        raise syntax_error(message, formula, tokens[2]) from None
    if not found:
        message = f"This picks none of {listing(names)}. Case matters."
        raise syntax_error(message, formula, tokens[0], tokens[-1])
    return found


def expanded(text: Any, names: Collection[str]) -> list[Any]:
    """The names that `text` picks if it is a selector, and otherwise itself."""
    is_call = isinstance(text, str) and text.lstrip().startswith(tuple(f"{x}(" for x in SELECTORS))
    tokens = tokenize(text) if is_call and text not in names else []
    return selected(tokens, text, names) if is_selector(tokens) else [text]
