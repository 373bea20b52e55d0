"""`compare()`, which sets fits side by side, and what it reads of each fit.

A fit may be ours or statsmodels'. Both are read by statsmodels' names, and ours add the
`Described` record that their `__report__()` gives.
"""

import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ridgestats.arrays import Floats
from ridgestats.core.inference.path import SolvesForErrors
from ridgestats.core.inference.statements import Estimates
from ridgestats.core.iterative.solver import MOST_CONTRASTS
from ridgestats.design.structure import logarithm_of
from ridgestats.errors import RidgeError, check_alpha, check_flag, is_whole, shown
from ridgestats.notes import Caveat, Note
from ridgestats.parameters import documented
from ridgestats.report.comparison import (
    COMPARED,
    Described,
    FitColumn,
    Rows,
    Style,
    coefficient_table,
    comparison,
    description_of,
    exponentiated,
    ratios_table,
)
from ridgestats.report.summary import Summary, notes_of
from ridgestats.report.tables import fixed, significant, whole
from ridgestats.results.classical import k_of, response_sd
from ridgestats.results.frames import by_column, of_curves
from ridgestats.results.notes import caveats
from ridgestats.results.notes.of_covariance import assumption_of_errors, of_errors
from ridgestats.results.predicting.validation import Validation, side_by_side
from ridgestats.results.random import random_rows
from ridgestats.state.fit import FitState
from ridgestats.state.variances import RESIDUAL

DEFAULT_ALPHA = 0.05
DEFAULT_DIGITS = 3
# A float has no more significant digits than this.
MOST_DIGITS = 17
# A table's words for the covariances whose own names would tell a reader little.
_ERROR_NAMES = {"nonrobust": "classical", "bayes": "Bayesian"}
_BETAS = "Coefficients are betas: SDs of the response for one SD of each column."
# The names of statsmodels' families and models of yes or no.
_BINARY_MODELS = ("Binomial", "Logit", "Probit")


@documented
def compare(
    fits: Mapping[str, Any],
    *,
    rows: Sequence[str] | Mapping[str, str] | None = None,
    digits: int = DEFAULT_DIGITS,
    indicators: Sequence[str] | Mapping[str, str] = (),
    stars: bool = False,
    intervals: bool | None = None,
    alpha: float = DEFAULT_ALPHA,
    standardized: bool = False,
    exponentiate: bool = False,
    decimals: int | None = None,
    between: Mapping[str, Any] | None = None,
    at: Mapping[str, Any] | None = None,
    betas: bool = False,
    k: bool = False,
) -> Summary:
    """Set fits side by side, with standard errors or intervals.

    Parameters
    ----------
    fits : mapping of heading to fit
        Ridge, lasso, GLM, Cox or statsmodels results. A multinomial has a column for each class,
        of its `params`, or under `exponentiate` of its `ratios()`. Or results of `validate`.
    rows : list of coefficients or terms, or mapping of those to labels, optional
        Which to show, in what order, and under what names. By default, all.
    digits : int
        Significant figures.
    indicators : list of terms, or mapping of term to label
        Each gets one row of Yes and No in place of its coefficients.
    stars : bool
        Mark p-values below 0.05, 0.01 and 0.001.
    intervals : bool, optional
        Show intervals of level `1 - alpha` and not errors. By default, only for ratios.
    alpha
    standardized : bool
        Multiply each coefficient by its column's SD, and leave out the intercept.
    exponentiate : bool
        Show `exp(coef)`, such as odds ratios. Their errors are by the delta method.
    decimals : int, optional
        Give every coefficient this many decimals, in place of `digits`.
    between, at (between)
    betas : bool
        As `standardized`, and in SDs of the response too. It is for linear fits.
    k : bool
        Show Hoerl and Kennard's k in place of `lam`.

    Returns
    -------
    Summary

    Examples
    --------
    >>> import ridgestats as rs
    >>> from statsmodels.datasets import longley
    >>> data = longley.load_pandas().data
    >>> fit = rs.ridge("TOTEMP ~ GNP + POP", data, lam=1)
    >>> rs.compare({"OLS": fit.with_lam(0), "Ridge": fit}).as_markdown().split("\\n")[0]
    '|  | OLS | Ridge |'
    """
    if _are_validations(fits):
        given_and_default: list[tuple[object, object]] = [
            (rows, None),
            (digits, DEFAULT_DIGITS),
            (indicators, ()),
            (stars, False),
            (standardized, False),
            (exponentiate, False),
            (decimals, None),
            (between, None),
            (at, None),
            (betas, False),
            (k, False),
        ]
        if not all(given == default for given, default in given_and_default):
            raise RidgeError("For validations, compare() takes only intervals= and alpha=.")
        wants_intervals = intervals or alpha != DEFAULT_ALPHA
        return side_by_side(fits, alpha if wants_intervals else None)

    if isinstance(fits, Mapping):
        fits = _one_fit_per_column(fits, as_ratios=bool(exponentiate))
    _check_fits(fits)
    show_number = _number_format(digits, decimals)
    is_between_values = between is not None or at is not None
    if is_between_values:
        if stars or intervals is False:
            raise RidgeError("between= gives ratios with intervals, and no stars or errors.")
        exponentiate = True
    if intervals is None:
        intervals = exponentiate
    check_flag("betas", betas)
    check_flag("k", k)
    if betas and exponentiate:
        raise RidgeError("betas=True gives no ratios. Leave out exponentiate= and between=.")
    check_flag("stars", stars)
    check_flag("standardized", standardized)
    check_flag("exponentiate", exponentiate)
    check_flag("intervals", intervals)
    if check_alpha(alpha) != DEFAULT_ALPHA and not intervals:
        raise RidgeError("alpha= is the level of intervals. Give intervals=True too.")

    columns = {}
    for heading, fit in fits.items():
        if is_between_values:
            table = ratios_table(fit, alpha, standardized, between, at)
        elif betas:
            table = _betas(heading, fit, alpha, rows)
        else:
            table = _coefficients_on_scale(fit, alpha, standardized, exponentiate, rows)
        column = _fit_column(fit, table, as_ratios=exponentiate and between is None)
        columns[str(heading)] = _with_k(heading, fit, column) if k else column
    style = Style(
        show=show_number,
        stars=stars,
        level=1 - alpha if intervals else None,
        scale=_BETAS if betas else _scale_note(standardized, exponentiate, is_between_values),
    )
    return comparison(columns, rows, indicators, style)


