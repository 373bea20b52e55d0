"""The straight lines of splines, which go unpenalised only where the data can estimate them."""

import operator
from dataclasses import replace

import numpy as np

from ridgestats.arrays import Floats, Ints
from ridgestats.core.rows.blocks import Block
from ridgestats.models.design import Design
from ridgestats.models.splines import Bends

# So many rows, or so many of each outcome, are needed for each unpenalised line.
EVENTS_PER_LINE = 5


def can_free_lines(design: Design) -> bool:
    """Whether there are any, and events enough. They may still be collinear, or separate."""
    count = sum(np.sum(design.penalty.factors[at] == 0) for at in _columns(design))
    if not count:
        return False
    bounding = design.outcome.checked(design).bounding

    def events(block: Block) -> Floats:
        return np.array(bounding(block.y)) @ block.row_counts

    counts: Floats = design.rows.reduce(events, operator.add)
    return bool(counts.min() >= EVENTS_PER_LINE * count)


def with_penalised_lines(design: Design) -> Design:
    """Each takes the penalty of its term's gentlest bend."""
    factors = design.penalty.factors.copy()
    for at in _columns(design):
        own = factors[at]
        factors[at] = np.maximum(own, own[own > 0].min())
    return replace(design, penalty=replace(design.penalty, factors=factors))


def _columns(design: Design) -> list[Ints]:
    """Of each term that has a spline."""
    terms = [entry.key for entry in design.shaped if isinstance(entry.value, Bends)]
    return [np.flatnonzero(np.array(design.blueprint.column_terms) == term) for term in terms]
