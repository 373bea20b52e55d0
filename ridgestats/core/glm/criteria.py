"""The statistics of a GLM fit, and the scores that choose its `lam`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from ridgestats.arrays import Floats, Ints, divided, row_squares
from ridgestats.core.glm.fits import WarmFits
from ridgestats.core.glm.irls import GlmFit, SeparationError
from ridgestats.core.glm.model import Glm
from ridgestats.core.rows.blocks import Block
from ridgestats.core.rows.splits import UNSEEN_SHARE, Splits
from ridgestats.errors import RidgeError, counted
from ridgestats.progress import tracked

# Below this, 1 - h by subtraction and the row's own residual have lost too many digits.
LOST_LEVERAGE = 1e-6
MOST_CELLS = 4_000_000


def approximate_leave_one_out(fit: GlmFit) -> tuple[float, int]:
    """Mean deviance after one Newton step towards each row's deletion, and the rows skipped."""
    glm, eta = fit.glm, fit.eta
    reach = glm.weights / glm.counts * glm.coordinates.squared_lengths(fit.whitener)
    one_minus_h = 1 - reach * glm.family.variance(eta)
    shift = divided(reach * glm.family.resid(glm.y, eta), one_minus_h)
    near = np.flatnonzero(one_minus_h < LOST_LEVERAGE)
    if len(near):
        shift[near] = _shift_near_one(fit, near)
    scored = ~np.isnan(shift)
    moved = eta - shift
    losses = (glm.weights * glm.family.deviance(glm.y, moved))[scored]
    mean = divided(losses.sum(), glm.counts[scored].sum(), np.nan)
    return float(mean), int(np.count_nonzero(~scored))


def _shift_near_one(fit: GlmFit, near: Ints) -> Floats:
    """For rows of leverage near one, from the other rows and the penalty, without cancellation.

    With z = A x, h (1 - h) / w is z'Pz plus the others' sum of w (z'x)^2, and the row's own score
    times z'x is z'Pb less the others' sum of score times z'x.
    """
    glm, restraint = fit.glm, fit.glm.restraint(fit.lam)
    weights, scores = glm.working_weights(fit.eta), glm.weights * glm.family.resid(glm.y, fit.eta)
    rows = glm.coordinates.take(near).times(np.eye(len(fit.theta)))
    reaches = rows @ fit.whitener @ fit.whitener.T
    spread, pulled = np.empty((2, len(near)))
    for some in np.array_split(np.arange(len(near)), len(near) * len(weights) // MOST_CELLS + 1):
        links = glm.coordinates.times(reaches[some].T)
        links[near[some], np.arange(len(some))] = 0
        spread[some], pulled[some] = weights @ links**2, scores @ links
    own = np.sum(reaches * rows, axis=1)
    pull, hold = reaches @ (restraint * fit.theta) - pulled, reaches**2 @ restraint + spread
    shift = own * divided(pull, hold)
    # Where the other rows say nothing at all, both parts vanish with lam.
    alone = spread * weights[near] <= glm.blur**2
    if alone.any() and fit.lam in (0, np.inf):
        pulls = reaches[alone] * glm.precision
        shift[alone] = own[alone] * divided(pulls @ fit.theta, np.sum(pulls * reaches[alone], 1))
    on_free = glm.weights[near] * row_squares(rows[:, glm.precision == 0])
    return np.where(alone & (on_free > 1 - LOST_LEVERAGE), np.nan, shift)


def log_likelihood(fit: GlmFit) -> float:
    return float(fit.glm.weights @ fit.glm.family.saturated(fit.glm.y)) - fit.deviance / 2


def statistics(fit: GlmFit) -> dict[str, float]:
    glm, eta = fit.glm, fit.eta
    pearson = divided(glm.family.resid(glm.y, eta) ** 2, glm.family.variance(eta))
    return {
        "deviance": fit.deviance,
        "pearson_chi2": float(glm.weights @ pearson),
        "llf": log_likelihood(fit),
        "loo": approximate_leave_one_out(fit)[0],
    }


def _reml(fit: GlmFit) -> float:
    """Laplace's approximation: deviance + b'Pb + log det(G + P) - log pdet(P)."""
    active, restraint = fit.glm.active(fit.lam), fit.glm.restraint(fit.lam)
    if fit.lam == 0 or fit.whitener.shape[1] < active.sum():
        return np.inf
    scaled = fit.whitener * np.where(restraint > 0, np.sqrt(restraint), 1)[:, None]
    return fit.deviance + fit.penalty - 2 * float(np.linalg.slogdet(scaled[active])[1])


@dataclass(frozen=True)
class GlmCriterion:
    label: str
    score_name: str
    measure: Callable[[GlmFit], float]


GLM_CRITERIA = {
    "loo": GlmCriterion(
        "LOO", "Leave-one-out mean deviance", lambda fit: approximate_leave_one_out(fit)[0]
    ),
    "aic": GlmCriterion("AIC", "AIC", lambda fit: 2 * fit.edf - 2 * log_likelihood(fit)),
    "reml": GlmCriterion("REML", "REML", _reml),
}


class GlmFolds:
    """Each fold's held-out deviance, from its own path. Training rows are taken afresh per call."""

    def __init__(self, glm: Glm, block: Block, splits: Splits) -> None:
        self._glm = glm
        free = np.eye(len(glm.precision))[:, glm.precision == 0]
        self._pairs = []
        for train, test in splits.pairs(block):
            training = glm.take(train)
            null = training.informed(training.weights, np.inf)[1]
            rows = glm.coordinates.take(test).times(free)
            lacking = row_squares(rows @ null) > UNSEEN_SHARE * row_squares(rows)
            self._pairs.append((train, test[~lacking]))
        self.counts = np.array([glm.counts[test].sum() for _, test in self._pairs])

    def errors(self, lams: Floats) -> Floats:
        errors = []
        for train, test in tracked(self._pairs, "folds"):
            training = self._glm.take(train)
            _check_varies(training, self._glm)
            try:
                fits = WarmFits(training)
            except SeparationError as error:
                raise RidgeError(
                    f"In the training rows of a fold: {error} Or use lam='loo'."
                ) from None
            errors.append(fits.along(lams, partial(_deviance_on, self._glm.take(test))))
        return np.array(errors)


def _check_varies(training: Glm, whole: Glm) -> None:
    first = training.y[0]
    if np.all(training.y == first) and whole.family.escape(training.y[:1]).any():
        rare = counted(int(np.count_nonzero(whole.y != first)), "row")
        raise RidgeError(
            f"Only {rare} of {len(whole.y):,} differ in outcome from the rest, and one fold holds "
            "them all, so its training rows have a single outcome. Use lam=rs.CV(stratify=True), "
            "or lam='loo'."
        )


def _deviance_on(rows: Glm, fit: GlmFit) -> float:
    return rows.deviance(rows.linear(fit.theta))
