"""The terms that go unpenalised beside random terms, since the groups' effects compete with them.

A trait is a term that is constant within the groups of a random intercept. Under a `lam` that suits
the other terms, the groups' effects can take up all of it. So can random slopes take up their
common slope, or its product with a trait.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ridgestats.arrays import Floats, Ints, Mask, divided
from ridgestats.core.factorise.random import by_term
from ridgestats.core.rows.blocks import Block
from ridgestats.design.plan import TermFinder
from ridgestats.design.syntax.shorthand import RandomTerm
from ridgestats.errors import listing
from ridgestats.models.design import Design, DesignOptions
from ridgestats.models.penalties import ColumnFinder
from ridgestats.notes import Alarm, Note

# Traits go unpenalised only with this many groups for each of their columns.
GROUPS_PER_COLUMN = 3
# From this condition number on, they are too collinear to go unpenalised.
WORST_CONDITION = 30
# From this one on, some are sums of the others.
DEPENDENT = 1e10


@dataclass(frozen=True, eq=False)
class _Grouping:
    """The groups of a random intercept that has no kinship."""

    # The random term's label.
    label: str
    # The operands whose levels make the groups.
    factors: tuple[str, ...]
    # Each row's group.
    group_of: Ints
    # Each group's first row.
    first_rows: Ints
    # Whether each column varies between the groups, and not within them.
    is_between: Mask


def free_traits(design: Design, options: DesignOptions) -> list[str]:
    """The traits that the groups can estimate with no penalty, unless the user gave them one."""
    blueprint = design.blueprint
    shrunk = design.penalty.shrunk
    is_freed = np.full(len(blueprint.names), False)
    for grouping in _groupings(design):
        keeps_penalty = ~grouping.is_between | blueprint.of_smooth | _set_by_user(design, options)
        # A term is freed whole, or not at all.
        is_trait = shrunk & ~np.isin(blueprint.term_of, blueprint.term_of[keeps_penalty])
        if is_trait.any() and _can_estimate(design, grouping, is_freed | is_trait | ~shrunk):
            is_freed |= is_trait
    is_freed |= _slopes_to_free(design, options, is_freed | ~shrunk)
    return _terms_of(design, is_freed)


def _slopes_to_free(design: Design, options: DesignOptions, is_free: Mask) -> Mask:
    """The columns of the common slopes that have groups enough; or none, if they need a penalty.

    They need one if they are collinear within some kind of outcome, or sums of the free columns.
    """
    blueprint = design.blueprint
    keeps_penalty = blueprint.of_smooth | _set_by_user(design, options)
    may_be_freed = ~is_free & ~np.isin(blueprint.term_of, blueprint.term_of[keeps_penalty])
    is_slope = np.full(len(is_free), False)
    for term, is_common in _common_slopes(design, is_free):
        if term.group_count >= GROUPS_PER_COLUMN * np.sum(is_common & may_be_freed):
            is_slope |= is_common & may_be_freed
    if not is_slope.any():
        return is_slope
    block = design.rows.head(1)
    kinds = design.outcome.checked(design).needed_rows(block.y)
    slopes = np.flatnonzero(is_slope)
    is_sound = all(_are_independent(design, np.flatnonzero(kind), slopes) for kind in kinds)
    # A year's product with a trait is nearly that trait, so only an exact sum counts here.
    with_free = np.flatnonzero(is_slope | is_free)[1 if blueprint.intercept else 0 :]
    is_sound = is_sound and _are_independent(design, np.arange(len(block)), with_free, DEPENDENT)
    return np.asarray(is_slope & is_sound)


def _common_slopes(design: Design, is_free: Mask) -> Iterator[tuple[RandomTerm, Mask]]:
    """Each random slope, with the columns of its common slope and of that times any free trait."""
    blueprint = design.blueprint
    terms = {(term.bracket, term.slopes): term for term in blueprint.random if term.slopes}
    if not terms:
        return
    operands = {
        blueprint.term_of[at]: {name}
        for name, at in zip(blueprint.plain, blueprint.plain_at, strict=True)
    }
    operands |= {
        blueprint.term_of[product.start]: set(product.labels) for product in blueprint.products
    }
    groupings = list(_groupings(design))
    for term in terms.values():
        traits: list[set[str]] = [set()]
        for grouping in groupings:
            if grouping.factors == term.factors:
                traits += [
                    operands[at] for at in set(blueprint.term_of[grouping.is_between & is_free])
                ]
        wanted = [trait.union(term.slopes) for trait in traits]
        yield term, np.isin(blueprint.term_of, [at for at in operands if operands[at] in wanted])


def trait_notes(design: Design, lam: float) -> Iterator[Note]:
    """Notes on the slopes and traits that are not penalised, and an alarm for traits that are."""
    if lam == 0 and design.penalty.shrunk.any():
        return
    is_free = ~design.penalty.shrunk & ~design.blueprint.of_smooth
    free_slopes = [
        name
        for _, is_common in _common_slopes(design, is_free)
        for name in _terms_of(design, is_common & is_free)
    ]
    if free_slopes:
        yield Note(
            "Not penalised, since the random slopes vary about them: "
            f"{listing(dict.fromkeys(free_slopes), 3)}."
        )
    for grouping in _groupings(design):
        is_free_trait = grouping.is_between & is_free
        if is_free_trait.any():
            yield Note(
                f"Constant within the groups of {grouping.label}, and not penalised: "
                f"{listing(_terms_of(design, is_free_trait), 3)}."
            )
        is_penalised = grouping.is_between & (design.penalty.factors > 0)
        # As many columns as groups, such as markers, could not be left unpenalised.
        if 0 < is_penalised.sum() < len(grouping.first_rows) - 1:
            yield Alarm(
                f"{listing(_terms_of(design, is_penalised), 3)} is penalised, and constant within "
                f"the groups of {grouping.label}. Their random effects take up what it loses to "
                "shrinkage, which biases it and their variance.",
                "Put any that matters in unpenalized=.",
            )


def _terms_of(design: Design, columns: Mask) -> list[str]:
    """The terms that have any of these columns."""
    terms = np.array(design.blueprint.column_terms)[columns].tolist()
    return list(dict.fromkeys(terms))


def _set_by_user(design: Design, options: DesignOptions) -> Mask:
    """The columns that have a penalty or a prior of the user's, or a structured penalty."""
    terms = TermFinder(design.inputs, design.learnt)
    finder = ColumnFinder(terms, design.blueprint)
    is_set = design.penalty.structured
    for key in _keys(options.penalty):
        is_set[finder.of_terms(terms.find("penalty", key))] = True
    for key in _keys(options.prior):
        is_set[finder.find("prior", key)] = True
    return is_set


