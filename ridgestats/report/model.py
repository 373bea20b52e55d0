"""The one table model behind every report."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

Fact = tuple[str, str]


@dataclass(frozen=True)
class Grid:
    """Cells of text. The first column holds labels; `footer` rows go below a rule."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    footer: Sequence[Sequence[str]] = ()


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
