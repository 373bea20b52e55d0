"""Held-out error of single rows and of small groups, from the full fit and without refitting.

With H the hat matrix and e the residuals, a row's held-out residual is e / (1 - h) (Allen, 1974),
and a group's are (I - H_gg)^-1 e_g. [Q, F] are the rows' canonical coordinates, and E their
residuals under least squares.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ridgestats.arrays import Floats, Ints, Mask, divided, row_squares, thin_svd
from ridgestats.core.factorise.factorised import (
    NEAR_ONE,
    FactorisedData,
    Rotated,
    left_out_residuals,
    one_minus_leverages,
)
from ridgestats.core.factorise.routes import first_equal_rows
from ridgestats.core.factorise.spectrum import Projection
from ridgestats.core.rows.blocks import added, slices
from ridgestats.progress import tracked

# A projector's diagonal is round-off below this, and at least one over the group's size above.
UNPREDICTABLE_SHARE = 1e-9
# About this many entries of the hat matrix are formed at once.
MOST_HAT_CELLS = 10_000_000
# A shape of shrinkage that is smaller than this, beside the largest, is round-off.
SPANNING = 1e-12
# So many rows' products with all the responses are formed at once.
ROWS_AT_ONCE = 64


def leave_one_out(data: FactorisedData, lams: Floats) -> tuple[Floats, int]:
    """The error mean(w (e / (1 - h))^2) at each `lam`, and how many rows it could not score."""
    spectrum = data.spectrum
    return _mean_squares(data, lambda rows: [left_out_residuals(rows, spectrum, lams)], len(lams))


def leave_copies_out(data: FactorisedData, lams: Floats) -> Floats:
    """The held-out mean square at each `lam`, when rows that are equal in X leave together.

    The rows must be in memory.
    """
    block = data.rows.head(data.design.stats.rows)
    first_equals = first_equal_rows(block, data.design.stats)
    _, folds = np.unique(first_equals, return_inverse=True)
    deletion = GroupDeletion.of(data, folds)
    return divided(deletion.errors(lams).sum(axis=0), deletion.counts.sum(), np.nan)


def leave_one_out_of_each(data: FactorisedData, responses: Ints, lams: Floats) -> Floats:
    """The leave-one-out error of D of the `data`'s responses, at `lams` of shape (N,) or (D, N).

    The result is (D, N).
    """
    stack = data.stack.take(responses)
    lam_columns = np.atleast_2d(lams).T

    def held_out(rows: Rotated) -> Iterator[Floats]:
        rows = rows._replace(resid=np.asfortranarray(rows.resid[:, responses]))
        return (left_out_residuals(rows, stack, column) for column in lam_columns)

    errors, _ = _mean_squares(data, held_out, len(responses))
    return errors.reshape(len(lam_columns), -1).T


def leave_one_out_scan(data: FactorisedData, lams: Floats) -> Floats:
    """The leave-one-out error of each of the `data`'s responses along a long scan, (K, N).

    Shrinkage changes so smoothly with `lam` that a few `shapes` span the whole scan's, to
    round-off. So the responses take a product for each shape, and not for each `lam`.
    """
    stack = data.stack
    relative = stack.relative(lams)
    left, sizes, _ = thin_svd(relative)
    shapes = left[:, sizes > SPANNING * sizes[0]].T
    # What a row's residual takes of least squares', and of each shape's. If its leverage there is
    # one, `lam` is cancelled, as in `left_out_residuals`.
    usual = np.vstack([np.ones(len(lams)), shapes @ stack.shrunk(lams)]).T
    cancelled = np.vstack([np.ones(len(lams)), shapes @ relative]).T

    def summarise(rows: Rotated) -> tuple[Floats, ...]:
        single = rows.one_copy()
        along_f = single.basis[:, stack.free_count :]
        is_at_one = single.one_minus_h == 0
        one_minus_h = one_minus_leverages(single, stack, lams)
        one_minus_h[is_at_one] = along_f[is_at_one] ** 2 @ relative
        weights = np.sqrt(rows.block.row_counts) * ~single.unpredictable
        multipliers = divided(weights[:, None], one_minus_h)
        squares = np.zeros((len(lams), len(stack.scores)))
        for some in slices(len(along_f), ROWS_AT_ONCE):
            shaped = (along_f[some, None] * shapes).reshape(-1, stack.rank) @ stack.scores.T
            shaped = shaped.reshape(-1, len(shapes), len(stack.scores))
            parts = np.concatenate([single.resid[some, None], shaped], axis=1)
            for row, own_parts in enumerate(parts, some.start):
                mixture = cancelled if is_at_one[row] else usual
                held_out = (mixture * multipliers[row, :, None]) @ own_parts
                squares += np.square(held_out, out=held_out)
        return squares.T, np.array(np.count_nonzero(single.unpredictable), dtype=float)

    squares, skipped = data.rotated.reduce(summarise, added, len(lams))
    return divided(squares, data.design.spectrum.count - skipped, np.nan)


def _mean_squares(
    data: FactorisedData, held_out: Callable[[Rotated], Iterable[Floats]], width: int
) -> tuple[Floats, int]:
    """The mean square of each column of held-out residuals, and how many rows have none.

    `held_out` gives some rows' residuals, as one or more arrays of `width` columns.
    """

    def summarise(rows: Rotated) -> tuple[Floats, ...]:
        single = rows.one_copy()
        counts = rows.block.counts
        residuals = held_out(single)
        if counts is not None:
            count_roots = np.sqrt(counts)[:, None]
            residuals = (resid * count_roots for resid in residuals)
        squares = [row_squares(resid.T) for resid in residuals]
        skipped = np.count_nonzero(single.unpredictable)
        return np.concatenate(squares), np.array(skipped, dtype=float)

    squares, skipped = data.rotated.reduce(summarise, added, width)
    return divided(squares, data.design.spectrum.count - skipped, np.nan), int(skipped)


@dataclass(frozen=True, eq=False)
class _Batch:
    """G groups of m rows, rotated so that least squares' I - H is diagonal within each group."""

    # Each group's label, (G,).
    folds: Ints
    # The positions of each group's rows, (G, m).
    positions: Ints
    # The eigenvectors of each group's I - H, (G, m, m). They take what follows back to the rows.
    rotation: Floats
    # Their eigenvalues, (G, m).
    one_minus_h: Floats
    # Least squares' residuals, (G, m).
    resid: Floats
    # The rows of F, (G, m, r).
    penalised: Floats
    # The projector on the directions that the free columns fit exactly, (G, m, m). The other groups
    # cannot predict those.
    unpredictable: Floats

    @cached_property
    def scored(self) -> Floats:
        """An indicator, (G, m), of the rows that have a held-out prediction."""
        diagonal = np.einsum("gij,gjk,gik->gi", self.rotation, self.unpredictable, self.rotation)
        return np.where(diagonal < UNPREDICTABLE_SHARE, 1.0, 0.0)

    def held_out(self, spectrum: Projection, lams: Floats) -> Iterator[Floats]:
        """The held-out residuals at each `lam`, (G, m), which solve (I - H_gg) x = e_g.

        Equations that vanish with `lam` have it cancelled.
        """
        if self.one_minus_h.shape[1] == 1:
            yield from self._held_out_singly(spectrum, lams).T[:, :, None]
            return
        identity = np.eye(self.one_minus_h.shape[1])
        # Adding the projector makes the system solvable in the unpredictable directions.
        at_zero = self.unpredictable + self.one_minus_h[:, :, None] * identity
        vanishes = (self.one_minus_h == 0)[:, :, None]
        shrinkages = list(zip(spectrum.shrunk(lams).T, spectrum.relative(lams).T, strict=True))
        for shrunk, relative in tracked(shrinkages, "penalties"):
            weighted = self.penalised * np.where(vanishes, relative, shrunk)
            system = at_zero + weighted @ self.penalised.transpose(0, 2, 1)
            resid = self.resid + weighted @ spectrum.scores
            solved = np.linalg.solve(system, resid[:, :, None])
            yield (self.rotation @ solved)[:, :, 0]

    def _held_out_singly(self, spectrum: Projection, lams: Floats) -> Floats:
        """The `held_out` of groups of one row, (G, L), which take one product for every `lam`."""
        rows = self.penalised[:, 0]
        vanishes = self.one_minus_h == 0

        def shrunk_sums(terms: Floats) -> Floats:
            return np.where(
                vanishes, terms @ spectrum.relative(lams), terms @ spectrum.shrunk(lams)
            )

        system = self.unpredictable[:, 0] + self.one_minus_h + shrunk_sums(rows**2)
        return np.asarray((self.resid + shrunk_sums(rows * spectrum.scores)) / system)


