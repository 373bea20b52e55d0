"""What the results of every model with a family share."""

from typing import Any

import numpy as np
import pandas as pd

from ridgestats.arrays import Floats
from ridgestats.core.glm.path import family_at
from ridgestats.errors import check_choice
from ridgestats.results.fits.predictor import PredictorResults
from ridgestats.results.predicting.prediction import possible


class FamilyResults(PredictorResults):
    """The part of the results that GLMs share, under either penalty."""

    @property
    def family(self) -> str:
        """The name of the response's distribution."""
        return str(self._fit.spec.settings["family"])

    @property
    def event(self) -> Any:
        """The level of a binomial response whose probability is modelled."""
        return self._fit.spec.outcome.event

    @property
    def deviance(self) -> float:
        """Twice the log-likelihood's shortfall from a perfect fit, at a scale of 1."""
        return self._fit.solution.statistics.deviance

    @property
    def resid_response(self) -> pd.Series:
        """The response less `fittedvalues`. For trials, the response is their proportion."""
        return self._fit.held("resid_response")[0].y - self.fittedvalues

    @property
    def resid_deviance(self) -> pd.Series:
        """The signed root of each row's deviance; for trials, that of their proportion."""
        fit, (block, index) = self._fit, self._fit.held("resid_deviance")
        family, linear = family_at(fit.path, fit.solution), fit.solution.linear_predictor(block)
        weights = (block if fit.spec.blueprint.has_trials else block.one_copy()).row_weights
        return pd.Series(family.deviance_residuals(block.y, linear, weights), index)

    def predict(self, new: Any = None, unseen: str = "raise", *, which: str = "mean") -> pd.Series:
        """Predict each row's "mean", or its "linear" predictor. See `RidgeResults.predict`."""
        check_choice("which", which, ("mean", "linear"))
        return self._predicted(new, unseen, self._mean if which == "mean" else np.asarray)

    def _mean(self, linear: Floats) -> Floats:
        return super()._mean(possible(family_at(self._fit.path, self._fit.solution), linear))
