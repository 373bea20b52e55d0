"""A summary as fixed-width text."""

import itertools
import re
import textwrap
from collections.abc import Sequence

from wcwidth import wcswidth

from ridgestats.report.model import Report, fact_rows

WIDTH = 78
Rows = list[list[str]]


def render_text(summary: Report) -> str:
    facts = _flat(fact_rows(summary))
    grids = [_flat([grid.header, *grid.rows, *grid.footer]) for grid in summary.grids]
    # Tables with the same columns line up.
    sizes = [
        _widths([row for other in grids if other[0][1:] == rows[0][1:] for row in other])
        for rows in grids
    ]
    width = max([WIDTH if facts else 0, *map(sum, [_widths(facts), *sizes])])
    lines = [summary.title.center(width).rstrip()] if summary.title else []
    if facts:
        lines += ["=" * width, *_lines(facts, _widths(facts), width, "lrlr")]
    for grid, rows, size in zip(summary.grids, grids, sizes, strict=True):
        header, *body = _lines(rows, size, width, grid.sides.replace("c", "r"))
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


def _gap(column: int) -> str:
    return "   " if column else ""


def _widths(rows: Rows) -> list[int]:
    """Each column's width, with its gap."""
    columns = zip(*rows, strict=True)
    return [max(map(_shown_width, cells)) + len(_gap(at)) for at, cells in enumerate(columns)]


def _lines(rows: Rows, least: list[int], width: int, aligns: str) -> list[str]:
    widths = least.copy()
    # Spare room goes to the narrowest columns of values, or to the narrower half of the header.
    values, halves = [at for at, align in enumerate(aligns) if align == "r"], aligns == "lrlr"
    for _ in range(width - sum(widths) if values else 0):
        widths[min(values, key=lambda at: widths[at] + halves * widths[at - 1])] += 1
    return ["".join(map(_padded, row, itertools.count(), widths, aligns)).rstrip() for row in rows]


def _padded(cell: str, column: int, width: int, align: str) -> str:
    cell = _gap(column) + cell
    spaces = " " * (width - _shown_width(cell))
    return spaces + cell if align == "r" else cell + spaces
