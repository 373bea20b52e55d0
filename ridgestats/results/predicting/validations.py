"""Several validations in one table."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from ridgestats.errors import check_max_rows
from ridgestats.notes import Note, announce, pool
from ridgestats.report.frame import reported
from ridgestats.report.model import Grid
from ridgestats.report.summary import Printable, Summary
from ridgestats.report.tables import MOST_SIDE_BY_SIDE
from ridgestats.results.predicting.validation import SCORE_NAMES, Scored, Validation
from ridgestats.state.fit import FitState


class Validations(Printable, dict[str, Validation]):
    """Those of several responses, by name."""

    @property
    def scores(self) -> pd.DataFrame:
        """A row for each response."""
        frame = pd.DataFrame([own.scores for own in self.values()], list(self))
        return reported(
            frame, "Validation", pool({name: own.notes for name, own in self.items()}), SCORE_NAMES
        )

    def summary(self, *, max_rows: int | None = 100) -> Summary:
        """The scores as a table.

        Parameters
        ----------
        max_rows : int or None
            Beyond this many responses, only the first are shown.

        Returns
        -------
        Summary
        """
        names = list(self)[: check_max_rows(max_rows)]
        told = pool({name: own.notes for name, own in self.items()})
        grids = [self[name].summary().grids[0] for name in names]
        table = [[grids[0].header[1], *(title for title, _ in grids[0].rows)]]
        table += [
            [name, *(value for _, value in grid.rows)]
            for name, grid in zip(names, grids, strict=True)
        ]
        header, *rows = (
            table if len(self) > MOST_SIDE_BY_SIDE else map(list, zip(*table, strict=True))
        )
        if len(names) < len(self):
            told.append(Note("Only the first responses are shown.", "Its scores has them all."))
        return Summary("Validation", grids=[Grid(header, rows)], notes=told)

    def __getattr__(self, name: str) -> Any:
        is_own = not name.startswith("_") and hasattr(Validation, name)
        advice = f" Pick one, as in [{next(iter(self))!r}].{name}." if is_own else ""
        raise AttributeError(f"The validation of several responses has no {name!r}.{advice}")


def side_by_side(each: Mapping[str, Validation], alpha: float | None) -> Summary:
    """Of any fits and rows, with a column for each."""
    tables = {str(name): own.summary(alpha) for name, own in each.items()}
    columns = []
    for table in tables.values():
        (_, label, *_), rows = table.grids[0].header, table.grids[0].rows
        cells = {
            title: value + (f" [{', '.join(ends)}]" if any(ends) else "")
            for title, value, *ends in rows
        }
        columns.append({"Scored on": label} | cells)
    titles = dict.fromkeys(title for column in columns for title in column)
    rows = [[title, *(column.get(title, "") for column in columns)] for title in titles]
    told = [f"{100 * (1 - alpha):g}% intervals are in brackets."] if alpha else []
    notes = told + [
        note.about(name)
        for name, table in tables.items()
        for note in table.notes
        if isinstance(note, Note)
    ]
    return Summary("Validation", grids=[Grid(["", *tables], rows)], notes=notes)


def validations_of(fits: list[FitState], scored: list[Scored]) -> Validations:
    each = zip(fits, scored, strict=True)
    found = Validations(
        (fit.spec.blueprint.response_name, Validation(fit, own)) for fit, own in each
    )
    announce(pool({name: own.notes for name, own in found.items()}))
    return found
