"""The results of `ridge_glm()`."""

from typing import Any

import numpy as np
import pandas as pd

from ridgestats.errors import check_choice
from ridgestats.report.frame import interval_headings, reported
from ridgestats.report.summary import Summary
from ridgestats.results import notes, summaries
from ridgestats.results.inference import InferenceResults
from ridgestats.results.new_rows import NewRows
from ridgestats.results.prediction import GLMPrediction


class GLMResults(InferenceResults):
    """A logistic or Poisson ridge fit. The scale is 1, and tests use z.

    Examples
    --------
    >>> fit = rs.ridge_glm("n ~ x", {"x": [0, 0, 1, 1], "n": [1, 3, 5, 7]}, 0, family="poisson")
    >>> fit.ratios()["ratio"].round(9).to_dict()
    {'Intercept': 2.0, 'x': 3.0}
    """

    scale = 1.0

    @property
    def family(self) -> str:
        """The name of the response's distribution."""
        return str(self._fit.spec.settings["family"])

    @property
    def event(self) -> Any:
        """The level of a binomial response whose probability is modelled."""
        return self._fit.spec.event

    @property
    def deviance(self) -> float:
        """Twice the log-likelihood's shortfall from a perfect fit."""
        return float(self._fit.solution.statistics["deviance"])

    @property
    def pearson_chi2(self) -> float:
        """The sum of squared Pearson residuals."""
        return float(self._fit.solution.statistics["pearson_chi2"])

    @property
    def llf(self) -> float:
        """The log-likelihood."""
        return float(self._fit.solution.statistics["llf"])

    @property
    def aic(self) -> float:
        """AIC with `edf` parameters."""
        return 2 * self.edf - 2 * self.llf

    @property
    def loo(self) -> float:
        """The one-step approximation to the leave-one-out mean deviance."""
        return float(self._fit.solution.statistics["loo"])

    @property
    def resid_response(self) -> pd.Series:
        """The response less `fittedvalues`."""
        return self._fit.held("resid_response")[0].y - self.fittedvalues

    @property
    def resid_deviance(self) -> pd.Series:
        """The signed root of each row's share of the deviance."""
        block, index = self._fit.held("resid_deviance")
        family, linear = self._fit.path.family, self._fit.solution.linear_predictor(block)
        return pd.Series(family.deviance_residuals(block.y, linear, block.row_weights), index)

    def ratios(self, alpha: float = 0.05) -> pd.DataFrame:
        """Odds ratios or rate ratios, `exp(params)`, as `ratio`, `lower` and `upper`."""
        found = self._fit.estimates
        with np.errstate(over="ignore"):
            values = np.exp(np.column_stack([found.values, found.interval(alpha)]))
        frame = pd.DataFrame(values, self._fit.names.copy(), ["ratio", "lower", "upper"])
        name = self._fit.path.family.ratio
        headings = interval_headings("lower upper", alpha) | {"ratio": name.capitalize()}
        told = notes.interval_notes(self._fit) + notes.caveats(self._fit)
        return reported(frame, f"{name.title()}s", told, headings)

    def predict(self, new: Any = None, unseen: str = "raise", *, which: str = "mean") -> pd.Series:
        """Predict each row's "mean", or its "linear" predictor. See `RidgeResults.predict`."""
        check_choice("which", which, ("mean", "linear"))
        rows = NewRows.of(self._fit, new, unseen=unseen)
        linear = rows.spread(self._fit.solution.linear_predictor)
        return pd.Series(self._mean(linear) if which == "mean" else linear, rows.index)

    def get_prediction(self, new: Any = None, *, which: str = "mean") -> GLMPrediction:
        """Predictions with intervals, of the "mean" or of the "linear" predictor."""
        check_choice("which", which, ("mean", "linear"))
        return GLMPrediction(self._fit, NewRows.of(self._fit, new), which == "mean")

    def glance(self) -> pd.DataFrame:
        """The fit's statistics as one row."""
        return self._glance("nobs lam edf df_resid deviance pearson_chi2 loo llf aic")

    def summary(self, alpha: float = 0.05, *, max_rows: int | None = 100) -> Summary:
        """The fit as a table. Beyond `max_rows` coefficients, only the largest are shown."""
        return summaries.glm_summary(self._fit, self, alpha, max_rows)
