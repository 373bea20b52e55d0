"""The rows in canonical coordinates, for statistics that need each row's leverage or residual."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

import numpy as np

from ridgestats.arrays import Floats, Ints, Mask, row_squares, tall_product
from ridgestats.core.factorise.spectrum import Projection, Spectrum
from ridgestats.core.rows.blocks import Block, Rows, added, slice_rows, sweep

T = TypeVar("T")

# Below this, 1 - h formed by subtraction has lost too many digits.
NEAR_ONE = 1e-4


class Rotated(NamedTuple):
    """Rows times sqrt(w): [Q, F] in `basis`, and least squares' residuals, (m, k), and 1 - h."""

    block: Block
    basis: Floats
    resid: Floats
    one_minus_h: Floats
    unpredictable: Mask

    def one_copy(self) -> "Rotated":
        """Of rows that have counts. One copy has that share of their leverage."""
        counts = self.block.counts
        if counts is None:
            return self
        roots, one_minus_h = np.sqrt(counts)[:, None], (counts - 1 + self.one_minus_h) / counts
        alone = self.unpredictable & (counts == 1)
        block = self.block.one_copy()
        return Rotated(block, self.basis / roots, self.resid / roots, one_minus_h, alone)


@dataclass(frozen=True, eq=False)
class _Repairs:
    """Accurate `one_minus_h` and `resid` of the rows whose leverage is near one."""

    positions: Ints
    one_minus_h: Floats
    resid: Floats


@dataclass(frozen=True, eq=False)
class Rotator:
    """`canonical` gives a block's [Q, F] and E. A response without a residual has round-off."""

    canonical: Callable[[Block], tuple[Floats, Floats]]
    spectrum: Spectrum
    negligible: float
    has_residual: Mask
    repairs: _Repairs | None = None

    def __call__(self, block: Block) -> Rotated:
        basis, resid = self.parts(block)
        one_minus_h = 1 - row_squares(basis) if self.spectrum.ols_df else np.zeros(len(block))
        if self.repairs is not None:
            at = self.repairs.positions - block.start
            here = (at >= 0) & (at < len(block))
            one_minus_h[at[here]] = self.repairs.one_minus_h[here]
            resid[at[here]] = self.repairs.resid[here]
        return self.settled(block, basis, resid, one_minus_h)

    def parts(self, block: Block) -> tuple[Floats, Floats]:
        basis, resid = self.canonical(block)
        return basis, resid * self.has_residual

    def settled(self, block: Block, basis: Floats, resid: Floats, one_minus_h: Floats) -> Rotated:
        """A row of leverage one has no residual; if the free columns fit it, no prediction."""
        unpredictable = one_minus_h == 0
        penalised = basis[unpredictable, self.spectrum.free_count :]
        resid = np.where(unpredictable[:, None], 0, resid)
        unpredictable[unpredictable] = row_squares(penalised) <= self.negligible
        return Rotated(block, basis, resid, one_minus_h, unpredictable)


@dataclass(eq=False)
class RotatedRows:
    """`kept` is whether the rotated rows are held, so that a pass is cheap."""

    rows: Rows
    rotator: Rotator
    kept: bool

    def reduce(
        self, summarise: Callable[[Rotated], T], merge: Callable[[T, T], T], width: int = 0
    ) -> T:
        """One pass, or three the first time that rows of leverage near one turn up.

        `width` is the number of columns of the arrays that `summarise` makes.
        """
        # Names of their own, so that a scheduler ships no more than it needs.
        rotate, spectrum = self.rotator, self.rotator.spectrum
        size = slice_rows(max(width, spectrum.free_count + spectrum.rank))
        watching = rotate.repairs is None and spectrum.ols_df > 0

        def watch(block: Block) -> tuple[T, list[tuple[int, Floats]]]:
            rotated = rotate(block)
            near = np.flatnonzero((rotated.one_minus_h < NEAR_ONE) & watching).tolist()
            with np.errstate(divide="ignore", invalid="ignore"):
                summary = summarise(rotated)
            return summary, [(block.start + row, rotated.basis[row].copy()) for row in near]

        result, suspects = sweep(
            self.rows, watch, lambda a, b: (merge(a[0], b[0]), a[1] + b[1]), size
        )
        if not suspects:
            return result
        positions, basis = (np.array(side) for side in zip(*suspects, strict=True))
        self.rotator = replace(rotate, repairs=_Repairs(positions, *self.exact(basis)))
        return self.reduce(summarise, merge, width)

    def collect(self, per_row: Callable[[Rotated], Floats]) -> Floats:
        """`per_row` of every row, in order."""
        return np.concatenate(self.reduce(lambda rotated: [per_row(rotated)], operator.add))

    def exact(self, basis: Floats) -> tuple[Floats, Floats]:
        """Least squares' 1 - h and residual for the rows of leverage near one with this `basis`.

        H's other entries are small and so accurate. H is idempotent and He = 0, so over j != i,
        sum h_ij^2 = h (1 - h) and sum h_ij e_j = -h e.
        """
        rotate = self.rotator

        def summarise(block: Block) -> tuple[Floats, ...]:
            others, resid = rotate.parts(block)
            hat = basis @ others.T
            hat[hat > 0.5] = 0  # Only the row itself can have so large an entry.
            return row_squares(hat), hat @ resid

        squares, products = sweep(self.rows, summarise, added, slice_rows(max(basis.shape)))
        share = (squares > rotate.negligible) / row_squares(basis)
        return share * squares, -share[:, None] * products


def residuals(rows: Rotated, spectrum: Projection, lams: Floats) -> Floats:
    """sqrt(w) e at each `lam`, (m, L)."""
    return _residuals(rows, spectrum, spectrum.shrunk(lams))


def one_minus_leverages(rows: Rotated, spectrum: Projection, lams: Floats) -> Floats:
    """1 - h at each `lam`, (m, L)."""
    return _one_minus_h(rows, spectrum, spectrum.shrunk(lams))


def left_out_residuals(rows: Rotated, spectrum: Projection, lams: Floats) -> Floats:
    """sqrt(w) e / (1 - h), (m, L); 0 for rows that have no held-out prediction."""
    resid, one_minus_h = residuals(rows, spectrum, lams), one_minus_leverages(rows, spectrum, lams)
    at_one = rows.one_minus_h == 0
    if at_one.any():
        # Both parts vanish with lam, so cancel it.
        some = Rotated(rows.block, *(part[at_one] for part in rows[1:]))
        resid[at_one] = _residuals(some, spectrum, spectrum.relative(lams))
        one_minus_h[at_one] = _one_minus_h(some, spectrum, spectrum.relative(lams))
        resid[rows.unpredictable], one_minus_h[rows.unpredictable] = 0, 1
    resid /= one_minus_h
    return resid


def _residuals(rows: Rotated, spectrum: Projection, shrunk: Floats) -> Floats:
    resid = tall_product(
        rows.basis[:, spectrum.free_count :], shrunk * np.atleast_2d(spectrum.scores).T
    )
    resid += rows.resid
    return resid


def _one_minus_h(rows: Rotated, spectrum: Projection, shrunk: Floats) -> Floats:
    one_minus_h = tall_product(rows.basis[:, spectrum.free_count :] ** 2, shrunk)
    one_minus_h += rows.one_minus_h[:, None]
    return one_minus_h