def _are_validations(fits: Any) -> bool:
    return isinstance(fits, Mapping) and {type(fit) for fit in fits.values()} == {Validation}


def _one_fit_per_column(fits: Mapping[str, Any], as_ratios: bool) -> dict[str, Any]:
    """The fits by heading, with one for each class of a multinomial or response of several."""
    by_heading: dict[str, Any] = {}
    for heading, fit in fits.items():
        # The results of several responses are a mapping already.
        parts = fit.__classes__(as_ratios) if hasattr(type(fit), "__classes__") else fit
        if isinstance(parts, Mapping):
            for name, part in parts.items():
                by_heading[f"{heading} ({name})"] = part
        else:
            by_heading[heading] = fit
    return by_heading


def _check_fits(fits: Any) -> None:
    """Refuse anything but a mapping of some fits, each with one Series of coefficients."""
    have_named_params = isinstance(fits, Mapping) and all(
        isinstance(getattr(fit, "params", None), pd.Series) for fit in fits.values()
    )
    if not have_named_params or not fits:
        raise RidgeError(
            "compare() takes a dict of fits, as {'OLS': a, 'Ridge': b}, each of whose params is "
            "one Series of named coefficients, which MNLogit's and PHReg's are not; "
            f"got {shown(fits)}."
        )


def _number_format(digits: int, decimals: int | None) -> Callable[[float], str]:
    """The function that writes a number as `digits=` or `decimals=` asks, once they are checked."""
    if not isinstance(digits, numbers.Integral) or not 1 <= digits <= MOST_DIGITS:
        raise RidgeError(
            f"digits must be a whole number from 1 to {MOST_DIGITS}; got {shown(digits)}."
        )
    if decimals is None:
        return partial(significant, digits=digits)
    if not is_whole(decimals, 0) or decimals > MOST_DIGITS:
        raise RidgeError(
            f"decimals must be a whole number from 0 to {MOST_DIGITS}; got {shown(decimals)}."
        )
    if digits != DEFAULT_DIGITS:
        raise RidgeError("Give digits= or decimals=, and not both.")
    return partial(fixed, decimals=decimals)


