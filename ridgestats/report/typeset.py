"""A report as a paper has it: with symbols for our own words, and no advice about Python."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from ridgestats.report.model import Grid, Report, Worded

# A note quotes the user's names, or else is `Worded`. Stored fits hold notes as plain text, so
# advice is known by its code, and must have a sentence to itself.
_QUOTED = r"""(?<!\w)(?:'[^']*'|"[^"]*")"""
_SENTENCE = re.compile(rf"(?:{_QUOTED}|.)+?(?:\.(?= )|$)", re.DOTALL)
_CODE = re.compile(
    r"\b(?:fit|rs)[.\[][\w'\"]|\w\(\)|center\(x\)|'- 1'|make it NaN"
    r"|\b(?:lam|cov_type|coding|sigma|standardize|family|unpenalized)="
)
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
    notes = [note for note in map(typeset_note, report.notes) if note]
    return Report(_cell(report.title), left, right, grids, notes)


def typeset_note(note: str) -> str:
    if isinstance(note, Worded):
        return note.typeset
    kept = "".join(part for part in _SENTENCE.findall(note) if not _CODE.search(part)).strip()
    symbols = {"lam": "λ", "= inf": "= ∞", "sigma": "σ", "chi2": "χ²"}
    pattern = rf"{_QUOTED}|(?:\b|(?==))({'|'.join(symbols)})\b"
    return re.sub(pattern, lambda found: symbols.get(found[1], found[0]), kept)


def headed(heading: str, note: str) -> Worded:
    """A note about one of several things, under the user's name for it."""
    rest = typeset_note(note)
    return Worded(f"{heading}: {note}", rest and f"{heading}: {rest}")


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
        parts = Number(*(full[len(own) :] for own, full in zip(number, longest, strict=True)))
        whole = longest[2][: len(longest[2]) - len(number.whole)]
        blanked = (re.sub(r"\d", "0", digits) for digits in (whole, parts.fraction))
        return parts._replace(**dict(zip(["whole", "fraction"], blanked, strict=True)))

    return [number and lacking(number) for number in numbers]
