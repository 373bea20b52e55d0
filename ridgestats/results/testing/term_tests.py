"""A test of each term."""

import math

import numpy as np
import pandas as pd

from ridgestats.arrays import Floats, Ints
from ridgestats.core.inference.terms import SLIGHT_EDF, joint_pvalues, term_test
from ridgestats.design.blueprint import Blueprint
from ridgestats.design.redundancy import containing_terms, operands_of_terms
from ridgestats.errors import listing
from ridgestats.notes import Note
from ridgestats.report.frame import reported
from ridgestats.results import notes
from ridgestats.results.testing.variance_tests import variance_tests
from ridgestats.state.fit import FitState

_SEE_ANOVA = "fit.anova() tests it overall."


def terms_frame(fit: FitState, adjusted: bool, test: str | None) -> pd.DataFrame:
    """`adjusted` tests are of Type II, and leave out the intercept."""
    blueprint = fit.spec.blueprint
    edf = _by_term(blueprint, fit.errors.column_edf)
    ratios, counts, dfs = _wald_tests(fit, adjusted)
    resid_df = dfs if np.ndim(fit.estimates.df) else fit.estimates.df
    table, symbol, told = _tests(fit, test, ratios, counts, edf, adjusted, resid_df)
    if fit.params.ndim == 1:
        sizes = np.bincount(blueprint.term_of, minlength=len(blueprint.terms))
        table = {"columns": sizes, "lam": fit.term_lams, "edf": edf, **table}
    frame = pd.DataFrame(table, pd.Index(blueprint.terms, name="term"))
    in_interactions = [bool(containing) for containing in containing_terms(blueprint)]
    if np.isnan(ratios[in_interactions]).any() and fit.stated and fit.stated.lam == 0:
        told.append("A term has no test if it needs a combination of levels that the data lack.")
    is_too_wide = np.isnan(dfs) & (counts > 1)
    is_too_wide[blueprint.term_of[np.isnan(fit.estimates.se).nonzero()[0]]] = False
    if is_too_wide.any():
        names = listing(frame.index[is_too_wide], 3)
        told.append(f"{names} had no test: its coefficients outnumber the errors' df.")
    return _reported(fit, frame, adjusted, told, symbol)


def _wald_tests(fit: FitState, adjusted: bool) -> tuple[Floats, Ints, Floats]:
    """The fields of each term's `WaldTest`. A multinomial's is of every class at once."""
    blueprint, found = fit.spec.blueprint, fit.estimates
    has_classes = fit.params.ndim > 1
    sizes = np.bincount(blueprint.term_of, minlength=len(blueprint.terms))
    starts = np.cumsum(sizes) - sizes
    ratios, counts = np.full(len(sizes), np.nan), sizes.copy()
    dfs = np.full(len(sizes), np.nan if np.ndim(found.df) else found.df)
    is_single = (sizes == 1) & (not has_classes)
    ratios[is_single] = np.ravel(found.statistics)[starts[is_single]] ** 2
    dfs[is_single] = np.broadcast_to(found.df, found.se.shape).ravel()[starts[is_single]]
    is_smooth = (blueprint.of_smooth | fit.penalty.structured) & (not has_classes)
    is_loose = ~fit.at_bound if fit.is_own_reference else np.full(len(fit.names), True)
    for at, containing in enumerate(containing_terms(blueprint)):
        needs_interactions = containing and (adjusted or fit.spec.idle.shape[1])
        if not sizes[at] or (is_single[at] and not needs_interactions):
            continue
        columns = np.flatnonzero((blueprint.term_of == at) & is_loose)
        above = np.flatnonzero(np.isin(blueprint.term_of, containing) & is_loose)
        errors, most = (fit.stated or fit).errors, None
        if is_smooth[starts[at]]:
            edf = errors.column_edf[blueprint.term_of == at].sum()
            most = max(math.ceil(edf - SLIGHT_EDF), 1)
        ratios[at], counts[at], dfs[at] = term_test(
            fit.inference, errors.covariance, columns, above, adjusted, most
        )
    # A column at its bound had its chance to raise the statistic, so it counts among the df.
    held = np.bincount(blueprint.term_of[~is_loose], minlength=len(sizes)) * ~np.isnan(ratios)
    return ratios * counts / np.maximum(counts + held, 1), counts + held, dfs


