"""Choose a route by the shape of the data, and factorise once."""

import functools
import operator
from dataclasses import dataclass, replace

import numpy as np

from ridgestats.arrays import EPS, Floats
from ridgestats.core.factorise import decompose, factorised
from ridgestats.core.factorise.coefficient_map import CoefficientMap
from ridgestats.core.factorise.copies import SCARCE_ROWS_PER_COLUMN, equal_rows, misleading_copies
from ridgestats.core.factorise.correction import corrected_root
from ridgestats.core.factorise.decompose import ColumnRoles, Decomposition, DependentColumnsError
from ridgestats.core.factorise.factorised import FactorisedData, FactorisedDesign, Response
from ridgestats.core.factorise.prepared import CollinearFreeError, Penalty
from ridgestats.core.factorise.wide import from_kernel
from ridgestats.core.rows.blocks import SLICE_ROWS, Block, HeldRows, Rows
from ridgestats.core.rows.moments import ColumnStats, FoldOf, fold_moments, held_moments
from ridgestats.errors import listing

# Refinement in doubled precision costs some fifty operations a cell.
MOST_REFINED_CELLS = 50_000_000
# A column within this many times its round-off needs the rank-revealing route.
CLEAR_OF_NOISE = 100
# The computed mean of a constant column is within this share of its value.
CONSTANT = 1e-12


