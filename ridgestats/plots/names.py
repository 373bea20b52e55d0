"""Coefficients' names, made short enough to stand beside a line."""

import re
import textwrap
from collections import Counter
from collections.abc import Mapping, Sequence

from ridgestats.errors import RidgeError, shown
from ridgestats.report.coefficients import chosen_rows

LINE_LENGTH, MOST_LINES = 16, 3
# A call's arguments after its first variable, which may hold brackets of their own.
_INNER = r"\((?:[^()]|\([^()]*\))*\)"
_SETTINGS = re.compile(
    rf"\b(bs|ns|cr|cc|s|poly|C|factor|relevel|cut|lag)\(((?:[^(),]|{_INNER})+),(?:[^()]|{_INNER})*\)"
)
_FACTOR = re.compile(r"\b(?:C|factor|relevel)\(([^(),]+)\)")


def line_labels(names: Sequence[str], given: Mapping[str, str]) -> list[str]:
    """The user's own, or the names without the settings of their calls; on a few short lines."""
    short = [_abridged(name) if len(name) > LINE_LENGTH else name for name in names]
    counts = Counter(short)
    short = [
        brief if counts[brief] == 1 else name for brief, name in zip(short, names, strict=True)
    ]
    whole = [given.get(name, brief) for name, brief in zip(names, short, strict=True)]
    wrapped = list(map(_wrapped, whole))
    counts = Counter(wrapped)
    return [
        label if counts[label] == 1 else textwrap.fill(text, LINE_LENGTH)
        for label, text in zip(wrapped, whole, strict=True)
    ]


def relabelled(labels: Mapping[str, str] | None, names: list[str]) -> dict[str, str]:
    """The label of each coefficient that `labels` names, singly or by its term."""
    if not isinstance(labels, Mapping | None):
        raise RidgeError(f"labels must map coefficients or terms to text; got {shown(labels)}.")
    return chosen_rows(labels, names) if labels else {}


def _abridged(name: str) -> str:
    return _FACTOR.sub(r"\1", _SETTINGS.sub(r"\1(\2)", name)).replace("[T.", "[")


def _wrapped(label: str) -> str:
    label = " ".join(label.split())
    if len(label) <= LINE_LENGTH:
        return label
    # At each interaction, then at a level, and otherwise between words.
    lines: list[str] = []
    for part in re.split(r"(?<=:)(?! )", label):
        pieces = re.split(r"(?=\[)", part, maxsplit=1) if len(part) > LINE_LENGTH else [part]
        lines += pieces if len(pieces) > 1 else _between_words(part)
    lines = [*lines[: MOST_LINES - 1], " ".join(lines[MOST_LINES - 1 :])]
    return "\n".join(_elided(line) for line in lines if line)


def _between_words(text: str) -> list[str]:
    lines = [""]
    for word in re.findall(r"[^ _.]*[ _.]*", text):
        if lines[-1] and len(lines[-1] + word.rstrip()) > LINE_LENGTH:
            lines.append("")
        lines[-1] += word
    return [line.strip() for line in lines]


def _elided(line: str) -> str:
    half = LINE_LENGTH // 2
    return line if len(line) <= LINE_LENGTH else f"{line[: half - 1]}…{line[-half:]}"
