"""The way into the pipeline for each kind of data: rows, moments, imputations, or uneven gaps."""

from dataclasses import replace
from functools import partial
from typing import Any

from ridgestats.core.inference.sandwich import Sandwich
from ridgestats.core.paths import BOUNDED, MIXED
from ridgestats.core.tuning.path import HasSpectrum
from ridgestats.core.tuning.rules import AMPLE
from ridgestats.design.evaluate.scope import caller_scope
from ridgestats.design.gaps import subsets_by_gaps
from ridgestats.design.syntax.formula import parse
from ridgestats.design.syntax.shorthand import has_random_terms
from ridgestats.errors import RidgeError, blamed_on, shown
from ridgestats.models.design import DesignOptions
from ridgestats.models.imputing import fit_imputed
from ridgestats.models.moments import Moments, made_up_rows, without_made_up_rows
from ridgestats.models.options import Imputations, Impute
from ridgestats.models.pipeline import Recipe, fit_formula, read_request
from ridgestats.progress import tracked
from ridgestats.results.fits.load import results_of
from ridgestats.results.frames import lams_by_response
from ridgestats.results.notes import announced
from ridgestats.state.fit import FitState, MultiState


def fit_model(
    recipe: Recipe, formula: str, data: Any, lam: Any, cov_type: Any, options: DesignOptions
) -> Any:
    """Fit the recipe's model to the data, and give its results."""
    if options.bounds is not None and recipe.kind in BOUNDED:
        recipe = recipe.variant(BOUNDED, "bounds=")
    if has_random_terms(formula):
        recipe = _with_random_terms(recipe)
    if isinstance(data, Moments):
        state: FitState | MultiState = _fit_moments(recipe, formula, data, cov_type, options, lam)
    elif isinstance(data, Imputations) or isinstance(options.missing, Impute):
        state = fit_imputed(recipe, formula, data, lam, cov_type, options)
    elif options.missing == "each":
        state = _fit_by_gaps(recipe, formula, data, lam, cov_type, options)
    else:
        state = fit_formula(recipe, formula, data, lam, cov_type, options)
    return results_of(announced(state))


def _with_random_terms(recipe: Recipe) -> Recipe:
    """The mixed model that replaces this one, or a refusal if there is none."""
    if recipe.kind not in MIXED:
        raise RidgeError(
            f"{recipe.function} does not support random terms. Penalise the factor instead, with "
            "coding='full'."
        )
    return recipe.variant(MIXED, "random terms")


def _fit_moments(
    recipe: Recipe, formula: str, moments: Moments, cov_type: Any, options: DesignOptions, lam: Any
) -> FitState:
    """Fit rows that have these moments, and refuse whatever would depend on the rows themselves."""
    if recipe.kind != "ridge":
        raise RidgeError(f"{recipe.function} does not support rs.Moments, which has no rows.")
    rows = made_up_rows(moments, formula, recipe.function, one_sided=False)
    request = read_request(recipe, lam, cov_type)
    needs_rows = {
        "weights=": options.weights is not None,
        "rs.Impute": isinstance(options.missing, Impute),
        "solver='iterative'": options.solver == "iterative",
        f"lam={shown(lam)}": request.tuner.holds_rows_out and not request.tuner.is_default,
        f"cov_type={shown(cov_type)}": isinstance(request.covariance, Sandwich),
    }
    for option, is_given in needs_rows.items():
        if is_given:
            raise RidgeError(f"rs.Moments does not support {option}, which needs the rows.")
    refit = partial(_fit_moments, recipe, formula, moments, cov_type, options)
    if request.has_automatic_errors:
        cov_type = "nonrobust"
    if request.tuner.is_default:
        # On scarce rows the default's blend needs leave-one-out, so the posterior stands in for it.
        width = len(parse(formula, dict.fromkeys(rows, 0), [], False).terms)
        lam = "gcv" if len(rows) >= AMPLE * width else "bayes"
    fit = fit_formula(recipe, formula, rows, lam, cov_type, options)
    assert isinstance(fit, FitState)
    stored = without_made_up_rows(fit, moments)
    # A copy would lack the statistics that it was given.
    vars(stored)["refit"] = refit
    return stored


def _fit_by_gaps(
    recipe: Recipe, formula: str, data: Any, lam: Any, cov_type: Any, options: DesignOptions
) -> FitState | MultiState:
    """Fit each of several responses on the rows that have it, as missing="each" asks.

    Responses that have the same gaps are fitted together.
    """
    recipe.require(HasSpectrum, "missing='each', which is for several responses")
    options = replace(options, missing="drop")
    subsets = subsets_by_gaps(formula, data, caller_scope())
    names = [name for subset in subsets for name in subset.names]
    if names:
        # Check any labels of lam now: a subset would take others' labels for a grid's.
        lams_by_response(lam, names, [])

    fits: dict[int, FitState] = {}
    for subset in tracked(subsets, "sets of rows"):
        with blamed_on(subset.names):
            state = fit_formula(recipe, subset.formula, subset.data, lam, cov_type, options)
        if not isinstance(state, MultiState) or not subset.places:
            return state  # This subset has all the responses.
        fits |= zip(subset.places, state.fits, strict=True)

    joined = MultiState([fits[at] for at in sorted(fits)])
    source = fits[0].source
    if source and not joined.shares_rows:
        frame = next(source.frames())
        joined = replace(joined, labels=frame.index.unique())
    return joined
