"""Standard errors, tests and intervals, for the models that have a covariance."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ridgestats.core.inference.path import SolvesForErrors
from ridgestats.core.iterative.covariance import MOST_CONTRASTS
from ridgestats.errors import RidgeError, as_list
from ridgestats.results import notes
from ridgestats.results.estimate_frames import tidy_frame
from ridgestats.results.fits.predictor import PredictorResults
from ridgestats.results.fits.summaries import penalty_lams
from ridgestats.results.fits.tested import TestedResults
from ridgestats.results.labels import column_named
from ridgestats.results.random import effects_frame, icc_frame, variance_frame
from ridgestats.results.ratios import ratios_of

# A covariance matrix of this many coefficients takes 3 GB.
MOST_COVARIANCE_COLUMNS = 20_000


class InferenceResults(TestedResults, PredictorResults):
    """The part of the results that ridge, GLM and Cox fits share."""

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """An interval for each coefficient.

        Parameters
        ----------
        alpha

        Returns
        -------
        DataFrame
            The lower and upper ends, in columns 0 and 1 as in statsmodels.

        Examples
        --------
        >>> import ridgestats as rs
        >>> fit = rs.ridge("y ~ x", {"x": [0, 0, 1, 1], "y": [1, 3, 5, 7]}, lam=0)
        >>> fit.conf_int().loc["x"].round(2).tolist()
        [-2.08, 10.08]
        """
        return pd.DataFrame(self._fit.estimates.interval(alpha), self._fit.names.copy())

    def cov_params(self, columns: list[str] | None = None) -> pd.DataFrame:
        """The covariance matrix of the coefficients.

        Parameters
        ----------
        columns : list of str, optional
            The coefficients to include. By default, all.

        Returns
        -------
        DataFrame
            A row and a column for each.
        """
        fit, at = self._fit, np.arange(len(self._fit.names))
        if columns is not None:
            at = np.array([column_named(fit, name) for name in as_list(columns)], dtype=int)
        is_solved = isinstance(fit.path, SolvesForErrors)
        if len(at) > (most := MOST_CONTRASTS if is_solved else MOST_COVARIANCE_COLUMNS):
            raise RidgeError(
                f"The covariance of {len(at):,} coefficients is too large; the limit is {most:,}. "
                f"Name some in columns={'' if is_solved else ', or use bse'}."
            )
        matrix = fit.inference.joint(1.0 * np.equal.outer(at, range(len(fit.names))))
        if not is_solved:
            undefined = np.isnan(fit.estimates.se[at])
            matrix[undefined], matrix[:, undefined] = np.nan, np.nan
        return pd.DataFrame(matrix, self._fit.names[at], self._fit.names[at])

    @property
    def penalties(self) -> pd.Series:
        """The `lam` of each penalised term, or of each group under `PerTerm`."""
        return pd.Series(penalty_lams(self._fit), dtype=float, name="lam")

    def variance_components(self, alpha: float = 0.05) -> pd.DataFrame:
        """The variance of each random term, and of each penalty that REML chose.

        Parameters
        ----------
        alpha

        Returns
        -------
        DataFrame
            By term, and then "Residual" if the scale is free: `variance`, `sd`, the `lower` and
            `upper` ends for `sd`, and `share`, of the sum of them all. See `icc` too.

        Examples
        --------
        >>> import ridgestats as rs
        >>> fit = rs.ridge("y ~ (1 | g)", {"g": list("aabb"), "y": [1, 3, 7, 9]})
        >>> fit.variance_components()["variance"].round(3).tolist()
        [17.0, 2.0]
        """
        return variance_frame(self._fit, alpha)

    def icc(self, alpha: float = 0.05) -> pd.DataFrame:
        """Each random term's share of what the other terms leave, with an interval.

        That is an intraclass correlation, or for a kinship a heritability. In a fit with no random
        term, it is the share of each penalty that REML chose, as of markers.

        Parameters
        ----------
        alpha

        Returns
        -------
        DataFrame
            By term: `estimate`, `lower` and `upper`.
        """
        return icc_frame(self._fit, alpha)

    def random_effects(self) -> pd.DataFrame:
        """The estimated effect of each group.

        Returns
        -------
        DataFrame
            `term`, `level`, `estimate` and `std_error`.
        """
        return effects_frame(self._fit)

    def tidy(self, alpha: float = 0.05) -> pd.DataFrame:
        """The coefficients, with broom's column names.

        Parameters
        ----------
        alpha

        Returns
        -------
        DataFrame
            `term` and ridge's `estimate`; then `debiased`, if it differs, with its `std_error`,
            `statistic`, `p_value`, `conf_low` and `conf_high`, less any that are all NaN.

        Examples
        --------
        >>> import ridgestats as rs
        >>> fit = rs.ridge("y ~ x", {"x": [0, 0, 1, 1], "y": [1, 3, 5, 7]}, lam=0)
        >>> fit.tidy()["estimate"].round(6).tolist()
        [2.0, 4.0]
        """
        fit, labels = self._fit, pd.DataFrame({"term": self._fit.names.copy()})
        return tidy_frame(labels, fit.estimates, alpha, "Coefficients", notes.of_coefficients(fit))

    def ratios(
        self,
        alpha: float = 0.05,
        *,
        between: Mapping[str, Any] | None = None,
        at: Mapping[str, Any] | None = None,
    ) -> pd.DataFrame:
        """Odds, rate or hazard ratios; or for a linear fit of a log, ratios of geometric means.

        Parameters
        ----------
        alpha, between, at (between)

        Returns
        -------
        DataFrame
            By coefficient, or by variable of `between`: ridge's `ratio`; then the `debiased` one,
            if it differs, with its `lower` and `upper` ends.

        Examples
        --------
        >>> import ridgestats as rs
        >>> fit = rs.ridge_glm("n ~ x", {"x": [0, 0, 1, 1], "n": [1, 3, 5, 7]}, 0, family="poisson")
        >>> fit.ratios(between={"x": (0, 2)})["ratio"].round(6).tolist()
        [9.0]
        """
        return ratios_of(self._fit, alpha, between, at)
