"""A test of each term."""

import math
from typing import cast

import numpy as np
import pandas as pd

from ridgestats.arrays import Floats, Ints
from ridgestats.core.inference.terms import (
    given_the_others,
    hypotheses,
    joint_pvalues,
    term_test,
    wald,
)
from ridgestats.core.multinomial.covariance import ClassCovariance
from ridgestats.design.blueprint import Blueprint
from ridgestats.design.redundancy import containing_terms, operands_of_terms
from ridgestats.errors import listing
from ridgestats.notes import Note
from ridgestats.report.frame import reported
from ridgestats.results import notes
from ridgestats.results.testing.variance_tests import variance_tests
from ridgestats.state.fit import FitState

# A smooth is tested on its edf, rounded up unless the excess is as slight as this.
SLIGHT_EDF = 0.05
_SEE_ANOVA = "fit.anova() tests it overall."


def terms_frame(fit: FitState, adjusted: bool, test: str | None) -> pd.DataFrame:
    """`adjusted` tests are of Type II, and leave out the intercept."""
    if fit.params.ndim > 1:
        return _of_classes(fit, adjusted, test)
    blueprint, found = fit.spec.blueprint, fit.estimates
    sizes = np.bincount(blueprint.term_of, minlength=len(blueprint.terms))
    starts, above = np.cumsum(sizes) - sizes, containing_terms(blueprint)
    ratios, counts = np.full(len(sizes), np.nan), sizes.copy()
    ratios[sizes == 1] = found.statistics[starts[sizes == 1]] ** 2
    dfs = np.full(len(sizes), np.max(found.df))
    dfs[sizes == 1] = np.broadcast_to(found.df, found.values.shape)[starts[sizes == 1]]
    edf = _by_term(blueprint, fit.errors.column_edf)
    smooth, loose = blueprint.of_smooth | fit.penalty.structured, ~fit.at_bound
    for at in np.flatnonzero(sizes).tolist():
        if sizes[at] > 1 or (above[at] and (adjusted or fit.spec.idle.shape[1])):
            places = starts[at] + np.arange(sizes[at])
            columns = (
                places[loose[places]],
                np.flatnonzero(np.isin(blueprint.term_of, above[at]) & loose),
            )
            most = max(math.ceil(edf[at] - SLIGHT_EDF), 1) if smooth[places[0]] else None
            ratios[at], counts[at], dfs[at] = term_test(
                fit.errors.covariance, found.values, *columns, adjusted, most
            )
    # A column at its bound had its chance to raise the statistic, so it counts among the df.
    held = np.bincount(blueprint.term_of[fit.at_bound], minlength=len(sizes)) * ~np.isnan(ratios)
    ratios, counts = ratios * counts / np.maximum(counts + held, 1), counts + held
    tests, symbol, told = _tests(
        fit, test, ratios, counts, edf, adjusted, dfs if np.ndim(found.df) else found.df
    )
    table = {"columns": sizes, "lam": fit.term_lams, "edf": edf} | tests
    frame = pd.DataFrame(table, pd.Index(blueprint.terms, name="term"))
    if np.isnan(ratios[[bool(containing) for containing in above]]).any() and fit.lam == 0:
        told.append("A term has no test if it needs a combination of levels that the data lack.")
    return _reported(fit, frame, adjusted, told, symbol)


def _of_classes(fit: FitState, adjusted: bool, test: str | None) -> pd.DataFrame:
    """Of a multinomial fit: each term in every class at once."""
    blueprint, covariance = fit.spec.blueprint, cast(ClassCovariance, fit.errors.covariance)
    above, theta = containing_terms(blueprint), fit.basis.functionals(fit.params.T).T
    tests = np.full((len(blueprint.terms), 2), [np.nan, 0])
    for at in np.unique(blueprint.term_of).tolist():
        columns = (np.flatnonzero(np.isin(blueprint.term_of, terms)) for terms in (at, above[at]))
        tested, given = hypotheses(covariance.unseen, *columns)
        if count := len(tested) * covariance.contrasts.shape[1]:
            rows = np.vstack([tested, given]) if adjusted else tested
            estimates = np.ravel(rows @ theta @ covariance.contrasts)
            matrix = covariance.in_each_contrast(rows)
            rest = given_the_others(estimates, matrix, count)
            ratio = np.nan if rest is None else wald(rest @ estimates, rest @ matrix @ rest.T)
            tests[at] = ratio, count
    edf = _by_term(blueprint, fit.errors.column_edf)
    table, symbol, told = _tests(
        fit, test, tests[:, 0], tests[:, 1].astype(int), edf, adjusted, fit.estimates.df
    )
    frame = pd.DataFrame(table, pd.Index(blueprint.terms, name="term"))
    return _reported(fit, frame, adjusted, told, symbol)


def _reported(
    fit: FitState, frame: pd.DataFrame, adjusted: bool, told: list[str], symbol: str
) -> pd.DataFrame:
    blueprint = fit.spec.blueprint
    if adjusted:
        frame, title = frame.iloc[int(blueprint.intercept) :], "Type II Tests"
    else:
        told, title = told + _where_tested(blueprint), "Tests of Terms"
    return reported(frame, title, [*told, *_caveats(fit, frame)], {"statistic": symbol})


def _caveats(fit: FitState, frame: pd.DataFrame) -> list[Note]:
    blueprint, most = fit.spec.blueprint, max(frame["df"][frame["p_value"].notna()], default=1)
    return notes.of_tests(fit, most, len(blueprint.terms) > 1 + blueprint.intercept)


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
        note = (
            f"For {listing(terms[at] for at in refitted.found)} the statistic is the restricted "
            "likelihood ratio for the term's variance, with the other penalties chosen afresh. "
            f"Elsewhere it is Wald's {kind} degrees of freedom."
        )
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
