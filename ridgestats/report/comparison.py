"""Several fits side by side, ours and statsmodels'.

Each fit first becomes a `coefficient_table`, which figures use too. `comparison` then matches those
tables' rows by name, and sets them out as one report.
"""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, cast

import numpy as np
import pandas as pd

from ridgestats.arrays import Floats, Mask
from ridgestats.errors import RidgeError, as_list, listing, shown, spelling, suggestion, warn
from ridgestats.notes import LAM, Caveat, Note, Worded
from ridgestats.report.model import INDENT, Grid, composed
from ridgestats.report.summary import Summary
from ridgestats.report.tables import fixed, significant, whole

# The coefficients or terms that a user picks, perhaps each with a label to show.
Rows = Sequence[str] | Mapping[str, str]
# One fit's coefficient table, as the row of each name.
_RowsByName = Mapping[str, Mapping[str, Any]]

# The statistics below the coefficients: the label of each, and the format of its values.
COMPARED: dict[str, tuple[str, Callable[[float], str]]] = {
    "lam": (Worded(LAM), significant),
    "k": ("k", significant),
    "edf": ("Effective df", partial(fixed, decimals=2)),
    "rsquared": ("R-squared", partial(fixed, decimals=3)),
    "deviance": ("Deviance", significant),
    "gcv": ("GCV", significant),
    "aic": ("AIC", partial(fixed, decimals=1)),
    "nobs": ("Observations", whole),
    "events": ("Events", whole),
    "clusters": ("Clusters", str),
}
# A p-value earns a star for each of these that it is below.
STARS = (0.05, 0.01, 0.001)
# The columns of a coefficient table that a fit without errors leaves as NaN.
_ERROR_COLUMNS = ["debiased", "se", "lower", "upper", "p"]
# What a coefficient's name adds to its term's: the brackets in "g[T.b]:s(x)[2]".
_BRACKETS = re.compile(r"\[.*?\](?=:|$)")
_NOT_COMPARABLE = "so the statistics are not comparable."


@dataclass(frozen=True, eq=False)
class Described:
    """What a table needs of a fit beyond statsmodels' names. Ours give it by `__report__()`."""

    # The term of each coefficient.
    terms: Sequence[str]
    # The SD of each coefficient's column.
    sd: Floats
    # Whether each coefficient's term has a factor.
    of_factor: Mask
    # The name of the kind of its standard errors.
    errors: str = ""
    # The notes that qualify the whole fit.
    caveats: Sequence[Note] = ()
    # What exp(coef) is called, or None if it is no ratio.
    ratio: str | None = None
    # Whether its terms have their own penalties, so that it has no one `lam`.
    by_term: bool = False
    # The number of events, if the response has them.
    events: int | None = None
    # The number of clusters in each way of clustering.
    clusters: Sequence[int] = ()
    # The values of the rows on any random terms, by their labels.
    random: Mapping[str, float] = field(default_factory=dict)
    # Whether its AIC counts the scale as a parameter, or None if it estimates none.
    aic_counts_scale: bool | None = None
    # Whether its AIC has no penalty in it, and is not given any random effects.
    has_plain_aic: bool = True
    # Whether every coefficient has a standard error.
    has_errors: bool = True
    # If not, how many errors an iterative fit will solve for, when they are named.
    most_solved_errors: int = 0
    # The log of the `ratio` for a coefficient of 1.
    per_unit: float = 1.0
    # The notes that qualify the ratios of columns that only together make a curve.
    curve_caveats: Sequence[Note] = ()
    # Hoerl and Kennard's k, if it has one.
    k: float | None = None
    # The SD of the response, if the model is linear.
    response_sd: float | None = None


