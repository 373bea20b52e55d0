"""`compare()`."""

import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ridgestats.errors import RidgeError, listing, shown, suggestion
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
    params = [dict(fit.params.items()) for fit in fits.values()]
    errors = [dict(getattr(fit, "bse", {}).items()) for fit in fits.values()]
    names = list(dict.fromkeys(name for found in params for name in found))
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


def chosen_rows(rows: Sequence[str] | Mapping[str, str] | None, names: list[str]) -> dict[str, str]:
    """The label of each coefficient that `rows` picks from `names`."""
    picked = names if rows is None else [rows] if isinstance(rows, str) else rows
    for name in set(picked).difference(names):
        raise RidgeError(f"No fit has a coefficient {shown(name)}. {suggestion(name, names)}")
    return {name: str(picked[name] if isinstance(picked, Mapping) else name) for name in picked}


def _statistic(fit: Any, name: str) -> float | None:
    if name == "edf" and not hasattr(fit, name) and hasattr(fit, "df_resid"):
        return float(fit.nobs - fit.df_resid)
    value = getattr(fit, name, None)
    return None if value is None else float(value)


def _notes(fits: Mapping[str, Any]) -> list[str]:
    notes = ["Standard errors are in parentheses."]
    for name, fit in fits.items():
        if not hasattr(fit, "bse"):
            notes[0] += f" {name} has none; its zeros are exact."
        elif getattr(fit, "lam", 0) > 0:
            kind = (
                "Bayesian, and hold only on average"
                if fit.cov_type == "bayes"
                else f"of type {fit.cov_type}, and ignore bias"
            )
            notes[0] += f" Those of {name} are {kind}."
    responses = dict.fromkeys(
        getattr(getattr(fit, "model", None), "endog_names", "") for fit in fits.values()
    )
    if len({str(name).removeprefix("np.") for name in responses}) > 1:
        notes.append(
            f"The responses differ ({listing(responses)}), so the statistics are not comparable."
        )
    elif len({_statistic(fit, "nobs") for fit in fits.values()}) > 1:
        notes.append("The fits use different rows, so the statistics are not comparable.")
    return notes
