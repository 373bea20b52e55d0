"""Choose a route by the shape of the data, and factorise once."""

import functools
import operator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ridgestats.arrays import EPS, Floats
from ridgestats.core.factorise import decompose
from ridgestats.core.factorise.copies import SCARCE_ROWS_PER_COLUMN, misleading_copies
from ridgestats.core.factorise.correction import corrected_root
from ridgestats.core.factorise.decompose import Decomposition, DependentColumnsError, Layout
from ridgestats.core.factorise.null_space import NullSpace
from ridgestats.core.factorise.penalty import Penalty
from ridgestats.core.factorise.rotated import RotatedRows, is_kept
from ridgestats.core.factorise.spectrum import Directions, Spectrum, rotation
from ridgestats.core.rows.blocks import SLICE_ROWS, Block, HeldRows, Rows
from ridgestats.core.rows.moments import ColumnStats, FoldOf, Moments, fold_moments, held_stats
from ridgestats.errors import RidgeError, listing

# Refinement in doubled precision costs some fifty operations a cell.
MOST_REFINED_CELLS = 50_000_000
# Cross-products beyond this many columns need gigabytes, and hours to decompose.
MOST_TALL_COLUMNS = 15_000
# The computed mean of a constant column is within this share of its value.
CONSTANT = 1e-12


@dataclass(frozen=True, eq=False)
class Factorisation:
    """All that is known of the data without their rows.

    The core fits [X, y] - shift, which moves only the intercept and keeps large offsets from
    cancelling. `shift` is 0 for the intercept itself, and wholly 0 in a model without one.
    """

    penalty: Penalty
    stats: ColumnStats
    shift: Floats
    spectrum: Spectrum
    directions: Directions

    @cached_property
    def null_space(self) -> NullSpace:
        return NullSpace(self.spectrum, self.directions)

    def unshifted(self, coefficients: Floats) -> Floats:
        """Coefficients of the data's own columns from those of the shifted ones, (p, ...)."""
        restored = coefficients.copy()
        if self.penalty.intercept:
            restored[0] += self.shift[-1] - self.shift[:-1] @ coefficients
        return restored

    def shifted(self, functionals: Floats) -> Floats:
        """Rows a, (k, p), that give a'b, up to a constant, from the shifted coefficients."""
        return functionals - functionals[:, :1] * self.shift[:-1]


@dataclass(frozen=True, eq=False)
class Problem:
    """A factorisation with its rows, and what its route found on the way.

    `folds` holds the sums of each fold of `fold_of`, if the factorising pass kept them apart.
    """

    factorisation: Factorisation
    rows: Rows
    canonical: Floats | None = None
    refinable: bool = False
    fold_of: FoldOf | None = None
    folds: dict[int, Moments] | None = None

    @property
    def spectrum(self) -> Spectrum:
        return self.factorisation.spectrum

    @property
    def rotates_cheaply(self) -> bool:
        """Whether `rotated` takes little time and no pass over chunks."""
        small = is_kept(self.spectrum, self.factorisation.shift)
        return self.rows.held is not None and (self.canonical is not None or small)

    @cached_property
    def rotation(self) -> Floats:
        return rotation(self.spectrum, self.factorisation.directions)

    @cached_property
    def rotated(self) -> RotatedRows:
        known = self.factorisation
        negligible = known.directions.negligible
        if self.canonical is not None and self.rows.held is not None:
            return RotatedRows.given(self.rows.held, self.canonical, self.spectrum, negligible)
        return RotatedRows.derived(self.rows, known.shift, self.rotation, self.spectrum, negligible)