class GroupDeletion:
    """Fold errors by the deletion formula, which suits many folds of few rows each.

    `folds` labels the rows, and a row of fold -1 is never held out. `rows` is [Q, F, E] of the
    data, or has the same cross-products within each fold. `counts` are those of the rows.
    """

    def __init__(
        self, data: FactorisedData, folds: Ints, rows: Floats, counts: Floats | None = None
    ) -> None:
        self._spectrum = data.spectrum
        self._mapping = data.design.map
        self._row_count = len(rows)
        if counts is None:
            counts = np.ones(len(rows))
        sizes = np.bincount(folds[folds >= 0])
        starts = np.cumsum(sizes) - sizes
        never_held = np.sum(folds < 0)
        rows_by_fold = np.argsort(folds, kind="stable")[never_held:]
        # The number of observations that are scored in each fold.
        self.counts: Floats = np.zeros(len(sizes))
        # Folds of one size are solved together.
        self._batches = []
        for size in np.unique(sizes[sizes > 0]):
            folds_of_size = np.flatnonzero(sizes == size)
            positions = rows_by_fold[starts[folds_of_size, None] + np.arange(size)]
            batch = self._batch(folds_of_size, positions, rows)
            self._batches.append(batch)
            self.counts[folds_of_size] = np.sum(batch.scored * counts[positions], axis=1)

    @classmethod
    def of(cls, data: FactorisedData, folds: Ints) -> "GroupDeletion":
        """The deletion of these `folds` from data whose rows are in memory."""
        rows = data.rotated.collect(lambda part: np.column_stack([part.basis, part.resid]))
        return cls(data, folds, rows, data.rows.head(1).counts)

    def errors(self, lams: Floats) -> Floats:
        """Each fold's sum of squared held-out residuals, (K, L)."""
        errors = np.zeros((len(self.counts), len(lams)))
        for batch in self._batches:
            for at, held_out in enumerate(batch.held_out(self._spectrum, lams)):
                errors[batch.folds, at] = row_squares(held_out * batch.scored)
        return errors

    def residuals(self, lam: float) -> tuple[Floats, Mask]:
        """Each row's held-out residual times sqrt(w), and whether it has one."""
        held_out = np.zeros(self._row_count)
        scored = np.zeros(self._row_count)
        for batch in self._batches:
            held_out[batch.positions] = next(batch.held_out(self._spectrum, np.array([lam])))
            scored[batch.positions] = batch.scored
        return held_out, scored > 0

    def _batch(self, folds: Ints, positions: Ints, rows: Floats) -> _Batch:
        """The batch of these folds of one size, whose rows are at `positions`."""
        members = rows[positions]
        one_minus_h, rotation = np.linalg.eigh(_identity_less_hat(members[:, :, :-1]))
        rotated = rotation.transpose(0, 2, 1) @ members
        if self._spectrum.ols_df:
            self._repair_near_one(one_minus_h, rotated, positions, rows)
        else:
            one_minus_h[:] = 0
        free = self._spectrum.free_count
        return _Batch(
            folds=folds,
            positions=positions,
            rotation=rotation,
            one_minus_h=one_minus_h,
            resid=rotated[:, :, -1] * (one_minus_h > 0),
            penalised=rotated[:, :, free:-1],
            unpredictable=self._exact_fit_projector(rotated[:, :, :free], one_minus_h),
        )

    def _repair_near_one(
        self, one_minus_h: Floats, rotated: Floats, positions: Ints, rows: Floats
    ) -> None:
        """Overwrite 1 - h, and the residual in `rotated`, where a leverage is near one.

        Subtraction has lost their digits, but H's entries outside the group are accurate. They give
        both, as in `RotatedRows.exact`.
        """
        near_one = np.argwhere(one_minus_h < NEAR_ONE)
        part_count = len(near_one) * len(rows) // MOST_HAT_CELLS + 1
        for part in np.array_split(near_one, part_count):
            groups, directions = part.T
            hat = rotated[groups, directions, :-1] @ rows[:, :-1].T
            np.put_along_axis(hat, positions[groups], 0, axis=1)
            squares = row_squares(hat)
            leverages = 1 - one_minus_h[groups, directions]
            per_leverage = (squares > self._mapping.negligible) / leverages
            one_minus_h[groups, directions] = per_leverage * squares
            rotated[groups, directions, -1] = -per_leverage * (hat @ rows[:, -1])

    def _exact_fit_projector(self, free_rows: Floats, one_minus_h: Floats) -> Floats:
        """Each group's projector on the directions that its rotated rows of Q fit exactly."""
        unfitted, directions = np.linalg.eigh(_identity_less_hat(free_rows))
        has_leverage_one = np.einsum("gi,gij->gj", one_minus_h == 0, directions**2) > 0.5
        is_exact = (unfitted <= self._mapping.null_share) & has_leverage_one
        exact = directions * is_exact[:, None, :]
        return np.asarray(exact @ exact.transpose(0, 2, 1))


def _identity_less_hat(basis: Floats) -> Floats:
    """Each group's I - H_gg, (G, m, m), from its rows of an orthonormal basis, (G, m, k)."""
    return np.eye(basis.shape[1]) - basis @ basis.transpose(0, 2, 1)
