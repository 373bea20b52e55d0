"""The one table model behind every report."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

Fact = tuple[str, str]


class Worded(str):
    """Text that reads otherwise when it is typeset, as "lam" does. By default it stays as it is."""

    typeset: str

    def __new__(cls, plain: str, typeset: str | None = None) -> Self:
        text = super().__new__(cls, plain)
        text.typeset = plain if typeset is None else typeset
        return text


LAM = Worded("lam", "λ")


@dataclass(frozen=True)
class Grid:
    """Cells of text. `footer` rows go below a rule.

    `aligns` has "l" for a column of labels, and "r" or "c" for values. By default one label leads.
    """

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    footer: Sequence[Sequence[str]] = ()
    aligns: str = ""

    @property
    def sides(self) -> str:
        return self.aligns or "l" + "r" * (len(self.header) - 1)


@dataclass(frozen=True, repr=False)
class Report:
    title: str
    left: Sequence[Fact] = ()
    right: Sequence[Fact] = ()
    grids: Sequence[Grid] = ()
    notes: Sequence[str] = ()


def fact_rows(report: Report) -> list[list[str]]:
    """The header's two columns of facts, side by side."""
    sides = [[(f"{name}:", value) for name, value in side] for side in (report.left, report.right)]
    return [[*a, *b] for a, b in itertools.zip_longest(*sides, fillvalue=("", ""))]
