"""Fit `rs.PerTerm`: from named terms to groups of columns, and on to their penalties."""

import numpy as np

from ridgestats.core.factorise.factorised import FactorisedData
from ridgestats.core.tuning.choice import Choice
from ridgestats.core.tuning.path import HasGroups, Path
from ridgestats.core.tuning.per_term import with_multipliers
from ridgestats.core.tuning.rules import NAMED_RULES
from ridgestats.design.term_finder import TermFinder
from ridgestats.errors import RidgeError
from ridgestats.models.design import Design
from ridgestats.models.options import PerTerm
from ridgestats.models.penalties import as_terms
from ridgestats.models.tuner import Tuned, Tuner
from ridgestats.state.spec import PenaltyGroups

MOST_GROUPS = 500


class PerTermTuner(Tuner):
    gives_one_lam = False

    def __init__(self, option: PerTerm) -> None:
        super().__init__(NAMED_RULES["reml"])
        self._option = option

    def tune(self, path: Path, design: Design) -> Tuned:
        path = path.require(HasGroups, "rs.PerTerm")
        data, groups = _with_group_lams(design, path, self._option)
        return Tuned(path.on(data), Choice(1.0, "REML per term", rule="perterm"), groups)


def _with_group_lams(
    design: Design, path: HasGroups, rule: PerTerm
) -> tuple[FactorisedData, PenaltyGroups]:
    """The data with each group's `lam` in its penalty factors, and the record of those."""
    blueprint = design.blueprint
    terms = [blueprint.column_terms[at] for at in design.penalty.penalised]
    group_of = _named_groups(design, rule)
    labels = [group_of.get(term, term) for term in terms]
    places = {label: at for at, label in enumerate(dict.fromkeys(labels))}
    if not 0 < len(places) <= MOST_GROUPS:
        raise RidgeError(
            f"PerTerm needs from 1 to {MOST_GROUPS} penalised terms or groups; this model has "
            f"{len(places):,}. Gather terms with rs.PerTerm(groups={{'name': [...]}})."
        )
    groups = np.array([places[label] for label in labels])
    lams, converged = path.group_penalties(groups)
    if not converged:
        raise RidgeError("PerTerm's REML search did not converge. Use fewer groups, or lam='reml'.")
    # A factor that a whole group shares is part of its penalty, as it is without PerTerm.
    given = design.penalty.factors[design.penalty.penalised]
    within = [np.unique(given[groups == group]) for group in places.values()]
    shared = [values[0] if len(values) == 1 else 1 for values in within]
    by_name = dict(zip(places, (lams * shared).tolist(), strict=True))
    return with_multipliers(path.data, lams[groups]), PenaltyGroups(by_name, groups.tolist())


def _named_groups(design: Design, rule: PerTerm) -> dict[str, str]:
    penalty, column_terms = design.penalty, np.array(design.blueprint.column_terms)
    penalised = set(column_terms[penalty.shrunk].tolist())
    finder, group_of = TermFinder(design.inputs), dict[str, str]()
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
    for entry in design.shaped:
        if not entry.is_vector and len(entry.terms) > 1:
            names = {group_of.setdefault(term, entry.key) for term in entry.terms}
            if len(names) > 1:
                raise RidgeError(
                    f"The terms of penalty[{entry.key!r}] must be in one of PerTerm's groups."
                )
    for name in penalised.intersection(group_of.values()).difference(group_of):
        raise RidgeError(f"PerTerm's group {name!r} has the name of a term outside it. Rename it.")
    return group_of
