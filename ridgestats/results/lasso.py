"""The results of `lasso()`."""

from typing import Self

import numpy as np
import pandas as pd

from ridgestats.core.factorise.refinement import Solution
from ridgestats.core.factorise.routes import Factorisation
from ridgestats.core.lasso.net import ElasticNet
from ridgestats.core.linear.trace import TraceValues, lasso_coefficients, lasso_trace
from ridgestats.core.tuning.choice import Choice
from ridgestats.errors import check_number
from ridgestats.report.summary import Summary
from ridgestats.results import summaries
from ridgestats.results.fit import Fit, FitRows, Model
from ridgestats.results.linear import LinearResults


class LassoResults(LinearResults):
    """A lasso or elastic net fit. It has no standard errors: selection invalidates the usual ones.

    Examples
    --------
    >>> rs.lasso("TOTEMP ~ GNP + UNEMP + ARMED + POP", longley, lam=20_000).edf
    2.0
    """

    _kind = "lasso"

    @classmethod
    def _solved(
        cls, model: Model, known: Factorisation, choice: Choice, rows: FitRows | None
    ) -> Self:
        net, spectrum = ElasticNet.of(known, model.l1_share), known.spectrum
        scaled = net.path(np.array([choice.lam]))
        shifted = lasso_coefficients(known, scaled)[:, 0]
        memo = {
            "edf": spectrum.free_count + net.edf(scaled[:, 0], choice.lam),
            "ssr": spectrum.floor + float(net.rss_excess(scaled)[0]),
        }
        solution = Solution(choice.lam, known.unshifted(shifted), shifted)
        return cls._announced(Fit(model, known, solution, choice, rows, memo))

    @property
    def l1_share(self) -> float:
        """The share of the penalty that is L1."""
        return self._fit.model.l1_share

    @property
    def nonzero(self) -> list[str]:
        """The penalised coefficients that are not 0."""
        kept = (self._fit.solution.params != 0) & (self._fit.known.penalty.factors > 0)
        return list(self._names[kept])

    @property
    def edf(self) -> float:
        """The trace of the hat matrix of the columns that are kept: their rank, for the lasso."""
        return float(self._fit.memo["edf"])

    @property
    def df_resid(self) -> float:
        """`nobs - edf`."""
        return self.nobs - self.edf

    @property
    def ssr(self) -> float:
        """The weighted residual sum of squares."""
        return float(self._fit.memo["ssr"])

    def with_lam(self, lam: float) -> Self:
        """A new fit at another `lam`, from the same factorisation."""
        fit = self._fit
        return self._solved(
            fit.model, fit.known, Choice(check_number("lam", lam), "fixed"), fit.rows
        )

    def tidy(self) -> pd.DataFrame:
        """A row for each coefficient: `term` and `estimate`."""
        return self.params.rename_axis("term").reset_index(name="estimate")

    def glance(self) -> pd.DataFrame:
        """The fit's statistics as one row."""
        return self._glance("nobs lam l1_share edf df_resid rsquared ssr")

    def summary(self, *, max_rows: int | None = 100) -> Summary:
        """The fit as a table. Beyond `max_rows` coefficients, only the largest are shown."""
        return summaries.lasso_summary(self, max_rows)

    def _trace_values(self) -> TraceValues:
        known = self._fit.known
        return lasso_trace(known, ElasticNet.of(known, self.l1_share), self._fit.choice)
