"""The elastic net's objective on the spectrum: r rows stand for all n.

In the ridge's scaled coefficients beta = sqrt(f) s b, the objective is

    |c - R beta|^2 + lam * sum(share * sqrt(f) * |beta| + (1 - share) * beta^2),   R = diag(d) V'.

The solver sees u = sqrt(f) beta, which has a plain L1 penalty, and the `columns` that go with it.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ridgestats.arrays import Floats, Mask, row_squares
from ridgestats.core.factorise.decompose import Decomposition
from ridgestats.core.factorise.svd import triangle_of

# Allowed violation of the optimality conditions, relative to the L1 penalty.
TOLERANCE = 1e-6
# With a smaller L1 share the fit is all but ridge, so the scan starts where it would for this one.
LEAST_SHARE = 1e-3
# Columns of unit length are dependent below this singular value.
DEPENDENT = 1e-10


@dataclass(frozen=True, eq=False)
class ElasticNet:
    singular: Floats
    right: Floats
    scores: Floats
    penalty_factors: Floats
    share: float

    def on_training(self, training: Decomposition) -> "ElasticNet":
        """The same penalty on a fold's rows, whose columns are the full data's `right` vectors."""
        spectrum, right = training.projections[0], self.right @ training.map.right
        return ElasticNet(
            spectrum.singular, right, spectrum.scores, self.penalty_factors, self.share
        )

    def of_columns(self, some: Mask) -> "ElasticNet":
        return replace(self, right=self.right[some], penalty_factors=self.penalty_factors[some])

    @cached_property
    def root(self) -> Floats:
        return (self.right * self.singular).T

    @cached_property
    def lengths(self) -> Floats:
        return np.sqrt(row_squares(self.columns.T))

    @cached_property
    def columns(self) -> Floats:
        return np.asfortranarray(self.root / np.sqrt(self.penalty_factors))

    @cached_property
    def largest(self) -> float:
        """The `lam` from which all coefficients are 0, or near 0 if there is no L1 part."""
        steepest = float(np.abs(self.scores @ self.columns).max(initial=0))
        return 2 * steepest / max(self.share, LEAST_SHARE)

    def scan(self) -> Floats:
        """Four decades down, or three if q exceeds r, plus the span of the columns' scales."""
        lengths = self.lengths[self.lengths > 0]
        spread = float(np.ptp(np.log10(lengths))) if len(lengths) else 0.0
        decades = (3 if self.root.shape[1] > len(self.root) else 4) + spread
        return (self.largest or 1.0) * np.logspace(-decades, 0, 100 + int(20 * spread))

    def size(self, scaled: Floats) -> Floats:
        """The sum that `lam` multiplies, for scaled coefficients (q, L)."""
        absolute = np.sqrt(self.penalty_factors) @ np.abs(scaled)
        return np.asarray(self.share * absolute + (1 - self.share) * np.sum(scaled**2, axis=0))

    def rss_excess(self, scaled: Floats) -> Floats:
        return np.asarray(np.sum((self.scores[:, None] - self.root @ scaled) ** 2, axis=0))

    def edf(self, scaled: Floats, lam: float) -> float:
        """The trace of the hat matrix of the columns that are not 0."""
        if not scaled.any():
            return 0.0
        kept = self.root[:, scaled != 0]
        if kept.shape[1] > len(kept):
            kept = triangle_of(kept.T).T  # The trace depends on their kernel alone.
        stacked = np.vstack([kept, np.sqrt(lam * (1 - self.share)) * np.eye(kept.shape[1])])
        left, singular, _ = np.linalg.svd(stacked / np.linalg.norm(stacked, axis=0), False)
        rank = int(np.count_nonzero(singular > DEPENDENT))
        return float(rank - np.sum(left[len(kept) :, :rank] ** 2))

    def ridge(self, lam: float) -> Floats:
        return self.right @ (self.scores * self.singular / (self.singular**2 + lam))

    def descent(self, lam: float, u: Floats) -> Floats:
        """Minus the gradient of the objective's smooth part."""
        from_rss = 2 * (self.scores - self.columns @ u) @ self.columns
        return np.asarray(from_rss - 2 * lam * (1 - self.share) * u / self.penalty_factors)

    def violations(self, lam: float, u: Floats) -> Floats:
        """How far each coefficient is from the optimality conditions."""
        descent, limit = self.descent(lam, u), lam * self.share
        violation = np.where(u == 0, np.abs(descent) - limit, np.abs(descent - limit * np.sign(u)))
        # A long column's gradient cannot be known to a small share of a small penalty.
        round_off = TOLERANCE * np.linalg.norm(self.scores) * self.lengths
        return np.asarray(violation / np.maximum(limit, round_off))
