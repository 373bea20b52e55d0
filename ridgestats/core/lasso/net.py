"""The lasso and elastic net, solved on the spectrum: r rows stand for all n.

In the ridge's scaled coefficients beta = sqrt(f) s b, the objective is

    |c - R beta|^2 + lam * sum(share * sqrt(f) * |beta| + (1 - share) * beta^2),   R = diag(d) V'.

scikit-learn's solvers see u = sqrt(f) beta, which has a plain L1 penalty. Every answer is checked
against the optimality conditions.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ridgestats.arrays import Floats, divided, row_squares
from ridgestats.core.factorise.decompose import Decomposition
from ridgestats.core.factorise.routes import Factorisation, Problem
from ridgestats.core.tuning.choice import Choice
from ridgestats.core.tuning.cross_validation import KFold
from ridgestats.core.tuning.refits import Refits
from ridgestats.errors import warn
from ridgestats.muting import muted

# Allowed breach of the optimality conditions, relative to the L1 penalty.
TOLERANCE = 1e-6
MOST_POLISHES = 200
# With a smaller L1 share the fit is all but ridge, so the scan starts where it would for this one.
LEAST_SHARE = 1e-3
# Columns of unit length are dependent below this singular value.
DEPENDENT = 1e-10
# A few hundred roundings, relative to the largest number involved.
ROUND_OFF = 1e-13


@dataclass(frozen=True, eq=False)
class ElasticNet:
    singular: Floats
    right: Floats
    scores: Floats
    factors: Floats
    share: float

    @classmethod
    def of(cls, known: Factorisation, share: float) -> "ElasticNet":
        spectrum, directions = known.spectrum, known.directions
        factors = known.penalty.factors[directions.penalised]
        return cls(spectrum.singular, directions.right, spectrum.scores, factors, share)

    def on_training(self, training: Decomposition) -> "ElasticNet":
        """The same penalty on a fold's rows, whose columns are the full data's `right` vectors."""
        spectrum, right = training.spectrum, self.right @ training.directions.right
        return ElasticNet(spectrum.singular, right, spectrum.scores, self.factors, self.share)

    @cached_property
    def root(self) -> Floats:
        return (self.right * self.singular).T

    @cached_property
    def lengths(self) -> Floats:
        return np.sqrt(row_squares(self.design.T))

    @cached_property
    def design(self) -> Floats:
        return np.asfortranarray(self.root / np.sqrt(self.factors))

    @cached_property
    def largest(self) -> float:
        """The `lam` from which all coefficients are 0, or near 0 if there is no L1 part."""
        return (
            2
            * float(np.abs(self.scores @ self.design).max(initial=0))
            / max(self.share, LEAST_SHARE)
        )

    def scan(self) -> Floats:
        """Four decades down, or three if q exceeds r, plus the span of the columns' scales."""
        lengths = self.lengths[self.lengths > 0]
        spread = float(np.ptp(np.log10(lengths))) if len(lengths) else 0.0
        decades = (3 if self.root.shape[1] > len(self.root) else 4) + spread
        return (self.largest or 1.0) * np.logspace(-decades, 0, 100 + int(20 * spread))

    def size(self, scaled: Floats) -> Floats:
        """The sum that `lam` multiplies, for scaled coefficients (q, L)."""
        absolute = np.sqrt(self.factors) @ np.abs(scaled)
        return np.asarray(self.share * absolute + (1 - self.share) * np.sum(scaled**2, axis=0))

    def rss_excess(self, scaled: Floats) -> Floats:
        return np.asarray(np.sum((self.scores[:, None] - self.root @ scaled) ** 2, axis=0))

    def edf(self, scaled: Floats, lam: float) -> float:
        """The trace of the hat matrix of the columns that are not 0."""
        if not scaled.any():
            return 0.0
        kept = self.root[:, scaled != 0]
        stacked = np.vstack([kept, np.sqrt(lam * (1 - self.share)) * np.eye(kept.shape[1])])
        left, singular, _ = np.linalg.svd(stacked / np.linalg.norm(stacked, axis=0), False)
        rank = int(np.count_nonzero(singular > DEPENDENT))
        return float(rank - np.sum(left[len(kept) :, :rank] ** 2))

    def path(self, lams: Floats) -> Floats:
        """Scaled coefficients, (q, L)."""
        path = np.zeros((len(self.factors), len(lams)))
        if not self.largest:
            return path
        start: Floats = np.zeros(len(self.factors))
        for at in np.argsort(-lams):
            lam = float(lams[at])
            if lam == 0 or (self.share == 0 and lam < np.inf):
                path[:, at] = self._ridge(lam)
            elif lam < np.inf and lam * self.share < self.largest * max(self.share, LEAST_SHARE):
                start = self._solve(lam, start)
                path[:, at] = start / np.sqrt(self.factors)
        return path

    def lam_for_size(self, bound: float) -> float:
        from scipy.optimize import brentq

        def excess(log_lam: float) -> float:
            return float(self.size(self.path(np.exp([log_lam])))[0]) - bound

        if self.size(self.path(np.zeros(1)))[0] <= bound:
            return 0.0
        if bound == 0:
            return self.largest if self.share >= LEAST_SHARE else np.inf
        low = high = float(np.log(self.largest))
        while excess(high) > 0:
            high += 3
        while excess(low) <= 0:
            low -= 3
            if low < np.log(self.scan()[0]) - 20:
                return float(np.exp(low + 3))
        return float(np.exp(brentq(excess, low, high, xtol=ROUND_OFF)))

    def _ridge(self, lam: float) -> Floats:
        return self.right @ (self.scores * self.singular / (self.singular**2 + lam))

    @cached_property
    def _knots(self) -> tuple[Floats, Floats]:
        """The pure lasso's exact piecewise-linear path, by least angle regression."""
        from sklearn.linear_model import lars_path

        rows = len(self.design)
        # Its stopping rule is absolute, so scale the largest penalty to a size far above that.
        unit = float(np.abs(self.design).max())
        gain = 1e6 * rows * unit / (self.largest / 2)
        with muted(Warning):
            alphas, _, path = lars_path(
                self.design / unit, self.scores * gain, method="lasso", max_iter=20 * rows + 100
            )
        return alphas * 2 * rows * unit / gain, path / (gain * unit)

    def _solve(self, lam: float, start: Floats) -> Floats:
        if self.share == 1:
            knots, path = self._knots
            place = np.interp(-lam, -knots, np.arange(len(knots)))
            before = int(place)
            after = min(before + 1, len(knots) - 1)
            start = path[:, before] + (place - before) * (path[:, after] - path[:, before])
        for sweeps in (0 if self.share == 1 else 30, 1000, 100_000):
            start = self._descend(lam, start, sweeps) if sweeps else start
            polished = self._polish(lam, start)
            if self._breaches(lam, polished).max() <= TOLERANCE:
                return polished
        warn(
            f"The lasso did not converge at lam = {lam:.4g}: its optimality conditions are off by "
            f"{self._breaches(lam, start).max():.1g} of the penalty. Use a larger lam, or "
            "l1_share below 1."
        )
        return start

    def _descend(self, lam: float, start: Floats, sweeps: int) -> Floats:
        """Coordinate descent. Unequal factors need the L2 part as extra rows."""
        from sklearn.linear_model import enet_path

        design, scores = self.design, self.scores
        absolute, square = lam * self.share / 2, lam * (1 - self.share) / self.factors
        if np.ptp(square) > 0:
            design = np.vstack([design, np.diag(np.sqrt(square))])
            scores, square = np.append(scores, np.zeros(len(square))), np.zeros(1)
        total = absolute + square[0]
        with muted(Warning):
            found = enet_path(
                np.asfortranarray(design),
                np.ascontiguousarray(scores),
                l1_ratio=absolute / total,
                alphas=[total / len(design)],
                coef_init=start.copy(),
                precompute=False,
                check_input=False,  # Its check swaps the process's warning filters.
                max_iter=sweeps,
                tol=ROUND_OFF,
            )
        return np.asarray(found[1][:, 0])

    def _polish(self, lam: float, guess: Floats) -> Floats:
        """Finish by active-set steps, since descent crawls on the collinear data that we serve.

        Each step solves the optimality conditions under the present signs, and stops short where
        a coefficient would change sign.
        """
        sizes = np.abs(guess) * self.lengths
        guess = guess * (sizes > ROUND_OFF * sizes.max())
        for _ in range(MOST_POLISHES):
            breaches, pull, signs = (
                self._breaches(lam, guess),
                self._pull(lam, guess),
                np.sign(guess),
            )
            if breaches.max() <= TOLERANCE / 100:
                break
            if breaches[signs != 0].max(initial=0) <= TOLERANCE / 100:
                signs[breaches.argmax()] = np.sign(pull[breaches.argmax()])
            active = np.flatnonzero(signs)
            design, square = self.design[:, active], lam * (1 - self.share) / self.factors[active]
            gram = design.T @ design
            # The slight ridge sends a step along dependent columns on until one of them drops out.
            gram += np.diag(square + ROUND_OFF * np.diag(gram))
            step = np.linalg.solve(gram, (pull - lam * self.share * signs)[active] / 2)
            lengths = np.where(step * signs[active] < 0, divided(-guess[active], step), np.inf)
            guess[active] += min(lengths.min(), 1) * step
            guess[active[lengths <= min(lengths.min(), 1)]] = 0
        return np.asarray(guess)

    def _pull(self, lam: float, guess: Floats) -> Floats:
        """Minus the gradient of the objective's smooth part."""
        from_rss = 2 * (self.scores - self.design @ guess) @ self.design
        return np.asarray(from_rss - 2 * lam * (1 - self.share) * guess / self.factors)

    def _breaches(self, lam: float, guess: Floats) -> Floats:
        pull, limit = self._pull(lam, guess), lam * self.share
        breach = np.where(guess == 0, np.abs(pull) - limit, np.abs(pull - limit * np.sign(guess)))
        # A long column's gradient cannot be known to a small share of a small penalty.
        floor = TOLERANCE * np.linalg.norm(self.scores) * self.lengths
        return np.asarray(breach / np.maximum(limit, floor))


def lasso_by_folds(plan: KFold, problem: Problem, share: float) -> Choice:
    """The error curve has corners, so it is not refined between the points of the scan."""
    net, right = ElasticNet.of(problem.factorisation, share), problem.factorisation.directions.right
    if not net.largest:
        return Choice(0.0, "nothing to penalise")

    def gains(training: Decomposition, lams: Floats) -> Floats:
        return right.T @ net.on_training(training).path(lams)

    folds, lams = Refits(problem, plan.splits, gains), net.scan()
    if plan.grid is None and len(right) == right.shape[1]:
        lams = np.append(0, lams)
    return plan.choose(folds, np.append(lams, np.inf), "mean squared error", refine=None)
