"""The factorised problem, on which every `lam` is a diagonal operation.

With rows multiplied by sqrt(w), free columns U and penalised columns Z:

    U @ free_basis = Q                                   orthonormal, (n, M)
    (Z - Q @ coupling) * inverse_scale = F diag(d) V'    F orthonormal, (n, r)
    y = Q @ free_scores + F @ scores + e                 |e|^2 = floor

[Q, F] are the *canonical coordinates* of the rows. The scaled coefficients, whose length is the
`norm`, are V g with g = d * scores / (d^2 + lam).
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ridgestats.arrays import Floats, Ints, Mask, as_slice, row_squares, tall_product

# Round-off is given this much room over its estimate, but never so much that it hides real data.
NEGLIGIBLE_ROOM, MOST_NEGLIGIBLE = 30, 1e-10
NULL_ROOM, LEAST_NULL, MOST_NULL = 10, 1e-13, 1e-9


@dataclass(frozen=True, eq=False)
class Directions:
    """How canonical coordinates map to columns. `error` estimates their relative accuracy."""

    free: Ints
    penalised: Ints
    free_basis: Floats
    coupling: Floats
    inverse_scale: Floats
    right: Floats
    error: float

    @property
    def width(self) -> int:
        return len(self.free) + len(self.penalised)

    @property
    def negligible(self) -> float:
        """The share of a squared length that round-off alone can produce."""
        return min((NEGLIGIBLE_ROOM * self.error) ** 2, MOST_NEGLIGIBLE)

    @property
    def null_share(self) -> float:
        """Below this, what some rows leave of a canonical direction is round-off."""
        return min(max(NULL_ROOM * self.error, LEAST_NULL), MOST_NULL)

    def coefficients(self, free_scores: Floats, scaled: Floats) -> Floats:
        """Coefficients (p, L) from the fit along Q, (M, L), and scaled coefficients, (q, L)."""
        penalised = self.inverse_scale[:, None] * scaled
        coefficients = np.empty_like(scaled, shape=(self.width, scaled.shape[1]))
        coefficients[as_slice(self.penalised)] = penalised
        coefficients[self.free] = self.free_basis @ (free_scores - self.coupling @ penalised)
        return coefficients

    def split(self, rows: Floats) -> tuple[Floats, Floats]:
        """The functionals `rows` @ b, (k, p), as weights on Q's fit and on scaled coefficients."""
        on_free = rows[:, self.free] @ self.free_basis
        direct, through_free = rows[:, self.penalised], on_free @ self.coupling
        return on_free, (direct - through_free) * self.inverse_scale

    @cached_property
    def _seen_columns(self) -> Floats:
        return row_squares(self.right)

    @property
    def inert(self) -> Mask:
        """The penalised columns, (q,), that the free ones span: their coefficient is always 0."""
        return np.asarray(self._seen_columns == 0)


@dataclass(frozen=True, eq=False)
class Spectrum:
    """All that the statistics of a fit need, for any `lam`. Methods map (L,) to (L,) or (r, L).

    `copies` counts the rows that repeat others exactly, where that would mislead; see copies.py.
    """

    count: int
    free_scores: Floats
    singular: Floats
    scores: Floats
    floor: float
    copies: int = 0

    @property
    def distinct(self) -> "Spectrum":
        """The spectrum with each set of copies as one row that has their summed weight."""
        if not self.copies:
            return self
        floor = self.floor if self.spare > self.copies else 0.0  # Or else it is round-off.
        return replace(self, count=self.count - self.copies, floor=floor, copies=0)

    @property
    def null_df(self) -> int:
        """m: the residual degrees of freedom of the free columns alone."""
        return self.count - self.free_count

    @property
    def free_count(self) -> int:
        return len(self.free_scores)

    @property
    def rank(self) -> int:
        return len(self.singular)

    @property
    def spare(self) -> int:
        """The residual degrees of freedom of least squares."""
        return self.count - self.free_count - self.rank

    @property
    def squares(self) -> Floats:
        return self.singular[:, None] ** 2

    def kept(self, lams: Floats) -> Floats:
        """d^2 / (d^2 + lam)."""
        return self.squares / (self.squares + lams)

    def shrunk(self, lams: Floats) -> Floats:
        """lam / (d^2 + lam), formed directly: 1 - kept loses everything as `lam` falls."""
        with np.errstate(divide="ignore", over="ignore"):
            return 1 / (1 + self.squares / lams)

    def relative(self, lams: Floats) -> Floats:
        """`shrunk` divided by its largest entry, which has a limit at 0 as well as at infinity."""
        least = self.squares.min(initial=np.inf)
        ratio: Floats = 1 / (1 + (self.squares - least) / (least + lams))
        return ratio

    def gains(self, lams: Floats) -> Floats:
        """g: the scaled coefficients along V."""
        return (self.singular * self.scores)[:, None] / (self.squares + lams)

    def edf(self, lams: Floats) -> Floats:
        return np.asarray(self.free_count + self.kept(lams).sum(axis=0))

    def released(self, lams: Floats) -> Floats:
        """The degrees of freedom that the penalty gives back."""
        return np.asarray(self.shrunk(lams).sum(axis=0))

    def df_resid(self, lams: Floats) -> Floats:
        return self.spare + self.released(lams)

    def excess(self, lams: Floats) -> Floats:
        """RSS beyond that of least squares."""
        return self.scores**2 @ self.shrunk(lams) ** 2

    def rss(self, lams: Floats) -> Floats:
        return self.floor + self.excess(lams)

    def penalised_rss(self, lams: Floats) -> Floats:
        """RSS + b'Pb."""
        return self.floor + self.scores**2 @ self.shrunk(lams)

    def norm(self, lams: Floats) -> Floats:
        return np.sqrt(row_squares(self.gains(lams).T))


def coefficient_path(spectrum: Spectrum, directions: Directions, lams: Floats) -> Floats:
    """Coefficients of the shifted columns, (p, L)."""
    scaled = tall_product(directions.right, spectrum.gains(lams))
    return directions.coefficients(spectrum.free_scores[:, None], scaled)


def rotation(spectrum: Spectrum, directions: Directions) -> Floats:
    """The (p + 1, M + r + 1) matrix that takes rows of [X, y] to rows of [Q, F, e]."""
    free, size = spectrum.free_count, spectrum.free_count + spectrum.rank
    scaled = np.zeros((len(directions.penalised), size))
    scaled[:, free:] = directions.right / spectrum.singular
    matrix = np.zeros((directions.width + 1, size + 1))
    matrix[:-1, :-1] = directions.coefficients(np.eye(free, size), scaled)
    matrix[:-1, -1] = -coefficient_path(spectrum, directions, np.zeros(1))[:, 0]
    matrix[-1, -1] = 1
    return matrix
