"""Several fits side by side."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ridgestats.errors import RidgeError, listing, shown, spelling, suggestion
from ridgestats.report.model import Grid
from ridgestats.report.summary import Summary
from ridgestats.report.tables import fixed, significant

COMPARED: dict[str, tuple[str, Callable[[float], str]]] = {
    "lam": ("lam", significant),
    "edf": ("Effective df", lambda value: fixed(value, 2)),
    "rsquared": ("R-squared", lambda value: fixed(value, 3)),
    "deviance": ("Deviance", significant),
    "gcv": ("GCV", significant),
    "aic": ("AIC", lambda value: fixed(value, 1)),
    "nobs": ("Observations", lambda value: f"{value:,.0f}"),
}


@dataclass(frozen=True, eq=False)
class FitColumn:
    """`params` and `errors` are by name. `caveat` qualifies the errors, or is "none"."""

    params: Any
    errors: Any
    statistics: dict[str, float | None]
    caveat: str | None
    response: str


def comparison(
    fits: Mapping[str, FitColumn], rows: Sequence[str] | Mapping[str, str] | None, digits: int
) -> Summary:
    first = first_spellings(fit.params for fit in fits.values())
    params = [{first[name]: b for name, b in fit.params.items()} for fit in fits.values()]
    errors = [{first[name]: se for name, se in fit.errors.items()} for fit in fits.values()]
    body, footer = [], []
    for name, label in chosen_rows(rows, list(dict.fromkeys(first.values()))).items():
        body.append([label, *(significant(p[name], digits) if name in p else "" for p in params)])
        spreads = [found.get(name, math.nan) for found in errors]
        below = ["" if math.isnan(se) else f"({significant(se, digits)})" for se in spreads]
        if any(below):
            body.append(["", *below])
    for name, (label, show) in COMPARED.items():
        values = [fit.statistics[name] for fit in fits.values()]
        if any(value is not None for value in values):
            footer.append([label, *("" if value is None else show(value) for value in values)])
    return Summary("", grids=[Grid(["", *fits], body, footer)], notes=_notes(fits))


def first_spellings(labelled: Iterable[Any]) -> dict[str, str]:
    """One name for each coefficient, so that `log(x)` here meets statsmodels' `np.log(x)`."""
    names, first = [name for each in labelled for name in each.index], dict[str, str]()
    return {name: first.setdefault(spelling(name), name) for name in names}


def chosen_rows(rows: Sequence[str] | Mapping[str, str] | None, names: list[str]) -> dict[str, str]:
    """The label of each coefficient that `rows` picks from `names`, singly or by its factor."""
    if rows is None:
        return {name: name for name in names}
    keys, labels = [spelling(name) for name in names], dict[str, str]()
    for row in [rows] if isinstance(rows, str) else rows:
        key, label = spelling(row), str(rows[row] if isinstance(rows, Mapping) else row)
        found = {
            name: label + name[len(name) - len(own) + len(key) :]
            for name, own in zip(names, keys, strict=True)
            if own == key or (own.startswith(key + "[") and "]:" not in own[len(key) :])
        }
        if not found:
            raise RidgeError(f"No fit has a coefficient {shown(row)}. {suggestion(row, names)}")
        labels |= found
    return labels


def _notes(fits: Mapping[str, FitColumn]) -> list[str]:
    caveats: dict[str, list[str]] = {}
    for name, fit in fits.items():
        if fit.caveat:
            caveats.setdefault(fit.caveat, []).append(name)
    notes = []
    if len(caveats.get("none", ())) < len(fits):
        kinds = "".join(f" {', '.join(names)}: {caveat}." for caveat, names in caveats.items())
        notes.append(f"Standard errors are in parentheses.{kinds}")
    responses = dict.fromkeys(fit.response for fit in fits.values())
    if len({spelling(name) for name in responses}) > 1:
        notes.append(
            f"The responses differ ({listing(responses)}), so the statistics are not comparable."
        )
    elif len({fit.statistics["nobs"] for fit in fits.values()}) > 1:
        notes.append("The fits use different rows, so the statistics are not comparable.")
    return notes
