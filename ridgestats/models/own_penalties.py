"""Under the default, terms of unlike kinds get a `lam` of their own.

A `lam` that suits thousands of columns would erase a covariate beside them. On scarce rows, one
that suits weak columns would flatten a curve, or shorten a series' memory. So each group of terms
first chooses one alone, and those give the ratios between their penalties.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ridgestats.arrays import Floats, Ints, divided
from ridgestats.core.rows.blocks import mapped
from ridgestats.core.tuning.rules import AMPLE
from ridgestats.design.lags import fed_back_terms
from ridgestats.errors import listing
from ridgestats.models.design import Design
from ridgestats.models.splines import Bends
from ridgestats.notes import LAM, Note

# Ratios are powers of ten, which many responses can share, and no more than this.
MOST_RATIO = 1e6


def penalty_groups(design: Design) -> list[Ints]:
    """The penalised columns of each group of terms; or none, if they are all in one."""
    penalised = design.penalty.penalised
    if design.has_factors or not len(penalised):
        return []
    term_of = design.blueprint.term_of[penalised]
    kinds = _unlike_terms(design, np.bincount(term_of))
    kind_of = np.full(len(term_of), len(kinds))
    for kind, terms in reversed(list(enumerate(kinds))):
        kind_of[np.isin(term_of, terms)] = kind
    groups = [penalised[kind_of == kind] for kind in np.unique(kind_of)]
    return groups if len(groups) > 1 else []


def _unlike_terms(design: Design, widths: Ints) -> list[list[int]]:
    """Each term with more columns than rows; and on scarce rows, the curves and the feedback."""
    blueprint, rows = design.blueprint, design.rows
    wide = [[term] for term in np.flatnonzero(widths > len(rows.head(widths.max()))).tolist()]
    splines = [entry.key for entry in design.shaped if isinstance(entry.value, Bends)]
    curves = [*map(blueprint.terms.index, splines), *blueprint.term_of[blueprint.of_smooth]]
    lags = fed_back_terms(blueprint)
    ample = AMPLE * len(blueprint.names)
    if not (curves or lags) or len(rows.head(ample)) >= ample:
        return wide
    return [*wide, curves, lags]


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
        f"Unlike terms have penalties of their own: {LAM} is multiplied by "
        f"{', and by '.join(parts)}.",
        "Give those in penalty= to keep them under another lam.",
    )


def _alone(design: Design, group: Ints) -> Design:
    """With no other penalised column. Its blueprint still describes them all."""
    at = np.union1d(design.penalty.free, group)
    rows = mapped(design.rows, lambda block: block.of_columns(at))
    return replace(design, rows=rows, penalty=design.penalty.of_columns(at))
