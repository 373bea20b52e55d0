"""Under the default, a term with more columns than rows gets a `lam` of its own.

A `lam` that suits thousands of columns would erase a covariate beside them. So each wide term, and
the other terms together, first choose one alone. Those give the ratios between their penalties.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ridgestats.arrays import Floats, Ints, divided
from ridgestats.core.rows.blocks import mapped
from ridgestats.errors import listing
from ridgestats.models.design import Design
from ridgestats.notes import LAM, Note

# Ratios are powers of ten, which many responses can share, and no more than this.
MOST_RATIO = 1e6


def penalty_groups(design: Design) -> list[Ints]:
    """The penalised columns of each wide term, and then any others; or none, if that is one set."""
    penalised = design.penalty.penalised
    term_of = design.blueprint.term_of[penalised]
    widths = np.bincount(term_of)
    wide = np.flatnonzero(widths > len(design.rows.head(widths.max(initial=1))))
    groups = [penalised[term_of == term] for term in wide]
    if len(others := penalised[~np.isin(term_of, wide)]):
        groups.append(others)
    return groups if len(groups) > 1 and not design.has_factors else []


def own_ratios(design: Design, lams_of: Callable[[Design], list[float]]) -> Floats:
    """A row for each response, and a column for each group. The least in each row is 1."""
    lams = np.array([lams_of(_alone(design, group)) for group in penalty_groups(design)]).T
    least = lams.min(axis=1, keepdims=True)
    with np.errstate(invalid="ignore"):
        ratios = np.where(lams == least, 1, divided(lams, least, np.inf))
    return np.asarray(10 ** np.log10(ratios.clip(max=MOST_RATIO)).round())


def with_ratios(design: Design, groups: list[Ints], ratios: Floats) -> Design:
    multipliers, term_of = np.ones(len(design.penalty.factors)), design.blueprint.term_of
    for group, ratio in zip(groups, ratios, strict=True):
        multipliers[np.isin(term_of, term_of[group])] = ratio
    return replace(design, penalty=design.penalty.times(multipliers))


def ratio_note(design: Design, groups: list[Ints], ratios: Floats) -> Note:
    parts = []
    for group, ratio in zip(groups, ratios.tolist(), strict=True):
        terms = dict.fromkeys(design.blueprint.column_terms[at] for at in group)
        parts.append(f"{ratio:,.0f} for {listing(terms, 3)}")
    return Note(
        f"A term with more columns than rows has its own penalty: {LAM} is multiplied by "
        f"{', and by '.join(parts)}.",
        "fit.penalties has them.",
    )


def _alone(design: Design, group: Ints) -> Design:
    """With no other penalised column. Its blueprint still describes them all."""
    at = np.union1d(design.penalty.free, group)
    rows = mapped(design.rows, lambda block: block.of_columns(at))
    return replace(design, rows=rows, penalty=design.penalty.of_columns(at))
