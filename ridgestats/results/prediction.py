"""Predictions with their uncertainty."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from ridgestats.arrays import Floats
from ridgestats.core.factorise.routes import Problem
from ridgestats.core.inference.conformal import jackknife_plus
from ridgestats.core.inference.covariance import Covariance
from ridgestats.core.rows.blocks import Block
from ridgestats.errors import RidgeError, check_alpha, warn
from ridgestats.results.estimates import Estimates
from ridgestats.results.new_rows import NewRows


def _linear_estimates(
    rows: NewRows, covariance: Covariance, linear: Callable[[Block], Floats]
) -> Estimates:
    se = np.sqrt(rows.spread(covariance.row_variances))
    return Estimates(rows.spread(linear), se, covariance.middle.df)


def _mean_frame(mean: Floats, se: Floats, ends: Floats, index: pd.Index) -> pd.DataFrame:
    columns = {
        "mean": mean,
        "mean_se": se,
        "mean_ci_lower": ends[:, 0],
        "mean_ci_upper": ends[:, 1],
    }
    return pd.DataFrame(columns, index.copy(), copy=True)


class Prediction:
    """The result of `get_prediction` on a ridge fit."""

    def __init__(
        self,
        rows: NewRows,
        covariance: Covariance,
        linear: Callable[[Block], Floats],
        noise: tuple[float, float],
        problem: Callable[[str], Problem],
    ) -> None:
        self._rows, self._covariance, self._linear = rows, covariance, linear
        (self._scale, self._noise_df), self._problem = noise, problem

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """As in statsmodels: `mean`, `mean_se`, and intervals for the mean and an observation."""
        rows, stats = self._rows, self._covariance.known.stats
        if rows.averaged:
            raise RidgeError(
                "The fit's covariance knows nothing of an unseen level, so with unseen='average' "
                "use conformal(), on a fit with cov_type=rs.Cluster(that factor)."
            )
        typical = stats.weight / stats.count
        if rows.block is not None and rows.block.weights is None and not 0.5 <= typical <= 2:
            warn(
                "obs_ci takes each new row's weight as 1, but the fit's weights average "
                f"{typical:.3g}. Pass weights= to get_prediction."
            )
        mean = _linear_estimates(rows, self._covariance, self._linear)
        noise = self._scale / rows.spread(lambda block: block.row_weights)
        # The noise is estimated from all the residuals, however few the clusters are.
        observation = Estimates(mean.values, np.sqrt(mean.se**2 + noise), self._noise_df)
        lower, upper = observation.interval(alpha).T
        frame = _mean_frame(mean.values, mean.se, mean.interval(alpha), rows.index)
        return frame.assign(obs_ci_lower=lower, obs_ci_upper=upper)

    def conformal(self, alpha: float = 0.05) -> pd.DataFrame:
        """Jackknife+ intervals for new observations, as `lower` and `upper`.

        They assume only that the new rows are exchangeable with the training rows. Under
        `rs.Cluster`, whole clusters are left out, and the intervals are for rows of new clusters.
        """
        problem, alpha = self._problem("conformal()"), check_alpha(alpha)

        def ends(block: Block) -> Floats:
            reach = jackknife_plus(problem, self._covariance.lam, block, alpha)
            return self._linear(block)[:, None] + reach * [-1, 1]

        values = self._rows.spread(ends, 2)
        if np.isinf(values).any():
            needed = int(np.ceil(1 / alpha)) - 1
            warn(
                f"The intervals are infinite: alpha={alpha:g} needs at least {needed} training "
                "rows."
            )
        return pd.DataFrame(values, self._rows.index.copy(), ["lower", "upper"])


class GLMPrediction:
    """The result of `get_prediction` on a GLM fit, on the scale that was asked for."""

    def __init__(
        self,
        rows: NewRows,
        covariance: Covariance,
        linear: Callable[[Block], Floats],
        to_scale: Callable[[Floats], Floats],
        slope: Callable[[Floats], Floats],
    ) -> None:
        self._linear, self._index = _linear_estimates(rows, covariance, linear), rows.index
        self._to_scale, self._slope = to_scale, slope

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """`mean`, `mean_se`, and an interval that is formed on the link scale."""
        linear = self._linear
        se = linear.se * self._slope(linear.values)
        ends = self._to_scale(linear.interval(alpha))
        return _mean_frame(self._to_scale(linear.values), se, ends, self._index)
