"""How good held-out predictions are."""

import numpy as np
from scipy import special

from ridgestats.arrays import Floats, Ints, divided, row_squares
from ridgestats.core.link import LOGIT
from ridgestats.core.rows.blocks import Block

MOST_BINS, ROWS_PER_BIN = 10, 15


def numeric_scores(y: Floats, predicted: Floats, weights: Floats) -> dict[str, float]:
    shares, errors = weights / weights.sum(), y - predicted
    squared, total = shares @ errors**2, shares @ (y - shares @ y) ** 2
    return {
        "rmse": float(np.sqrt(squared)),
        "mae": float(shares @ np.abs(errors)),
        "rsquared": 1 - float(divided(squared, total, np.nan)),
    }


def binary_scores(y: Floats, log_odds: Floats, weights: Floats) -> dict[str, float]:
    shares = weights / weights.sum()
    return {
        "log_loss": float(shares @ np.logaddexp(0, (1 - 2 * y) * log_odds)),
        "brier": float(shares @ (y - special.expit(log_odds)) ** 2),
        "auc": _area_under_curve(y, log_odds, weights),
        "calibration_slope": _calibration_slope(y, log_odds, weights),
    }


def class_scores(y: Ints, eta: Floats, weights: Floats) -> dict[str, float]:
    shares, observed = weights / weights.sum(), y[:, None] == np.arange(eta.shape[1])
    return {
        "log_loss": -float(shares @ special.log_softmax(eta, axis=1)[observed]),
        "brier": float(shares @ row_squares(observed - special.softmax(eta, axis=1))),
        "accuracy": float(shares @ (eta.argmax(axis=1) == y)),
    }


def _area_under_curve(y: Floats, scores: Floats, weights: Floats) -> float:
    """The chance that an event outranks a non-event, with ties as halves."""
    return float(divided(*_wins_and_pairs(y, scores, weights), np.nan))


def area_within(y: Floats, scores: Floats, weights: Floats, splits: Ints) -> float:
    """The same, of pairs from one split. `splits` must not fall."""
    parts = (
        np.split(values, np.flatnonzero(np.diff(splits)) + 1) for values in (y, scores, weights)
    )
    wins, pairs = np.sum(list(map(_wins_and_pairs, *parts)), axis=0)
    return float(divided(wins, pairs, np.nan))


def _wins_and_pairs(y: Floats, scores: Floats, weights: Floats) -> tuple[float, float]:
    # Equal rows can differ in round-off, and must still tie.
    ranks = np.unique(scores.round(10), return_inverse=True)[1]
    events, others = np.bincount(ranks, weights * y), np.bincount(ranks, weights * (1 - y))
    return float(events @ (np.cumsum(others) - others / 2)), events.sum() * others.sum()


def _calibration_slope(y: Floats, log_odds: Floats, weights: Floats) -> float:
    """Of a logistic regression on the predictions: below 1 if they are too sure."""
    from scipy.optimize import minimize

    events, others = log_odds[y == 1], log_odds[y == 0]
    if not len(events) or not len(others) or not np.ptp(log_odds):
        return np.nan
    if events.min() >= others.max() or events.max() <= others.min():
        return float(np.sign(events.mean() - others.mean()) * np.inf)
    columns = np.column_stack([np.ones(len(y)), (log_odds - log_odds.mean()) / log_odds.std()])
    shares = weights / weights.sum()

    def loss(line: Floats) -> tuple[float, Floats]:
        eta = columns @ line
        return shares @ np.logaddexp(0, (1 - 2 * y) * eta), shares * (LOGIT.mean(eta) - y) @ columns

    def hessian(line: Floats) -> Floats:
        return np.asarray(columns.T * (shares * LOGIT.slope(columns @ line)) @ columns)

    found = minimize(loss, np.zeros(2), jac=True, hess=hessian, method="trust-exact", tol=1e-12)
    return float(found.x[1] / log_odds.std())


def calibration_bins(rows: Block, y: Floats, predicted: Floats) -> Floats:
    """Bins of equal weight, (k, 4): the mean prediction, the rate, and Wilson's 95% interval."""
    weights = rows.row_weights * rows.row_counts.sum() / rows.row_weights.sum()
    count = int(np.clip(weights.sum() // ROWS_PER_BIN, 2, MOST_BINS))
    order = np.argsort(predicted, kind="stable")
    y, predicted, weights = y[order], predicted[order], weights[order]
    below = np.cumsum(weights) - weights
    bins = (below[np.searchsorted(predicted, predicted)] * count / weights.sum()).astype(int)
    bins = np.unique(bins, return_inverse=True)[1]
    sizes = np.bincount(bins, weights)
    mean, rate = (np.bincount(bins, weights * values) / sizes for values in (predicted, y))
    square = special.ndtri(0.975) ** 2 / sizes
    reach = np.sqrt(square * rate * (1 - rate) + square**2 / 4) * np.array([[-1], [1]])
    return np.vstack([mean, rate, (rate + square / 2 + reach) / (1 + square)]).T
