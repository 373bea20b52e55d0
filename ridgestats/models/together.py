"""Which rows belong together, and so must be held out whole, or after those that came before."""

from dataclasses import replace

import numpy as np

from ridgestats.arrays import Ints
from ridgestats.core.factorise.copies import equal_sets
from ridgestats.core.rows.blocks import HeldRows
from ridgestats.core.tuning.folds import CV, is_a_number
from ridgestats.models.design import Design


def forward_if_in_time(option: CV, design: Design) -> CV:
    """Unless the user has said how to split, or the rows are in clusters."""
    is_plain = option.repeats == 1 and not option.seed and not option.stratify
    is_open = is_a_number(option) and option.groups is None and option.forward is None
    if is_plain and is_open and design.is_in_time and "cluster" not in design.inputs.per_row:
        return replace(option, forward=True)
    return option


def repeated_sets(design: Design) -> tuple[Ints, Ints] | None:
    """Each row's code among the sets of copies, and among those with equal predictors.

    It is None if no row repeats, by a copy or by a count, or if chance explains those that do.
    """
    block, blueprint = design.rows.held, design.blueprint
    if block is None or not block.width or block.random is not None or blueprint.has_trials:
        return None
    return equal_sets(block, numbers=int(np.sum(~blueprint.of_factor)))


def without_repeats(design: Design) -> Design:
    """Each set of copies is one row with their summed weight, which gives the same coefficients."""
    if (sets := repeated_sets(design)) is None:
        return design
    (copies, replicates), block = sets, design.rows.head(1)
    firsts = np.unique(copies, return_index=True)[1]
    if replicates.max() < copies.max():
        design = replace(design, replicates=replicates[firsts])
    if len(firsts) == block.row_counts.sum():
        return design
    weights = np.bincount(copies, block.row_weights).astype(float)
    merged = replace(block.take(firsts), weights=weights, counts=None)
    return replace(
        design, rows=HeldRows(merged), known_times=design.times()[firsts], is_merged=True
    )
