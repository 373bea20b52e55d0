"""What the results share when each row has one linear predictor."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ridgestats.arrays import Floats
from ridgestats.core.tuning.path import LinearPath
from ridgestats.design.logarithm import logarithm_of
from ridgestats.errors import check_choice
from ridgestats.report.coefficients import Described
from ridgestats.report.summary import Summary
from ridgestats.results.averages.margins import margins, means
from ridgestats.results.equation import Equation
from ridgestats.results.fits import summaries
from ridgestats.results.fits.base import Results
from ridgestats.results.labels import by_column, by_predictor
from ridgestats.results.notes import caveats
from ridgestats.results.predicting.forecast import forecast_frame
from ridgestats.results.predicting.new_rows import NewRows
from ridgestats.results.predicting.prediction import terms_of_rows

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class PredictorResults(Results):
    """The part of the results that all but multinomial fits have."""

    @property
    def params(self) -> pd.Series:
        """The coefficients, in the data's own units."""
        return by_column(self._fit, self._fit.params)

    @property
    def standardized_params(self) -> pd.Series:
        """`params` times each column's SD, without the intercept."""
        return by_predictor(self._fit, self._fit.params * self._fit.column_sd)

    @property
    def fittedvalues(self) -> pd.Series:
        """The fitted mean of each row used."""
        block, index = self._fit.held("fittedvalues")
        return pd.Series(self._mean(self._fit.solution.linear_predictor(block)), index)

    def predict(self, new: Any = None, unseen: str = "raise", *, which: str = "mean") -> Any:
        """Predict each row.

        Parameters
        ----------
        new, unseen, which (parts)

        Returns
        -------
        Series or DataFrame
            Under the index of `new`. It is a frame for "terms".

        Examples
        --------
        >>> import ridgestats as rs
        >>> fit = rs.ridge_glm("n ~ x", {"x": [0, 0, 1, 1], "n": [1, 3, 5, 7]}, 0, family="poisson")
        >>> fit.predict({"x": [0, 1]}).round(6).tolist()
        [2.0, 6.0]
        """
        return self._predicted(new, unseen, which, "mean")

    def equation(self) -> Equation:
        """The linear predictor, written out in the data's variables.

        Returns
        -------
        Equation
            A table in the four formats. `str()` of it is one Python expression, at full precision.

        Examples
        --------
        >>> import ridgestats as rs
        >>> fit = rs.ridge("y ~ g", {"g": list("aabb"), "y": [1, 3, 6, 8]}, lam=0)
        >>> round(eval(str(fit.equation()), {"g": "b"}), 9)
        7.0
        """
        return Equation(self._fit)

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
            `term`, `contrast`, any variables of `by` and `at`, `estimate`, `std_error`,
            `statistic`, `p_value`, `conf_low` and `conf_high`. A lasso has no columns after
            `estimate`.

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
            The variable or a pair's `contrast`, any variables of `by` and `at`, `estimate`,
            `std_error`, `statistic`, `p_value`, `conf_low` and `conf_high`. A lasso has no columns
            after `estimate`.

        Examples
        --------
        >>> import ridgestats as rs
        >>> fit = rs.ridge("y ~ g", {"g": list("aabb"), "y": [1, 3, 6, 8]}, lam=0)
        >>> fit.means("g")["estimate"].round(6).tolist()
        [2.0, 7.0]
        """
        return means(self._fit, variable, by, at, data, pairs, adjust, alpha)

    def summary(self, *, max_rows: int | None = 100) -> Summary:
        """The fit as a table.

        Parameters
        ----------
        max_rows

        Returns
        -------
        Summary
            It prints, and has `as_text`, `as_html`, `as_latex` and `as_markdown`.
        """
        return summaries.plain_summary(self._fit, max_rows)

    def plot_partial(
        self, variable: str, by: str | Sequence[str] | None = None, **options: Any
    ) -> "Axes":
        """`means`, drawn with its band.

        Parameters
        ----------
        variable, by
        **options : any
            The other arguments of `ridgestats.plots.plot_partial`.

        Returns
        -------
        Axes
            Those that it drew on.
        """
        from ridgestats.plots import plot_partial

        return plot_partial(self, variable, by, **options)

    def __report__(self) -> Described:
        """The protocol by which tables and figures of several fits ask for more than `params`."""
        fit, blueprint = self._fit, self._fit.spec.blueprint
        is_biased = fit.spec.covariance and 0 < fit.lam < np.inf
        caveat = fit.errors.kind.caveat if is_biased else None
        columns = blueprint.column_terms, fit.column_sd, blueprint.of_factor
        log = logarithm_of(blueprint) if isinstance(fit.path, LinearPath) else None
        ratio = "ratio" if log and log.per_unit == 1 else fit.path.ratio
        sizes = fit.spec.groups is not None, fit.spec.outcome.events, fit.spec.clusters
        groups = {term.label: len(term.cells) for term in blueprint.random}
        found = fit.variances if groups else None
        sds = dict(zip(found.names, np.sqrt(found.variances), strict=True)) if found else {}
        return Described(
            *columns, caveat, caveats(fit), ratio, *sizes, sds, groups, bool(fit.spec.covariance)
        )

    def _predicted(self, new: Any, unseen: str, which: str, mean: str) -> Any:
        """`mean` is what `which` calls that."""
        check_choice("which", which, (mean, "linear", "terms"))
        rows = NewRows.of(self._fit, new, unseen=unseen)
        if which == "terms":
            return terms_of_rows(self._fit, rows)
        linear = rows.spread(self._fit.solution.linear_predictor)
        return pd.Series(self._mean(linear) if which == mean else linear, rows.index)

    def _mean(self, linear: Floats) -> Floats:
        return np.asarray(self._fit.path.link.mean(linear))


class MeanResults(PredictorResults):
    """The part of the results that fits have if they predict the response's mean."""

    def forecast(self, new: Any, *, history: Any = None, alpha: float = 0.05) -> pd.DataFrame:
        """Predict the rows that follow a history, which supplies their lags.

        In a linear fit, a lag of the left side is fed from earlier forecasts.

        Parameters
        ----------
        new : table
            A row for each step, in order. Any outcomes that it holds are not used.
        history : table, optional
            The rows before those. By default, the data of the fit.
        alpha

        Returns
        -------
        DataFrame
            The `mean`; and from `rs.ridge`, the `lower` and `upper` ends for an observation.

        Examples
        --------
        >>> import ridgestats as rs
        >>> fit = rs.ridge("y ~ lag(y) - 1", {"y": [32, 16, 8, 4]}, lam=0)
        >>> fit.forecast({"step": [1, 2]})["mean"].round(6).tolist()
        [2.0, 1.0]
        """
        return forecast_frame(self._fit, new, history, alpha)
