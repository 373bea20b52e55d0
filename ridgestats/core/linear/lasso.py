"""The linear lasso and elastic net: their objective, their solver and their path.

These are the estimators of Tibshirani (1996) and of Zou and Hastie (2005). In the ridge's scaled
coefficients beta = sqrt(f) s b, and with the response's scores c, the objective is

    |c - R beta|^2 + lam * sum(share * sqrt(f) * |beta| + (1 - share) * beta^2),   R = diag(d) V'.

The solver sees u = sqrt(f) beta, which has a plain L1 penalty, and the `columns` that go with it.
The homotopy or scikit-learn's descent gives a start, which is polished until it meets the
optimality conditions.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from ridgestats.arrays import Floats, Mask, divided, row_squares, thin_svd
from ridgestats.core.factorise.decompose import Decomposition
from ridgestats.core.factorise.routes import FINGERPRINTS, first_with_keys, ranks_within
from ridgestats.core.factorise.solution import Solution, Statistics
from ridgestats.core.factorise.svd import TRUSTED_CONDITION, triangle_of
from ridgestats.core.linear.homotopy import Homotopy
from ridgestats.core.rows.splits import Splits
from ridgestats.core.tuning.path import FactorisedPath, Feature, FoldErrors, TraceValues
from ridgestats.core.tuning.refits import SolvedRefits, with_free_fit
from ridgestats.core.tuning.search import Choice
from ridgestats.errors import muted, warn
from ridgestats.progress import tracked

# Allowed violation of the optimality conditions, relative to the L1 penalty.
TOLERANCE = 1e-6
# With a smaller L1 share the fit is all but ridge, so the scan starts where it would for this one.
LEAST_SHARE = 1e-3
# Columns of unit length are dependent below this singular value.
DEPENDENT = 1e-10
# Columns are equal if they differ by less than this share of their length.
EQUAL = 1e-12
# The most active-set steps that finish a start. Each adds or drops about one column.
MOST_POLISHES = 200
# A few hundred roundings, relative to the largest number involved.
ROUND_OFF = 1e-13


@dataclass(frozen=True, eq=False)
class ElasticNet:
    """The objective of an elastic net at any `lam`, with the free columns projected out."""

    # d, (r,).
    singular: Floats
    # V, (q, r).
    right: Floats
    # c, the response's coordinates along F, (r,).
    scores: Floats
    # f, (q,).
    penalty_factors: Floats
    # The share of the penalty that is L1.
    share: float

    def on_training(self, training: Decomposition) -> "ElasticNet":
        """The same penalty on a fold's rows, whose columns are the full data's `right` vectors."""
        spectrum = training.projections[0]
        right = self.right @ training.map.right
        return replace(self, singular=spectrum.singular, right=right, scores=spectrum.scores)

    def of_columns(self, some: Mask) -> "ElasticNet":
        """The objective with all but these coefficients held at 0."""
        return replace(self, right=self.right[some], penalty_factors=self.penalty_factors[some])

    @cached_property
    def merged(self) -> tuple["ElasticNet", csr_array]:
        """The objective with one column for each set of equal ones, and what shares its u out.

        Columns that are equal but for their sign share their effect under any L2 penalty. The pure
        lasso cannot choose between them, and keeps the first.
        """
        mixture = np.random.default_rng(0).normal(size=(FINGERPRINTS, len(self.singular)))
        fingerprints = divided(mixture @ self.columns, self.lengths)
        signs = np.copysign(1, fingerprints[0])
        log_lengths = np.log(np.where(self.lengths > 0, self.lengths, 1))
        keys = [ranks_within(each, EQUAL) for each in [*fingerprints * signs, log_lengths]]
        firsts, set_of = np.unique(first_with_keys(keys), return_inverse=True)
        factors = np.bincount(set_of, self.penalty_factors).astype(float)
        growth = signs[firsts] * np.sqrt(factors / self.penalty_factors[firsts])
        net = replace(self, right=self.right[firsts] * growth[:, None], penalty_factors=factors)
        shares = signs * self.penalty_factors / factors[set_of]
        if self.share == 1:
            shares = signs * (firsts[set_of] == np.arange(len(signs)))
        return net, csr_array(
            (shares, (np.arange(len(shares)), set_of)), (len(shares), len(firsts))
        )

    @cached_property
    def root(self) -> Floats:
        """R: the columns of the scaled coefficients beta, (r, q)."""
        return (self.right * self.singular).T

    @cached_property
    def columns(self) -> Floats:
        """The columns of u, (r, q), laid out as coordinate descent reads them."""
        return np.asfortranarray(self.root / np.sqrt(self.penalty_factors))

    @cached_property
    def lengths(self) -> Floats:
        """The length of each of the `columns`."""
        return np.sqrt(row_squares(self.columns.T))

    @cached_property
    def largest_lam(self) -> float:
        """The `lam` from which all coefficients are 0, or near 0 if there is no L1 part."""
        steepest = float(np.abs(self.scores @ self.columns).max(initial=0))
        return 2 * steepest / max(self.share, LEAST_SHARE)

    def scan(self) -> Floats:
        """Rising values of `lam` for a search or a trace, which end at the `largest_lam`.

        They cover four decades, or three if q exceeds r, plus the span of the columns' scales.
        """
        lengths = self.lengths[self.lengths > 0]
        span = float(np.ptp(np.log10(lengths))) if len(lengths) else 0.0
        rank, width = self.root.shape
        decades = 3 if width > rank else 4
        count = 100 + int(20 * span)
        return (self.largest_lam or 1.0) * np.logspace(-(decades + span), 0, count)

    def size(self, scaled: Floats) -> Floats:
        """The sum that `lam` multiplies, for scaled coefficients (q, L)."""
        l1 = np.sqrt(self.penalty_factors) @ np.abs(scaled)
        l2 = np.sum(scaled**2, axis=0)
        return np.asarray(self.share * l1 + (1 - self.share) * l2)

    def rss_excess(self, scaled: Floats) -> Floats:
        """The residual sum of squares beyond least squares', for scaled coefficients (q, L)."""
        return np.asarray(np.sum((self.scores[:, None] - self.root @ scaled) ** 2, axis=0))

    def edf(self, scaled: Floats, lam: float) -> float:
        """The trace of the hat matrix of the columns whose coefficients are not 0.

        For the lasso that is their rank, as in Zou, Hastie and Tibshirani (2007).
        """
        if not scaled.any():
            return 0.0
        active = self.root[:, scaled != 0]
        if active.shape[1] > len(active):
            active = triangle_of(active.T).T  # The trace depends on their kernel alone.
        l2_root = np.sqrt(lam * (1 - self.share))
        stacked = np.vstack([active, l2_root * np.eye(active.shape[1])])
        lengths = np.linalg.norm(stacked, axis=0)
        left, singular, _ = thin_svd(stacked / lengths)
        rank = int(np.count_nonzero(singular > DEPENDENT))
        # The leverages of all the rows sum to the rank, so take away those of the penalty's rows.
        return float(rank - np.sum(left[len(active) :, :rank] ** 2))

    def ridge(self, lam: float) -> Floats:
        """The scaled coefficients under a penalty that is wholly L2."""
        return self.right @ (self.scores * self.singular / (self.singular**2 + lam))

    def descent(self, lam: float, u: Floats) -> Floats:
        """Minus the gradient in u of the objective's smooth part."""
        from_rss = 2 * (self.scores - self.columns @ u) @ self.columns
        from_l2 = 2 * lam * (1 - self.share) * u / self.penalty_factors
        return np.asarray(from_rss - from_l2)

    def violations(self, lam: float, u: Floats) -> Floats:
        """How far each coefficient is from the optimality conditions, relative to the L1 penalty.

        At the optimum the `descent` is within that penalty where u is 0. Elsewhere it equals the
        penalty, with the sign of u.
        """
        descent = self.descent(lam, u)
        l1_penalty = lam * self.share
        if_zero = np.abs(descent) - l1_penalty
        if_active = np.abs(descent - l1_penalty * np.sign(u))
        violation = np.where(u == 0, if_zero, if_active)
        # A long column's gradient cannot be known to a small share of a small penalty.
        round_off = TOLERANCE * np.linalg.norm(self.scores) * self.lengths
        return np.asarray(violation / np.maximum(l1_penalty, round_off))


