"""The results of `ridge_glm()`."""

from typing import Any

import numpy as np
import pandas as pd

from ridgestats.core.glm.path import family_at
from ridgestats.core.link import IDENTITY
from ridgestats.errors import RidgeError, check_choice
from ridgestats.report.summary import Summary
from ridgestats.results.estimate_frames import ratios_frame
from ridgestats.results.fits import summaries
from ridgestats.results.fits.family import FamilyResults
from ridgestats.results.fits.inference import InferenceResults
from ridgestats.results.labels import influence_table
from ridgestats.results.predicting.new_rows import NewRows
from ridgestats.results.predicting.prediction import GLMPrediction
from ridgestats.results.tuning.lam_table import lam_as


class GLMResults(FamilyResults, InferenceResults):
    """A generalised linear ridge fit. Tests use z, or t if the family has a free scale.

    Examples
    --------
    >>> fit = rs.ridge_glm("n ~ x", {"x": [0, 0, 1, 1], "n": [1, 3, 5, 7]}, 0, family="poisson")
    >>> fit.ratios()["ratio"].round(9).to_dict()
    {'Intercept': 2.0, 'x': 3.0}
    """

    @property
    def scale(self) -> float:
        """1, or for a family with a free scale `pearson_chi2 / df_resid`."""
        return self._fit.solution.statistics.scale

    @property
    def dispersion(self) -> float:
        """A negative binomial's alpha, in its variance `mu + alpha mu^2`; otherwise NaN."""
        given = self._fit.spec.settings.get("shape") if self.family == "negativebinomial" else None
        return self._fit.solution.statistics.alpha or given or np.nan

    @property
    def pearson_chi2(self) -> float:
        """The sum of squared Pearson residuals."""
        return self._fit.solution.statistics.pearson_chi2

    @property
    def llf(self) -> float:
        """The log-likelihood at `scale`; NaN for a quasi family or a Tweedie."""
        return self._fit.solution.statistics.llf

    @property
    def aic(self) -> float:
        """AIC with `edf` parameters, and one more for an estimated `dispersion`."""
        return 2 * (self.edf + (self._fit.solution.statistics.alpha is not None)) - 2 * self.llf

    @property
    def loo(self) -> float:
        """The one-step approximation to the leave-one-out mean deviance."""
        return self._fit.solution.statistics.loo

    def ratios(self, alpha: float = 0.05) -> pd.DataFrame:
        """Odds ratios or rate ratios, `exp(params)`, as `ratio`, `lower` and `upper`."""
        fit, name = self._fit, self._fit.path.ratio
        if name is None:
            raise RidgeError(
                f"With the {self._fit.path.link.name} link, exp(coef) is no ratio. Use margins()."
            )
        return ratios_frame(fit, fit.estimates, fit.names, name, alpha)

    def get_prediction(
        self, new: Any = None, *, which: str = "mean", unseen: str = "raise"
    ) -> GLMPrediction:
        """Predictions with intervals, of the "mean" or of the "linear" predictor."""
        check_choice("which", which, ("mean", "linear"))
        fit, rows = self._fit, NewRows.of(self._fit, new, unseen=unseen)
        if which == "linear":
            return GLMPrediction(fit, rows, IDENTITY)
        return GLMPrediction(fit, rows, fit.path.link, family_at(fit.path, fit.solution))

    def influence(self) -> pd.DataFrame:
        """`leverage`, `loo_resid`, `student_resid` and `cooks_d`, from one Newton step."""
        return influence_table(self._fit)

    def lam_as(self, package: str) -> float:
        """The penalty that gives this fit in another package; see `Equivalent`."""
        return lam_as(self._fit, package)

    def glance(self) -> pd.DataFrame:
        """The fit's statistics as one row."""
        return self._glance("nobs lam edf df_resid deviance pearson_chi2 loo llf aic")

    def summary(self, alpha: float = 0.05, *, max_rows: int | None = 100) -> Summary:
        """The fit as a table. Beyond `max_rows` coefficients, only the largest are shown."""
        return summaries.glm_summary(self._fit, self, alpha, max_rows)
