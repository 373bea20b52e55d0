"""What ridge, lasso and GLM results share."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from ridgestats.arrays import Floats
from ridgestats.design import limits
from ridgestats.design.logarithm import logarithm_of
from ridgestats.errors import check_number
from ridgestats.report.coefficients import Described
from ridgestats.results.labels import ModelNames, by_column, by_predictor
from ridgestats.results.margins import margins, means
from ridgestats.results.new_rows import NewRows
from ridgestats.results.notes import announced, caveats
from ridgestats.results.paths import Selection, Trace
from ridgestats.results.stored import Stored
from ridgestats.results.validation import Validation, held_out_of
from ridgestats.state import FitState

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Results(Stored):
    """The part of the results that every model has. A fit never changes."""

    _fit: FitState

    @property
    def params(self) -> pd.Series:
        """The coefficients, in the data's own units."""
        return by_column(self._fit, self._fit.params)

    @property
    def standardized_params(self) -> pd.Series:
        """`params` times each column's SD, without the intercept."""
        return by_predictor(self._fit, self._fit.params * self._fit.column_sd)

    @property
    def lam(self) -> float:
        """The penalty."""
        return self._fit.solution.lam

    @property
    def norm(self) -> float:
        """The length of the scaled coefficients, `sqrt(sum f (s b)^2)`."""
        return self._fit.norm

    @property
    def nobs(self) -> int:
        """The number of rows used."""
        return self._fit.design.spectrum.count

    @property
    def edf(self) -> float:
        """Effective degrees of freedom: the trace of the hat matrix, intercept counted."""
        return self._fit.edf

    @property
    def df_resid(self) -> float:
        """`nobs - edf`."""
        return self._fit.df_resid

    @property
    def model(self) -> ModelNames:
        """`formula`, `endog_names` and `exog_names`, as in statsmodels."""
        blueprint = self._fit.spec.blueprint
        return ModelNames(blueprint.formula, blueprint.response_name, list(blueprint.names))

    @property
    def selection(self) -> Selection:
        """How `lam` was chosen."""
        return Selection(self._fit.choice)

    @property
    def trace(self) -> Trace:
        """The fit along `lam`."""
        return Trace(self._fit)

    @property
    def fittedvalues(self) -> pd.Series:
        """The fitted mean of each row used."""
        block, index = self._fit.held("fittedvalues")
        return pd.Series(self._mean(self._fit.solution.linear_predictor(block)), index)

    def predict(self, new: Any = None, unseen: str = "raise") -> pd.Series:
        """Predict the mean of each row of `new`, with NaN where an input is missing."""
        rows = NewRows.of(self._fit, new, unseen=unseen)
        return pd.Series(self._mean(rows.spread(self._fit.solution.linear_predictor)), rows.index)

    def with_lam(self, lam: float) -> Self:
        """A new fit at another `lam`, from the same factorisation."""
        return type(self)(announced(self._fit.with_lam(check_number("lam", lam))))

    def design(self, new: Any = None) -> pd.DataFrame:
        """The model's columns for `new`, or for the rows of the fit; NaN if an input is missing."""
        rows, names = NewRows.of(self._fit, new), self._fit.names.copy()
        remedy = "Give design() fewer rows at a time."
        limits.check(len(rows.index) * len(names), limits.CELLS, "cells", "design()", remedy)
        origin = np.zeros(len(names))
        values = rows.spread(lambda block: block.shifted(origin).toarray(), len(names))
        return pd.DataFrame(self._fit.basis.directions(values.T).T, rows.index, names, copy=False)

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
        at : mapping of variable to a value or a list of values, optional
            Hold variables at each combination of these, in every row.
        data : table, function or Dask DataFrame, optional
            The rows to average over. By default, those of the fit, with its weights.
        alpha : float

        Examples
        --------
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
        variable : name
            Give its own values in `at`, if the grid will not do.
        by : name or list of names, optional
            A variable of the model is set to each of its levels too. Any other splits the rows.
        at, data, alpha
            As for `margins`.
        pairs : bool
            Give the difference of each pair of means, the later less the earlier.
        adjust : str, optional
            Adjust the p-values, by "holm" or another method of statsmodels' `multipletests`.

        Examples
        --------
        >>> fit = rs.ridge("y ~ g", {"g": list("aabb"), "y": [1, 3, 6, 8]}, lam=0)
        >>> fit.means("g")["estimate"].round(6).tolist()
        [2.0, 7.0]
        """
        return means(self._fit, variable, by, at, data, pairs, adjust, alpha)

    def validate(
        self,
        folds: Any = 10,
        groups: Any = None,
        repeats: int = 1,
        seed: int = 0,
        *,
        stratify: bool = False,
    ) -> Validation:
        """Honest held-out predictions: each split learns its columns, scales and `lam` afresh.

        The arguments are those of `rs.CV`.

        Examples
        --------
        >>> list(rs.ridge("TOTEMP ~ GNP + POP", longley).validate(4).scores.index)
        ['rmse', 'mae', 'rsquared']
        """
        options = {"groups": groups, "repeats": repeats, "seed": seed, "stratify": stratify}
        return Validation(self._fit, held_out_of(self._fit, folds=folds, **options))

    def plot_partial(
        self, variable: str, by: str | Sequence[str] | None = None, **options: Any
    ) -> "Axes":
        """`means`, drawn with its band. See `ridgestats.plots.plot_partial`."""
        from ridgestats.plots import plot_partial

        return plot_partial(self, variable, by, **options)

    def plot_trace(self, x: str = "lam", ax: "Axes | None" = None, **options: Any) -> "Axes":
        """Standardised coefficients along `lam`. See `ridgestats.plots.plot_trace`."""
        from ridgestats.plots import plot_trace

        return plot_trace(self, x, ax, **options)

    def plot_selection(self, ax: "Axes | None" = None) -> "Axes":
        """The score that chose `lam`."""
        from ridgestats.plots import plot_selection

        return plot_selection(self, ax)

    def __figures__(self) -> Any:
        """The protocol by which `ridgestats.plots` asks for what it draws."""
        from ridgestats.results.figures import Figures

        return Figures(self._fit)

    def __report__(self) -> Described:
        """The protocol by which tables and figures of several fits ask for more than `params`."""
        fit, blueprint, kind = self._fit, self._fit.spec.blueprint, self._fit.spec.covariance
        caveat = kind.caveat if kind and 0 < fit.lam < np.inf else None
        family = getattr(fit.path, "family", None)
        columns = blueprint.column_terms, fit.column_sd, blueprint.of_factor
        ratio = family.ratio if family else "ratio" if logarithm_of(blueprint) else None
        return Described(*columns, caveat, caveats(fit), ratio)

    def __repr__(self) -> str:
        formula = self._fit.spec.blueprint.formula
        formula = formula if len(formula) <= 60 else formula[:57] + "..."
        return f"<{type(self).__name__} {formula!r}: lam = {self.lam:.4g}, edf = {self.edf:.4g}>"

    def _mean(self, linear: Floats) -> Floats:
        return np.asarray(self._fit.path.link.mean(linear))

    def _glance(self, names: str) -> pd.DataFrame:
        return pd.DataFrame([{name: getattr(self, name) for name in names.split()}])
