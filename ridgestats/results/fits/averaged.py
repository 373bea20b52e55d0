"""Margins and adjusted means, which every model has."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from ridgestats.results.averages.margins import margins, means
from ridgestats.results.fits.base import Results


class AveragedResults(Results):
    """The part of the results that answers in the data's own variables."""

    def margins(
        self,
        variables: str | Sequence[str] | None = None,
        *,
        by: str | Sequence[str] | None = None,
        at: Mapping[str, Any] | None = None,
        data: Any = None,
        alpha: float = 0.05,
    ) -> pd.DataFrame:
        """Average marginal effects: a number's slope, and each level of a factor against the first.

        Parameters
        ----------
        variables : name or list of names, optional
            Columns of the data, and not terms. By default, all that the predictors use.
        by : name or list of names, optional
            Average within each group of rows that these columns make.
        at, data (averaged), alpha

        Returns
        -------
        DataFrame
            `term`, `contrast`, any variables of `by` and `at`, and as in `tidy`
            `estimate`, `debiased`, `std_error`, `statistic`, `p_value`, `conf_low` and `conf_high`.
            A lasso has none after `estimate`. A multinomial has each `class`'s probability.

        Examples
        --------
        >>> import ridgestats as rs
        >>> data = {"x": [1, 2, 3, 4], "y": [1, 4, 9, 16]}
        >>> rs.ridge("y ~ x + I(x^2)", data, lam=0).margins()["estimate"].round(6).tolist()
        [5.0]
        """
        return margins(self._fit, variables, by, at, data, alpha)

    def means(
        self,
        variable: str,
        *,
        by: str | Sequence[str] | None = None,
        at: Mapping[str, Any] | None = None,
        data: Any = None,
        pairs: bool = False,
        adjust: str | None = None,
        alpha: float = 0.05,
    ) -> pd.DataFrame:
        """Adjusted means: the average prediction with `variable` set to each level, or to a grid.

        Parameters
        ----------
        variable, by, at, data (averaged)
        pairs : bool
            Give the difference of each pair of means, the later less the earlier.
        adjust : str, optional
            Adjust the p-values, by "holm" or another method of statsmodels' `multipletests`.
        alpha

        Returns
        -------
        DataFrame
            The variable or a pair's `contrast`, any variables of `by` and `at`, and as in `tidy`
            `estimate`, `debiased`, `std_error`, `statistic`, `p_value`, `conf_low` and `conf_high`.
            A lasso has none after `estimate`. A multinomial has each `class`'s probability.

        Examples
        --------
        >>> import ridgestats as rs
        >>> fit = rs.ridge("y ~ g", {"g": list("aabb"), "y": [1, 3, 6, 8]}, lam=0)
        >>> fit.means("g")["estimate"].round(6).tolist()
        [2.0, 7.0]
        """
        return means(self._fit, variable, by, at, data, pairs, adjust, alpha)

    def plot_partial(
        self, variable: str, by: str | Sequence[str] | None = None, **options: Any
    ) -> Any:
        """`means`, drawn with its band.

        Parameters
        ----------
        variable, by
        **options : any
            The other arguments of `ridgestats.plots.plot_partial`.

        Returns
        -------
        Axes
            Those that it drew on; or an array of them, if each class needs its own.
        """
        from ridgestats.plots import plot_partial

        return plot_partial(self, variable, by, **options)
