"""Intervals for scores, from resampling the units that were scored."""

from collections.abc import Callable

import numpy as np
from scipy import special

from ridgestats.arrays import Floats, Ints, divided
from ridgestats.core.rows.blocks import slices
from ridgestats.progress import tracked

# The resamples take about this many weights in all, and at a time.
MOST_RESAMPLES, LEAST_RESAMPLES, WEIGHTS, AT_ONCE = 1000, 200, 5e7, 2e6
# A score that is undefined in more than this share of the resamples has no interval.
UNDEFINED = 0.05
# Resampling fewer units than this misses the tails of their losses, by this over their number.
AMPLE_UNITS, MISSED_TAILS = 50, 12
# Over the number of rows, this is the SD that fitting noise adds to R-squared. It is by simulation.
FITTING_ERROR = 3


def resampled(
    scores: Callable[[Floats], dict[str, Floats]], unit_of: Ints, copies: Floats
) -> dict[str, Floats]:
    """`scores` takes how often each row is drawn, (B, n). A unit may stand for several `copies`."""
    rng, total = np.random.default_rng(0), int(copies.sum())
    count = int(np.clip(WEIGHTS // len(unit_of), LEAST_RESAMPLES, MOST_RESAMPLES))
    parts = []
    for some in tracked(slices(count, int(AT_ONCE // len(unit_of)) + 1), "resamples"):
        drawn = rng.multinomial(total, copies / total, len(range(count)[some])) / copies
        parts.append(scores(drawn[:, unit_of]))
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def interval(
    score: float, draws: Floats, units: int, alpha: float, is_fitted: bool = False
) -> tuple[float, float]:
    """Efron's BCa, with the acceleration from the draws' skewness, and Student's t for z.

    If the score `is_fitted` by a regression, its skewness may be the link's and no acceleration.
    Each end is then the further of those with and without.
    """
    defined = draws[~np.isnan(draws)]
    finite = defined[np.isfinite(defined)]
    if (
        np.isnan(score)
        or len(finite) < 2
        or len(defined) < (1 - UNDEFINED) * len(draws)
        or units < 2
    ):
        return np.nan, np.nan
    below = (np.mean(defined < score) + np.mean(defined <= score)) / 2
    bias = special.ndtri(np.clip(below, 0.1, 0.9))
    reach = -special.stdtrit(units - 1, alpha / 2) * np.sqrt(units / (units - 1))
    skew = divided(np.mean((finite - finite.mean()) ** 3), finite.std() ** 3)
    moved = bias + np.array([-reach, reach])
    accelerations = np.clip(skew / 6, -0.15, 0.15) * np.array([[1], [not is_fitted]])
    levels = special.ndtr(bias + moved / np.maximum(1 - accelerations * moved, 0.1))
    lower = np.quantile(defined, levels[:, 0].min(), method="lower")
    return float(lower), float(np.quantile(defined, levels[:, 1].max(), method="higher"))


def stretch_of_units(units: int) -> float:
    """The factor that few units need. Its form was found by simulation."""
    return float(np.sqrt(1 + MISSED_TAILS * max(1 / units - 1 / AMPLE_UNITS, 0)))


def stretch_of_splits(positions: Ints, splits: Ints, rows: int) -> float:
    """Nadeau and Bengio's factor for the chance in training sets that share their rows.

    It is sqrt(1 + K / (K - 1)) for K folds, however often they are repeated.
    """
    trained = rows - len(positions) / len(np.unique(splits))
    return float(np.sqrt(1 + len(np.unique(positions)) / max(trained, 1)))


def with_chance_of_fitting(rsquared: float, ends: Floats, rows: int, alpha: float) -> Floats:
    """Widen the interval of an R-squared by folds, whose resampled error is 0 for a flat fit.

    The splits' fits then still differ from the whole one's, by an amount of the order of 1 / rows.
    """
    reach = special.ndtri(1 - alpha / 2) * FITTING_ERROR / rows
    lower, upper = np.hypot(ends - rsquared, reach)
    return np.array([rsquared - lower, np.minimum(rsquared + upper, 1)])