def _scale_note(standardized: bool, exponentiate: bool, is_between_values: bool) -> str:
    """A sentence on the units of the table's numbers, if they are not plain coefficients."""
    if is_between_values:
        return "Each is the ratio for going from one value to the other."
    if standardized and exponentiate:
        return "Coefficients are for one SD of each column, and exponentiated."
    if standardized:
        return "Coefficients are for one SD of each column."
    if exponentiate:
        return "Coefficients are exponentiated."
    return ""


def _coefficients_on_scale(
    fit: Any, alpha: float, standardized: bool, exponentiate: bool, rows: Rows | None
) -> pd.DataFrame:
    """A fit's table of coefficients, standardised or exponentiated as asked."""
    table = coefficient_table(fit, alpha, standardized, rows)
    if standardized:
        table = table.drop(["Intercept", "const"], errors="ignore")
    if exponentiate:
        table = exponentiated(fit, table)
    return table


def _betas(heading: str, fit: Any, alpha: float, rows: Rows | None) -> pd.DataFrame:
    """A linear fit's table of coefficients, with the response and the columns standardised."""
    sd = description_of(fit, standardized=True).response_sd
    if not sd:
        raise RidgeError(
            f"betas=True needs linear fits of a response that varies; see {heading!r}."
        )
    table = _coefficients_on_scale(fit, alpha, standardized=True, exponentiate=False, rows=rows)
    scaled = table[["estimate", "debiased", "se", "lower", "upper"]] / sd
    return table.assign(**scaled)


def _with_k(heading: str, fit: Any, column: FitColumn) -> FitColumn:
    """A fit's column with its k in place of its `lam`. One of statsmodels' has neither."""
    if not hasattr(fit, "__report__"):
        return column
    k = fit.__report__().k
    if k is None:
        raise RidgeError(
            f"{heading!r} has no k, which needs a linear ridge fit with an intercept, no weights "
            "and one penalty on every standardised column. Leave out k=True."
        )
    return replace(column, statistics=column.statistics | {"lam": None, "k": k})


def _fit_column(fit: Any, table: pd.DataFrame, as_ratios: bool) -> FitColumn:
    """One fit's column of the comparison: its `table` of coefficients, and what stands under it.

    `as_ratios` is whether the table has exp(coef), which means nothing for one column of a curve.
    """
    statistics = {name: getattr(fit, name, None) for name in COMPARED}
    statistics["k"] = None
    if statistics["edf"] is None and hasattr(fit, "df_resid"):
        statistics["edf"] = fit.nobs - fit.df_resid
    if hasattr(fit, "__report__"):
        report = fit.__report__()
        if report.by_term:
            statistics["lam"] = "by term" if fit.lam == 1 else f"by term, times {fit.lam:.4g}"
        clusters = report.clusters
        events = report.events
        errors = report.errors
        random = report.random
        aic_counts_scale = report.aic_counts_scale
        has_plain_aic = report.has_plain_aic
        fit_notes = list(report.caveats)
        if as_ratios:
            fit_notes += report.curve_caveats
    else:
        clusters = np.ravel(getattr(fit, "n_groups", []))
        events = _statsmodels_events(fit)
        errors = getattr(fit, "cov_type", "")
        random = _statsmodels_random_rows(fit)
        aic_counts_scale = None if getattr(fit, "scale", 1) == 1 else bool(random)
        has_plain_aic = True
        fit_notes = []
    counts = [whole(count) for count in clusters]
    statistics["clusters"] = counts[0] if len(counts) == 1 else " and ".join(counts) or None
    statistics["events"] = events
    if table["se"].isna().all():
        errors = "none"
    table_caveats = [note for note in notes_of(table) if isinstance(note, Caveat)]
    new_caveats = [note for note in table_caveats if note not in fit_notes]
    model = getattr(fit, "model", None)
    return FitColumn(
        table=table,
        statistics=statistics,
        response=getattr(model, "endog_names", ""),
        errors=_ERROR_NAMES.get(errors, errors),
        caveats=[*fit_notes, *new_caveats],
        random=random,
        aic_counts_scale=aic_counts_scale,
        has_plain_aic=has_plain_aic,
    )