def factorise(
    rows: Rows, penalty: Penalty, fold_of: FoldOf | None = None, scale: Floats | None = None
) -> Problem:
    """Factorise small and wide data from their rows, and tall data from cross-products.

    `fold_of` has the tall pass keep each fold's sums apart. `scale` replaces the inverse scale
    that the rows would give.
    """
    width = len(penalty.names)
    most_held = max(decompose.SMALL // width, width + 1)
    head = rows.head(max(most_held + 1, SCARCE_ROWS_PER_COLUMN * width))
    try:
        if len(head) <= most_held:
            return _from_rows(head, penalty, scale)
        return _from_cross_products(rows, head, penalty, fold_of, scale)
    except DependentColumnsError as dependent:
        names = listing(penalty.names[column] for column in dependent.columns)
        names += " (given the intercept)" * penalty.intercept
        raise RidgeError(
            f"The unpenalised columns {names} are linearly dependent, so no lam can separate "
            "them. Penalise one of them, or remove it from the formula."
        ) from None


def _from_rows(block: Block, penalty: Penalty, scale: Floats | None) -> Problem:
    shift = _shift(block, penalty)
    root = block.weighted(shift).toarray()
    stats = held_stats(block, root, shift)
    if not penalty.intercept:
        shift = np.zeros_like(shift)
        root = block.weighted(shift).toarray()
    found = decompose.from_root(root, _layout(penalty, stats, scale), _noise(stats, shift))
    known = Factorisation(penalty, stats, shift, _counted(found, block, penalty), found.directions)
    return Problem(known, HeldRows(block), found.canonical, root.size <= 2 * decompose.SMALL)


def _from_cross_products(
    rows: Rows, head: Block, penalty: Penalty, fold_of: FoldOf | None, scale: Floats | None
) -> Problem:
    width = len(penalty.names)
    if width > MOST_TALL_COLUMNS:
        raise RidgeError(
            f"The design has {width:,} columns and more rows than that; the limit for such data is "
            f"{MOST_TALL_COLUMNS:,} columns. Pool rare levels, or remove the largest term."
        )
    shift = _shift(head.take(slice(SLICE_ROWS)), penalty)
    for _ in range(2):
        folds = fold_moments(rows, width, shift, penalty.intercept, fold_of)
        total = functools.reduce(operator.add, folds.values())
        stats, used = total.stats(shift), shift
        if not total.shift_is_poor(shift):
            break
        shift = np.where(shift == 0, 0, stats.mean)
    shift = used
    if not penalty.intercept:
        folds = {fold: moments.unshifted(shift) for fold, moments in folds.items()}
        total, shift = total.unshifted(shift), np.zeros_like(shift)

    layout, noise = _layout(penalty, stats, scale), _noise(stats, shift)
    found, corrected = _decompose_gram(total.products, rows, shift, layout, noise)
    known = Factorisation(penalty, stats, shift, _counted(found, head, penalty), found.directions)
    refinable = corrected and stats.count * width <= MOST_REFINED_CELLS
    return Problem(known, rows, None, refinable, fold_of, folds if fold_of else None)


def _counted(found: Decomposition, head: Block, penalty: Penalty) -> Spectrum:
    """The spectrum with its count of copies. `head` holds all the rows if they are scarce."""
    return replace(found.spectrum, copies=misleading_copies(head, found.spectrum, penalty.rank))


def _decompose_gram(
    gram: Floats, rows: Rows, shift: Floats, layout: Layout, noise: Floats
) -> tuple[Decomposition, bool]:
    """The decomposition, and whether the cross-products needed a second pass."""
    squares = np.diag(gram)
    if np.all((squares == 0) | (squares > noise**2 * 1e4)):
        found = decompose.from_gram(gram, layout, squares)
        if found and decompose.keeps_floor(found, squares):
            return found, False
    root, round_off = corrected_root(gram, rows, shift, layout.rank)
    return decompose.from_root(root, layout, noise + round_off * np.sqrt(squares)), round_off > 0


def _shift(block: Block, penalty: Penalty) -> Floats:
    """Near the mean of each column; exactly its value if it is constant, which leaves zeros."""
    means = block.means()
    first = block.take(slice(1)).means()
    shift = np.where(np.abs(first - means) <= CONSTANT * np.abs(means), first, means)
    shift[0] *= not penalty.intercept
    return shift


def _layout(penalty: Penalty, stats: ColumnStats, scale: Floats | None) -> Layout:
    inverse_scale = penalty.inverse_scale(stats) if scale is None else scale
    return Layout(penalty.free, penalty.penalised, inverse_scale, penalty.rank, stats.count)


def _noise(stats: ColumnStats, shift: Floats) -> Floats:
    """The length of each column's round-off: in the data as stored, and in our arithmetic."""
    shifted = np.hypot(stats.mean - shift, stats.sd)
    growth = 8 * np.sqrt(min(stats.count, SLICE_ROWS) + len(shift))
    noise: Floats = EPS * np.sqrt(stats.weight) * (2 * stats.rms + growth * shifted)
    return noise
