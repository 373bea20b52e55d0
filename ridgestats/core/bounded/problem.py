"""A bounded ridge fit in canonical coordinates, so that its cost does not grow with the rows.

Its variables u are b - b0. An intercept without bounds is that of the shifted columns instead, and
a rotated term without bounds has its theta, in which a vast `lam` cannot swamp its free part.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from ridgestats.arrays import Floats, Ints, divided, row_squares
from ridgestats.core.bounded.solver import Box
from ridgestats.core.factorise.basis import Basis
from ridgestats.core.factorise.decompose import Decomposition
from ridgestats.core.factorise.factorised import FactorisedDesign, Response
from ridgestats.errors import RidgeError
from ridgestats.progress import tracked

# This many times the largest d^2 stands for an infinite lam.
VAST = 1e18
# Beyond this many times the data's weight, a penalty that ties columns hides which bounds hold.
STIFFEST = 1e9
# Columns of unit length are dependent below this singular value.
DEPENDENT = 1e-12


@dataclass(frozen=True, eq=False)
class Problem:
    """Minimise |columns u - target|^2 + lam |penalty u|^2 + |pins u|^2 within `bounds`, (2, p).

    The `pins` hold at 0 what has no scale. The shifted theta is `to_shifted` @ u + `origin`. The
    penalty `ties` some sets of columns that have bounds.
    """

    columns: Floats
    target: Floats
    penalty: Floats
    pins: Floats
    bounds: Floats
    to_shifted: Floats
    origin: Floats
    largest: float
    ties: list[Ints]
    # Its rotations take u to b - b0.
    unbounded: Basis

    @classmethod
    def of(cls, design: FactorisedDesign, response: Response | None = None) -> Self:
        spectrum, mapping = design.spectrum, design.map
        basis, bounds = design.penalty.basis, np.array(design.penalty.bounds)
        bounds -= 0 if basis.prior is None else basis.prior
        tied = [pair for pair in basis.rotations if np.isfinite(bounds[:, pair[0]]).any()]
        loose = [pair for pair in basis.rotations if np.isinf(bounds[:, pair[0]]).all()]
        to_shifted = Basis(rotations=tuple(tied)).functionals(np.eye(mapping.width)).T
        origin = np.zeros(mapping.width)
        if design.penalty.intercept and np.isfinite(bounds[:, 0]).any():
            to_shifted[0] += mapping.shift @ to_shifted
            origin[0] = -response.shift if response else 0
        root, rows = mapping.root(spectrum.singular), to_shifted[mapping.penalised]
        target = -root @ origin
        if response:
            target += np.append(response.spectrum.free_scores, response.spectrum.scores)
        penalty = mapping.scaled(to_shifted)[mapping.live]
        largest = VAST * float(spectrum.squares.max(initial=1))
        parts = root @ to_shifted, target, penalty, rows[~mapping.live], bounds
        ties = [at for at, _ in tied]
        return cls(*parts, to_shifted, origin, largest, ties, Basis(rotations=tuple(loose)))

    def on_training(self, training: Decomposition, informed: Floats, root: Floats) -> Self:
        """On a fold's rows. `root` has the full data's shifted columns."""
        response, free = training.projections[0], len(informed)
        seen = training.map.root(response.singular) @ np.vstack(
            [informed.T @ root[:free], root[free:]]
        )
        target = np.append(response.free_scores, response.scores) - seen @ self.origin
        return replace(self, columns=seen @ self.to_shifted, target=target)

    @cached_property
    def _grams(self) -> tuple[Floats, Floats]:
        return (
            self.columns.T @ self.columns + self.pins.T @ self.pins,
            self.penalty.T @ self.penalty,
        )

    @cached_property
    def stiffest(self) -> float:
        """The largest `lam` that can be solved for."""
        data, penalty = map(np.diag, self._grams)
        ratios = [data[at].sum() / penalty[at].sum() for at in self.ties if penalty[at].any()]
        return STIFFEST * float(min(ratios, default=np.inf))

    def check(self, lam: float) -> None:
        if lam > self.stiffest:
            raise RidgeError(
                "With bounds on the columns of a matrix or a difference, lam can be at most "
                f"{self.stiffest / 1.05:.2g} for these data; got {lam:.3g}. Beyond that, "
                "round-off hides which bounds hold."
            )

    def stacked(self, lam: float) -> tuple[Floats, Floats]:
        """The rows of the whole objective, with columns of unit length; and their lengths."""
        rows = np.vstack([self.columns, self.pins, np.sqrt(min(lam, self.largest)) * self.penalty])
        lengths = np.sqrt(row_squares(rows.T))
        return divided(rows, lengths), np.where(lengths > 0, lengths, 1)

    def along(self, lams: Floats) -> Iterator[tuple[Floats, Ints]]:
        """The shifted theta and the sides at each `lam`, each started from the last."""
        sides: Ints = np.zeros(len(self.origin), dtype=int)
        for lam in tracked(lams.tolist(), "fits"):
            u, sides = self.solve(lam, self.target, sides)
            yield self.to_shifted @ u + self.origin, sides

    def solve(self, lam: float, target: Floats, sides: Ints) -> tuple[Floats, Ints]:
        """u and its sides, from a guess at those."""
        matrix, lengths = self.stacked(lam)
        gram = self._grams[0] + min(lam, self.largest) * self._grams[1]
        target = np.pad(target, (0, len(matrix) - len(target)))
        box = Box(matrix, gram / np.outer(lengths, lengths), target, *self.bounds * lengths)
        scaled, sides = box.solve(sides)
        if lam == np.inf:
            is_alone = self.penalty[np.count_nonzero(self.penalty, axis=1) == 1].any(axis=0)
            scaled[is_alone & (sides == 0)] = 0
        return scaled / lengths, sides

    def whitener(self, lam: float, sides: Ints) -> tuple[Floats, bool]:
        """W, (p, k), with W W' = (G + P)^-1 of the loose variables; and whether that exists."""
        (matrix, lengths), loose = self.stacked(lam), sides == 0
        _, singular, right = np.linalg.svd(matrix[:, loose], full_matrices=False)
        kept = singular > DEPENDENT
        whitener = np.zeros((len(sides), kept.sum()))
        whitener[loose] = right[kept].T / singular[kept] / lengths[loose, None]
        return whitener, bool(kept.sum() == loose.sum())

    def edf(self, lam: float, sides: Ints) -> float:
        return float(np.sum((self.columns @ self.whitener(lam, sides)[0]) ** 2))