def factorise(
    rows: Rows,
    penalty: Penalty,
    fold_of: FoldOf | None = None,
    with_responses: bool = True,
    like: CoefficientMap | None = None,
) -> FactorisedData:
    """Factorise small and wide data from their rows, and tall data from cross-products.

    `fold_of` has the tall pass keep each fold's sums apart. With `like`, the columns take its
    scales and not those that the rows would give.
    """
    width = len(penalty.names)
    count = rows.head(1).targets.shape[1] if with_responses else 0
    # Several responses share the canonical rows that this route keeps.
    cells = decompose.SMALL if count < 2 else factorised.MOST_KEPT_CELLS
    most_held, size = max(cells // (width or 1), width + max(count, 1)), width + count
    head = rows.head(max(most_held + 1, SCARCE_ROWS_PER_COLUMN * width))
    route = _Route(rows, head, penalty, size, like)
    try:
        return route.from_rows() if len(head) <= most_held else route.from_cross_products(fold_of)
    except DependentColumnsError as dependent:
        names = listing(penalty.names[column] for column in dependent.columns)
        given = " (given the intercept)" if penalty.intercept else ""
        raise CollinearFreeError(
            f"The unpenalised columns {names}{given} are linearly dependent, so no lam can "
            "separate them. Penalise one of them, or remove it from the formula."
        ) from None


@dataclass(frozen=True, eq=False)
class _Route:
    """`head` holds all the rows if they are few or scarce. `size` counts the columns of [X, Y]."""

    rows: Rows
    head: Block
    penalty: Penalty
    size: int
    like: CoefficientMap | None

    def from_rows(self) -> FactorisedData:
        block, shift = self.head, self._shift(self.head)
        stats = held_moments(block, shift).stats(shift)
        shift = shift if self.penalty.intercept else np.zeros_like(shift)
        roles, noise, found = self._roles(stats, shift), _noise(stats, shift), None
        rows, columns = len(block), len(roles.penalised)
        if rows <= columns and rows * columns > decompose.SMALL:
            found = from_kernel(block, roles, shift, noise)
        found = found or decompose.from_root(block.weighted(shift).toarray(), roles, noise)
        refinable = self._refined_cells(rows) <= 2 * decompose.SMALL
        design, responses = self._parts(found, stats, shift)
        return FactorisedData(design, HeldRows(block), responses, found.canonical, refinable)

    def from_cross_products(self, fold_of: FoldOf | None) -> FactorisedData:
        rows, intercept = self.rows, self.penalty.intercept
        better = self._shift(self.head.take(slice(SLICE_ROWS)))
        for _ in range(2):
            shift = better
            folds = fold_moments(rows, shift, intercept, fold_of)
            total = functools.reduce(operator.add, folds.values())
            stats = total.stats(shift)
            if not total.shift_is_poor(shift):
                break
            better = np.where(shift == 0, 0, stats.mean)
        if not intercept:
            folds = {fold: moments.unshifted(shift) for fold, moments in folds.items()}
            total, shift = total.unshifted(shift), np.zeros_like(shift)
        found, corrected = self._decompose_gram(total.products, stats, shift)
        refinable = corrected and self._refined_cells(stats.rows) <= MOST_REFINED_CELLS
        (design, responses), kept = self._parts(found, stats, shift), folds if fold_of else None
        return FactorisedData(design, rows, responses, None, refinable, fold_of, kept)

    def _refined_cells(self, rows: int) -> int:
        """Each response is refined by itself."""
        return rows * (self.head.width + 1) * (self.size - self.head.width)

    def _decompose_gram(
        self, gram: Floats, stats: ColumnStats, shift: Floats
    ) -> tuple[Decomposition, bool]:
        """The decomposition, and whether the cross-products needed a second pass."""
        roles, noise, squares = self._roles(stats, shift), _noise(stats, shift), np.diag(gram)
        if np.all((squares == 0) | (squares > (CLEAR_OF_NOISE * noise) ** 2)):
            found = decompose.from_gram(gram, roles, squares)
            if found and decompose.keeps_ols_rss(found, squares):
                return found, False
        rank = roles.rank + self.size - self.head.width
        root, round_off = corrected_root(gram, self.rows, shift, rank)
        found = decompose.from_root(root, roles, noise + round_off * np.sqrt(squares))
        return replace(found, canonical=None, resid=None), round_off > 0  # Those are of the root.

    def _shift(self, block: Block) -> Floats:
        """Near each column's mean; exactly its value if it is constant, which leaves zeros."""
        means, first = block.means(), block.take(slice(1)).means()
        shift = np.where(np.abs(first - means) <= CONSTANT * np.abs(means), first, means)
        if self.penalty.intercept:
            shift[0] = 0
        return shift[: self.size]

    def _roles(self, stats: ColumnStats, shift: Floats) -> ColumnRoles:
        penalty, columns = self.penalty, slice(self.head.width)
        if self.like:
            scale, whitening = self.like.inverse_scale, self.like.whitening
        else:
            scale, whitening = penalty.inverse_scale(stats.of(columns)), penalty.whitening(stats)
        free, penalised, rank = penalty.free, penalty.penalised, min(penalty.rank, stats.rows)
        return ColumnRoles(free, penalised, shift[columns], scale, rank, stats.count, whitening)

    def _parts(
        self, found: Decomposition, stats: ColumnStats, shift: Floats
    ) -> tuple[FactorisedDesign, tuple[Response, ...]]:
        width, targets, responses = self.head.width, self.head.targets, []
        of_x = stats.of(slice(width))
        equal = functools.cache(functools.partial(equal_rows, self.head, of_x))
        each = misleading_copies(equal, targets, found.spectrum, self.penalty.rank)
        for at, (spectrum, copies) in enumerate(zip(found.projections, each, strict=False)):
            if copies and spectrum.scores.any():
                spectrum = replace(spectrum, copies=copies)
            origin, mean, sd = (float(of[width + at]) for of in (shift, stats.mean, stats.sd))
            resid = None if found.resid is None else found.resid[:, at]
            responses.append(Response(spectrum, origin, mean, sd, resid))
        design = FactorisedDesign(self.penalty, of_x, found.spectrum, found.map)
        return design, tuple(responses)


def _noise(stats: ColumnStats, shift: Floats) -> Floats:
    """The length of each column's round-off: in the data as stored, and in our arithmetic."""
    shifted = np.hypot(stats.mean - shift, stats.sd)
    growth = 8 * np.sqrt(min(stats.rows, SLICE_ROWS) + len(shift))
    noise: Floats = EPS * np.sqrt(stats.weight) * (2 * stats.rms + growth * shifted)
    return noise
