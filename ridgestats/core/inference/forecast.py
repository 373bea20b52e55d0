"""Forecasts that are fed from earlier ones: y = c + Phi y, where Phi holds the lags' slopes."""

from collections.abc import Callable

import numpy as np

from ridgestats.arrays import Floats, Ints
from ridgestats.progress import tracked

# A forecast that its own lags give back to within this share is linear in them.
LINEAR = 1e-7
# Least squares understates a large root by about this over the number of rows (Kendall, 1954).
ROOT_BIAS = 4


class Feedback:
    """`predict` takes the left side of all the rows to the predictions of those at a `step` >= 0.

    Those are the new rows, and `left` is NaN there. The lags reach back `depth` steps.
    """

    def __init__(
        self,
        predict: Callable[[Floats], Floats],
        left: Floats,
        series: Ints,
        step: Ints,
        depth: int,
    ) -> None:
        ahead, unit = step >= 0, float(np.nanstd(left)) or 1.0
        self._at = np.unique(series[ahead], return_inverse=True)[1], step[ahead]
        self._shape = self._at[0].max() + 1, step.max() + 1
        guess = np.where(ahead, np.nanmean(left), left)
        start, steps = predict(guess), range(-depth, step.max())
        # No series reads another, so one nudge serves the same step of them all.
        slopes = np.zeros((*self._shape, len(steps) + 1))
        for place, nudged in enumerate(tracked(steps, "steps")):
            slopes[(*self._at, place)] = (predict(guess + unit * (step == nudged)) - start) / unit
        self.root = _largest_root(slopes[:, 0, :depth])
        self._passed_on = np.linalg.inv(np.eye(self._shape[1]) - slopes[:, :, depth:])
        self.left = guess.copy()
        self.left[ahead] += self.carried((start - guess[ahead])[:, None])[:, 0]
        missed = np.abs(predict(self.left) - self.left[ahead])
        self.is_linear = bool(np.all(missed <= LINEAR * (unit + np.abs(self.left[ahead]))))

    def carried(self, changes: Floats) -> Floats:
        """What `changes` to each new row, (m, k), come to."""
        return self._through(self._passed_on, changes)

    def carried_noise(self, variances: Floats, count: int) -> Floats:
        """Noise dies out more slowly than a fit to `count` rows makes it seem to."""
        slower = min(1 + ROOT_BIAS / count, max(1 / self.root, 1) if self.root else 1)
        steps = np.arange(self._shape[1])
        echoes = self._passed_on * slower ** np.tril(steps[:, None] - steps)
        return self._through(echoes**2, variances[:, None])[:, 0]

    def _through(self, matrices: Floats, values: Floats) -> Floats:
        laid_out = np.zeros((*self._shape, values.shape[1]))
        laid_out[self._at] = values
        return np.asarray((matrices @ laid_out)[self._at])


def _largest_root(slopes: Floats) -> float:
    """Of any series' autoregression, whose `slopes` run from the earliest lag to the latest."""
    distinct = np.unique(slopes.round(9), axis=0)
    return float(max(np.abs(np.roots([1, *-own[::-1]])).max(initial=0) for own in distinct))
