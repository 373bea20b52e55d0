"""Tests of linear hypotheses, for the models that have a covariance."""

from typing import Any

from ridgestats.errors import check_flag
from ridgestats.results.fits.base import Results
from ridgestats.results.testing.hypotheses import Contrasts, JointTest, joint_test, single_tests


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
            It prints, and has `effect`, `sd`, `tvalue`, `pvalue` and `conf_int()`.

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
