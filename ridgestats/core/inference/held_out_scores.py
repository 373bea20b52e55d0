"""How good held-out predictions are. Each row of `weights`, (B, n), gives one value of a score."""

import numpy as np
from scipy import sparse, special

from ridgestats.arrays import Floats, Ints, divided, row_squares
from ridgestats.core.inference.calibration import calibration_intercept, calibration_slope


def mean_of(values: Floats, weights: Floats) -> Floats:
    """A value of weight 0 counts for nothing, even if it is infinite."""
    return np.asarray(np.sum(weights * np.where(weights > 0, values, 0), 1) / weights.sum(axis=1))


def numeric_scores(y: Floats, predicted: Floats, weights: Floats) -> dict[str, Floats]:
    squared = mean_of((y - predicted) ** 2, weights)
    return {
        "rmse": np.sqrt(squared),
        "mae": mean_of(np.abs(y - predicted), weights),
        "rsquared": 1 - divided(squared, _covariance(y, y, weights), np.nan),
    }


def correlation(y: Floats, predicted: Floats, weights: Floats) -> Floats:
    spreads = _covariance(y, y, weights) * _covariance(predicted, predicted, weights)
    return divided(_covariance(y, predicted, weights), np.sqrt(spreads), np.nan)


def _covariance(left: Floats, right: Floats, weights: Floats) -> Floats:
    """Measured from a row's own values, so that a constant has exactly none."""
    left, right = left - left[:1], right - right[:1]
    centred = (left - mean_of(left, weights)[:, None]) * (right - mean_of(right, weights)[:, None])
    return mean_of(centred, weights)


def binary_scores(
    y: Floats, log_odds: Floats, weights: Floats, splits: Ints | None = None
) -> dict[str, Floats]:
    """With `splits`, the AUC is of pairs from one split."""
    return {
        "log_loss": mean_of(np.logaddexp(0, (1 - 2 * y) * log_odds), weights),
        "brier": mean_of((y - special.expit(log_odds)) ** 2, weights),
        "auc": area_under_curve(y, log_odds, weights, splits),
        "calibration_slope": calibration_slope(y, log_odds, weights),
        "calibration_intercept": calibration_intercept(y, log_odds, weights),
    }


def class_scores(y: Ints, eta: Floats, weights: Floats) -> dict[str, Floats]:
    observed = y[:, None] == np.arange(eta.shape[1])
    return {
        "log_loss": mean_of(-special.log_softmax(eta, axis=1)[observed], weights),
        "brier": mean_of(row_squares(observed - special.softmax(eta, axis=1)), weights),
        "accuracy": mean_of((eta.argmax(axis=1) == y) * 1.0, weights),
    }


def area_under_curve(
    y: Floats, scores: Floats, weights: Floats, splits: Ints | None = None
) -> Floats:
    """The chance that an event outranks a non-event of its own split, with ties as halves."""
    if splits is None:
        return divided(*_wins_and_pairs(y, scores, weights), np.nan)
    parts = (np.flatnonzero(splits == split) for split in np.unique(splits))
    wins, pairs = np.sum([_wins_and_pairs(y[at], scores[at], weights[:, at]) for at in parts], 0)
    return divided(wins, pairs, np.nan)


def _wins_and_pairs(y: Floats, scores: Floats, weights: Floats) -> tuple[Floats, Floats]:
    # Equal rows can differ in round-off, and must still tie.
    ranks = np.unique(scores.round(10), return_inverse=True)[1]
    by_rank = sparse.csr_array((np.ones(len(y)), (np.arange(len(y)), ranks)))
    events, others = weights * y @ by_rank, weights * (1 - y) @ by_rank
    wins = np.sum(events * (np.cumsum(others, axis=1) - others / 2), axis=1)
    return wins, events.sum(axis=1) * others.sum(axis=1)
