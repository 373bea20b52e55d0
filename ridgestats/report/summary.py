"""A report with its four formats."""

import abc

from ridgestats.report import markup
from ridgestats.report.model import Report


class Summary(Report):
    """A report that renders as text, HTML, LaTeX or Markdown, with every label escaped.

    Examples
    --------
    >>> summary = rs.ridge("TOTEMP ~ GNP + POP", longley, lam=1).summary()
    >>> summary.as_text().split("\\n")[0].strip()
    'Ridge Regression Results'
    """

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
