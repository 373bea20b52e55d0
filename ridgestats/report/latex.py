"""A report as LaTeX that fits an article's page, and needs no package but booktabs."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ridgestats.errors import RidgeError, shown
from ridgestats.report.latex_text import escaped, number_code, number_width, value, width_of
from ridgestats.report.model import INDENT, Grid, Report, fact_rows
from ridgestats.report.typeset import Number, paddings

# An article's line in ems, at any of its sizes, and the space between columns.
LINE, GAP = 32.5, 0.8
# Each size, its em as a share of the normal one, and how narrow a column of labels may be wrapped.
SIZES = [("", 1.0, math.inf), (r"\small", 0.93, math.inf), (r"\footnotesize", 0.86, 10.0)]
SIZES += [(r"\scriptsize", 0.8, 5.5)]
NARROWEST_HEADING = 5.5
# The rows that a page takes at each size, and the share more that the notes may fill.
PAGE_ROWS, NOTES_ROOM = [33, 35, 40, 50], 0.12
MOST_WAITING_FLOATS = 12
_NOTHING = Number(*[""] * 8)


@dataclass(frozen=True)
class _Cell:
    """A value has its `code`. Any other cell is text, which may be wrapped."""

    text: str
    width: float
    code: str | None = None

    def lines(self, room: float) -> int:
        return 1 if self.width <= room else math.ceil(1.25 * self.width / room)


@dataclass(frozen=True)
class _Column:
    side: str
    cells: list[_Cell]

    def width(self, cap: float) -> float:
        """With its text wrapped at `cap`."""
        return max(min(c.width, cap) if c.code is None else c.width for c in self.cells)

    def least(self, labels: float) -> float:
        return self.width(labels if self.side == "l" or labels == math.inf else NARROWEST_HEADING)

    def code(self, row: int, room: float, is_heading: bool) -> str:
        cell = self.cells[row]
        if cell.width <= room:
            return escaped(cell.text) if cell.code is None else cell.code
        ragged = {"l": r"\raggedright", "c": r"\centering", "r": r"\raggedleft"}[self.side]
        text = rf"{ragged}\strut {escaped(cell.text, breakable=True)}\strut"
        return rf"\parbox[{'b' if is_heading else 't'}]{{{room:.1f}em}}{{{text}}}"


@dataclass(frozen=True)
class _Table:
    """Row 0 is the header, if it is `headed`. A rule goes above row `ruled`."""

    columns: list[_Column]
    headed: bool
    ruled: int

    def fits(self, size: int) -> bool:
        _, em, labels = SIZES[size]
        return _total([column.least(labels) for column in self.columns]) <= LINE / em

    def panels(self, size: int) -> Iterator["_Table"]:
        """Runs of columns that fit, each with the labels."""
        sides = "".join(column.side for column in self.columns)
        count = max(len(sides) - len(sides.lstrip("l")), 1)
        labels, run = self.columns[:count], self.columns[count : count + 1]
        for column in self.columns[count + 1 :]:
            if not _Table([*labels, *run, column], self.headed, self.ruled).fits(size):
                yield _Table(labels + run, self.headed, self.ruled)
                run = []
            run.append(column)
        yield _Table(labels + run, self.headed, self.ruled)

    def widths(self, size: int) -> list[float]:
        """Text is wrapped no more than it must be."""
        _, em, labels = SIZES[size]
        for cap in range(int(2 * LINE / em), 0, -1):
            widths = [max(column.width(cap / 2), column.least(labels)) for column in self.columns]
            if _total(widths) <= LINE / em:
                break
        return widths

    def runs(self) -> list[range]:
        """Rows that stay on one page: the footer, and a row with the errors below it."""
        labels = [cell.text for cell in self.columns[0].cells]
        rows = range(self.headed, len(labels))
        is_own = [bool(label) and not label.startswith(INDENT) for label in labels]
        starts = [row for row in rows if row == rows[0] or (is_own[row] and row <= self.ruled)]
        return list(map(range, starts, [*starts[1:], len(labels)]))

    def heights(self, widths: list[float]) -> list[int]:
        cells = zip(*(column.cells for column in self.columns), strict=True)
        return [max(map(_Cell.lines, row, widths)) for row in cells]

    def tabular(self, rows: range, widths: list[float]) -> str:
        lines = [r"\toprule"]
        for row in [0] * self.headed + list(rows):
            if row == self.ruled and row != rows[0]:
                lines.append(r"\midrule")
            is_heading, sized = self.headed and not row, zip(self.columns, widths, strict=True)
            codes = [column.code(row, room, is_heading) for column, room in sized]
            lines.append(" & ".join(codes) + r" \\" + "\n\\midrule" * is_heading)
        sides, body = "".join(column.side for column in self.columns), "\n".join(lines)
        return f"\\begin{{tabular}}{{@{{}}{sides}@{{}}}}\n{body}\n\\bottomrule\n\\end{{tabular}}"


def render_latex(report: Report, caption: str | None, label: str | None) -> str:
    """With a caption it is a float for each page. Without, it can go in the user's own float."""
    if label is not None and (caption is None or not re.fullmatch(r"[\w:.+/-]+", str(label), re.A)):
        raise RidgeError(
            f"label={shown(label)} needs a caption=, and must be a key such as 'tab:wages'."
        )
    tables = [_facts(rows)] if (rows := fact_rows(report)) else []
    tables += map(_table, report.grids)
    size = max(map(_size, tables), default=0)
    setting = rf"{SIZES[size][0]}\setlength{{\tabcolsep}}{{{GAP / 2:g}em}}"
    pages = ["\\par\\smallskip\n".join(page) for page in _pages(tables, report, size)]
    if caption is None:
        title = f"\\textbf{{{escaped(report.title)}}}\\par\\smallskip\n" if report.title else ""
        body = "\\par\\smallskip\n".join(pages)
        return f"\\begin{{center}}\n{title}{setting}\n{body}\n\\end{{center}}\n"
    heading = rf"\caption{{{escaped(caption)}}}" + ("" if label is None else rf"\label{{{label}}}")
    floats = []
    for at, page in enumerate(pages):
        flush = "\\clearpage\n" if at and not at % MOST_WAITING_FLOATS else ""
        opening = f"{flush}\\begin{{table}}[htbp]\n\\centering\n{heading}\\smallskip\n{setting}"
        floats.append(f"{opening}\n{page}\n\\end{{table}}\n")
        heading = r"\tablename~\thetable\ (continued)\par"
    return "".join(floats)