@dataclass(frozen=True, eq=False)
class FitColumn:
    """All that a comparison shows of one fit."""

    # Its `coefficient_table`, on the scale that is to be shown.
    table: pd.DataFrame
    # Its value of each of `COMPARED`, or None if it has none.
    statistics: dict[str, float | str | None]
    # The name of its response.
    response: str
    # The name of the kind of its standard errors, or "none".
    errors: str
    caveats: Sequence[Note]
    # The values of the rows on any random terms, by their labels.
    random: Mapping[str, float]
    # Whether its AIC counts the scale as a parameter, or None if it estimates none.
    aic_counts_scale: bool | None
    # Whether its AIC has no penalty in it, and is not given any random effects.
    has_plain_aic: bool


@dataclass(frozen=True)
class Style:
    """How a comparison shows its coefficients."""

    # The format of a number.
    show: Callable[[float], str]
    # Whether small p-values are marked.
    stars: bool
    # The level of the intervals that replace the standard errors, or None to keep those.
    level: float | None
    # A note on the coefficients' units, which may be empty.
    scale: str


# One fit's coefficients.


def coefficient_table(
    fit: Any, alpha: float, standardized: bool, rows: Rows | None = None
) -> pd.DataFrame:
    """A fit's coefficients by name, with their errors and their intervals of level 1 - `alpha`.

    The columns are `estimate`, `debiased`, `se`, `lower`, `upper`, `p`, `term` and `of_factor`.
    `debiased` is NaN where the errors belong to the estimate itself. An iterative fit has errors
    only for the coefficients that `rows` picks.
    """
    table = pd.DataFrame({"estimate": fit.params}).reindex(columns=["estimate", *_ERROR_COLUMNS])
    described = description_of(fit, standardized)
    if described.has_errors and hasattr(fit, "conf_int"):
        centre = getattr(fit, "debiased", fit.params)
        table[_ERROR_COLUMNS] = np.column_stack([centre, fit.bse, fit.conf_int(alpha), fit.pvalues])
    else:
        named = _picked_names(rows, list(table.index))
        if 0 < len(named) <= described.most_solved_errors:
            table.loc[named, _ERROR_COLUMNS] = _solved_errors(fit, table.index, named, alpha)
    is_estimate_itself = table["debiased"].isna() | (table["debiased"] == table["estimate"])
    if is_estimate_itself.all():
        table["debiased"] = np.nan
    table = table.iloc[: len(described.terms)]
    scaled = table.drop(columns="p").mul(described.sd if standardized else 1, axis=0)
    return table.assign(**scaled, term=described.terms, of_factor=described.of_factor)


def _solved_errors(fit: Any, index: pd.Index, named: list[str], alpha: float) -> Floats:
    """The `_ERROR_COLUMNS` of the `named` coefficients, from a test that each is 0."""
    contrasts = np.equal.outer(index.get_indexer(named), np.arange(len(index))).astype(float)
    test = fit.t_test(contrasts)
    return np.column_stack([test.debiased, test.sd, test.conf_int(alpha), test.pvalue])


def description_of(fit: Any, standardized: bool) -> Described:
    """The record of one of our fits or of statsmodels'. Theirs has SDs only if `standardized`."""
    if hasattr(fit, "__report__"):
        return cast(Described, fit.__report__())
    return _describe_statsmodels(fit, standardized)


def _describe_statsmodels(fit: Any, standardized: bool) -> Described:
    """What can be told of a statsmodels fit from its coefficients' names and its columns."""
    # A mixed model's `params` end with ratios of its variances, which are no coefficients.
    coefficients = getattr(fit, "fe_params", fit.params)
    names = [str(name) for name in coefficients.index]
    described = Described(
        terms=[_BRACKETS.sub("", name) for name in names],
        sd=np.ones(len(names)),
        of_factor=np.array(["[T." in name for name in names]),
    )
    if not standardized:
        return described
    model = fit.model
    is_linear = type(model).__name__ in ("OLS", "WLS", "MixedLM")
    response_sd = float(_sd(model, model.endog)) if is_linear else None
    return replace(described, sd=_sd(model, model.exog), response_sd=response_sd)


