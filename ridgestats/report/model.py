"""The one table model behind every report."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from ridgestats.notes import ordered

Fact = tuple[str, str]
# A row whose label starts with this belongs to the row above.
INDENT = "  "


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

    def __post_init__(self) -> None:
        object.__setattr__(self, "notes", ordered(self.notes))


def fact_rows(report: Report) -> list[list[str]]:
    """The header's two columns of facts, side by side."""
    sides = [[(f"{name}:", value) for name, value in side] for side in (report.left, report.right)]
    return [[*a, *b] for a, b in itertools.zip_longest(*sides, fillvalue=("", ""))]
