"""Terms that are constant within the groups of a random intercept.

Such a trait competes with the groups' effects. Under a `lam` that suits the other terms, those
effects can take up all of it.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ridgestats.arrays import Floats, Ints, Mask, divided
from ridgestats.core.factorise.random import Layout
from ridgestats.core.rows.blocks import Block
from ridgestats.design.term_finder import TermFinder
from ridgestats.errors import listing
from ridgestats.models.columns import ColumnFinder
from ridgestats.models.design import Design, DesignOptions
from ridgestats.notes import Alarm, Note

# Traits go unpenalised with this many groups for each column, if they are not collinear.
GROUPS_PER_COLUMN, WORST_CONDITION = 3, 30


@dataclass(frozen=True, eq=False)
class _Grouping:
    """Each row's group, each group's first row, and the columns that vary only between groups."""

    label: str
    groups: Ints
    firsts: Ints
    between: Mask


def free_traits(design: Design, options: DesignOptions) -> list[str]:
    """The traits that the groups can estimate with no penalty, unless the user gave them one."""
    blueprint, shrunk = design.blueprint, design.penalty.shrunk
    found = np.full(len(blueprint.names), False)
    for grouping in _groupings(design):
        kept = ~grouping.between | blueprint.of_smooth | _named(design, options)
        traits = shrunk & ~np.isin(blueprint.term_of, blueprint.term_of[kept])
        if traits.any() and _can_estimate(design, grouping, found | traits | ~shrunk):
            found |= traits
    return _terms(design, found)


def trait_notes(design: Design, lam: float) -> Iterator[Note]:
    for grouping in _groupings(design) if lam else []:
        free = grouping.between & ~design.penalty.shrunk & ~design.blueprint.of_smooth
        if free.any():
            yield Note(
                f"Constant within the groups of {grouping.label}, and not penalised: "
                f"{listing(_terms(design, free), 3)}."
            )
        named = grouping.between & (design.penalty.factors > 0)
        # As many columns as groups, such as markers, could not be left unpenalised.
        if 0 < named.sum() < len(grouping.firsts) - 1:
            yield Alarm(
                f"{listing(_terms(design, named), 3)} is penalised, and constant within the groups "
                f"of {grouping.label}. Their random effects take up what it loses to shrinkage, "
                "which biases it and their variance.",
                "Put any that matters in unpenalized=.",
            )


def _terms(design: Design, columns: Mask) -> list[str]:
    return list(dict.fromkeys(np.array(design.blueprint.column_terms)[columns].tolist()))


def _named(design: Design, options: DesignOptions) -> Mask:
    """The columns that have a penalty or a prior of the user's."""
    terms = TermFinder(design.inputs, design.learnt)
    finder, named = ColumnFinder(terms, design.blueprint), design.penalty.structured
    for key in options.penalty or ():
        named[finder.of_terms(terms.find("penalty", key))] = True
    for key in options.prior or ():
        named[finder.find("prior", key)] = True
    return named


def _groupings(design: Design) -> Iterator[_Grouping]:
    random = design.penalty.random
    if not random:
        return
    block = design.rows.head(1)
    parts = Layout(random, None).parts(block.random)
    for term, part, own in zip(design.blueprint.random, parts, random, strict=False):
        if not term.slopes and own.root is None:
            _, firsts, groups = np.unique(part.indices, return_index=True, return_inverse=True)
            yield _Grouping(term.label, groups, firsts, _between(block, firsts[groups]))


def _between(block: Block, first_of: Ints) -> Mask:
    constant, varies = np.full(block.width, True), np.full(block.width, False)
    origin = block.take(slice(1)).shifted(np.zeros(block.width)).toarray()[0]
    for some, rows in block.design_slices(origin):
        constant &= np.all(rows == block.take(first_of[some.span]).shifted(origin).toarray(), 0)
        varies |= rows.any(axis=0)
        if not constant.any():
            break
    return np.asarray(constant & varies)


def _can_estimate(design: Design, grouping: _Grouping, free: Mask) -> bool:
    """Only the groups that bound their own predictor count, so no trait can separate outcomes."""
    block, at = design.rows.head(1), np.flatnonzero(free & grouping.between)
    if len(grouping.firsts) < GROUPS_PER_COLUMN * len(at):
        return False
    outcome = design.outcome.checked(design)
    sides = [np.bincount(grouping.groups, side) for side in outcome.bounding(block.y)]
    firsts = grouping.firsts[np.all(sides, axis=0)]
    if len(firsts) <= len(at) + 1:
        return False
    values = block.take(firsts).shifted(np.zeros(block.width)).toarray()[:, at]
    # A fully coded factor loses a column when it is freed.
    is_pooled = design.penalty.pools[at] != at
    is_spare = np.isin(at, design.penalty.pools[at[is_pooled]])
    return _condition(values[:, ~is_spare]) < WORST_CONDITION


def _condition(values: Floats) -> float:
    centred = values - values[0]
    centred -= centred.mean(axis=0)
    return float(np.linalg.cond(divided(centred, centred.std(axis=0))))
