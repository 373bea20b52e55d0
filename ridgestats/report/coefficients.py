"""The coefficients of our fits and of statsmodels', under one spelling, and the choice of rows."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from ridgestats.arrays import Floats, Mask
from ridgestats.errors import RidgeError, as_list, shown, spelling, suggestion, warn
from ridgestats.notes import Note

Rows = Sequence[str] | Mapping[str, str]
_WITHIN = re.compile(r"\[.*?\](?=:|$)")


@dataclass(frozen=True, eq=False)
class Described:
    """What a table needs of a fit beyond statsmodels' names. Ours give it through `__report__()`.

    Each coefficient has its term, its column's SD, and whether that term has a factor.
    `error_caveat` qualifies the errors, and `caveats` the whole fit. `ratio` names exp(coef).
    A fit that is penalised `by_term` has no one `lam`. `clusters` counts those of each way.
    `sds` and `groups` have the SD and the number of groups of each random term.
    """

    terms: Sequence[str]
    sd: Floats
    of_factor: Mask
    error_caveat: str | None = None
    caveats: Sequence[Note] = ()
    ratio: str | None = None
    by_term: bool = False
    events: int | None = None
    clusters: Sequence[int] = ()
    sds: Mapping[str, float] = field(default_factory=dict)
    groups: Mapping[str, int] = field(default_factory=dict)
    has_errors: bool = True


def coefficient_table(fit: Any, alpha: float, standardized: bool) -> pd.DataFrame:
    """`estimate`, `se`, `lower`, `upper`, `p`, `term` and `of_factor`, by name."""
    table = pd.DataFrame({"estimate": fit.params}).assign(se=np.nan, lower=np.nan, upper=np.nan)
    if hasattr(fit, "conf_int") and has_errors(fit):
        table[["se", "lower", "upper"]] = np.column_stack([fit.bse, fit.conf_int(alpha)])
    if hasattr(fit, "__report__"):
        described = fit.__report__()
        terms, of_factor, sd = described.terms, described.of_factor, described.sd
    else:
        names = list(map(str, table.index))
        terms, of_factor = [_WITHIN.sub("", name) for name in names], ["[T." in n for n in names]
        sd = _column_sd(fit.model) if standardized else 1
    table = table.mul(sd, axis=0) if standardized else table
    return table.assign(
        p=getattr(fit, "pvalues", np.nan) if has_errors(fit) else np.nan,
        term=terms,
        of_factor=of_factor,
    )


def has_errors(fit: Any) -> bool:
    return not hasattr(fit, "__report__") or bool(fit.__report__().has_errors)


def exponentiated(fit: Any, table: pd.DataFrame) -> pd.DataFrame:
    if hasattr(fit, "__report__") and fit.__report__().ratio is None:
        warn(f"exp(coef) is no ratio in this model of {fit.model.endog_names}.")
    with np.errstate(over="ignore"):
        table = table.assign(**np.exp(table[["estimate", "lower", "upper"]]))
    return table.assign(se=table["se"] * table["estimate"])


def _column_sd(model: Any) -> Any:
    from statsmodels.stats.weightstats import DescrStatsW

    return DescrStatsW(model.exog, model.weights if type(model).__name__ == "WLS" else None).std


def spelt_alike(tables: Iterable[pd.DataFrame]) -> list[pd.DataFrame]:
    """With one name for each coefficient, so that `log(x)` here meets statsmodels' `np.log(x)`."""
    first: dict[str, str] = {}
    tables = list(tables)
    if any("Intercept" in table.index for table in tables):
        # statsmodels' add_constant has its own name for it.
        tables = [t if "Intercept" in t.index else t.rename({"const": "Intercept"}) for t in tables]
    return [
        table.set_axis([first.setdefault(spelling(name), name) for name in table.index])
        for table in tables
    ]


def chosen_rows(rows: Rows | None, names: list[str]) -> dict[str, str]:
    """The label of each coefficient that `rows` picks from `names`, singly or by its term."""
    if rows is None:
        return {name: name for name in names}
    found: dict[str, dict[str, str]] = {}
    for name in names:
        for key, rest in _keys(name):
            found.setdefault(key, {}).setdefault(name, rest)
    labels: dict[str, str] = {}
    for row in as_list(rows):
        if spelling(row) not in found:
            raise RidgeError(f"No fit has a coefficient {shown(row)}. {suggestion(row, names)}")
        for name, rest in found[spelling(row)].items():
            labels[name] = (
                f"{rows[row]}{rest}" if isinstance(rows, Mapping) else _row_label(row, name, rest)
            )
    return labels


def _row_label(row: str, name: str, rest: str) -> str:
    return name if "]:" in name or ":" in row else row + rest


def _keys(name: str) -> Iterable[tuple[str, str]]:
    """Each spelling that picks the coefficient, with what is left of its name."""
    spelt = spelling(name)
    yield spelt, ""
    for bracket in re.finditer(r"\[", spelt):
        if "]:" not in (rest := spelt[bracket.start() :]):
            yield spelt[: bracket.start()], rest
    yield spelling(_WITHIN.sub("", str(name))), "".join(_WITHIN.findall(spelt))