def _statsmodels_random_rows(fit: Any) -> dict[str, float]:
    """The SDs of the random terms and the residual, if the fit is statsmodels' mixed model."""
    if not hasattr(fit, "cov_re"):
        return {}
    variances = dict(zip(fit.cov_re.index, np.diag(fit.cov_re), strict=True))
    variances.update(zip(fit.model.exog_vc.names, fit.vcomp, strict=True))
    variances[RESIDUAL] = fit.scale
    return {f"SD of {name}": np.sqrt(variance) for name, variance in variances.items()}


def _statsmodels_events(fit: Any) -> float | None:
    """The number of events, if the fit is one of statsmodels' models of yes or no."""
    model = getattr(fit, "model", None)
    if model is None:
        return None
    # A GLM is known by its family, and any other model by its own class.
    kind = type(getattr(model, "family", model)).__name__
    if kind not in _BINARY_MODELS or not np.isin(model.endog, (0, 1)).all():
        return None
    frequencies = getattr(model, "freq_weights", 1)
    trials = getattr(model, "n_trials", 1)
    return float(np.sum(model.endog * frequencies * trials))


def described(fit: FitState) -> Described:
    """What a table needs to know of one of our fits, beyond statsmodels' names."""
    spec = fit.spec
    blueprint = spec.blueprint
    is_iterative = isinstance(fit.path, SolvesForErrors)
    errors = "nonrobust"
    fit_notes = caveats(fit)
    if spec.covariance is not None or (is_iterative and not spec.debiases):
        fit_notes = [*of_errors(fit), *fit_notes]
        # Any other errors are not of shrunk estimates, and so are least squares' own.
        if spec.is_robust or assumption_of_errors(fit):
            errors = fit.account.cov_type
    # An iterative fit solves for each error from its rows. Bayesian ones need a positive lam.
    can_solve = is_iterative and fit.data.held_rows is not None and (fit.lam != 0 or spec.debiases)
    logarithm = logarithm_of(blueprint) if fit.path.model.is_linear else None
    return Described(
        terms=blueprint.column_terms,
        sd=fit.column_sd,
        of_factor=blueprint.of_factor,
        errors=errors,
        caveats=[note for note in fit_notes if isinstance(note, Caveat)],
        ratio="ratio" if logarithm else fit.path.model.ratio,
        by_term=spec.groups is not None,
        events=spec.outcome.events,
        clusters=spec.clusters,
        random=random_rows(fit),
        aic_counts_scale=bool(blueprint.random) if fit.path.model.free_scale else None,
        has_plain_aic=_has_plain_aic(fit),
        has_errors=spec.covariance is not None,
        most_solved_errors=MOST_CONTRASTS if can_solve else 0,
        per_unit=logarithm.per_unit if logarithm else 1.0,
        k=k_of(fit),
        response_sd=response_sd(fit),
        curve_caveats=of_curves(fit, "Give between={'x': (a, b)}."),
    )


def _has_plain_aic(fit: FitState) -> bool:
    """Whether a fit's AIC has no penalty in it, and is not given any random effects."""
    if not fit.spec.blueprint.random:
        return not (fit.is_lasso or fit.is_shrunk)
    return fit.marginal is not None and not fit.marginal.is_penalised


class ClassResults:
    """One class of a multinomial fit, with what a table reads of any fit.

    Its coefficients and their errors are the class's own. Any other attribute, such as `nobs`, is
    that of the `whole` results. The `note` says what the coefficients are measured against.
    """

    def __init__(self, whole: Any, fit: FitState, found: Estimates, note: str) -> None:
        self._whole = whole
        self._fit = fit
        self._estimates = found
        self._note = Note(note)
        self.params = by_column(fit, found.estimates)
        self.debiased = by_column(fit, found.debiased)
        self.bse = by_column(fit, found.se)
        self.pvalues = by_column(fit, found.pvalues)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._whole, name)

    def conf_int(self, alpha: float) -> Floats:
        """The interval for each of the class's coefficients, (p, 2)."""
        return self._estimates.interval(alpha)

    def __report__(self) -> Described:
        report = described(self._fit)
        return replace(report, ratio="odds ratio", caveats=[self._note, *report.caveats])
