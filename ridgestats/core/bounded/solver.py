"""Least squares within a box. SciPy finds the bounds that hold; the optimality conditions check."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

from ridgestats.arrays import Floats, Ints
from ridgestats.errors import RidgeError

# Allowed violation of the optimality conditions, relative to the sizes that make up the gradient.
TOLERANCE = 1e-11
# The same for a bound, relative to the terms of its own gradient: a stiff penalty dwarfs the data.
ROUND_OFF = 1e-14
# Along a path few bounds change, so this many exchanges are tried before a search from nothing.
MOST_EXCHANGES = 8
# Beyond this condition of the cross-products, two corrections do not make up for forming them.
MOST_CONDITION = 1e10


@dataclass(frozen=True, eq=False)
class Box:
    """Minimise |matrix x - target|^2 for `lower` <= x <= `upper`. No column is longer than 1.

    A solution's `sides` are -1 where it is at the lower bound, 1 at the upper, and otherwise 0.
    """

    matrix: Floats
    gram: Floats
    target: Floats
    lower: Floats
    upper: Floats

    def solve(self, sides: Ints) -> tuple[Floats, Ints]:
        """`sides` are a guess, such as those at a neighbouring `lam`."""
        found = self._by_exchanges(np.where(self._fixed, -1, sides))
        found = found or self._by_exchanges(self._by_search())
        if found is None:
            raise RidgeError(
                "The bounded fit does not meet its optimality conditions. Use a larger lam."
            )
        return found

    @cached_property
    def _fixed(self) -> Floats:
        return np.asarray(self.lower == self.upper)

    def _by_search(self) -> Ints:
        from scipy.optimize import lsq_linear

        loose, sides = np.flatnonzero(self._fixed == 0), np.full(len(self.lower), -1)
        target = self.target - self.matrix @ np.where(self._fixed, self.lower, 0)
        # Its tolerance is absolute.
        size = np.linalg.norm(target) or 1.0
        bounds = self.lower[loose] / size, self.upper[loose] / size
        options = {"tol": TOLERANCE / 1000, "max_iter": 30 * len(loose)}
        found = lsq_linear(self.matrix[:, loose], target / size, bounds, "bvls", **options)
        sides[loose] = found.active_mask
        return sides

    def _by_exchanges(self, sides: Ints) -> tuple[Floats, Ints] | None:
        for _ in range(MOST_EXCHANGES):
            x = self._given(sides)
            descent = (self.target - self.matrix @ x) @ self.matrix
            least = TOLERANCE * np.linalg.norm(self.target)
            room = least + ROUND_OFF * (np.abs(self.gram) @ np.abs(x))
            beyond = (x > self.upper + room) * 1 - (x < self.lower - room)
            released = (sides * descent < -room) & (self._fixed == 0)
            if not beyond.any() and not released.any():
                is_stationary = np.all(
                    np.abs(descent[sides == 0]) <= least + TOLERANCE * np.abs(x).sum()
                )
                return (np.clip(x, self.lower, self.upper), sides) if is_stationary else None
            sides = np.where(released, 0, sides) + beyond
        return None

    def _given(self, sides: Ints) -> Floats:
        """The best x with these at their bounds."""
        x = np.select([sides < 0, sides > 0], [self.lower, self.upper], 0.0)
        loose = np.flatnonzero(sides == 0)
        gram = self.gram[np.ix_(loose, loose)]
        triangle, failed = linalg.lapack.dpotrf(gram) if len(loose) else (gram, 1)
        if failed or linalg.lapack.dpocon(triangle, len(loose))[0] * MOST_CONDITION < 1:
            missed = self.target - self.matrix @ x
            x[loose] = np.linalg.lstsq(self.matrix[:, loose], missed, None)[0]
            return x
        for _ in range(3):
            descent = ((self.target - self.matrix @ x) @ self.matrix)[loose]
            x[loose] += linalg.cho_solve((triangle, False), descent, check_finite=False)
        return x
