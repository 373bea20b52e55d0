"""Statistics of the residuals that ridge and lasso results share."""

import abc
from typing import Any

import numpy as np
import pandas as pd

from ridgestats.arrays import divided
from ridgestats.design.logarithm import logarithm_of
from ridgestats.errors import RidgeError, check_flag, warn
from ridgestats.results.averages.contributions import contributions
from ridgestats.results.fits.predictor import MeanResults


class LinearResults(MeanResults):
    """The part of the results that ridge and lasso fits share."""

    @property
    @abc.abstractmethod
    def ssr(self) -> float:
        """The weighted residual sum of squares."""

    @property
    def resid(self) -> pd.Series:
        """The response less `fittedvalues`."""
        block, _ = self._fit.held("resid")
        return block.y - self.fittedvalues

    @property
    def rsquared(self) -> float:
        """1 - `ssr` over the total sum of squares, centred if the columns can fit a constant."""
        fit = self._fit
        mean, sd = fit.residuals.response_moments
        total = (sd**2 + (0 if fit.residuals.centred else mean**2)) * fit.stats.weight
        return 1 - float(divided(self.ssr, total, np.nan))

    def contributions(self, new: Any = None, alpha: float = 0.05) -> pd.DataFrame:
        """Each term's part of the predictions, summed over the rows.

        Parameters
        ----------
        new : table, optional
            Rows with no gaps. By default, those of the fit.
        alpha

        Returns
        -------
        DataFrame
            As from `tidy`, with a row for each term. A term that has a coefficient at its bound
            has no error.
        """
        return contributions(self._fit, new, alpha)

    def predict(
        self, new: Any = None, unseen: str = "raise", *, smear: bool = False, which: str = "mean"
    ) -> Any:
        """Predict each row.

        Parameters
        ----------
        new, unseen
        smear : bool
            For a model of `log(y)`, give the mean of y: the prediction's antilog, times the mean
            of the residuals' antilogs. It assumes that the noise is alike in every row.
        which (parts)

        Returns
        -------
        Series or DataFrame
            Under the index of `new`. It is a frame for "terms".

        Examples
        --------
        >>> import ridgestats as rs
        >>> fit = rs.ridge("y ~ x", {"x": [0, 0, 1, 1], "y": [1, 3, 5, 7]}, lam=0)
        >>> fit.predict({"x": [0.5, None]}).round(6).tolist()
        [4.0, nan]
        """
        check_flag("smear", smear)
        fit, predictions = self._fit, super().predict(new, unseen, which=which)
        if not smear:
            return predictions
        if which != "mean":
            raise RidgeError(f"smear=True gives a mean, so it cannot go with which={which!r}.")
        if fit.spec.blueprint.random and unseen == "average":
            raise RidgeError(
                "smear=True allows for the noise alone, so it gives no mean for a new group."
            )
        log = logarithm_of(fit.spec.blueprint)
        if log is None:
            raise RidgeError(
                "smear=True needs one response that is a log, as in 'log(y) ~ x'; this fit's is "
                f"{fit.spec.blueprint.response}."
            )
        if fit.df_resid < self.nobs / 2:
            warn(
                f"The fit spends {self.edf:.3g} degrees of freedom on {self.nobs:,} rows, so its "
                "residuals understate the noise, and smeared means are too low."
            )
        return np.exp(log.per_unit * predictions) * fit.residuals.smearing - log.added
