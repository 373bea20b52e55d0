"""Held-out error of single rows and of small groups, from the full fit and without refitting."""

from dataclasses import dataclass

import numpy as np

from ridgestats.arrays import Floats, Ints, row_squares
from ridgestats.core.factorise import Problem
from ridgestats.core.rotated import Rotated, left_out_residuals
from ridgestats.core.rows import added
from ridgestats.core.spectrum import Spectrum


def leave_one_out(problem: Problem, lams: Floats) -> tuple[Floats, int]:
    """mean(w (e / (1 - h))^2) at each `lam`, and the number of rows that had to be left out."""
    spectrum = problem.spectrum

    def summarise(rows: Rotated) -> tuple[Floats, ...]:
        squares = row_squares(left_out_residuals(rows, spectrum, lams).T)
        return squares, np.array(np.count_nonzero(rows.unpredictable), dtype=float)

    squares, skipped = problem.rotated.reduce(summarise, added, len(lams))
    scored = spectrum.count - int(skipped)
    return squares / scored if scored else np.full(len(lams), np.nan), int(skipped)


@dataclass(frozen=True, eq=False)
class _Batch:
    """G groups of m rows, turned so that least squares' I - H is diagonal within each group."""

    folds: Ints
    turn: Floats
    gap: Floats
    resid: Floats
    penalised: Floats
    blind: Floats

    @property
    def scored(self) -> Floats:
        """1 for the rows that have a held-out prediction, (G, m)."""
        return np.asarray(
            (np.einsum("gij,gjk,gik->gi", self.turn, self.blind, self.turn) < 1e-9).astype(float)
        )

    def errors(self, spectrum: Spectrum, lams: Floats) -> Floats:
        """Solve (I - H_gg) x = e_g; equations that vanish with `lam` have it cancelled."""
        errors, scored = np.empty((len(self.folds), len(lams))), self.scored
        fixed = self.blind + self.gap[:, :, None] * np.eye(self.gap.shape[1])
        shrunk, relative = spectrum.shrunk(lams), spectrum.relative(lams)
        vanishing = (self.gap == 0)[:, :, None]
        for at in range(len(lams)):
            pulled = self.penalised * np.where(vanishing, relative[:, at], shrunk[:, at])
            system = fixed + pulled @ self.penalised.transpose(0, 2, 1)
            resid = self.resid + pulled @ spectrum.scores
            held_out = (self.turn @ np.linalg.solve(system, resid[:, :, None]))[:, :, 0]
            errors[:, at] = row_squares(held_out * scored)
        return errors


class GroupDeletion:
    """Fold errors by the deletion formula, which suits many folds of few rows each."""

    def __init__(self, problem: Problem, folds: Ints) -> None:
        self._spectrum = problem.spectrum
        rows = problem.rotated.collect(lambda part: np.column_stack([part.basis, part.resid]))
        sizes = np.bincount(folds)
        order, starts = np.argsort(folds, kind="stable"), np.cumsum(sizes) - sizes
        tolerance = max(10 * problem.factorisation.directions.error, 1e-13)
        self._batches = []
        self.counts: Floats = np.zeros(len(sizes))
        for size in np.unique(sizes[sizes > 0]):
            same = np.flatnonzero(sizes == size)
            members = rows[order[starts[same, None] + np.arange(size)]]
            batch = self._batch(same, members, min(tolerance, 1e-9))
            self._batches.append(batch)
            self.counts[same] = batch.scored.sum(axis=1)

    def _batch(self, folds: Ints, members: Floats, tolerance: float) -> _Batch:
        def complement(basis: Floats) -> Floats:
            return np.eye(basis.shape[1]) - basis @ basis.transpose(0, 2, 1)

        gap, turn = np.linalg.eigh(complement(members[:, :, :-1]))
        gap *= (gap > tolerance) & (self._spectrum.spare > 0)
        turned = turn.transpose(0, 2, 1) @ members
        free = self._spectrum.free_count
        # Directions that the free columns fit exactly; adding their projector makes them solvable.
        free_gap, free_turn = np.linalg.eigh(complement(turned[:, :, :free]))
        exact = free_turn * (free_gap <= tolerance)[:, None, :]
        blind = exact @ exact.transpose(0, 2, 1)
        return _Batch(folds, turn, gap, turned[:, :, -1] * (gap > 0), turned[:, :, free:-1], blind)

    def errors(self, lams: Floats) -> Floats:
        """Each fold's sum of squared held-out residuals, (K, L)."""
        errors = np.zeros((len(self.counts), len(lams)))
        for batch in self._batches:
            errors[batch.folds] = batch.errors(self._spectrum, lams)
        return errors