@dataclass(frozen=True, eq=False)
class _Solver:
    """The solutions of one elastic net along `lam`."""

    net: ElasticNet

    def path(self, lams: Floats) -> Floats:
        """The scaled coefficients at each `lam`, (q, L). Each starts from the next larger's."""
        net, sharing = self.net.merged
        path = np.zeros((len(self.net.right), len(lams)))
        u = np.zeros(len(net.right))
        for at in tracked(np.argsort(-lams), "fits"):
            lam = float(lams[at])
            if lam == np.inf or lam * net.share >= net.largest_lam * max(net.share, LEAST_SHARE):
                continue  # The penalty holds every coefficient at 0.
            if lam == 0 or net.share == 0:
                path[:, at] = self.net.ridge(lam)
            else:
                on_path = self._homotopy.at(lam / 2) if net.share == 1 else None
                u[:] = on_working_set(net, lam, u if on_path is None else on_path)
                path[:, at] = sharing @ u / np.sqrt(self.net.penalty_factors)
        return path

    def lam_for_size(self, bound: float) -> float:
        """The least `lam` at which the sum that it multiplies is at most `bound`."""
        from scipy.optimize import brentq

        net = self.net

        def excess(log_lam: float) -> float:
            scaled = self.path(np.exp([log_lam]))
            return float(net.size(scaled)[0]) - bound

        least_squares = self.path(np.zeros(1))
        if net.size(least_squares)[0] <= bound:
            return 0.0
        if bound == 0:
            return net.largest_lam if net.share >= LEAST_SHARE else np.inf
        # Bracket the root in log(lam).
        high = float(np.log(net.largest_lam))
        low = high
        while excess(high) > 0:
            high += 3
        while excess(low) <= 0:
            low -= 3
            # If least squares is not unique, the lasso may meet the bound however small lam is.
            if low < np.log(net.scan()[0]) - 20:
                return float(np.exp(low + 3))
        return float(np.exp(brentq(excess, low, high, xtol=ROUND_OFF)))

    @cached_property
    def _homotopy(self) -> Homotopy:
        """The pure lasso's path."""
        net, _ = self.net.merged
        return Homotopy(net.columns, net.scores)