def _sd(model: Any, columns: Floats) -> Any:
    """The SD of some columns of a statsmodels model, under its weights if it is WLS."""
    from statsmodels.stats.weightstats import DescrStatsW

    weights = model.weights if type(model).__name__ == "WLS" else None
    return DescrStatsW(columns, weights).std


def exponentiated(fit: Any, table: pd.DataFrame) -> pd.DataFrame:
    """A fit's `coefficient_table` as ratios, with standard errors by the delta method."""
    per_unit = 1.0
    if hasattr(fit, "__report__"):
        described = fit.__report__()
        per_unit = described.per_unit
        if described.ratio is None:
            warn(f"exp(coef) is no ratio in this model of {fit.model.endog_names}.")
    with np.errstate(over="ignore"):
        ratios = np.exp(per_unit * table[["estimate", "debiased", "lower", "upper"]])
    table = table.assign(**ratios)
    centre = table["debiased"].fillna(table["estimate"])
    return table.assign(se=per_unit * table["se"] * centre)


def ratios_table(fit: Any, alpha: float, standardized: bool, between: Any, at: Any) -> pd.DataFrame:
    """A fit's ratios `between` values of its variables, in the form of a `coefficient_table`.

    They keep their whole labels and their notes.
    """
    if standardized or not hasattr(type(fit), "ratios") or not isinstance(fit.params, pd.Series):
        raise RidgeError("between= needs fits that have ratios(), and no standardized=True.")
    ratios = fit.ratios(alpha, between=between, at=at)
    table = ratios.set_axis([label.typeset for label in ratios.index])
    table = table.rename(columns={"ratio": "estimate"})
    table = table.reindex(columns=["estimate", "debiased", "lower", "upper"])
    # No standard error is shown, but one of NaN would mean that there is no interval either.
    return table.assign(se=table["lower"] * 0, p=np.nan, term=table.index, of_factor=False)


# Matching coefficients by name.


def spelt_alike(tables: Iterable[pd.DataFrame]) -> list[pd.DataFrame]:
    """The tables with one name for each coefficient, so that `log(x)` meets `np.log(x)`."""
    tables = list(tables)
    has_intercept = any("Intercept" in table.index for table in tables)
    first_names: dict[str, str] = {}
    renamed = []
    for table in tables:
        if has_intercept and "Intercept" not in table.index:
            # statsmodels' add_constant has its own name for it.
            table = table.rename({"const": "Intercept"})
        names = [first_names.setdefault(spelling(name), name) for name in table.index]
        renamed.append(table.set_axis(names))
    return renamed


def chosen_rows(rows: Rows | None, names: list[str]) -> dict[str, str]:
    """The label of each coefficient that `rows` picks from `names`, singly or by its term."""
    if rows is None:
        return {name: name for name in names}
    # For each key, the coefficients that it picks, with the rest of each one's name.
    picked_by: dict[str, dict[str, str]] = {}
    for name in names:
        for key, rest in _keys(name):
            picked_by.setdefault(key, {}).setdefault(name, rest)
    labels: dict[str, str] = {}
    for row in as_list(rows):
        if spelling(row) not in picked_by:
            raise RidgeError(f"No fit has a coefficient {shown(row)}. {suggestion(row, names)}")
        for name, rest in picked_by[spelling(row)].items():
            if isinstance(rows, Mapping):
                labels[name] = f"{rows[row]}{rest}"
            elif "]:" in name or ":" in row:
                labels[name] = name  # An interaction's levels belong within its name.
            else:
                labels[name] = row + rest
    return labels


def _picked_names(rows: Rows | None, names: list[str]) -> list[str]:
    """The `names` that `rows` picks. Unlike `chosen_rows`, it lets `rows` name another fit's."""
    wanted = {spelling(row) for row in as_list(rows)}
    if not wanted:
        return []
    return [name for name in names if any(key in wanted for key, _ in _keys(name))]


