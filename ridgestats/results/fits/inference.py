"""Standard errors, tests and intervals, for the models that have a covariance."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ridgestats.design.contrasts import read_hypotheses
from ridgestats.errors import RidgeError, as_list, check_flag
from ridgestats.report import equations
from ridgestats.results import notes
from ridgestats.results.estimate_frames import tidy_frame
from ridgestats.results.fits.predictor import PredictorResults
from ridgestats.results.fits.summaries import penalty_lams
from ridgestats.results.labels import by_column, column_named
from ridgestats.results.testing.hypotheses import Contrasts, JointTest, joint_test
from ridgestats.results.testing.term_tests import terms_frame
from ridgestats.results.tuning import lam_table

# A covariance matrix of this many coefficients takes 3 GB.
MOST_COVARIANCE_COLUMNS = 20_000


class InferenceResults(PredictorResults):
    """The part of the results that ridge, GLM and Cox fits share."""

    @property
    def cov_type(self) -> str:
        """The kind of covariance behind the errors, tests and intervals."""
        return self._fit.errors.kind.name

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
            at = np.array([column_named(fit, name) for name in as_list(columns)], dtype=int)
        if len(at) > MOST_COVARIANCE_COLUMNS:
            raise RidgeError(
                f"The covariance of {len(at):,} coefficients is too large; the limit is "
                f"{MOST_COVARIANCE_COLUMNS:,}. Name some in columns=, or use bse."
            )
        matrix = self._fit.errors.covariance.matrix(fit.design.units(at))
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
        tested = equations.hypotheses(self._fit.spec.blueprint.names, matrix, values)
        told = [f"Tested, in order: {tested}.", *notes.of_coefficients(self._fit)]
        return Contrasts(replace(self._fit.combinations(matrix), null=values), told)

    def f_test(self, r_matrix: Any) -> JointTest:
        """Test linear hypotheses together, by F. They are written as for `t_test`.

        Examples
        --------
        >>> rs.ridge("TOTEMP ~ GNP + POP + ARMED", longley, 1).f_test("GNP = 0, POP = 0").df_num
        2
        """
        return joint_test(self._fit, r_matrix, use_f=True)

    def wald_test(self, r_matrix: Any, *, use_f: bool | None = None) -> JointTest:
        """As `f_test`, but by chi-squared where single tests use z, or if `use_f` is False."""
        check_flag("use_f", False if use_f is None else use_f)
        return joint_test(self._fit, r_matrix, use_f)

    @property
    def penalties(self) -> pd.Series:
        """The `lam` of each penalised term, or of each group under `PerTerm`."""
        return pd.Series(penalty_lams(self._fit), dtype=float, name="lam")

    def lam_table(self) -> pd.DataFrame:
        """Each named rule's `lam`, `edf`, `gcv` or `deviance`, and `loo`; or a `note` why not."""
        return lam_table(self._fit)

    def tidy(self, alpha: float = 0.05) -> pd.DataFrame:
        """A row for each coefficient, with broom's column names."""
        fit, labels = self._fit, pd.DataFrame({"term": self._fit.names.copy()})
        return tidy_frame(labels, fit.estimates, alpha, "Coefficients", notes.of_coefficients(fit))

    def terms(self, test: str | None = None) -> pd.DataFrame:
        """Test that each term is 0.

        Parameters
        ----------
        test : {"wald", "variance"}, optional
            "variance" refits without each wholly penalised term of several columns, and tests that
            its variance is 0. By default that is done where `edf < 0.9 df`, since Wald's test has
            little power there.

        Returns
        -------
        DataFrame
            A row for each term, with `columns`, `lam`, `edf`, `df`, `statistic` and `p_value`. The
            note below it says which terms took which test.
        """
        return terms_frame(self._fit, False, test)

    def anova(self, test: str | None = None) -> pd.DataFrame:
        """As `terms`, with Type II tests: each term's takes the interactions that hold it as 0.

        Parameters
        ----------
        test : {"wald", "variance"}, optional
            As for `terms`.

        Returns
        -------
        DataFrame
            As for `terms`, without the intercept.
        """
        return terms_frame(self._fit, True, test)
