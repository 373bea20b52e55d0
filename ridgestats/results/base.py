"""What ridge, lasso and GLM results share."""

from typing import TYPE_CHECKING, Any, Self

import pandas as pd

from ridgestats.arrays import Floats
from ridgestats.errors import check_number
from ridgestats.results.labels import ModelNames, by_column, by_predictor
from ridgestats.results.new_rows import NewRows
from ridgestats.results.notes import announced
from ridgestats.results.paths import Selection, Trace
from ridgestats.results.stored import Stored
from ridgestats.state import FitState

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Results(Stored):
    """The part of the results that every model has. A fit never changes."""

    _fit: FitState

    @property
    def params(self) -> pd.Series:
        """The coefficients, in the data's own units."""
        return by_column(self._fit, self._fit.solution.params)

    @property
    def standardized_params(self) -> pd.Series:
        """`params` times each column's SD, without the intercept."""
        return by_predictor(self._fit, self._fit.solution.params * self._fit.design.stats.sd)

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
        """Predict each row of `new`, with NaN where an input is missing.

        Parameters
        ----------
        new : table, optional
            By default, the rows of the fit.
        unseen : {"raise", "average"}
            "average" gives a level that the fit never saw the pooled prediction. It needs
            `coding="full"`.
        """
        rows = NewRows.of(self._fit, new, unseen=unseen)
        return pd.Series(self._mean(rows.spread(self._fit.solution.linear_predictor)), rows.index)

    def with_lam(self, lam: float) -> Self:
        """A new fit at another `lam`, from the same factorisation."""
        return type(self)(announced(self._fit.with_lam(check_number("lam", lam))))

    def plot_trace(self, x: str = "lam", ax: "Axes | None" = None) -> "Axes":
        """Standardised coefficients against "lam", "edf" or "norm"."""
        from ridgestats.plots import plot_trace

        return plot_trace(self, x, ax)

    def plot_selection(self, ax: "Axes | None" = None) -> "Axes":
        """The score that chose `lam`."""
        from ridgestats.plots import plot_selection

        return plot_selection(self, ax)

    def __figures__(self) -> Any:
        """The protocol by which `ridgestats.plots` asks for what it draws."""
        from ridgestats.results.figures import Figures

        return Figures(self._fit)

    def __repr__(self) -> str:
        formula = self._fit.spec.blueprint.formula
        formula = formula if len(formula) <= 60 else formula[:57] + "..."
        return f"<{type(self).__name__} {formula!r}: lam = {self.lam:.4g}, edf = {self.edf:.4g}>"

    def _mean(self, linear: Floats) -> Floats:
        return linear

    def _glance(self, names: str) -> pd.DataFrame:
        return pd.DataFrame([{name: getattr(self, name) for name in names.split()}])
