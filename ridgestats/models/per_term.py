"""Fit `rs.PerTerm`: from named terms to groups of columns, and on to their penalties."""

from typing import Any

import numpy as np

from ridgestats.core.factorise.routes import Problem
from ridgestats.core.tuning.per_term import group_penalties, with_multipliers
from ridgestats.design.layout import TermFinder
from ridgestats.errors import RidgeError
from ridgestats.models.options import PerTerm
from ridgestats.models.prepare import Prepared, as_terms

MOST_GROUPS = 500


def fit_per_term(
    prepared: Prepared, problem: Problem, rule: PerTerm
) -> tuple[Problem, dict[str, Any]]:
    """The problem with each group's `lam` in its penalty factors, and the model's record of it."""
    blueprint = prepared.layout.blueprint
    terms = [blueprint.terms[at] for at in blueprint.term_of[prepared.penalty.penalised]]
    group_of = _named_groups(prepared, rule, set(terms))
    labels = [group_of.get(term, term) for term in terms]
    places = {label: at for at, label in enumerate(dict.fromkeys(labels))}
    if not 0 < len(places) <= MOST_GROUPS:
        raise RidgeError(
            f"PerTerm needs from 1 to {MOST_GROUPS} penalised terms or groups; this model has "
            f"{len(places):,}. Gather terms with rs.PerTerm(groups={{'name': [...]}})."
        )
    groups = np.array([places[label] for label in labels])
    lams, converged = group_penalties(problem, groups)
    if not converged:
        raise RidgeError("PerTerm's REML search did not converge. Use fewer groups, or lam='reml'.")
    # A factor that a whole group shares is part of its penalty, as it is without PerTerm.
    factors = prepared.penalty.factors[prepared.penalty.penalised]
    shared = [
        own[0] if len(own := np.unique(factors[groups == g])) == 1 else 1 for g in places.values()
    ]
    facts = {
        "penalties": dict(zip(places, (lams * shared).tolist(), strict=True)),
        "penalty_groups": groups.tolist(),
    }
    return with_multipliers(problem, lams[groups]), facts


def _named_groups(prepared: Prepared, rule: PerTerm, penalised: set[str]) -> dict[str, str]:
    finder, group_of = TermFinder(prepared.inputs), dict[str, str]()
    for name, texts in (rule.groups or {}).items():
        argument = f"PerTerm's group {name!r}"
        terms = [term for text in as_terms(argument, texts) for term in finder.find(argument, text)]
        if not terms:
            raise RidgeError(f"{argument} has no terms. Remove it.")
        for term in terms:
            if term not in penalised:
                raise RidgeError(f"{argument} holds {term!r}, which has no penalised column.")
            if group_of.setdefault(term, str(name)) != str(name):
                raise RidgeError(f"{term!r} is in two of PerTerm's groups. Name it once.")
    for name in penalised.intersection(group_of.values()).difference(group_of):
        raise RidgeError(f"PerTerm's group {name!r} has the name of a term outside it. Rename it.")
    return group_of
