"""The results of `lasso()`."""

import pandas as pd

from ridgestats.report.frame import reported
from ridgestats.report.summary import Summary
from ridgestats.results import notes
from ridgestats.results.fits import summaries
from ridgestats.results.fits.glm import FamilyResults
from ridgestats.results.fits.linear import LinearResults
from ridgestats.results.fits.predictor import PredictorResults


class SparseResults(PredictorResults):
    """The part of the results that every lasso has."""

    @property
    def l1_share(self) -> float:
        """The share of the penalty that is L1."""
        return float(self._fit.spec.settings["l1_share"])

    @property
    def nonzero(self) -> list[str]:
        """The penalised coefficients that are not 0."""
        kept = (self._fit.params != 0) & (self._fit.penalty.factors > 0)
        return list(self._fit.names[kept])

    def summary(self, *, max_rows: int | None = 100) -> Summary:
        """The fit as a table.

        Parameters
        ----------
        max_rows

        Returns
        -------
        Summary
        """
        return summaries.lasso_summary(self._fit, self, max_rows)

    def tidy(self) -> pd.DataFrame:
        """The coefficients, with broom's column names.

        Returns
        -------
        DataFrame
            `term` and `estimate`.
        """
        frame = self.params.rename_axis("term").reset_index(name="estimate")
        return reported(frame, "Coefficients", notes.caveats(self._fit))


class LassoResults(SparseResults, LinearResults):
    """A lasso or elastic net fit. It has no standard errors: selection invalidates the usual ones.

    `edf` is the trace of the hat matrix of the columns that are kept: their rank, for the lasso.

    Examples
    --------
    >>> import ridgestats as rs
    >>> from statsmodels.datasets import longley
    >>> data = longley.load_pandas().data
    >>> rs.lasso("TOTEMP ~ GNP + UNEMP + ARMED + POP", data, lam=20_000).edf
    2.0
    """

    @property
    def ssr(self) -> float:
        """The weighted residual sum of squares."""
        return self._fit.solution.statistics.ssr

    def glance(self) -> pd.DataFrame:
        """The fit's statistics as one row.

        Returns
        -------
        DataFrame
            One row, with `nobs`, `lam`, `l1_share`, `edf`, `df_resid`, `rsquared` and `ssr`.
        """
        return self._glance("nobs lam l1_share edf df_resid rsquared ssr")


class GLMLassoResults(SparseResults, FamilyResults):
    """A lasso or elastic net fit with a `family`. Like the linear one, it has no standard errors.

    Examples
    --------
    >>> import ridgestats as rs
    >>> data = {"x": [0, 0, 1, 1], "n": [1, 3, 5, 7]}
    >>> rs.lasso("n ~ x", data, lam=99, family="poisson").nonzero
    []
    """

    def glance(self) -> pd.DataFrame:
        """The fit's statistics as one row.

        Returns
        -------
        DataFrame
            One row, with `nobs`, `lam`, `l1_share`, `edf`, `df_resid` and `deviance`.
        """
        return self._glance("nobs lam l1_share edf df_resid deviance")
