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
_ERRORS = ["debiased", "se", "lower", "upper", "p"]
_WITHIN = re.compile(r"\[.*?\](?=:|$)")


@dataclass(frozen=True, eq=False)
class Described:
    """What a table needs of a fit beyond statsmodels' names. Ours give it through `__report__()`.

    Each coefficient has its term, its column's SD, and whether that term has a factor.
    `errors` names their kind, and `caveats` qualify the whole fit. `ratio` names exp(coef).
    A fit that is penalised `by_term` has no one `lam`. `clusters` counts those of each way.
    `per_unit` is the log of that ratio for a coefficient of 1, and `curves` qualify it. `random`
    has rows on any random terms. An iterative fit `solves` for so many errors, if they are named.
    """

    terms: Sequence[str]
    sd: Floats
    of_factor: Mask
    errors: str = ""
    caveats: Sequence[Note] = ()
    ratio: str | None = None
    by_term: bool = False
    events: int | None = None
    clusters: Sequence[int] = ()
    random: Mapping[str, float] = field(default_factory=dict)
    has_errors: bool = True
    solves: int = 0
    per_unit: float = 1.0
    curves: Sequence[Note] = ()


def coefficient_table(
    fit: Any, alpha: float, standardized: bool, rows: Rows | None = None
) -> pd.DataFrame:
    """`estimate`, `debiased`, `se`, `lower`, `upper`, `p`, `term` and `of_factor`, by name.

    `debiased` is NaN where the errors belong to the estimate itself.
    """
    table = pd.DataFrame({"estimate": fit.params}).reindex(columns=["estimate", *_ERRORS])
    described = (
        fit.__report__() if hasattr(fit, "__report__") else _of_statsmodels(fit, standardized)
    )
    if described.has_errors and hasattr(fit, "conf_int"):
        centre = getattr(fit, "debiased", fit.params)
        table[_ERRORS] = np.column_stack([centre, fit.bse, fit.conf_int(alpha), fit.pvalues])
    elif 0 < len(named := _among(rows, list(table.index))) <= described.solves:
        picks = np.equal.outer(table.index.get_indexer(named), np.arange(len(table))) * 1.0
        found = fit.t_test(picks)
        table.loc[named, _ERRORS] = np.column_stack(
            [found.debiased, found.sd, found.conf_int(alpha), found.pvalue]
        )
    if (table["debiased"] == table["estimate"])[table["debiased"].notna()].all():
        table["debiased"] = np.nan
    table = table.iloc[: len(described.terms)]
    scaled = table.drop(columns="p").mul(described.sd if standardized else 1, axis=0)
    return table.assign(**scaled, term=described.terms, of_factor=described.of_factor)


def _of_statsmodels(fit: Any, standardized: bool) -> Described:
    """A mixed model's `params` end with ratios of its variances, which are no coefficients."""
    names = list(map(str, getattr(fit, "fe_params", fit.params).index))
    sd = _column_sd(fit.model) if standardized else np.ones(len(names))
    return Described(
        [_WITHIN.sub("", name) for name in names], sd, np.array(["[T." in name for name in names])
    )


def _among(rows: Rows | None, names: list[str]) -> list[str]:
    """Those that `rows` picks. It may name another fit's too."""
    wanted = set(map(spelling, as_list(rows)))
    return [name for name in names if wanted and any(key in wanted for key, _ in _keys(name))]


def exponentiated(fit: Any, table: pd.DataFrame) -> pd.DataFrame:
    described = fit.__report__() if hasattr(fit, "__report__") else None
    if described and described.ratio is None:
        warn(f"exp(coef) is no ratio in this model of {fit.model.endog_names}.")
    per_unit = described.per_unit if described else 1
    with np.errstate(over="ignore"):
        table = table.assign(**np.exp(per_unit * table[["estimate", "debiased", "lower", "upper"]]))
    return table.assign(se=per_unit * table["se"] * table["debiased"].fillna(table["estimate"]))


def ratios_table(fit: Any, alpha: float, standardized: bool, between: Any, at: Any) -> pd.DataFrame:
    """As `exponentiated`, of the ratios between values and under their whole labels and notes."""
    if standardized or not hasattr(type(fit), "ratios") or not isinstance(fit.params, pd.Series):
        raise RidgeError("between= needs fits that have ratios(), and no standardized=True.")
    found = fit.ratios(alpha, between=between, at=at)
    table = found.set_axis([label.typeset for label in found.index])
    table = table.rename(columns={"ratio": "estimate"})
    table = table.reindex(columns=["estimate", "debiased", "lower", "upper"])
    return table.assign(se=table["lower"] * 0, p=np.nan, term=table.index, of_factor=False)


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
    if ": " in spelt:  # A ratio between two values.
        yield spelt.partition(": ")[0], ": " + spelt.partition(": ")[2]
    for bracket in re.finditer(r"\[", spelt):
        if "]:" not in (rest := spelt[bracket.start() :]):
            yield spelt[: bracket.start()], rest
    yield spelling(_WITHIN.sub("", str(name))), "".join(_WITHIN.findall(spelt))
