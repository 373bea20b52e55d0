"""The results of `ridge()`."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ridgestats.arrays import divided
from ridgestats.core.factorise.spectrum import at_lam
from ridgestats.core.inference.collinearity import inflation_factors
from ridgestats.core.inference.influence import INFLUENCE_COLUMNS, influence_of, raw_residuals
from ridgestats.core.tuning import criteria
from ridgestats.core.tuning.path import HasSpectrum
from ridgestats.errors import RidgeError, user_frame
from ridgestats.results.fits.inference import InferenceResults
from ridgestats.results.fits.linear import LinearResults
from ridgestats.results.labels import by_predictor, influence_table
from ridgestats.results.predicting.new_rows import NewRows
from ridgestats.results.predicting.prediction import Prediction
from ridgestats.results.testing.effect import Effect, make_effect
from ridgestats.results.tuning import lam_as


class RidgeResults(LinearResults, InferenceResults):
    """A ridge fit. Costly statistics are computed when first asked for.

    Examples
    --------
    >>> import ridgestats as rs
    >>> from statsmodels.datasets import longley
    >>> data = longley.load_pandas().data
    >>> fit = rs.ridge("TOTEMP ~ GNP + UNEMP + ARMED + POP + YEAR", data)
    >>> fit.with_lam(0).edf
    6.0
    """

    @property
    def ssr(self) -> float:
        """The weighted residual sum of squares."""
        # anova_lm reads only numbers that others need too, so it is known by its module.
        caller, _ = user_frame()
        if self.lam and caller and caller.f_globals.get("__name__") == "statsmodels.stats.anova":
            raise RidgeError(
                "anova_lm compares least-squares fits; under a penalty its F is wrong. Use "
                "fit.f_test('a = 0, b = 0') on the larger model, or fit.anova()."
            )
        return at_lam(self._fit.residuals.spectrum.rss, self.lam)

    @property
    def resid(self) -> pd.Series:
        """The response less `fittedvalues`."""
        if not isinstance(self._fit.path, HasSpectrum):
            return super().resid
        block, index = self._fit.held("resid")
        return pd.Series(raw_residuals(self._fit.path.data, block, self._fit.solution), index)

    @property
    def scale(self) -> float:
        """The residual variance, `ssr / df_resid`; NaN if `df_resid` is below 1."""
        return self._fit.residuals.spectrum.residual_variance(self.lam)

    @property
    def rsquared_adj(self) -> float:
        """R-squared adjusted for `edf`."""
        return 1 - (1 - self.rsquared) * float(
            divided(self.nobs - self._fit.residuals.centred, self.df_resid, np.nan)
        )

    @property
    def llf(self) -> float:
        """The Gaussian log-likelihood at variance `ssr / nobs`."""
        return self.edf - self.aic / 2

    @property
    def aic(self) -> float:
        """AIC with `edf` parameters."""
        return self._score("aic")

    @property
    def bic(self) -> float:
        """BIC with `edf` parameters."""
        return self._score("bic")

    @property
    def gcv(self) -> float:
        """Generalised cross-validation: `nobs * ssr / df_resid^2`."""
        return self._score("gcv")

    @property
    def loo(self) -> float:
        """The exact leave-one-out mean squared error."""
        return self._fit.residuals.loo

    @property
    def durbin_watson(self) -> float:
        """Of the weighted residuals in the data's order: near 2 if neighbours are unrelated."""
        return self._fit.residuals.durbin_watson

    @property
    def vif(self) -> pd.Series:
        """Marquardt's variance inflation factors, which are the usual ones at `lam=0`."""
        self._fit.path.require(HasSpectrum, "vif")
        return by_predictor(self._fit, inflation_factors(self._fit.design, self.lam))

    def get_prediction(
        self, new: Any = None, weights: Any = None, unseen: str = "raise"
    ) -> Prediction:
        """Predictions with their uncertainty.

        Parameters
        ----------
        new
        weights : column name, number or array, optional
            The new rows' precision weights, for the intervals of observations.
        unseen : {"raise", "average"}
            As for `predict`. A pooled level has only `conformal` intervals, unless it is of a
            random term.

        Returns
        -------
        Prediction
            Its `summary_frame()` and `conformal()` give the intervals.

        Examples
        --------
        >>> import ridgestats as rs
        >>> fit = rs.ridge("y ~ x", {"x": [0, 0, 1, 1], "y": [1, 3, 5, 7]}, lam=0)
        >>> fit.get_prediction({"x": [1]}).summary_frame()["mean_se"].round(6).tolist()
        [1.0]
        """
        return Prediction(self._fit, NewRows.of(self._fit, new, weights, unseen))

    def effect(
        self, name: str, bound: float, alpha: float = 0.05, sigma: float | None = None
    ) -> Effect:
        """A bias-aware interval for one coefficient. It does not depend on the fit's `lam`.

        Parameters
        ----------
        name : str
            The coefficient.
        bound : float
            The interval is valid if the other coefficients' `norm` is at most this. With the
            defaults, that is the length of their `standardized_params`. `inf` gives least squares.
        alpha
        sigma : float, optional
            The known SD of the noise at weight 1. By default it is estimated.

        Returns
        -------
        Effect
            It prints, and has `estimate`, `se`, `max_bias`, `lower`, `upper` and `pvalue`.

        Examples
        --------
        >>> import ridgestats as rs
        >>> fit = rs.ridge("y ~ x", {"x": [0, 0, 1, 1], "y": [1, 3, 5, 7]}, lam=0)
        >>> round(fit.effect("x", bound=1).estimate, 6)
        4.0
        """
        return make_effect(self._fit, name, bound, alpha, sigma)

    def influence(self, chunk: Any = None, weights: Any = None) -> pd.DataFrame:
        """What each row does to the fit.

        Parameters
        ----------
        chunk : table, optional
            Some of the training rows, for a fit that does not hold them.
        weights : column name or array, optional
            Their weights, if the fit has weights.

        Returns
        -------
        DataFrame
            `leverage`, `loo_resid`, `student_resid` (externally studentised) and `cooks_d`.

        Examples
        --------
        >>> import ridgestats as rs
        >>> fit = rs.ridge("y ~ x", {"x": [0, 0, 1, 1], "y": [1, 3, 5, 7]}, lam=0)
        >>> fit.influence()["leverage"].round(6).tolist()
        [0.5, 0.5, 0.5, 0.5]
        """
        fit = self._fit
        if chunk is None:
            return influence_table(fit)
        data = fit.path.require(HasSpectrum, "influence()").data
        if fit.spec.weighted != (weights is not None):
            raise RidgeError(
                "Give influence() the chunk's weights= if, and only if, the fit has weights."
            )
        weights = getattr(weights, "counts", weights) if fit.counted else weights
        rows = NewRows.read(fit, chunk, weights=weights, response=True)
        if fit.counted and rows.block is not None:
            rows = replace(rows, block=replace(rows.block, counts=rows.block.weights))
        values = rows.spread(partial(influence_of, data, self.lam), len(INFLUENCE_COLUMNS))
        return pd.DataFrame(values, rows.index, INFLUENCE_COLUMNS)

    def lam_as(self, package: str) -> float:
        """The penalty that gives this fit in another package; see `Equivalent`.

        Parameters
        ----------
        package

        Returns
        -------
        float
            The penalty as that package takes it.

        Examples
        --------
        >>> import ridgestats as rs
        >>> from statsmodels.datasets import longley
        >>> data = longley.load_pandas().data
        >>> fit = rs.ridge("TOTEMP ~ GNP + POP", data, lam=1)
        >>> fit.lam_as("lmridge")
        0.0625
        """
        return lam_as(self._fit, package)

    def glance(self) -> pd.DataFrame:
        """The fit's statistics as one row.

        Returns
        -------
        DataFrame
            One row, with `nobs`, `lam`, `edf`, `df_resid`, `rsquared`, `rsquared_adj`, `scale`,
            `gcv`, `loo` (without bounds), `llf`, `aic` and `bic`.
        """
        loo = "loo" if isinstance(self._fit.path, HasSpectrum) else ""
        return self._glance(
            f"nobs lam edf df_resid rsquared rsquared_adj scale gcv {loo} llf aic bic"
        )

    def _score(self, name: str) -> float:
        log_weight = self._fit.stats.log_weight
        return at_lam(
            partial(criteria.score, name, self._fit.residuals.spectrum, log_weight), self.lam
        )
