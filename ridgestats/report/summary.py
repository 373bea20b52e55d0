"""The one table model behind every report."""

import abc
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

from ridgestats.report import markup

Fact = tuple[str, str]


@dataclass(frozen=True)
class Grid:
    """Cells of text. The first column holds labels; `footer` rows go below a rule."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    footer: Sequence[Sequence[str]] = ()


@dataclass(frozen=True, repr=False)
class Summary:
    """A report that renders as text, HTML, LaTeX or Markdown, with every label escaped.

    Examples
    --------
    >>> summary = rs.ridge("TOTEMP ~ GNP + POP", longley, lam=1).summary()
    >>> summary.as_text().split("\\n")[0].strip()
    'Ridge Regression Results'
    """

    title: str
    left: Sequence[Fact] = ()
    right: Sequence[Fact] = ()
    grids: Sequence[Grid] = ()
    notes: Sequence[str] = ()

    def as_text(self) -> str:
        """Plain text for a fixed-width font."""
        from ridgestats.report.text import render_text

        return render_text(self)

    def as_html(self) -> str:
        """An HTML fragment."""
        return markup.render_html(self)

    def as_latex(self) -> str:
        """LaTeX tabulars, which need the booktabs package."""
        return markup.render_latex(self)

    def as_markdown(self) -> str:
        """Markdown pipe tables."""
        return markup.render_markdown(self)

    def _fact_rows(self) -> list[list[str]]:
        """The header's two columns of facts, side by side."""
        sides = [[(f"{name}:", value) for name, value in side] for side in (self.left, self.right)]
        return [[*a, *b] for a, b in zip_longest(*sides, fillvalue=("", ""))]

    def __repr__(self) -> str:
        return self.as_text()

    def _repr_html_(self) -> str:
        return self.as_html()


class Printable(abc.ABC):
    """Shows its summary when printed, and in a notebook."""

    @abc.abstractmethod
    def summary(self) -> Summary: ...

    def __repr__(self) -> str:
        return self.summary().as_text()

    def _repr_html_(self) -> str:
        return self.summary().as_html()
