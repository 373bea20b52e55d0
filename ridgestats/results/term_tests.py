"""A test of each term."""

import math

import numpy as np
import pandas as pd

from ridgestats.core.inference.terms import joint_pvalues, term_test
from ridgestats.design.blueprint import Blueprint
from ridgestats.design.redundancy import containing_terms, operands_of_terms
from ridgestats.errors import listing
from ridgestats.report.frame import reported
from ridgestats.results import notes
from ridgestats.state import FitState

# A smooth is tested on its edf, rounded up unless the excess is as slight as this.
SLIGHT_EDF = 0.05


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
    symbol, kind = "F", f"F, on df and {found.df:,.6g}"
    if found.df == np.inf:
        symbol, kind = "χ²", "chi-squared, on df"
    told = [f"The statistic is Wald's {kind} degrees of freedom."]
    if np.isnan(ratios[[bool(own) for own in above]]).any() and fit.lam == 0:
        told.append("A term has no test if it needs a combination of levels that the data lack.")
    if adjusted:
        frame, title = frame.iloc[int(blueprint.intercept) :], "Type II Tests"
    else:
        told, title = told + _where_tested(blueprint, above), "Tests of Terms"
    return reported(frame, title, told + notes.caveats(fit), {"statistic": symbol})


def _where_tested(blueprint: Blueprint, above: list[list[int]]) -> list[str]:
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
        f"{' or '.join(places)}. fit.anova() tests it overall."
    ]
