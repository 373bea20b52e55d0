"""The statistics of a GLM fit, and the scores that choose its `lam`."""

from collections.abc import Callable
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

# From a fold's fits, `lams` and a measure, to that measure of a model's fit at each.
Along = Callable[[WarmFits, Floats, Callable[[GlmFit], float]], Floats]


def approximate_leave_one_out(fit: GlmFit) -> tuple[float, int]:
    """Mean deviance after one Newton step towards each row's deletion, and the rows skipped."""
    total, count, skipped = fit.summed(partial(_left_out_sums, is_whole=type(fit) is GlmFit))
    return float(divided(total, count, np.nan)), int(skipped)


def _left_out_sums(fit: GlmFit, is_whole: bool) -> Floats:
    glm, eta = fit.glm, fit.eta
    lengths = glm.coordinates.squared_lengths(fit.whitener) / glm.counts
    one_minus_h = 1 - lengths * glm.working_weights(eta)
    shift = divided(lengths * glm.weights * glm.family.score(glm.y, eta), one_minus_h)
    near = np.flatnonzero(one_minus_h < LOST_LEVERAGE)
    if len(near):
        shift[near] = _shift_near_one(fit, near) if is_whole else np.nan
    scored = ~np.isnan(shift)
    losses = (glm.weights * glm.family.deviance(glm.y, eta - shift))[scored]
    return np.array([losses.sum(), glm.counts[scored].sum(), np.count_nonzero(~scored)])


def _shift_near_one(fit: GlmFit, near: Ints) -> Floats:
    """For rows of leverage near one, from the other rows and the penalty, without cancellation.

    With z = A x, h (1 - h) / w is z'Pz plus the others' sum of w (z'x)^2, and the row's own score
    times z'x is z'Pb less the others' sum of score times z'x.
    """
    glm, restraint = fit.glm, fit.glm.restraint(fit.lam)
    weights, scores = glm.working_weights(fit.eta), glm.weights * glm.family.score(glm.y, fit.eta)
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


def _pearson_sums(fit: GlmFit) -> Floats:
    """Pearson's statistic; the same of whole rows of trials; and the number of observations."""
    glm, eta = fit.glm, fit.eta
    scores, information = glm.weights * glm.family.score(glm.y, eta), glm.family.information(eta)
    own = divided(scores**2, glm.weights * information).sum()
    row_scores = np.bincount(glm.origin, scores).astype(float)
    row_information = np.bincount(glm.origin, glm.weights * information).astype(float)
    return np.array([own, divided(row_scores**2, row_information).sum(), glm.counts.sum()])


def scale_of(fit: GlmFit, sums: Floats | None = None) -> float:
    """1, or Pearson's statistic over its degrees of freedom."""
    if not fit.glm.family.free_scale:
        return 1.0
    pearson, _, count = fit.summed(_pearson_sums) if sums is None else sums
    return float(pearson / (count - fit.edf)) if count - fit.edf >= 1 else np.nan


def log_likelihood(fit: GlmFit, scale: float) -> float:
    saturated = fit.glm.family.saturated
    if saturated is None or not scale > 0:
        return np.nan

    def total(part: GlmFit) -> Floats:
        glm = part.glm
        return np.asarray(glm.counts @ saturated(glm.y, glm.weights / glm.counts, scale))

    return float(fit.summed(total)) - fit.deviance / (2 * scale)


def statistics(fit: GlmFit) -> dict[str, float]:
    sums = fit.summed(_pearson_sums)
    scale = scale_of(fit, sums)
    return {
        "deviance": fit.deviance,
        "pearson_chi2": float(sums[0]),
        "grouped_chi2": float(sums[1]),
        "scale": scale,
        "llf": log_likelihood(fit, scale),
        "loo": approximate_leave_one_out(fit)[0],
    }


def aic(fit: GlmFit) -> float:
    return float(np.nan_to_num(2 * fit.edf - 2 * log_likelihood(fit, scale_of(fit)), nan=np.inf))


class GlmFolds:
    """Each fold's held-out deviance, from its own path. Training rows are taken afresh per call."""

    def __init__(self, glm: Glm, block: Block, splits: Splits, along: Along | None = None) -> None:
        self._glm, self._along = (
            glm,
            along or (lambda fits, lams, measure: fits.along(lams, measure)),
        )
        free = np.eye(len(glm.precision))[:, glm.precision == 0]
        self._pairs = []
        for pair in splits.pairs(block):
            train, test = map(glm.parts_of, pair)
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
            errors.append(self._along(fits, lams, partial(_deviance_on, self._glm.take(test))))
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