def _keys(name: str) -> Iterable[tuple[str, str]]:
    """Each spelling that picks a coefficient, with what is left of its name.

    So "g[T.b]" is picked by itself, and by "g", which leaves "[T.b]".
    """
    spelt = spelling(name)
    yield spelt, ""
    variable, separator, values = spelt.partition(": ")
    if separator:  # A ratio between two values.
        yield variable, separator + values
    for bracket in re.finditer(r"\[", spelt):
        rest = spelt[bracket.start() :]
        if "]:" not in rest:
            yield spelt[: bracket.start()], rest
    term = spelling(_BRACKETS.sub("", str(name)))
    yield term, "".join(_BRACKETS.findall(spelt))


# The report.


def comparison(
    fits: Mapping[str, FitColumn], rows: Rows | None, indicators: Rows, style: Style
) -> Summary:
    """The report of some fits, each under its heading.

    It shows the coefficients that `rows` picks, or by default all. Each term among the `indicators`
    has one row of Yes and No in place of its coefficients.
    """
    tables = spelt_alike(fit.table for fit in fits.values())
    names = list(dict.fromkeys(name for table in tables for name in table.index))
    rows_of_fits = [table.to_dict("index") for table in tables]
    footer, indicated = _indicator_rows(indicators, names, rows_of_fits)
    body = []
    for name, label in chosen_rows(rows, names).items():
        if rows is not None or name not in indicated:
            body += _coefficient_rows(str(label), [fit.get(name) for fit in rows_of_fits], style)
    columns = _with_aics_alike(list(fits.values()))
    footer += _random_rows(columns, style)
    footer += _statistic_rows(columns)
    grid = Grid(["", *fits], body, footer, aligns="l" + "c" * len(fits))
    return Summary("", grids=[grid], notes=_key_notes(columns, style) + _caveats(fits))


def _with_aics_alike(fits: list[FitColumn]) -> list[FitColumn]:
    """The fits with only such AICs as compare with a mixed model's, if there is one among them.

    That has no penalty in it, and counts the scale as a parameter.
    """
    if not any(fit.random for fit in fits):
        return fits
    counts_scale = any(fit.aic_counts_scale for fit in fits)
    alike = []
    for fit in fits:
        aic = fit.statistics["aic"] if fit.has_plain_aic else None
        if counts_scale and fit.aic_counts_scale is False and isinstance(aic, float):
            aic += 2
        alike.append(replace(fit, statistics=fit.statistics | {"aic": aic}))
    return alike


def _indicator_rows(
    indicators: Rows, names: list[str], fits: Sequence[_RowsByName]
) -> tuple[list[list[str]], set[str]]:
    """For each term, a row that says which fits have it; and the coefficients of those terms."""
    rows = []
    indicated: set[str] = set()
    for term in as_list(indicators):
        of_term = chosen_rows([term], names).keys()
        label = indicators[term] if isinstance(indicators, Mapping) else term
        answers = ["No" if of_term.isdisjoint(fit) else "Yes" for fit in fits]
        rows.append([str(label), *answers])
        indicated.update(of_term)
    return rows, indicated


def _coefficient_rows(
    label: str, values_by_fit: Sequence[Mapping[str, Any] | None], style: Style
) -> list[list[str]]:
    """One coefficient's row of estimates, and its row of errors if any fit has one."""
    cells = [_cells(values, style) if values else ("", "") for values in values_by_fit]
    estimates = [estimate for estimate, _ in cells]
    errors = [error for _, error in cells]
    if not any(errors):
        return [[label, *estimates]]
    error_label = ""
    if any(values and not math.isnan(values["debiased"]) for values in values_by_fit):
        error_label = INDENT + ("debiased (SE)" if style.level is None else "debiased [CI]")
    return [[label, *estimates], [error_label, *errors]]


