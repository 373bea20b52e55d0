"""The rows in canonical coordinates, for statistics that need each row's leverage or residual."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self, TypeVar

import numpy as np

from ridgestats.arrays import Floats, Ints, Mask, row_squares, tall_product
from ridgestats.core.factorise.spectrum import Spectrum
from ridgestats.core.rows.blocks import Block, HeldRows, Rows, added, slice_rows, sweep

T = TypeVar("T")

# Below this, 1 - h formed by subtraction has lost too many digits.
NEAR_ONE = 1e-4
# Rotated rows are kept between passes up to this many cells.
MOST_KEPT_CELLS = 4_000_000


def is_kept(spectrum: Spectrum, shift: Floats) -> bool:
    return spectrum.count * len(shift) <= MOST_KEPT_CELLS


@dataclass(frozen=True, eq=False)
class Rotated:
    """Rows times sqrt(w): [Q, F] in `basis`, least squares' residual, and its 1 - h in `gap`."""

    block: Block
    basis: Floats
    resid: Floats
    gap: Floats
    unpredictable: Mask


@dataclass(frozen=True, eq=False)
class _Repairs:
    """Accurate `gap` and `resid` of the rows whose leverage is near one."""

    positions: Ints
    gap: Floats
    resid: Floats


@dataclass(eq=False)
class RotatedRows:
    rows: Rows
    canonical: Callable[[Block], Floats]
    spectrum: Spectrum
    negligible: float
    kept: bool
    _repairs: _Repairs | None = None

    @classmethod
    def given(cls, block: Block, canonical: Floats, spectrum: Spectrum, negligible: float) -> Self:
        return cls(HeldRows(block), lambda part: canonical[part.span], spectrum, negligible, True)

    @classmethod
    def derived(
        cls, rows: Rows, shift: Floats, rotation: Floats, spectrum: Spectrum, negligible: float
    ) -> Self:
        if is_kept(spectrum, shift):
            block = rows.head(spectrum.count)
            return cls.given(block, block.weighted(shift).times(rotation), spectrum, negligible)
        return cls(
            rows, lambda part: part.weighted(shift).times(rotation), spectrum, negligible, False
        )

    def reduce(
        self, summarise: Callable[[Rotated], T], merge: Callable[[T, T], T], width: int = 0
    ) -> T:
        """One pass, or three the first time that rows of leverage near one turn up.

        `width` is the number of columns of the arrays that `summarise` makes.
        """
        # A copy without the source, so that a scheduler ships no more than it needs.
        rotate = Rotator(self.canonical, self.spectrum, self.negligible, self._repairs)
        size = slice_rows(max(width, self.spectrum.free_count + self.spectrum.rank))
        watching = self._repairs is None and self.spectrum.spare > 0

        def watch(block: Block) -> tuple[T, list[tuple[int, Floats]]]:
            rotated = rotate(block)
            near = np.flatnonzero((rotated.gap < NEAR_ONE) & watching).tolist()
            with np.errstate(divide="ignore", invalid="ignore"):
                summary = summarise(rotated)
            return summary, [(block.start + row, rotated.basis[row].copy()) for row in near]

        result, suspects = sweep(
            self.rows, watch, lambda a, b: (merge(a[0], b[0]), a[1] + b[1]), size
        )
        if not suspects:
            return result
        positions, basis = (np.array(side) for side in zip(*suspects, strict=True))
        self._repairs = _Repairs(positions, *self.exact(basis))
        return self.reduce(summarise, merge, width)

    def collect(self, per_row: Callable[[Rotated], Floats]) -> Floats:
        """`per_row` of every row, in order."""
        return np.concatenate(self.reduce(lambda rotated: [per_row(rotated)], operator.add))

    def exact(self, basis: Floats) -> tuple[Floats, Floats]:
        """Least squares' 1 - h and residual for the rows of leverage near one with this `basis`.

        H's other entries are small and so accurate. H is idempotent and He = 0, so over j != i,
        sum h_ij^2 = h (1 - h) and sum h_ij e_j = -h e.
        """
        canonical = self.canonical

        def summarise(block: Block) -> tuple[Floats, ...]:
            rows = canonical(block)
            hat = basis @ rows[:, :-1].T
            hat[hat > 0.5] = 0  # Only the row itself can have so large an entry.
            return row_squares(hat), hat @ rows[:, -1]

        squares, products = sweep(self.rows, summarise, added, slice_rows(max(basis.shape)))
        leverage, below_one = row_squares(basis), squares > self.negligible
        return below_one * squares / leverage, below_one * -products / leverage


@dataclass(frozen=True, eq=False)
class Rotator:
    canonical: Callable[[Block], Floats]
    spectrum: Spectrum
    negligible: float
    repairs: _Repairs | None = None

    def __call__(self, block: Block) -> Rotated:
        rows = self.canonical(block)
        basis, resid = rows[:, :-1], rows[:, -1] * (self.spectrum.floor > 0)
        gap = 1 - row_squares(basis) if self.spectrum.spare else np.zeros(len(block))
        if self.repairs is not None:
            at = self.repairs.positions - block.start
            here = (at >= 0) & (at < len(block))
            gap[at[here]] = self.repairs.gap[here]
            resid[at[here]] = self.repairs.resid[here] * (self.spectrum.floor > 0)
        return self.with_gap(Rotated(block, basis, resid, gap, gap == 0), gap)

    def with_gap(self, rows: Rotated, gap: Floats) -> Rotated:
        unpredictable = gap == 0
        penalised = rows.basis[unpredictable, self.spectrum.free_count :]
        resid = np.where(unpredictable, 0, rows.resid)
        unpredictable[unpredictable] = row_squares(penalised) <= self.negligible
        return Rotated(rows.block, rows.basis, resid, gap, unpredictable)


def residuals(rows: Rotated, spectrum: Spectrum, lams: Floats) -> tuple[Floats, Floats]:
    """sqrt(w) e and 1 - h at each `lam`, both (m, L)."""
    return _residuals(rows, spectrum, spectrum.shrunk(lams))


def left_out_residuals(rows: Rotated, spectrum: Spectrum, lams: Floats) -> Floats:
    """sqrt(w) e / (1 - h), (m, L); 0 for rows that have no held-out prediction."""
    resid, gap = residuals(rows, spectrum, lams)
    at_one = rows.gap == 0
    if at_one.any():
        # Both parts vanish with lam, so cancel it.
        some = replace(
            rows, basis=rows.basis[at_one], resid=rows.resid[at_one], gap=rows.gap[at_one]
        )
        resid[at_one], gap[at_one] = _residuals(some, spectrum, spectrum.relative(lams))
        resid[rows.unpredictable], gap[rows.unpredictable] = 0, 1
    resid /= gap
    return resid


def _residuals(rows: Rotated, spectrum: Spectrum, shrunk: Floats) -> tuple[Floats, Floats]:
    penalised = rows.basis[:, spectrum.free_count :]
    resid = tall_product(penalised, shrunk * spectrum.scores[:, None])
    gap = tall_product(penalised**2, shrunk)
    resid += rows.resid[:, None]
    gap += rows.gap[:, None]
    return resid, gap