def on_working_set(net: ElasticNet, lam: float, start: Floats) -> Floats:
    """The optimal u from a `start`, with a warning if it misses the optimality conditions.

    It solves for only the columns that are in or would enter, until no other would.
    """
    u = start.copy()
    violations = net.violations(lam, start)
    if violations.max() <= TOLERANCE / 100:
        return _without_round_off(net, u)
    is_working = np.zeros(len(start), dtype=bool)
    while True:
        is_needed = (u != 0) | (violations > TOLERANCE / 100)
        if not np.any(is_needed & ~is_working):
            break
        is_working |= is_needed
        u[is_working] = _solved(net.of_columns(is_working), lam, u[is_working])
        violations = net.violations(lam, u)
    if violations.max() > TOLERANCE:
        warn(
            f"The lasso did not converge at lam = {lam:.4g}: its optimality conditions are off by "
            f"{violations.max():.1g} of the penalty. Use a larger lam, or l1_share below 1."
        )
    return u


def _solved(net: ElasticNet, lam: float, start: Floats) -> Floats:
    """The optimal u, by ever longer descents until one can be polished; or else the last's end."""
    # A pure lasso's start is usually on its exact path, and needs no descent.
    first_sweeps = 0 if net.share == 1 else 30
    u = start
    for sweeps in (first_sweeps, 1000, 100_000):
        if sweeps:
            u = _descend(net, lam, u, sweeps)
        polished = _polish(net, lam, u)
        if net.violations(lam, polished).max() <= TOLERANCE:
            return polished
    return u


