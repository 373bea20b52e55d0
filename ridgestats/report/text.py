"""A summary as fixed-width text."""

import re
import textwrap
from collections.abc import Sequence

from wcwidth import wcswidth

from ridgestats.report.model import Report, fact_rows

WIDTH, GAP = 78, 3
Rows = list[list[str]]


def render_text(summary: Report) -> str:
    facts = _flat(fact_rows(summary))
    grids = [_flat([grid.header, *grid.rows, *grid.footer]) for grid in summary.grids]
    # Tables with the same columns line up.
    alike = [
        [row for other in grids if other[0][1:] == own[0][1:] for row in other] for own in grids
    ]
    gaps = [_widest_gap(rows) for rows in alike]
    sizes = list(map(_widths, alike, gaps))
    width = max([WIDTH if facts else 0, *map(sum, [_widths(facts, GAP), *sizes])])
    lines = [summary.title.center(width).rstrip()] if summary.title else []
    if facts:
        lines += ["=" * width, *_lines(facts, _widths(facts, GAP), GAP, width, "lrlr")]
    for grid, rows, size, gap in zip(summary.grids, grids, sizes, gaps, strict=True):
        header, *body = _lines(rows, size, gap, width, grid.sides.replace("c", "r"))
        lines += ["=" * width, header, "-" * width, *body[: len(grid.rows)]]
        if grid.footer:
            lines += ["-" * width, *body[len(grid.rows) :]]
    lines.append("=" * width)
    if summary.notes:
        lines += ["", "Notes:"]
    for count, note in enumerate(summary.notes, 1):
        lines += textwrap.wrap(f"[{count}] {note}", max(width, WIDTH), subsequent_indent="    ")
    return "\n".join(lines)


def _flat(rows: Sequence[Sequence[str]]) -> Rows:
    return [
        [re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", " ", cell) for cell in row] for row in rows
    ]


def _shown_width(text: str) -> int:
    return len(text) if text.isascii() else int(wcswidth(text))


def _widest_gap(rows: Rows) -> int:
    """Columns close up if that lets the table fit."""
    return next((gap for gap in range(GAP, 0, -1) if sum(_widths(rows, gap)) <= WIDTH), GAP)


def _widths(rows: Rows, gap: int) -> list[int]:
    """Each column's width, with the gap before it."""
    columns = zip(*rows, strict=True)
    return [max(map(_shown_width, cells)) + gap * bool(at) for at, cells in enumerate(columns)]


def _lines(rows: Rows, least: list[int], gap: int, width: int, aligns: str) -> list[str]:
    widths = least.copy()
    # Spare room goes to the narrowest columns of values, or to the narrower half of the header.
    values, halves = [at for at, align in enumerate(aligns) if align == "r"], aligns == "lrlr"
    for _ in range(width - sum(widths) if values else 0):
        widths[min(values, key=lambda at: widths[at] + halves * widths[at - 1])] += 1
    spaced = ([row[0], *(" " * gap + cell for cell in row[1:])] for row in rows)
    return ["".join(map(_padded, row, widths, aligns)).rstrip() for row in spaced]


def _padded(cell: str, width: int, align: str) -> str:
    spaces = " " * (width - _shown_width(cell))
    return spaces + cell if align == "r" else cell + spaces
