"""How well predicted probabilities match the rates that are observed. `y` is 0 or 1."""

from collections.abc import Callable

import numpy as np
from scipy import sparse, special

from ridgestats.arrays import Floats, divided
from ridgestats.core.inference.estimates import Estimates
from ridgestats.core.rows.blocks import Block

MOST_BINS, ROWS_PER_BIN = 10, 15
# The curve's knots, as Harrell places them, and the rarer outcomes that each set needs.
KNOTS = {100: [0.05, 0.275, 0.5, 0.725, 0.95], 40: [0.05, 0.35, 0.65, 0.95], 10: [0.1, 0.5, 0.9]}
MOST_STEPS, SETTLED = 500, 1e-9


def calibration_slope(y: Floats, log_odds: Floats, weights: Floats) -> Floats:
    """Of a logistic regression on the predictions: below 1 if they are too sure."""
    (lowest, highest), (others_lowest, others_highest) = (
        (
            np.where(some, log_odds, np.inf).min(axis=1),
            np.where(some, log_odds, -np.inf).max(axis=1),
        )
        for some in ((weights > 0) & (y == 1), (weights > 0) & (y == 0))
    )
    above, below = lowest >= others_highest, highest <= others_lowest
    slopes = np.select([above & below, above, below], [np.nan, np.inf, -np.inf], 0.0)
    if (finite := slopes == 0).any():
        columns = np.column_stack([np.ones(len(y)), (log_odds - log_odds.mean()) / log_odds.std()])
        slopes[finite] = _logistic(columns, y, 0.0, weights[finite])[:, 1] / log_odds.std()
    return slopes


def calibration_intercept(y: Floats, log_odds: Floats, weights: Floats) -> Floats:
    """With the predictions as an offset: below 0 if they are too high."""
    intercepts = np.select([weights @ y == 0, weights @ (1 - y) == 0], [-np.inf, np.inf], 0.0)
    finite = intercepts == 0
    intercepts[finite] = _logistic(np.ones((len(y), 1)), y, log_odds, weights[finite])[:, 0]
    return intercepts


def _logistic(columns: Floats, y: Floats, offset: Floats | float, weights: Floats) -> Floats:
    """The coefficients under each row of `weights`, (B, k); NaN if they do not settle."""
    size = columns.shape[1]
    theta, going = np.zeros((len(weights), size)), np.arange(len(weights))
    products = (columns[:, :, None] * columns[:, None]).reshape(len(y), -1)
    for _ in range(MOST_STEPS):
        if not len(going):
            break
        mean, own = special.expit(theta[going] @ columns.T + offset), weights[going]
        gram = (own * (mean * (1 - mean) + 1e-200) @ products).reshape(-1, size, size)
        step = (np.linalg.pinv(gram) @ (own * (y - mean) @ columns)[:, :, None])[:, :, 0]
        longest = np.abs(step @ columns.T).max(axis=1)
        # The curvature changes by at most exp(longest), so this share of the step cannot overshoot.
        theta[going] += step * divided(np.log1p(longest), longest, 1.0)[:, None]
        going = going[longest > SETTLED]
    theta[going] = np.nan
    return theta


def natural_spline(knots: Floats) -> Callable[[Floats], Floats]:
    """From values to a basis that spans the constant, and is straight beyond the `knots`."""
    from scipy.interpolate import CubicSpline

    spline = CubicSpline(knots, np.eye(len(knots)), bc_type="natural")

    def basis(values: Floats) -> Floats:
        inside = values.clip(knots[0], knots[-1])
        return np.asarray(spline(inside) + (values - inside)[:, None] * spline(inside, 1))

    return basis


def calibration_curve(rows: Block, predicted: Floats) -> Floats:
    """(k, 4): predictions, the rate by a spline in their log odds, and its 95% band.

    The band takes the rows' clusters as the units, if they have any. It has no points if the
    outcomes are too few, or the predictions too few or too good, to fit a curve.
    """
    log_odds, weights = special.logit(predicted.clip(1e-15, 1 - 1e-15)), rows.row_weights
    rarer = min(rows.row_counts @ rows.y, rows.row_counts @ (1 - rows.y))
    shares = next((shares for least, shares in KNOTS.items() if rarer >= least), [0.1, 0.9])
    knots = np.unique(np.quantile(log_odds, shares).round(9))
    if len(knots) < 2:
        return np.empty((0, 4))
    basis = natural_spline(knots)
    columns = basis(log_odds)
    theta = _logistic(columns, rows.y, 0.0, weights[None])[0]
    mean = special.expit(columns @ theta)
    if np.isnan(theta).any() or np.abs(theta).max() > 30:
        return np.empty((0, 4))
    bread = np.linalg.pinv(columns.T * (weights * mean * (1 - mean)) @ columns)
    # One copy of a row has its share of the weight.
    meat = columns.T * (weights**2 / rows.row_counts * mean * (1 - mean)) @ columns
    df = np.inf
    if "cluster" in rows.groups:
        places = np.unique(rows.groups["cluster"], return_inverse=True)[1], np.arange(len(rows))
        sums = sparse.csr_array((weights * (rows.y - mean), places)) @ columns
        df = max(len(sums) - 1, 1)
        meat = sums.T @ sums * len(sums) / df
    grid = np.linspace(np.quantile(predicted, 0.01), np.quantile(predicted, 0.99), 100)
    along = basis(special.logit(grid.clip(1e-15, 1 - 1e-15)))
    errors = np.sqrt(np.sum(along @ bread @ meat @ bread * along, axis=1))
    band = Estimates(along @ theta, errors, df).interval(0.05)
    return np.column_stack([grid, special.expit(along @ theta), special.expit(band)])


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
