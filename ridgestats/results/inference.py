"""Standard errors, tests and intervals, for the models that have a covariance."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ridgestats.core.inference.terms import joint_pvalues, term_tests
from ridgestats.design.contrasts import read_hypotheses
from ridgestats.errors import RidgeError
from ridgestats.report.frame import reported
from ridgestats.results import notes
from ridgestats.results.base import Results
from ridgestats.results.contrasts import Contrasts
from ridgestats.results.estimate_frames import tidy_frame
from ridgestats.results.labels import by_column, column_named

# A covariance matrix of this many coefficients takes 3 GB.
MOST_COVARIANCE_COLUMNS = 20_000


class InferenceResults(Results):
    """The part of the results that ridge and GLM fits share."""

    @property
    def cov_type(self) -> str:
        """The kind of covariance behind the errors, tests and intervals."""
        assert self._fit.spec.covariance is not None
        return self._fit.spec.covariance.name

    @property
    def bse(self) -> pd.Series:
        """Standard errors; NaN, with a note in the summary, where one cannot be estimated."""
        return by_column(self._fit, self._fit.estimates.se)

    @property
    def tvalues(self) -> pd.Series:
        """`params / bse`."""
        return by_column(self._fit, self._fit.estimates.statistics)

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided p-values."""
        return by_column(self._fit, self._fit.estimates.pvalues)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Intervals of level `1 - alpha`, with columns 0 and 1 as in statsmodels."""
        return pd.DataFrame(self._fit.estimates.interval(alpha), self._fit.names.copy())

    def cov_params(self, columns: list[str] | None = None) -> pd.DataFrame:
        """The covariance matrix of all the coefficients, or of those named in `columns`."""
        fit, at = self._fit, np.arange(len(self._fit.names))
        if columns is not None:
            at = np.array([column_named(fit, name) for name in columns])
        if len(at) > MOST_COVARIANCE_COLUMNS:
            raise RidgeError(
                f"The covariance of {len(at):,} coefficients is too large; the limit is "
                f"{MOST_COVARIANCE_COLUMNS:,}. Name some in columns=, or use bse."
            )
        matrix = self._fit.covariance.matrix(fit.design.map.units(at))
        undefined = np.isnan(self._fit.estimates.se[at])
        matrix[undefined], matrix[:, undefined] = np.nan, np.nan
        return pd.DataFrame(matrix, self._fit.names[at], self._fit.names[at])

    def t_test(self, r_matrix: Any) -> Contrasts:
        """Test linear hypotheses one by one.

        Parameters
        ----------
        r_matrix : str, list of str, array or (array, values)
            As in statsmodels: `"x1 = x2, x3 = 1"`, or a row of multipliers for each hypothesis.
        """
        matrix, values = read_hypotheses(r_matrix, self._fit.spec.blueprint.names)
        return Contrasts(replace(self._fit.combinations(matrix), null=values))

    def tidy(self, alpha: float = 0.05) -> pd.DataFrame:
        """A row for each coefficient, with broom's column names."""
        fit, labels = self._fit, pd.DataFrame({"term": self._fit.names.copy()})
        return tidy_frame(labels, fit.estimates, alpha, "Coefficients", notes.caveats(fit))

    def terms(self) -> pd.DataFrame:
        """A row for each term: its `columns`, `lam`, `edf`, and a Wald test that it is 0.

        `statistic` is F on `df` degrees of freedom, or chi-squared where tests use z. The note
        below the frame says which.
        """
        fit, blueprint = self._fit, self._fit.spec.blueprint
        sizes = np.bincount(blueprint.term_of, minlength=len(blueprint.terms))
        found = fit.estimates
        ratios, counts = term_tests(lambda: fit.covariance, found.values, found.statistics, sizes)
        ratios[list(fit.spec.untestable)] = np.nan
        statistics, pvalues = joint_pvalues(ratios, counts, found.df)
        edf = np.bincount(blueprint.term_of, fit.column_edf, len(sizes))
        table = {"columns": sizes, "lam": fit.term_lams, "edf": edf, "df": counts}
        table |= {"statistic": statistics, "p_value": pvalues}
        frame = pd.DataFrame(table, pd.Index(blueprint.terms, name="term"))
        symbol, kind = "F", f"F, on df and {found.df:.4g}"
        if found.df == np.inf:
            symbol, kind = "χ²", "chi-squared, on df"
        told = [f"The statistic is Wald's {kind} degrees of freedom.", *notes.caveats(fit)]
        return reported(frame, "Tests of Terms", told, {"statistic": symbol})