def _descend(net: ElasticNet, lam: float, start: Floats, sweeps: int) -> Floats:
    """Improve u by the coordinate descent of Friedman, Hastie and Tibshirani (2010)."""
    from sklearn.linear_model import enet_path

    design = net.columns
    scores = net.scores
    # scikit-learn's objective is ours over twice the number of rows.
    l1_penalty = lam * net.share / 2
    l2_penalties = lam * (1 - net.share) / net.penalty_factors
    if np.ptp(l2_penalties) > 0:
        # It takes only one L2 penalty, so unequal ones become extra rows.
        design = np.vstack([design, np.diag(np.sqrt(l2_penalties))])
        scores = np.append(scores, np.zeros(len(l2_penalties)))
        total_penalty = l1_penalty
    else:
        total_penalty = l1_penalty + l2_penalties[0]
    with muted(Warning):
        _, path, _ = enet_path(
            np.asfortranarray(design),
            np.ascontiguousarray(scores),
            l1_ratio=l1_penalty / total_penalty,
            alphas=[total_penalty / len(design)],
            coef_init=start.copy(),
            precompute=False,
            check_input=False,  # Its check swaps the process's warning filters.
            max_iter=sweeps,
            tol=ROUND_OFF,
        )
    return np.asarray(path[:, 0])


def _polish(net: ElasticNet, lam: float, guess: Floats) -> Floats:
    """Finish u by active-set steps, since descent crawls on the collinear data that we serve.

    Each step solves the optimality conditions under the present signs, and stops short where
    a coefficient would change sign, as in Osborne, Presnell and Turlach (2000).
    """
    u = _without_round_off(net, guess)
    for _ in range(MOST_POLISHES):
        violations = net.violations(lam, u)
        if violations.max() <= TOLERANCE / 100:
            break
        descent = net.descent(lam, u)
        signs = np.sign(u)
        if violations[signs != 0].max(initial=0) <= TOLERANCE / 100:
            # The active columns are solved for, so let in the worst of the others.
            entering = violations.argmax()
            signs[entering] = np.sign(descent[entering])
        active = np.flatnonzero(signs)
        l2_penalties = lam * (1 - net.share) / net.penalty_factors[active]
        # The slight ridge sends a step along dependent columns on until one of them drops out.
        l2_penalties += ROUND_OFF * net.lengths[active] ** 2
        full_descent = (descent - lam * net.share * signs)[active]
        step = _ridge_solve(net.columns[:, active], l2_penalties, full_descent / 2)
        is_shrinking = step * signs[active] < 0
        fractions_to_zero = np.where(is_shrinking, divided(-u[active], step), np.inf)
        fraction = min(fractions_to_zero.min(), 1)
        u[active] += fraction * step
        u[active[fractions_to_zero <= fraction]] = 0
    return np.asarray(u)


def _without_round_off(net: ElasticNet, u: Floats) -> Floats:
    """The coefficients, with 0 for any that is only the round-off of the largest."""
    sizes = np.abs(u) * net.lengths
    return np.asarray(u * (sizes > ROUND_OFF * sizes.max()))


