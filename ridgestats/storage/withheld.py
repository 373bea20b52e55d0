"""What a file leaves out, beyond the rows, because a row could be read off it."""

import itertools
import operator
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from ridgestats.arrays import Floats, Ints, Mask, divided
from ridgestats.core.factorise.basis import Basis
from ridgestats.core.factorise.factorised import FactorisedData
from ridgestats.core.factorise.prepared import PathData
from ridgestats.core.factorise.routes import factorise
from ridgestats.core.factorise.solution import Solution
from ridgestats.core.inference.collinearity import isolates_a_row
from ridgestats.core.rows.blocks import Block, in_group, slice_rows
from ridgestats.core.rows.moments import ColumnStats
from ridgestats.core.tuning.path import TraceValues
from ridgestats.design.blueprint import Blueprint
from ridgestats.errors import RidgeError
from ridgestats.state.fit import FitState
from ridgestats.state.multi import MultiState

# A column's mean and SD give its values, if only this many rows differ from the rest.
FEW = 2
# An origin that stands for a withheld mean is a multiple of so many SDs, or more.
COARSENESS = 1000


def gives_a_row_away(fit: FitState) -> bool:
    """Whether its cross-products would. Beside `impute()` a file has the complete rows' too."""
    if not isinstance(fit.data, FactorisedData):
        return False
    if isolates_a_row(fit.data):
        return True
    if not fit.spec.filled or fit.stated is None or fit.stated is fit:
        return False
    try:
        others = factorise(in_group(fit.data.rows, "filled", 1), fit.penalty, with_responses=False)
    except RidgeError:
        return True
    is_scarce = others.design.stats.rows <= len(fit.names)
    return is_scarce or isolates_a_row(others) or isolates_a_row(fit.stated.factorised)


def differ_by_few_rows(fit: FitState | MultiState) -> bool:
    """Whether some responses' rows differ so little that their sums give the odd ones away."""
    indexes = [part[0].index for part in fit.parts if part[0].index is not None]
    if isinstance(fit, FitState) or fit.shares_rows:
        return False
    return any(
        abs(len(one) - len(other)) <= FEW
        and len(one.symmetric_difference(other)) <= FEW
        and not one.equals(other)
        for one, other in itertools.combinations(indexes, 2)
    )


@dataclass(frozen=True, eq=False)
class Withheld:
    """The columns whose means and SDs a file lacks, and those whose trace it lacks."""

    moments: Mask
    trace: Mask
    # The fit as it is, from which the file's parts are made.
    fit: FitState

    @classmethod
    def of(cls, fit: FitState, is_exposed: bool, lacks_few_rows: bool) -> Self:
        """Nothing is withheld from a file that `is_exposed`, by its rows or its cross-products."""
        blueprint, none = fit.spec.blueprint, np.full(len(fit.names), False)
        if is_exposed or fit.data.held_rows is None:
            return cls(none, none, fit)
        differing, is_indicator = _differing_rows(fit.data)
        is_lone = (differing > 0) & (differing <= FEW)
        moments, trace = is_lone & ~is_indicator, is_lone.copy()
        if is_lone.any() or gives_a_row_away(fit):
            # The row may be of a reference level, which shows only in sums of these.
            moments |= _crosses_a_number(blueprint)
            trace |= moments | blueprint.of_factor
            trace[: int(blueprint.intercept)] = True
        if lacks_few_rows:
            moments[int(blueprint.intercept) :] = True
        return cls(moments, trace, fit)

    def from_data(self, data: PathData) -> PathData:
        if not self.moments.any():
            return data
        penalty, stats = data.design.penalty, self._from_stats(data.design.stats)
        penalty = replace(penalty, basis=self._from_basis(penalty.basis))
        return replace(data, design=replace(data.design, penalty=penalty, stats=stats))

    def from_solution(self, solution: Solution) -> Solution:
        """Its shifts are the means."""
        if not self.moments.any():
            return solution
        shift, shifted = self._rounded(solution.shift), solution.shifted.copy()
        shifted[0] += (shift - solution.shift) @ solution.shifted
        return replace(solution, shift=shift, shifted=shifted)

    def from_trace(self, trace: TraceValues) -> TraceValues:
        params = trace.params.copy()
        params[self.trace] = np.nan
        return replace(trace, params=params) if self.trace.any() else trace

    def _from_stats(self, stats: ColumnStats) -> ColumnStats:
        mean, sd = stats.mean.copy(), stats.sd.copy()
        at = np.flatnonzero(self.moments)
        mean[at] = sd[at] = np.nan
        return replace(stats, mean=mean, sd=sd)

    def _from_basis(self, basis: Basis) -> Basis:
        """A Cox fit's centre moves to another with the same prediction."""
        basis = replace(basis, stats=basis.stats and self._from_stats(basis.stats))
        if basis.centre is None:
            return basis
        centre, params = self._rounded(basis.centre), self.fit.params
        lost = (basis.centre - centre) @ params
        return replace(basis, centre=centre + divided(lost * params, params @ params))

    def _rounded(self, origins: Floats) -> Floats:
        """So coarsely that they say nothing, and yet keep a large offset from cancelling."""
        spreads = np.where(self.fit.stats.sd > 0, self.fit.stats.sd, 1)
        unit = 10 ** np.ceil(np.log10(COARSENESS * spreads))
        return np.where(self.moments, np.round(origins / unit) * unit, origins)


def _crosses_a_number(blueprint: Blueprint) -> Mask:
    starts = [
        product.start
        for product in blueprint.products
        if len(product.parts) > 1 and any(coding is None for _, coding in product.parts)
    ]
    return np.isin(blueprint.term_of, blueprint.term_of[starts])


def _differing_rows(data: PathData) -> tuple[Ints, Mask]:
    """How many rows differ from the usual value of each column, and whether all do so by 1."""
    head = data.rows.head(2 * FEW + 1).take(slice(2 * FEW + 1))
    usual = np.median(head.shifted(np.zeros(head.width)).toarray(), axis=0)
    usual[head.sparse_at] = 0
    counts: Ints = data.rows.reduce(partial(_count_differing, usual), operator.add)
    return counts[0], counts[0] == counts[1]


def _count_differing(usual: Floats, block: Block) -> Ints:
    counts = np.zeros((2, block.width), dtype=int)
    for part in block.slices(slice_rows(len(block.dense_at))):
        matrix = part.shifted(usual)
        sizes = np.abs(matrix.dense)
        counts[:, matrix.dense_at] += np.sum([sizes > 0, np.isclose(sizes, 1)], axis=1)
        if matrix.sparse is not None:
            counts[0, matrix.sparse_at] += (matrix.sparse != 0).sum(axis=0)
            counts[1, matrix.sparse_at] += (abs(matrix.sparse) == 1).sum(axis=0)
    return counts
