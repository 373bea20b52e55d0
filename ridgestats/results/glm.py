"""The results of `ridge_glm()`."""

from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from ridgestats.arrays import Floats
from ridgestats.core.glm import criteria as glm_rules
from ridgestats.core.glm import design as glm_design
from ridgestats.core.glm import path as glm_path
from ridgestats.core.glm.families import FAMILIES, Family
from ridgestats.core.glm.irls import Glm
from ridgestats.core.inference.covariance import MODEL_BASED, Middle
from ridgestats.core.linear.trace import TraceValues, glm_trace
from ridgestats.core.tuning.choice import Choice
from ridgestats.errors import check_choice, check_number
from ridgestats.report.summary import Summary
from ridgestats.results import summaries
from ridgestats.results.fit import Fit, FitRows, Model
from ridgestats.results.inference import InferenceResults
from ridgestats.results.prediction import GLMPrediction


class GLMResults(InferenceResults):
    """A logistic or Poisson ridge fit. The scale is 1, and tests use z.

    Examples
    --------
    >>> fit = rs.ridge_glm("n ~ x", {"x": [0, 0, 1, 1], "n": [1, 3, 5, 7]}, 0, family="poisson")
    >>> fit.ratios()["ratio"].round(9).to_dict()
    {'Intercept': 2.0, 'x': 3.0}
    """

    _kind = "glm"
    scale = 1.0

    @classmethod
    def _solved(cls, model: Model, path: glm_path.Path, choice: Choice, rows: FitRows) -> Self:
        found, problem = path.fit(choice.lam), rows.problem
        known, solution = glm_design.working_fit(problem.factorisation, problem.rows.head(1), found)
        memo = glm_rules.statistics(found) | {"separated": choice.lam < np.inf and path.separated}
        results = cls._announced(Fit(model, known, solution, choice, rows, memo))
        results._path = path
        return results

    @property
    def family(self) -> str:
        """ "binomial" or "poisson"."""
        return self._fit.model.family

    @property
    def event(self) -> Any:
        """The level of a binomial response whose probability is modelled."""
        return self._fit.model.event

    @property
    def deviance(self) -> float:
        """Twice the log-likelihood's shortfall from a perfect fit."""
        return float(self._fit.memo["deviance"])

    @property
    def pearson_chi2(self) -> float:
        """The sum of squared Pearson residuals."""
        return float(self._fit.memo["pearson_chi2"])

    @property
    def llf(self) -> float:
        """The log-likelihood."""
        return float(self._fit.memo["llf"])

    @property
    def aic(self) -> float:
        """AIC with `edf` parameters."""
        return 2 * self.edf - 2 * self.llf

    @property
    def loo(self) -> float:
        """The one-step approximation to the leave-one-out mean deviance."""
        return float(self._fit.memo["loo"])

    @property
    def resid_response(self) -> pd.Series:
        """The response less `fittedvalues`."""
        return self._held("resid_response")[0].y - self.fittedvalues

    @property
    def resid_deviance(self) -> pd.Series:
        """The signed root of each row's share of the deviance."""
        block, index = self._held("resid_deviance")
        return pd.Series(
            self._family.deviance_residuals(block.y, self._linear(block), block.row_weights), index
        )

    def ratios(self, alpha: float = 0.05) -> pd.DataFrame:
        """Odds ratios or rate ratios, `exp(params)`, as `ratio`, `lower` and `upper`."""
        found = self._estimates
        with np.errstate(over="ignore"):
            values = np.exp(np.column_stack([found.values, found.interval(alpha)]))
        return pd.DataFrame(values, self._names.copy(), ["ratio", "lower", "upper"])

    def predict(self, new: Any = None, unseen: str = "raise", *, which: str = "mean") -> pd.Series:
        """Predict each row's "mean", or its "linear" predictor. See `RidgeResults.predict`."""
        check_choice("which", which, ("mean", "linear"))
        rows = self._rows_to_predict(new, unseen=unseen)
        linear = rows.spread(self._linear)
        return pd.Series(self._mean(linear) if which == "mean" else linear, rows.index)

    def get_prediction(self, new: Any = None, *, which: str = "mean") -> GLMPrediction:
        """Predictions with intervals, of the "mean" or of the "linear" predictor."""
        check_choice("which", which, ("mean", "linear"))
        family = self._family
        to_scale, slope = (
            (family.mean, family.variance) if which == "mean" else (np.copy, np.ones_like)
        )
        return GLMPrediction(
            self._rows_to_predict(new), self._covariance, self._linear, to_scale, slope
        )

    def with_lam(self, lam: float) -> Self:
        """A new fit at another `lam`, started from this one."""
        choice, path = Choice(check_number("lam", lam), "fixed"), self._path
        assert self._fit.rows is not None
        return self._solved(self._fit.model, path, choice, self._fit.rows)

    def glance(self) -> pd.DataFrame:
        """The fit's statistics as one row."""
        return self._glance("nobs lam edf df_resid deviance pearson_chi2 loo llf aic")

    def summary(self, alpha: float = 0.05, *, max_rows: int | None = 100) -> Summary:
        """The fit as a table. Beyond `max_rows` coefficients, only the largest are shown."""
        return summaries.glm_summary(self, alpha, max_rows)

    @property
    def _family(self) -> Family:
        return FAMILIES[self.family]

    @cached_property
    def _path(self) -> glm_path.Path:
        problem = self._problem("A GLM at another lam")
        return glm_path.Path(Glm.of(problem, problem.rows.head(1), self._family))

    def _mean(self, linear: Floats) -> Floats:
        return self._family.mean(linear)

    def _make_middle(self) -> Middle:
        return MODEL_BASED[self.cov_type](self._fit.known, self.lam, 1.0, np.inf)

    def _trace_values(self) -> TraceValues:
        return glm_trace(self._problem("trace").factorisation, self._path, self._fit.choice)

    def _fill_memo(self, covariance: bool) -> None:
        super()._fill_memo(covariance=False)