def _ridge_solve(design: Floats, diagonal: Floats, right: Floats) -> Floats:
    """The solution x of (X'X + D) x = `right`, for a `design` X and a `diagonal` D.

    It uses the identity of Woodbury (1950) if X is wide and D is not slight beside it.
    """
    roots = np.sqrt(diagonal)
    scaled = design / roots
    if design.shape[1] <= len(design) or np.sum(scaled**2) > TRUSTED_CONDITION:
        return np.linalg.solve(design.T @ design + np.diag(diagonal), right)
    scaled_right = right / roots
    dual = np.linalg.solve(scaled @ scaled.T + np.eye(len(design)), scaled @ scaled_right)
    return np.asarray((scaled_right - dual @ scaled) / roots)


class LassoPath(FactorisedPath):
    """The solver of a linear lasso or elastic net, on the spectrum's few rows."""

    features = Feature.SIZE | Feature.CHUNKS

    @cached_property
    def _net(self) -> ElasticNet:
        spectrum = self.data.spectrum
        design = self.data.design
        return ElasticNet(
            singular=spectrum.singular,
            right=design.map.right,
            scores=spectrum.scores,
            penalty_factors=design.penalty.factors[design.map.penalised],
            share=self.method.l1_share,
        )

    @cached_property
    def _solver(self) -> _Solver:
        return _Solver(self._net)

    @property
    def penalises(self) -> bool:
        """Whether `lam` changes the fit, which it does unless every `lam` gives the null one."""
        return self._net.largest_lam > 0

    def solve(self, lam: float) -> Solution:
        """The lasso or elastic net fit at `lam`, with its edf and RSS."""
        shifted, stats = self._fits_at(np.array([lam]))
        statistics = Statistics(edf=float(stats["edf"][0]), ssr=float(stats["rss"][0]))
        mapping = self.data.design.map
        return Solution.of(lam, mapping, shifted[:, 0], self.data.response.shift, statistics)

    def trace(self, choice: Choice) -> TraceValues:
        """The fits along the grid, or else the scan, and at the chosen `lam`."""
        lams = self._net.scan() if choice.grid is None else choice.grid
        if 0 < choice.lam < np.inf:
            lams = np.union1d(lams, [choice.lam])
        shifted, stats = self._fits_at(lams)
        params = self.data.design.map.unshifted(shifted, self.data.response.shift)
        return TraceValues(lams, params, stats)

    def _fits_at(self, lams: Floats) -> tuple[Floats, dict[str, Floats]]:
        """The coefficients of the shifted columns at each `lam`, (p, L), and their statistics."""
        net = self._net
        spectrum = self.data.spectrum
        scaled = self._solver.path(lams)
        edf = [net.edf(column, lam) for column, lam in zip(scaled.T, lams, strict=True)]
        stats = {
            "edf": spectrum.free_count + np.array(edf),
            "rss": spectrum.ols_rss + net.rss_excess(scaled),
            "norm": np.sqrt(row_squares(scaled.T)),
            "nonzero": np.count_nonzero(scaled, axis=0),
        }
        shifted = self.data.design.map.coefficients(spectrum.free_scores[:, None], scaled)
        return shifted, stats

    def scan(self) -> tuple[Floats, None]:
        """The values of `lam` for a search to try, with 0 if that fit is unique.

        The error curve has corners, so the best is not refined.
        """
        lams = np.append(self._net.scan(), np.inf)
        has_full_rank = len(self._net.right) == self.data.spectrum.rank
        if has_full_rank:
            lams = np.append(0, lams)
        return lams, None

    def fold_errors(self, splits: Splits) -> FoldErrors:
        """The held-out squared error of each split's refit, as a function of `lam`."""

        def solve(training: Decomposition, informed: Floats, lams: Floats) -> Floats:
            scaled = _Solver(self._net.on_training(training)).path(lams)
            gains = self._net.right.T @ scaled
            return with_free_fit(training, informed, gains)

        return SolvedRefits(self.data, splits, solve)

    def lam_for_size(self, bound: float) -> float:
        """The least `lam` at which the sum that it multiplies is at most `bound`."""
        return self._solver.lam_for_size(bound)
