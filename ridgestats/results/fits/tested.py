"""Tests and tables, for the models that have a covariance."""

from typing import Any

import numpy as np
import pandas as pd

from ridgestats.core.inference.path import HasErrors
from ridgestats.errors import check_flag
from ridgestats.report.summary import Summary
from ridgestats.results.fits import summaries
from ridgestats.results.fits.base import Results
from ridgestats.results.labels import by_column
from ridgestats.results.testing.hypotheses import Contrasts, JointTest, joint_test, single_tests
from ridgestats.results.testing.term_tests import terms_frame
from ridgestats.results.tuning import lam_table


class TestedResults(Results):
    """The part of the results that ridge, GLM, multinomial and Cox fits share."""

    def t_test(self, r_matrix: Any) -> Contrasts:
        """Test linear hypotheses one by one.

        Parameters
        ----------
        r_matrix

        Returns
        -------
        Contrasts
            It prints, and has `effect`, `debiased`, `sd`, `tvalue`, `pvalue` and `conf_int()`.

        Examples
        --------
        >>> import ridgestats as rs
        >>> fit = rs.ridge("y ~ x", {"x": [0, 0, 1, 1], "y": [1, 3, 5, 7]}, lam=0)
        >>> fit.t_test("x = 4").pvalue.round(6).tolist()
        [1.0]
        """
        return single_tests(self._fit, r_matrix)

    def f_test(self, r_matrix: Any) -> JointTest:
        """Test linear hypotheses together, by F.

        Parameters
        ----------
        r_matrix

        Returns
        -------
        JointTest
            It prints, and has `statistic`, `pvalue`, `df_num` and `df_denom`.

        Examples
        --------
        >>> import ridgestats as rs
        >>> from statsmodels.datasets import longley
        >>> data = longley.load_pandas().data
        >>> rs.ridge("TOTEMP ~ GNP + POP + ARMED", data, 1).f_test("GNP = 0, POP = 0").df_num
        2
        """
        return joint_test(self._fit, r_matrix, use_f=True)

    def wald_test(self, r_matrix: Any, *, use_f: bool | None = None) -> JointTest:
        """Test linear hypotheses together.

        Parameters
        ----------
        r_matrix
        use_f : bool, optional
            Test by F, or else by chi-squared. By default, by F where single tests use t.

        Returns
        -------
        JointTest
            As for `f_test`.
        """
        check_flag("use_f", False if use_f is None else use_f)
        return joint_test(self._fit, r_matrix, use_f)

    @property
    def cov_type(self) -> str:
        """The kind of covariance behind the errors, tests and intervals."""
        self._fit.path.require(HasErrors, "errors for every coefficient")
        return self._fit.account.cov_type

    @property
    def fvalue(self) -> float:
        """The statistic of the test that nothing but the intercept matters.

        It is Wald's F. Where that is undefined, as with more columns than rows, it is the variance
        test's, of all the penalised columns together.
        """
        overall = self._fit.overall
        return np.nan if overall is None else overall.statistic

    @property
    def f_pvalue(self) -> float:
        """The p-value of that test."""
        overall = self._fit.overall
        return np.nan if overall is None else overall.pvalue

    @property
    def debiased(self) -> Any:
        """The coefficients that the errors, tests and intervals belong to, shaped as `params`.

        They are those of the fit without the penalty, and NaN where that has no error. Under a
        `cov_type` that is centred on `params`, they are `params`.
        """
        return by_column(self._fit, self._fit.estimates.debiased)

    @property
    def bse(self) -> Any:
        """Standard errors, shaped as `params`; NaN, with a note, where one cannot be estimated."""
        return by_column(self._fit, self._fit.estimates.se)

    @property
    def tvalues(self) -> Any:
        """`debiased / bse`."""
        return by_column(self._fit, self._fit.estimates.statistics)

    @property
    def pvalues(self) -> Any:
        """Two-sided p-values, shaped as `params`."""
        return by_column(self._fit, self._fit.estimates.pvalues)

    def lam_table(self) -> pd.DataFrame:
        """The choice of each named rule.

        Returns
        -------
        DataFrame
            By rule: `lam`, `edf`, `gcv` or `deviance`, `loo` if the model has it, and a `note`,
            which says why a rule has no answer.

        Examples
        --------
        >>> import ridgestats as rs
        >>> from statsmodels.datasets import longley
        >>> data = longley.load_pandas().data
        >>> fit = rs.ridge("TOTEMP ~ GNP + POP", data, lam=1)
        >>> list(fit.lam_table().columns)
        ['lam', 'edf', 'gcv', 'loo', 'note']
        """
        return lam_table(self._fit)

    def terms(self, test: str | None = None) -> pd.DataFrame:
        """Test that each term is 0.

        Parameters
        ----------
        test

        Returns
        -------
        DataFrame
            A row for each term, with `columns`, `lam`, `edf`, `df`, `statistic` and `p_value`. The
            note below it says which terms took which test. Satterthwaite's add `df_denom`.
            A multinomial tests a term in every class at once, and has only the last three.

        Examples
        --------
        >>> import ridgestats as rs
        >>> fit = rs.ridge("y ~ x", {"x": [0, 0, 1, 1], "y": [1, 3, 5, 7]}, lam=0)
        >>> fit.terms()["statistic"].round(6).to_dict()
        {'Intercept': 4.0, 'x': 8.0}
        """
        return terms_frame(self._fit, False, test)

    def anova(self, test: str | None = None) -> pd.DataFrame:
        """As `terms`, with Type II tests: each term's takes the interactions that hold it as 0.

        Parameters
        ----------
        test

        Returns
        -------
        DataFrame
            A row for each term but the intercept, with `columns`, `lam`, `edf`, `df`, `statistic`
            and `p_value`; for a multinomial, the last three.

        Examples
        --------
        >>> import ridgestats as rs
        >>> from statsmodels.datasets import longley
        >>> data = longley.load_pandas().data
        >>> fit = rs.ridge("TOTEMP ~ GNP + POP", data, lam=1)
        >>> list(fit.anova().index)
        ['GNP', 'POP']
        """
        return terms_frame(self._fit, True, test)

    def summary(self, alpha: float = 0.05, *, max_rows: int | None = 100) -> Summary:
        """The fit as a table.

        Parameters
        ----------
        alpha, max_rows

        Returns
        -------
        Summary

        Examples
        --------
        >>> import ridgestats as rs
        >>> from statsmodels.datasets import longley
        >>> data = longley.load_pandas().data
        >>> fit = rs.ridge("TOTEMP ~ GNP + POP", data, lam=1)
        >>> fit.summary().title
        'Ridge Regression Results'
        """
        return summaries.with_errors(self._fit, self, alpha, max_rows)
