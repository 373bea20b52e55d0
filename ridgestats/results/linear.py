"""Statistics of the residuals that ridge and lasso results share."""

import abc

import numpy as np
import pandas as pd

from ridgestats.arrays import divided
from ridgestats.results.base import Results


class LinearResults(Results):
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
        total = fit.data.response.mean_square(fit.centred) * fit.design.stats.weight
        return 1 - float(divided(self.ssr, total, np.nan))