def _cells(values: Mapping[str, Any], style: Style) -> tuple[str, str]:
    """One fit's estimate, and what goes below it. Stars go on the estimate that was tested."""
    show = style.show
    star_count = sum(values["p"] < level for level in STARS) if style.stars else 0
    starred = "{}" + "*" * star_count
    estimate = show(values["estimate"])
    if style.level is None:
        error = composed("({})", show(values["se"]))
    else:
        error = composed("[{}, {}]", show(values["lower"]), show(values["upper"]))
    if not math.isnan(values["debiased"]):
        return estimate, composed(starred + " {}", show(values["debiased"]), error)
    if math.isnan(values["se"]):
        error = ""
    return composed(starred, estimate), error


def _random_rows(fits: Sequence[FitColumn], style: Style) -> list[list[str]]:
    """The rows on the fits' random terms."""
    labels = dict.fromkeys(label for fit in fits for label in fit.random)
    rows = []
    kinds = ["SD", "Correlation", "ICC", "Groups"]
    residual_last = sorted(labels, key=lambda text: text.endswith("Residual"))
    for label in sorted(residual_last, key=lambda text: kinds.index(text.split()[0])):
        show = whole if label.startswith("Groups") else style.show
        cells = [_statistic_cell(fit.random.get(label), show) for fit in fits]
        rows.append([label, *cells])
    return rows


def _statistic_rows(fits: Sequence[FitColumn]) -> list[list[str]]:
    """The rows of the fits' responses, their kinds of errors, and each statistic that any has."""
    rows = [["Response", *(str(fit.response) for fit in fits)]]
    rows.append(["Errors", *(fit.errors for fit in fits)])
    for name, (label, show) in COMPARED.items():
        values = [fit.statistics[name] for fit in fits]
        if any(value is not None for value in values):
            rows.append([label, *(_statistic_cell(value, show) for value in values)])
    return rows


def _statistic_cell(value: float | str | None, show: Callable[[float], str]) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else show(value)


def _key_notes(fits: Sequence[FitColumn], style: Style) -> list[str]:
    """The notes that say how to read the cells: their scale, their brackets and their stars."""
    notes = [style.scale] if style.scale else []
    if all(fit.errors == "none" for fit in fits):
        return notes
    if style.level is None:
        fact = "Standard errors are in parentheses."
    else:
        fact = f"{100 * style.level:g}% intervals are in brackets."
    if any(fit.table["debiased"].notna().any() for fit in fits):
        fact += " Where a debiased estimate, without the penalty, is shown, they are its own."
    notes.append(Note(fact))
    if style.stars:
        meanings = [f"{'*' * count} p < {level}" for count, level in enumerate(STARS, 1)]
        notes.append(", ".join(meanings) + ".")
    return notes


def _caveats(fits: Mapping[str, FitColumn]) -> list[str]:
    """The fits' own caveats, each once with the headings that it is for; and any on comparing."""
    headings_of: dict[Note, list[str]] = {}
    for heading, fit in fits.items():
        for caveat in fit.caveats:
            headings_of.setdefault(caveat, []).append(heading)
    notes: list[str] = [
        caveat.about(", ".join(headings)) for caveat, headings in headings_of.items()
    ]
    # Only our own fits have a `lam`.
    our_mixed = ", ".join(
        heading for heading, fit in fits.items() if fit.random and fit.statistics["lam"] is not None
    )
    if our_mixed:
        fact = "R-squared, the df and the deviance are given the random effects."
        notes.append(Note(fact).about(our_mixed))
    if any(fit.random for fit in fits.values()):
        fact = (
            "AIC is marginal, counts any scale, and is shown only for a model without its penalty."
        )
        is_withheld = not all(fit.has_plain_aic for fit in fits.values())
        notes.append(Note(fact, "Fit the others with lam=0." if is_withheld else ""))
    responses = dict.fromkeys(str(fit.response) for fit in fits.values())
    if len({spelling(name) for name in responses}) > 1:
        notes.append(Caveat(f"The responses differ ({listing(responses)}), {_NOT_COMPARABLE}"))
    elif len({fit.statistics["nobs"] for fit in fits.values()}) > 1:
        notes.append(Caveat(f"The fits use different rows, {_NOT_COMPARABLE}"))
    return notes
