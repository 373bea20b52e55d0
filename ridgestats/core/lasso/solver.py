"""Solve an elastic net. scikit-learn gives a start, and the optimality conditions check the end."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ridgestats.arrays import Floats, divided
from ridgestats.core.factorise.svd import TRUSTED_CONDITION
from ridgestats.core.lasso.net import LEAST_SHARE, TOLERANCE, ElasticNet
from ridgestats.errors import warn
from ridgestats.muting import muted
from ridgestats.progress import tracked

MOST_POLISHES = 200
# A few hundred roundings, relative to the largest number involved.
ROUND_OFF = 1e-13


@dataclass(frozen=True, eq=False)
class Solver:
    net: ElasticNet

    def path(self, lams: Floats) -> Floats:
        """Scaled coefficients, (q, L)."""
        net = self.net
        path, start = np.zeros((len(net.right), len(lams))), np.zeros(len(net.right))
        for at in tracked(np.argsort(-lams), "fits"):
            lam = float(lams[at])
            if lam == np.inf or lam * net.share >= net.largest * max(net.share, LEAST_SHARE):
                continue
            if lam == 0 or net.share == 0:
                path[:, at] = net.ridge(lam)
            else:
                start[:] = self._solve(lam, start)
                path[:, at] = start / np.sqrt(net.penalty_factors)
        return path

    def lam_for_size(self, bound: float) -> float:
        from scipy.optimize import brentq

        def excess(log_lam: float) -> float:
            return float(self.net.size(self.path(np.exp([log_lam])))[0]) - bound

        if self.net.size(self.path(np.zeros(1)))[0] <= bound:
            return 0.0
        if bound == 0:
            return self.net.largest if self.net.share >= LEAST_SHARE else np.inf
        low = high = float(np.log(self.net.largest))
        while excess(high) > 0:
            high += 3
        while excess(low) <= 0:
            low -= 3
            if low < np.log(self.net.scan()[0]) - 20:
                return float(np.exp(low + 3))
        return float(np.exp(brentq(excess, low, high, xtol=ROUND_OFF)))

    @cached_property
    def _knots(self) -> tuple[Floats, Floats]:
        """The pure lasso's exact piecewise-linear path, by least angle regression."""
        from sklearn.linear_model import lars_path

        net, rows = self.net, len(self.net.columns)
        # Its stopping rule is absolute, so scale the largest penalty to a size far above that.
        unit = float(np.abs(net.columns).max())
        gain = 1e6 * rows * unit / (net.largest / 2)
        with muted(Warning):
            alphas, _, path = lars_path(
                net.columns / unit, net.scores * gain, method="lasso", max_iter=20 * rows + 100
            )
        return alphas * 2 * rows * unit / gain, path / (gain * unit)

    def _solve(self, lam: float, start: Floats) -> Floats:
        net = self.net
        if net.share == 1:
            knots, path = self._knots
            place = np.interp(-lam, -knots, np.arange(len(knots)))
            before = int(place)
            after = min(before + 1, len(knots) - 1)
            start = path[:, before] + (place - before) * (path[:, after] - path[:, before])
        return on_working_set(net, lam, start)


def on_working_set(net: ElasticNet, lam: float, start: Floats) -> Floats:
    """Solve for the columns that are in or would enter, until no other would."""
    found, violations = start.copy(), net.violations(lam, start)
    working = np.zeros(len(start), dtype=bool)
    while (wanted := ((found != 0) | (violations > TOLERANCE / 100)) & ~working).any():
        working |= wanted
        found[working] = _converged(net.of_columns(working), lam, found[working])
        violations = net.violations(lam, found)
    if violations.max() > TOLERANCE:
        warn(
            f"The lasso did not converge at lam = {lam:.4g}: its optimality conditions are off by "
            f"{violations.max():.1g} of the penalty. Use a larger lam, or l1_share below 1."
        )
    return found


def _converged(net: ElasticNet, lam: float, start: Floats) -> Floats:
    for sweeps in (0 if net.share == 1 else 30, 1000, 100_000):
        start = _descend(net, lam, start, sweeps) if sweeps else start
        polished = _polish(net, lam, start)
        if net.violations(lam, polished).max() <= TOLERANCE:
            return polished
    return start


def _descend(net: ElasticNet, lam: float, start: Floats, sweeps: int) -> Floats:
    """Coordinate descent. Unequal factors need the L2 part as extra rows."""
    from sklearn.linear_model import enet_path

    design, scores = net.columns, net.scores
    absolute, square = lam * net.share / 2, lam * (1 - net.share) / net.penalty_factors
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


def _polish(net: ElasticNet, lam: float, guess: Floats) -> Floats:
    """Finish by active-set steps, since descent crawls on the collinear data that we serve.

    Each step solves the optimality conditions under the present signs, and stops short where
    a coefficient would change sign.
    """
    sizes = np.abs(guess) * net.lengths
    guess = guess * (sizes > ROUND_OFF * sizes.max())
    for _ in range(MOST_POLISHES):
        violations = net.violations(lam, guess)
        descent = net.descent(lam, guess)
        signs = np.sign(guess)
        if violations.max() <= TOLERANCE / 100:
            break
        if violations[signs != 0].max(initial=0) <= TOLERANCE / 100:
            signs[violations.argmax()] = np.sign(descent[violations.argmax()])
        active = np.flatnonzero(signs)
        design, square = net.columns[:, active], lam * (1 - net.share) / net.penalty_factors[active]
        # The slight ridge sends a step along dependent columns on until one of them drops out.
        square += ROUND_OFF * net.lengths[active] ** 2
        step = _ridge_solve(design, square, (descent - lam * net.share * signs)[active] / 2)
        lengths = np.where(step * signs[active] < 0, divided(-guess[active], step), np.inf)
        guess[active] += min(lengths.min(), 1) * step
        guess[active[lengths <= min(lengths.min(), 1)]] = 0
    return np.asarray(guess)


def _ridge_solve(design: Floats, diagonal: Floats, right: Floats) -> Floats:
    """(X'X + D)^-1 `right`; by Woodbury's identity if X is wide and D is not slight beside it."""
    scaled = design / np.sqrt(diagonal)
    if design.shape[1] <= len(design) or np.sum(scaled**2) > TRUSTED_CONDITION:
        return np.linalg.solve(design.T @ design + np.diag(diagonal), right)
    right = right / np.sqrt(diagonal)
    absorbed = np.linalg.solve(scaled @ scaled.T + np.eye(len(design)), scaled @ right)
    return np.asarray((right - absorbed @ scaled) / np.sqrt(diagonal))
