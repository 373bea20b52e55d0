"""Statistics of the residuals that ridge and lasso results share."""

import abc

import numpy as np
import pandas as pd

from ridgestats.arrays import divided
from ridgestats.core.inference.collinearity import spans_constant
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
        block, _ = self._held("resid")
        return block.y - self.fittedvalues

    @property
    def rsquared(self) -> float:
        """1 - `ssr` over the total sum of squares, centred if the columns can fit a constant."""
        stats = self._fit.known.stats
        total = stats.weight * (stats.sd if self._centred else stats.rms)[-1] ** 2
        return 1 - float(divided(self.ssr, total, np.nan))

    @property
    def _centred(self) -> bool:
        return self._memo("centred", lambda: spans_constant(self._fit.known))
