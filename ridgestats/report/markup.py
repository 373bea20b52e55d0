"""A summary as HTML, LaTeX or Markdown. Every cell passes through its format's escape."""

import html
import re
from collections.abc import Sequence

from ridgestats.report.model import Report, fact_rows

_NUMBER = re.compile(r"(\(?)(-?)(\d[\d.]*|inf)(?:e\+?(-?)0*(\d+))?(\)?)")
_LATEX = str.maketrans(
    {
        **{mark: "\\" + mark for mark in "&%$#_{}"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        "'": r"\textquotesingle{}",
        '"': r"\texttt{\char34}",
        # After a row's \\, these would be read as its options.
        "[": "{[}",
        "*": "{*}",
        "\n": " ",
        "\r": " ",
    }
)
_RULE = "1px solid currentColor"


def render_html(summary: Report) -> str:
    tables = []
    if facts := fact_rows(summary):
        tables.append(f"<tbody>{_html_rows(facts, labels=(0, 2))}</tbody>")
    for grid in summary.grids:
        header = _html_rows([grid.header], tag="th")
        table = f'<thead style="border-bottom:{_RULE}">{header}</thead>'
        table += f"<tbody>{_html_rows(grid.rows)}</tbody>"
        if grid.footer:
            table += f'<tfoot style="border-top:{_RULE}">{_html_rows(grid.footer)}</tfoot>'
        tables.append(table)
    style = f"border-collapse:collapse;width:100%;margin:0 0 .6em;border-block:{_RULE}"
    title = f'<p style="text-align:center;margin:.4em"><b>{_html(summary.title)}</b></p>'
    parts = [title] if summary.title else []
    parts += [f'<table style="{style};table-layout:auto">{table}</table>' for table in tables]
    if summary.notes:
        # With no width of their own, the notes wrap to that of the tables.
        items = "".join(f"<li>{_html(note)}</li>" for note in summary.notes)
        style = (
            "font-size:90%;margin:0;width:0;min-width:100%;box-sizing:border-box;padding-left:1.6em"
        )
        parts.append(f'<ol style="{style}">{items}</ol>')
    # The classes keep a notebook from reading a label's $ as mathematics.
    opening = '<div class="ridgestats tex2jax_ignore mathjax_ignore" style="display:table">'
    return "\n".join([opening, *parts, "</div>"])


def _html(text: str) -> str:
    return html.escape(text).replace("$", "<span>$</span>")


def _html_rows(
    rows: Sequence[Sequence[str]], labels: tuple[int, ...] = (0,), tag: str = "td"
) -> str:
    def cell(at: int, text: str) -> str:
        align = "left" if at in labels else "right"
        style = f"text-align:{align};padding:.15em .7em;white-space:nowrap"
        return f'<{tag} style="{style}">{_html(text)}</{tag}>'

    return "".join(f"<tr>{''.join(map(cell, range(len(row)), row))}</tr>\n" for row in rows)


def render_latex(summary: Report) -> str:
    parts = [rf"\textbf{{{_latex(summary.title)}}}"] if summary.title else []
    if facts := fact_rows(summary):
        parts.append(_tabular("lrlr", [_latex_rows(facts)]))
    for grid in summary.grids:
        header = " & ".join(map(_latex, grid.header)) + r" \\"
        sections = [header, _latex_rows(grid.rows), _latex_rows(grid.footer)]
        parts.append(_tabular("l" + "r" * (len(grid.header) - 1), sections))
    if summary.notes:
        notes = "\n".join(_latex(note) + r"\par" for note in summary.notes)
        parts.append(
            f"\\begin{{minipage}}{{0.8\\linewidth}}\\footnotesize\n{notes}\n\\end{{minipage}}"
        )
    return "\\begin{center}\n" + "\\par\\smallskip\n".join(parts) + "\n\\end{center}\n"


def _latex(text: str) -> str:
    return text.translate(_LATEX).replace("--", "-{}-").replace("--", "-{}-")


def _latex_value(text: str) -> str:
    """Numbers get a true minus sign and a power of ten."""
    match = _NUMBER.fullmatch(text)
    if not match:
        return _latex(text)
    opening, sign, digits, power_sign, power, closing = match.groups()
    digits = r"\infty" if digits == "inf" else digits
    scale = rf" \times 10^{{{power_sign}{power}}}" if power else ""
    return f"{opening}${sign}{digits}{scale}${closing}"


def _latex_rows(rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(
        " & ".join([_latex(row[0]), *map(_latex_value, row[1:])]) + r" \\" for row in rows
    )


def _tabular(aligns: str, sections: list[str]) -> str:
    body = "\n\\midrule\n".join(section for section in sections if section)
    return f"\\begin{{tabular}}{{{aligns}}}\n\\toprule\n{body}\n\\bottomrule\n\\end{{tabular}}"


def render_markdown(summary: Report) -> str:
    parts = [f"**{_markdown(summary.title)}**"] if summary.title else []
    if facts := fact_rows(summary):
        parts.append(_pipe_table([""] * 4, [":--", "--:"] * 2, facts))
    for grid in summary.grids:
        aligns = [":--"] + ["--:"] * (len(grid.header) - 1)
        parts.append(_pipe_table(grid.header, aligns, [*grid.rows, *grid.footer]))
    if summary.notes:
        parts.append(
            "\n".join(f"{at}. {_markdown(note)}" for at, note in enumerate(summary.notes, 1))
        )
    return "\n\n".join(parts) + "\n"


def _markdown(text: str) -> str:
    # Every dialect knows entities, but only some allow a backslash before these.
    text = html.escape(re.sub(r"\s", " ", text), quote=False)
    text = text.replace("$", "&#36;").replace("~", "&#126;")
    return re.sub(r"([\\`*_\[\]|])", r"\\\1", text)


def _pipe_table(header: Sequence[str], aligns: list[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [map(_markdown, header), aligns, *(map(_markdown, row) for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
