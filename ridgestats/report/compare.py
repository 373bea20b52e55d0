"""`compare()`."""

import math
import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from ridgestats.errors import RidgeError, listing, shown, spelling, suggestion
from ridgestats.report.summary import Grid, Summary
from ridgestats.report.tables import fixed, significant

_STATISTICS: dict[str, tuple[str, Callable[[float], str]]] = {
    "lam": ("lam", significant),
    "edf": ("Effective df", lambda value: fixed(value, 2)),
    "rsquared": ("R-squared", lambda value: fixed(value, 3)),
    "deviance": ("Deviance", significant),
    "gcv": ("GCV", significant),
    "aic": ("AIC", lambda value: fixed(value, 1)),
    "nobs": ("Observations", lambda value: f"{value:,.0f}"),
}


def compare(
    fits: Mapping[str, Any],
    *,
    rows: Sequence[str] | Mapping[str, str] | None = None,
    digits: int = 3,
) -> Summary:
    """Set fits side by side, with standard errors in brackets.

    Parameters
    ----------
    fits : mapping of heading to fit
        Ridge, lasso, GLM or statsmodels results.
    rows : list of coefficients, or mapping of coefficient to label, optional
        Which to show, in what order, and under what names. By default, all.
    digits : int
        Significant figures.

    Returns
    -------
    Summary

    Examples
    --------
    >>> fit = rs.ridge("TOTEMP ~ GNP + POP", longley, lam=1)
    >>> rs.compare({"OLS": fit.with_lam(0), "Ridge": fit}).as_markdown().split("\\n")[0]
    '|  | OLS | Ridge |'
    """
    labelled = isinstance(fits, Mapping) and all(
        hasattr(getattr(f, "params", 0), "items") for f in fits.values()
    )
    if not labelled or not fits:
        raise RidgeError(
            "compare() takes a dict of fits with named coefficients, as {'OLS': a, 'Ridge': b}; "
            f"got {shown(fits)}."
        )
    if not isinstance(digits, numbers.Integral) or not 1 <= digits <= 17:
        raise RidgeError(f"digits must be a whole number from 1 to 17; got {shown(digits)}.")
    first = first_spellings(fits.values())
    params = [{first[name]: b for name, b in fit.params.items()} for fit in fits.values()]
    errors = [
        {first[name]: se for name, se in getattr(fit, "bse", {}).items()} for fit in fits.values()
    ]
    names = list(dict.fromkeys(first.values()))
    body = []
    for name, label in chosen_rows(rows, names).items():
        body.append([label, *(significant(p[name], digits) if name in p else "" for p in params)])
        spreads = [found.get(name, math.nan) for found in errors]
        below = ["" if math.isnan(se) else f"({significant(se, digits)})" for se in spreads]
        body += [["", *below]] if any(below) else []
    footer = [
        [
            label,
            *(
                "" if (value := _statistic(fit, name)) is None else show(value)
                for fit in fits.values()
            ),
        ]
        for name, (label, show) in _STATISTICS.items()
    ]
    grid = Grid(["", *map(str, fits)], body, [row for row in footer if any(row[1:])])
    return Summary("", grids=[grid], notes=_notes(fits))


def first_spellings(fits: Iterable[Any]) -> dict[str, str]:
    """One name for each coefficient, so that `log(x)` here meets statsmodels' `np.log(x)`."""
    names, first = [name for fit in fits for name in fit.params.index], dict[str, str]()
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


def _statistic(fit: Any, name: str) -> float | None:
    if name == "edf" and not hasattr(fit, name) and hasattr(fit, "df_resid"):
        return float(fit.nobs - fit.df_resid)
    value = getattr(fit, name, None)
    return None if value is None else float(value)


def _notes(fits: Mapping[str, Any]) -> list[str]:
    caveats: dict[str, list[str]] = {}
    for name, fit in fits.items():
        if not hasattr(fit, "bse") or fit.bse.isna().all():
            caveats.setdefault("none", []).append(str(name))
        elif 0 < getattr(fit, "lam", 0) < math.inf:
            bayes = fit.cov_type == "bayes"
            caveat = (
                "Bayesian, valid only on average" if bayes else f"{fit.cov_type}, ignoring bias"
            )
            caveats.setdefault(caveat, []).append(str(name))
    kinds = "".join(f" {', '.join(names)}: {caveat}." for caveat, names in caveats.items())
    notes = [f"Standard errors are in parentheses.{kinds}"] * (
        len(caveats.get("none", ())) < len(fits)
    )
    responses = dict.fromkeys(
        getattr(getattr(fit, "model", None), "endog_names", "") for fit in fits.values()
    )
    if len({spelling(name) for name in responses}) > 1:
        notes.append(
            f"The responses differ ({listing(responses)}), so the statistics are not comparable."
        )
    elif len({_statistic(fit, "nobs") for fit in fits.values()}) > 1:
        notes.append("The fits use different rows, so the statistics are not comparable.")
    return notes