def _reported(
    fit: FitState, frame: pd.DataFrame, adjusted: bool, told: list[str], symbol: str
) -> pd.DataFrame:
    blueprint = fit.spec.blueprint
    if adjusted:
        frame, title = frame.iloc[int(blueprint.intercept) :], "Type II Tests"
    else:
        told, title = told + _where_tested(blueprint), "Tests of Terms"
    return reported(frame, title, [*told, *notes.of_tests(fit)], {"statistic": symbol})


def _by_term(blueprint: Blueprint, values: Floats) -> Floats:
    return np.asarray(np.bincount(blueprint.term_of, values, len(blueprint.terms)), dtype=float)


def _tests(
    fit: FitState,
    test: str | None,
    ratios: Floats,
    df: Ints,
    edf: Floats,
    adjusted: bool,
    resid_df: Floats | float,
) -> tuple[dict[str, Floats | Ints], str, list[str]]:
    """Columns for the tests, from Wald's `ratios` where it serves; their heading; and notes."""
    terms = fit.spec.blueprint.terms
    own = {"df_denom": np.asarray(resid_df)} if np.ndim(resid_df) else {}
    statistics, pvalues = joint_pvalues(ratios, df, resid_df)
    statistics[list(fit.spec.untestable)] = pvalues[list(fit.spec.untestable)] = np.nan
    refitted = variance_tests(fit, test, df, edf, adjusted)
    for at, result in refitted.found.items():
        statistics[at], pvalues[at] = result
    symbol, kind = "F", "F, on df and " + ("Satterthwaite's" if own else f"{resid_df:,.6g}")
    if np.all(resid_df == np.inf):
        symbol, kind = "χ²", "chi-squared, on df"
    note = f"The statistic is Wald's {kind} degrees of freedom."
    if refitted.found:
        symbol = "Statistic"
        others = "terms unpenalised" if fit.spec.debiases else "penalties chosen afresh"
        note = (
            f"For {listing(terms[at] for at in refitted.found)} the statistic is the restricted "
            f"likelihood ratio for the term's variance, with the other {others}."
        )
        if not np.isnan(np.delete(pvalues, list(refitted.found))).all():
            note += f" Elsewhere it is Wald's {kind} degrees of freedom."
    return (
        {"df": df, **own, "statistic": statistics, "p_value": pvalues},
        symbol,
        [note, *refitted.notes],
    )


def _where_tested(blueprint: Blueprint) -> list[str]:
    """A term of an interaction is tested where the interaction's other parts are 0."""
    operands, terms = operands_of_terms(blueprint), list[str]()
    at_reference = {
        (blueprint.term_of[product.start], label)
        for product in blueprint.products
        for label, coding in product.parts
        if coding is None or not np.diff(coding.indptr).all()
    }
    others: dict[str, None] = {}
    for at, containing in enumerate(containing_terms(blueprint)):
        parts = [
            (term, label) for term in containing for label in sorted(operands[term] - operands[at])
        ]
        if found := [label for term, label in parts if (term, label) in at_reference]:
            terms.append(blueprint.terms[at])
            others |= dict.fromkeys(found)
    places = []
    if factors := [label for label in others if label in blueprint.levels]:
        places.append(f"at the reference level of {listing(factors)}")
    smooths = [label for label in others if label in blueprint.smooths]
    if smooths:
        places.append(f"on average over {listing(smooths)}")
    if numbers := [label for label in others if label not in [*factors, *smooths]]:
        places.append(f"at {listing(numbers)} = 0")
    if not terms:
        return []
    where = " or ".join(places)
    return [
        Note(
            f"A term that is part of an interaction ({listing(terms)}) is tested {where}.",
            _SEE_ANOVA,
        )
    ]
