"""A report as a paper has it: with symbols for our own words, and no advice about Python."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from ridgestats.notes import Worded
from ridgestats.report.model import Grid, Report

_NUMBER = re.compile(r"([(<]?)(-?)(\d[\d,]*|inf)(\.\d+)?(?:e\+?(-?)0*(\d+))?(\)?)(\**)")


def typeset(report: Report) -> Report:
    left, right = (
        [(_cell(name), _cell(value)) for name, value in side]
        for side in (report.left, report.right)
    )
    grids = [
        Grid(list(map(_cell, grid.header)), _rows(grid.rows), _rows(grid.footer), grid.aligns)
        for grid in report.grids
    ]
    notes = [note for note in map(_cell, report.notes) if note]
    return Report(_cell(report.title), left, right, grids, notes)


def _cell(text: str) -> str:
    return text.typeset if isinstance(text, Worded) else text


def _rows(rows: Sequence[Sequence[str]]) -> list[list[str]]:
    return [list(map(_cell, row)) for row in rows]


class Number(NamedTuple):
    """The parts of a cell such as "(-1.25e-07)" or "0.31**"."""

    opening: str
    sign: str
    whole: str
    fraction: str
    power_sign: str
    power: str
    closing: str
    stars: str


def number_in(cell: str) -> Number | None:
    found = _NUMBER.fullmatch(cell)
    return found and Number(*found.groups(""))


def paddings(cells: Sequence[str]) -> list[Number | None]:
    """What each number lacks of the longest parts in its column, so that the points line up."""
    numbers = [n if n and not n.power else None for n in map(number_in, cells)]
    longest = [max(parts, key=len) for parts in zip(*filter(None, numbers), strict=True)]

    def lacking(number: Number) -> Number:
        parts = Number(*(full[len(part) :] for part, full in zip(number, longest, strict=True)))
        whole = longest[2][: len(longest[2]) - len(number.whole)]
        blanked = (re.sub(r"\d", "0", digits) for digits in (whole, parts.fraction))
        return parts._replace(**dict(zip(["whole", "fraction"], blanked, strict=True)))

    return [number and lacking(number) for number in numbers]