def _groupings(design: Design) -> Iterator[_Grouping]:
    """The groups of each random intercept that has no kinship."""
    blocks = design.penalty.random
    if not blocks:
        return
    rows = design.rows.head(1)
    columns_by_term = by_term(blocks, rows.random)
    for term, columns, block in zip(design.blueprint.random, columns_by_term, blocks, strict=False):
        if term.slopes or block.root is not None:
            continue
        # Each row has one entry, in the column of its group.
        group_of, _ = pd.factorize(columns.indices)
        first_rows = np.flatnonzero(np.diff(np.maximum.accumulate(group_of), prepend=-1))
        is_between = _varies_only_between(rows, first_rows[group_of], design.blueprint.intercept)
        yield _Grouping(term.label, term.factors, group_of, first_rows, is_between)


def _varies_only_between(block: Block, first_of_group: Ints, has_intercept: bool) -> Mask:
    """Whether each column varies, but not within a group. Each row has its `first_of_group`."""
    is_constant_within = np.full(block.width, True)
    if has_intercept:
        is_constant_within[0] = False  # It never varies, and would keep the pass going.
    varies = np.full(block.width, False)
    first_row = _dense(block.take(slice(1)))[0]
    for part, values in block.design_slices(first_row):
        firsts = block.take(first_of_group[part.span])
        is_constant_within &= np.all(values == firsts.shifted(first_row).toarray(), axis=0)
        varies |= values.any(axis=0)
        if not is_constant_within.any():
            break
    return np.asarray(is_constant_within & varies)


def _can_estimate(design: Design, grouping: _Grouping, is_free: Mask) -> bool:
    """Whether the groups are enough, and varied enough, to estimate the free columns between them.

    Only the groups that bound their own predictor count, so no trait can separate outcomes.
    """
    block = design.rows.head(1)
    columns = np.flatnonzero(is_free & grouping.is_between)
    if len(grouping.first_rows) < GROUPS_PER_COLUMN * len(columns):
        return False
    outcome = design.outcome.checked(design)
    counts_by_kind = [np.bincount(grouping.group_of, kind) for kind in outcome.needed_rows(block.y)]
    has_every_kind = np.all(counts_by_kind, axis=0)
    return _are_independent(design, grouping.first_rows[has_every_kind], columns)


def _are_independent(
    design: Design, rows: Ints, columns: Ints, most_condition: float = WORST_CONDITION
) -> bool:
    """Whether these columns are far from collinear on these rows, of which there are enough."""
    if len(rows) <= len(columns) + 1:
        return False
    values = _dense(design.rows.head(1).take(rows))[:, columns]
    # A fully coded factor loses a column when it is freed: the first, which names its pool.
    pools = design.penalty.pools[columns]
    is_spare = np.isin(columns, pools[pools != columns])
    return _condition_number(values[:, ~is_spare]) < most_condition


def _dense(block: Block) -> Floats:
    """The block's columns as one dense array."""
    return block.shifted(np.zeros(block.width)).toarray()


def _condition_number(values: Floats) -> float:
    """The condition number of the columns, once they are standardised."""
    # Measured from its first value, a constant column is exactly 0.
    centred = values - values[0]
    centred -= centred.mean(axis=0)
    return float(np.linalg.cond(divided(centred, centred.std(axis=0))))


def _keys(option: Any) -> list[Any]:
    """The keys of an option that is a mapping, a Series or None."""
    return [] if option is None else list(option.keys())
