"""Standard errors, tests and intervals, for the models that have a covariance."""

import abc
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ridgestats.arrays import Floats
from ridgestats.core.inference import terms
from ridgestats.core.inference.covariance import Covariance, Middle
from ridgestats.design.contrasts import read_hypotheses
from ridgestats.errors import RidgeError, shown, spelling, suggestion
from ridgestats.results.base import Results
from ridgestats.results.estimates import Contrasts, Estimates

# A covariance matrix of this many coefficients takes 3 GB.
MOST_COVARIANCE_COLUMNS = 20_000


class InferenceResults(Results):
    """The part of the results that ridge and GLM fits share."""

    @property
    def cov_type(self) -> str:
        """The kind of covariance behind the errors, tests and intervals."""
        return self._fit.model.cov_type

    @property
    def bse(self) -> pd.Series:
        """Standard errors; NaN, with a note in the summary, where one cannot be estimated."""
        return self._by_column(self._estimates.se)

    @property
    def tvalues(self) -> pd.Series:
        """`params / bse`."""
        return self._by_column(self._estimates.statistics)

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided p-values."""
        return self._by_column(self._estimates.pvalues)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Intervals of level `1 - alpha`, with columns 0 and 1 as in statsmodels."""
        return pd.DataFrame(self._estimates.interval(alpha), self._names.copy())

    def cov_params(self, columns: list[str] | None = None) -> pd.DataFrame:
        """The covariance matrix of all the coefficients, or of those named in `columns`."""
        at = (
            np.arange(len(self._names))
            if columns is None
            else np.array([self._column(c) for c in columns])
        )
        if len(at) > MOST_COVARIANCE_COLUMNS:
            raise RidgeError(
                f"The covariance of {len(at):,} coefficients is too large; the limit is "
                f"{MOST_COVARIANCE_COLUMNS:,}. Name some in columns=, or use bse."
            )
        matrix = self._covariance.matrix(self._covariance.units(at))
        undefined = np.isnan(self._estimates.se[at])
        matrix[undefined], matrix[:, undefined] = np.nan, np.nan
        return pd.DataFrame(matrix, self._names[at], self._names[at])

    def t_test(self, r_matrix: Any) -> Contrasts:
        """Test linear hypotheses one by one.

        Parameters
        ----------
        r_matrix : str, list of str, array or (array, values)
            As in statsmodels: `"x1 = x2, x3 = 1"`, or a row of multipliers for each hypothesis.
        """
        matrix, values = read_hypotheses(r_matrix, self._fit.model.blueprint.names)
        variances = self._covariance.contrast_variances(matrix)
        effects = matrix @ self._fit.solution.params
        return Contrasts(Estimates(effects, np.sqrt(variances), self._middle.df, values))

    def tidy(self, alpha: float = 0.05) -> pd.DataFrame:
        """A row for each coefficient, with broom's column names."""
        found = self._estimates
        low, high = found.interval(alpha).T
        columns = {"estimate": found.values, "std_error": found.se, "statistic": found.statistics}
        columns |= {"p_value": found.pvalues, "conf_low": low, "conf_high": high}
        return pd.DataFrame({"term": self._names.copy(), **columns}, copy=True)

    def terms(self) -> pd.DataFrame:
        """A row for each term: its `columns`, `lam`, `edf`, and a Wald test that it is 0.

        `statistic` is F on `df` degrees of freedom, or chi-squared in a GLM.
        """
        blueprint, known = self._fit.model.blueprint, self._fit.known
        sizes = np.bincount(blueprint.term_of, minlength=len(blueprint.terms))
        starts = np.cumsum(sizes) - sizes
        single = np.minimum(starts, len(blueprint.names) - 1)
        ratios, counts = (
            np.where(sizes == 1, self._estimates.statistics[single] ** 2, np.nan),
            sizes.copy(),
        )
        for at in np.flatnonzero(sizes > 1):
            columns = starts[at] + np.arange(sizes[at])
            ratios[at], counts[at] = terms.joint_test(self._covariance, self._fit.solution, columns)
        ratios[list(self._fit.model.within_cluster)] = np.nan
        factors = known.penalty.factors[single] * (sizes > 0)
        scales = (factors > 0) & (factors < np.inf)
        statistics, pvalues = terms.joint_pvalues(ratios, counts, self._middle.df)
        table = {
            "columns": sizes,
            "lam": np.multiply(factors, self.lam, out=factors.copy(), where=scales),
            "edf": np.bincount(blueprint.term_of, self._column_edf, len(sizes)),
            "df": counts,
            "statistic": statistics,
            "p_value": pvalues,
        }
        return pd.DataFrame(table, pd.Index(blueprint.terms, name="term"))

    @abc.abstractmethod
    def _make_middle(self) -> Middle: ...

    @cached_property
    def _middle(self) -> Middle:
        return self._make_middle()

    @property
    def _covariance(self) -> Covariance:
        return Covariance(self._fit.known, self.lam, self._middle)

    @property
    def _column_edf(self) -> Floats:
        return self._memo("column_edf", lambda: terms.column_edf(self._fit.known, self.lam))

    @property
    def _estimates(self) -> Estimates:
        se = self._memo("bse", lambda: np.sqrt(self._covariance.coefficient_variances()))
        return Estimates(self._fit.solution.params, se, self._memo("df", lambda: self._middle.df))

    def _column(self, name: object) -> int:
        names = self._fit.model.blueprint.names
        if name in names:
            return names.index(name)
        for at, other in enumerate(names):
            if spelling(other) == spelling(name):
                return at
        raise RidgeError(f"There is no coefficient {shown(name)}. {suggestion(name, names)}")
