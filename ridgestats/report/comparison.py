"""Several fits side by side."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from ridgestats.errors import as_list, listing, spelling
from ridgestats.notes import LAM, Caveat, Note, Text, Worded
from ridgestats.report.coefficients import Rows, chosen_rows, spelt_alike
from ridgestats.report.model import INDENT, Grid
from ridgestats.report.summary import Summary
from ridgestats.report.tables import fixed, significant

COMPARED: dict[str, tuple[str, Callable[[float], str]]] = {
    "lam": (Worded(LAM), significant),
    "edf": ("Effective df", lambda value: fixed(value, 2)),
    "rsquared": ("R-squared", lambda value: fixed(value, 3)),
    "deviance": ("Deviance", significant),
    "gcv": ("GCV", significant),
    "aic": ("AIC", lambda value: fixed(value, 1)),
    "nobs": ("Observations", lambda value: f"{value:,.0f}"),
    "events": ("Events", "{:,.0f}".format),
    "clusters": ("Clusters", str),
}
STARS = (0.05, 0.01, 0.001)
_NOT_COMPARABLE = "so the statistics are not comparable."


@dataclass(frozen=True, eq=False)
class FitColumn:
    """`table` is a `coefficient_table`. `errors` names their kind, or is "none"."""

    table: pd.DataFrame
    statistics: dict[str, float | str | None]
    response: str
    errors: str
    caveats: Sequence[Note]
    random: Mapping[str, float]


@dataclass(frozen=True)
class Style:
    """Intervals of this `level` replace the errors, if it is given. `scale` is a note on units."""

    show: Callable[[float], str]
    stars: bool
    level: float | None
    scale: str


def comparison(
    fits: Mapping[str, FitColumn], rows: Rows | None, indicators: Rows, style: Style
) -> Summary:
    tables = spelt_alike(fit.table for fit in fits.values())
    names = list(dict.fromkeys(name for table in tables for name in table.index))
    by_name = [table.to_dict("index") for table in tables]
    body, footer, indicated = [], [], set[str]()
    debiased = INDENT + ("debiased (SE)" if style.level is None else "debiased [CI]")
    for term in as_list(indicators):
        of_term = chosen_rows([term], names)
        label = str(indicators[term] if isinstance(indicators, Mapping) else term)
        footer.append([label, *("Yes" if of_term.keys() & fit else "No" for fit in by_name)])
        indicated.update(of_term)
    for name, label in chosen_rows(rows, names).items():
        if rows is not None or name not in indicated:
            own = [fit.get(name) for fit in by_name]
            is_apart = any(row and not math.isnan(row["debiased"]) for row in own)
            cells = [_cells(row, style) if row else ("", "") for row in own]
            body.append([str(label), *(above for above, _ in cells)])
            if any(below for _, below in cells):
                body.append([debiased if is_apart else "", *(below for _, below in cells)])
    random = dict.fromkeys(label for fit in fits.values() for label in fit.random)
    for label in sorted(random, key=lambda text: text[0], reverse=True):
        show = "{:,}".format if label.startswith("Groups") else style.show
        footer.append(
            [label, *(show(x.random[label]) if label in x.random else "" for x in fits.values())]
        )
    footer.append(["Response", *(str(fit.response) for fit in fits.values())])
    footer.append(["Errors", *(fit.errors for fit in fits.values())])
    for name, (label, show) in COMPARED.items():
        values = [fit.statistics[name] for fit in fits.values()]
        if any(value is not None for value in values):
            texts = (
                value or "" if isinstance(value, str | None) else show(value) for value in values
            )
            footer.append([label, *texts])
    grid = Grid(["", *fits], body, footer, "l" + "c" * len(fits))
    return Summary("", grids=[grid], notes=_notes(fits, style))


def _cells(row: Mapping[str, Any], style: Style) -> tuple[str, str]:
    """The estimate, and what goes below it."""
    stars = "*" * sum(row["p"] < level for level in STARS) if style.stars else ""
    estimate, se, lower, upper = (
        style.show(row[name]) for name in ("estimate", "se", "lower", "upper")
    )
    below = f"({se})" if style.level is None else f"[{lower}, {upper}]"
    if not math.isnan(row["debiased"]):
        return estimate, f"{style.show(row['debiased'])}{stars} {below}"
    return estimate + stars, "" if math.isnan(row["se"]) else below


def _notes(fits: Mapping[str, FitColumn], style: Style) -> list[str]:
    notes = [style.scale] if style.scale else []
    has_errors = any(fit.errors != "none" for fit in fits.values())
    if has_errors:
        opening = "Standard errors are in parentheses."
        if style.level is not None:
            opening = f"{100 * style.level:g}% intervals are in brackets."
        if any(fit.table["debiased"].notna().any() for fit in fits.values()):
            opening += (
                " Where a debiased estimate, without the penalty, is shown, they are its own."
            )
        notes.append(Note(opening))
    if style.stars and has_errors:
        notes.append(", ".join(f"{'*' * at} p < {p}" for at, p in enumerate(STARS, 1)) + ".")
    caveats = _owners({name: fit.caveats for name, fit in fits.items()})
    notes += [caveat.about(names) for caveat, names in caveats.items()]
    if mixed := ", ".join(
        name for name, fit in fits.items() if fit.random and fit.statistics["lam"] is not None
    ):
        notes.append(Note("The statistics of fit are given the random effects.").about(mixed))
    responses = dict.fromkeys(str(fit.response) for fit in fits.values())
    if len({spelling(name) for name in responses}) > 1:
        notes.append(Caveat(f"The responses differ ({listing(responses)}), {_NOT_COMPARABLE}"))
    elif len({fit.statistics["nobs"] for fit in fits.values()}) > 1:
        notes.append(Caveat(f"The fits use different rows, {_NOT_COMPARABLE}"))
    return notes


def _owners(notes: Mapping[str, Sequence[Text]]) -> dict[Text, str]:
    """Each note once, with the headings of the fits that have it."""
    owners: dict[Text, list[str]] = {}
    for name, told in notes.items():
        for note in told:
            owners.setdefault(note, []).append(name)
    return {note: ", ".join(names) for note, names in owners.items()}
