"""A test of each term."""

import math
from typing import cast

import numpy as np
import pandas as pd

from ridgestats.core.inference.terms import hypotheses, joint_pvalues, term_test, wald
from ridgestats.core.multinomial.covariance import ClassCovariance
from ridgestats.design.blueprint import Blueprint
from ridgestats.design.redundancy import containing_terms, operands_of_terms
from ridgestats.errors import listing
from ridgestats.report.frame import reported
from ridgestats.results import notes
from ridgestats.state import FitState

# A smooth is tested on its edf, rounded up unless the excess is as slight as this.
SLIGHT_EDF = 0.05
_SEE_ANOVA = " fit.anova() tests it overall."


def terms_frame(fit: FitState, adjusted: bool) -> pd.DataFrame:
    """`adjusted` tests are of Type II, and leave out the intercept."""
    blueprint, found = fit.spec.blueprint, fit.estimates
    sizes = np.bincount(blueprint.term_of, minlength=len(blueprint.terms))
    starts, above = np.cumsum(sizes) - sizes, containing_terms(blueprint)
    ratios, counts = np.full(len(sizes), np.nan), sizes.copy()
    ratios[sizes == 1] = found.statistics[starts[sizes == 1]] ** 2
    edf = np.bincount(blueprint.term_of, fit.column_edf, len(sizes))
    smooth, loose = blueprint.of_smooth | fit.basis.turned(len(fit.names)), ~fit.at_bound
    for at in np.flatnonzero(sizes).tolist():
        if sizes[at] > 1 or (above[at] and (adjusted or fit.idle.shape[1])):
            own = starts[at] + np.arange(sizes[at])
            columns = own[loose[own]], np.flatnonzero(np.isin(blueprint.term_of, above[at]) & loose)
            most = max(math.ceil(edf[at] - SLIGHT_EDF), 1) if smooth[own[0]] else None
            ratios[at], counts[at] = term_test(
                fit.covariance, found.values, *columns, adjusted, most
            )
    ratios[list(fit.spec.untestable)] = np.nan
    statistics, pvalues = joint_pvalues(ratios, counts, found.df)
    table = {"columns": sizes, "lam": fit.term_lams, "edf": edf, "df": counts}
    table |= {"statistic": statistics, "p_value": pvalues}
    frame = pd.DataFrame(table, pd.Index(blueprint.terms, name="term"))
    symbol, note = _statistic(found.df)
    told = [note]
    if np.isnan(ratios[[bool(own) for own in above]]).any() and fit.lam == 0:
        told.append("A term has no test if it needs a combination of levels that the data lack.")
    if adjusted:
        frame, title = frame.iloc[int(blueprint.intercept) :], "Type II Tests"
    else:
        told, title = told + _where_tested(blueprint, above, _SEE_ANOVA), "Tests of Terms"
    return reported(frame, title, told + notes.of_tests(fit), {"statistic": symbol})


def class_terms_frame(fit: FitState) -> pd.DataFrame:
    """Of a multinomial fit: each term in every class at once."""
    blueprint, covariance = fit.spec.blueprint, cast(ClassCovariance, fit.covariance)
    above, theta = containing_terms(blueprint), fit.basis.functionals(fit.params.T).T
    tests = np.full((len(blueprint.terms), 2), [np.nan, 0])
    for at in np.unique(blueprint.term_of).tolist():
        columns = (np.flatnonzero(np.isin(blueprint.term_of, own)) for own in (at, above[at]))
        if len(own := hypotheses(covariance.unseen, *columns)[0]):
            estimates = np.ravel(own @ theta @ covariance.contrasts)
            tests[at] = wald(estimates, covariance.matrix(own)), len(estimates)
    tests[list(fit.spec.untestable), 0] = np.nan
    counts, df = tests[:, 1].astype(int), fit.estimates.df
    statistics, pvalues = joint_pvalues(tests[:, 0], counts, df)
    table = {"df": counts, "statistic": statistics, "p_value": pvalues}
    frame = pd.DataFrame(table, pd.Index(blueprint.terms, name="term"))
    symbol, note = _statistic(df)
    told = [note, *_where_tested(blueprint, above, ""), *notes.of_tests(fit)]
    return reported(frame, "Tests of Terms", told, {"statistic": symbol})


def _statistic(df: float) -> tuple[str, str]:
    """Its symbol, and a note."""
    symbol, kind = (
        ("χ²", "chi-squared, on df") if df == np.inf else ("F", f"F, on df and {df:,.6g}")
    )
    return symbol, f"The statistic is Wald's {kind} degrees of freedom."


def _where_tested(blueprint: Blueprint, above: list[list[int]], advice: str) -> list[str]:
    """A term of an interaction is tested where the interaction's other parts are 0."""
    operands, terms = operands_of_terms(blueprint), list[str]()
    at_reference = {
        (blueprint.term_of[product.start], label)
        for product in blueprint.products
        for label, coding in product.parts
        if coding is None or not np.diff(coding.indptr).all()
    }
    others: dict[str, None] = {}
    for at, own in enumerate(above):
        parts = [(term, label) for term in own for label in sorted(operands[term] - operands[at])]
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
    return [
        f"A term that is part of an interaction ({listing(terms)}) is tested "
        f"{' or '.join(places)}.{advice}"
    ]