def _pages(tables: list[_Table], report: Report, size: int) -> list[list[str]]:
    """The tabulars and notes of each page. A table that is cut repeats its header."""
    em = SIZES[size][1]
    pages, used, widest = [list[str]()], 2 + width_of(report.title) // LINE, 0.0
    for panel in (panel for table in tables for panel in table.panels(size)):
        widths = panel.widths(size)
        heights, first = panel.heights(widths), int(panel.headed)
        widest, used = max(widest, _total(widths) * em), used + 1 + heights[0]
        for run in panel.runs():
            if used + sum(heights[row] for row in run) > PAGE_ROWS[size]:
                if run[0] > first:
                    pages[-1].append(panel.tabular(range(first, run[0]), widths))
                pages.append([])
                first, used = run[0], 3 + heights[0]
            used += sum(heights[row] for row in run)
        pages[-1].append(panel.tabular(range(first, len(heights)), widths))
    if report.notes:
        share, (font, notes_em, _) = min(max(widest / LINE, 0.6), 1), SIZES[max(size, 2)]
        lines = sum(width_of(note) * notes_em // (share * LINE) + 1 for note in report.notes)
        if used / PAGE_ROWS[size] + lines / PAGE_ROWS[max(size, 2)] > 1 + NOTES_ROOM:
            pages.append([])
        text = "\n".join(escaped(note, breakable=True) + r"\par" for note in report.notes)
        opening = rf"\begin{{minipage}}{{{share:.2f}\linewidth}}{font}\raggedright"
        pages[-1].append(f"{opening}\n{text}\n\\end{{minipage}}")
    return pages


def _size(table: _Table) -> int:
    """The largest at which it fits. One that must be cut into panels need not be the smallest."""
    return next((size for size in range(len(SIZES)) if table.fits(size)), len(SIZES) - 2)


def _total(widths: Sequence[float]) -> float:
    return sum(widths) + GAP * (len(widths) - 1)


def _facts(rows: list[list[str]]) -> _Table:
    pairs = zip("lrlr", zip(*rows, strict=True), strict=True)
    return _Table([_Column(side, _cells(texts, side, False)) for side, texts in pairs], False, -1)


def _table(grid: Grid) -> _Table:
    def with_points(aligned: bool) -> _Table:
        columns = [
            _Column(side, [_Cell(heading, width_of(heading)), *_cells(below, side, aligned)])
            for side, (heading, *below) in zip(
                grid.sides, zip(grid.header, *grid.rows, *grid.footer, strict=True), strict=True
            )
        ]
        return _Table(columns, True, 1 + len(grid.rows))

    # Numbers of very different sizes are wide when aligned, and a whole table matters more.
    aligned, smallest = with_points(True), len(SIZES) - 1
    if aligned.fits(smallest) or not (plain := with_points(False)).fits(smallest):
        return aligned
    return plain


def _cells(texts: Sequence[str], side: str, aligned: bool) -> list[_Cell]:
    cells = []
    for text, lacking in zip(texts, paddings(texts), strict=True):
        found = None if side == "l" else value(text)
        if side == "l" and text.startswith(INDENT):
            cells.append(_Cell(text, 1 + width_of(text.strip()), rf"\quad {escaped(text.strip())}"))
            continue
        if found is None:
            cells.append(_Cell(text, width_of(text)))
            continue
        lacking = lacking if aligned and lacking else _NOTHING
        before = Number(*lacking[:3], *_NOTHING[3:]) if side == "c" else _NOTHING
        after = Number(*_NOTHING[:3], *lacking[3:])
        width = found[1] + number_width(before) + number_width(after)
        cells.append(_Cell(text, width, _phantom(before) + found[0] + _phantom(after)))
    return cells


def _phantom(number: Number) -> str:
    # In braces, a minus sign with nothing after it takes no space around it.
    code = number_code(number).replace("$-$", "${-}$")
    return code and rf"\phantom{{{code}}}"
