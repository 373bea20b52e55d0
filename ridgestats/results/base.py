"""What ridge, lasso and GLM results share."""

import abc
import os
import sys
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar

import numpy as np
import pandas as pd

from ridgestats.arrays import Floats, divided
from ridgestats.core.factorise.routes import Problem
from ridgestats.core.inference.collinearity import isolates_a_row
from ridgestats.core.inference.influence import predicted
from ridgestats.core.linear.trace import TraceValues
from ridgestats.core.rows.blocks import Block
from ridgestats.errors import RidgeError, check_flag, warn
from ridgestats.report.summary import Summary
from ridgestats.results import notes, storage
from ridgestats.results.fit import Fit, ModelNames
from ridgestats.results.new_rows import NewRows
from ridgestats.results.paths import Selection, Trace

if TYPE_CHECKING:
    from matplotlib.axes import Axes

T = TypeVar("T")


class Results(abc.ABC):
    """The part of the results that every model has. A fit never changes."""

    _kind: ClassVar[str]

    def __init__(self, fit: Fit) -> None:
        self._fit = fit

    @classmethod
    def _announced(cls, fit: Fit) -> Self:
        for caution in notes.cautions(fit):
            warn(caution)
        return cls(fit)

    @property
    def params(self) -> pd.Series:
        """The coefficients, in the data's own units."""
        return self._by_column(self._fit.solution.params)

    @property
    def standardized_params(self) -> pd.Series:
        """`params` times each column's SD, without the intercept."""
        return self._by_predictor(self._fit.solution.params * self._fit.known.stats.sd[:-1])

    @property
    def lam(self) -> float:
        """The penalty."""
        return self._fit.solution.lam

    @property
    def norm(self) -> float:
        """The length of the scaled coefficients, `sqrt(sum f (s b)^2)`."""
        penalty, stats = self._fit.known.penalty, self._fit.known.stats
        scaled = divided(self._fit.solution.params[penalty.penalised], penalty.inverse_scale(stats))
        return float(np.linalg.norm(scaled))

    @property
    def nobs(self) -> int:
        """The number of rows used."""
        return self._fit.known.spectrum.count

    @property
    def edf(self) -> float:
        """Effective degrees of freedom: the trace of the hat matrix, intercept counted."""
        return self._at_lam(self._fit.known.spectrum.edf)

    @property
    def df_resid(self) -> float:
        """`nobs - edf`."""
        return self._at_lam(self._fit.known.spectrum.df_resid)

    @property
    def model(self) -> ModelNames:
        """`formula`, `endog_names` and `exog_names`, as in statsmodels."""
        blueprint = self._fit.model.blueprint
        return ModelNames(blueprint.formula, str(blueprint.response), list(blueprint.names))

    @property
    def selection(self) -> Selection:
        """How `lam` was chosen."""
        return Selection(self._fit.choice)

    @property
    def trace(self) -> Trace:
        """The fit along `lam`."""
        known = self._fit.known
        values = self._memo("trace", self._trace_values)
        return Trace(values, self._names, known.stats.sd[:-1], known.penalty.intercept)

    @property
    def fittedvalues(self) -> pd.Series:
        """The fitted mean of each row used."""
        block, index = self._held("fittedvalues")
        return pd.Series(self._mean(self._linear(block)), index)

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
        rows = self._rows_to_predict(new, unseen=unseen)
        return pd.Series(self._mean(rows.spread(self._linear)), rows.index)

    @abc.abstractmethod
    def with_lam(self, lam: float) -> Self:
        """A new fit at another `lam`, from the same factorisation."""

    @abc.abstractmethod
    def summary(self, *, max_rows: int | None = 100) -> Summary:
        """The fit as a table."""

    def plot_trace(self, x: str = "lam", ax: "Axes | None" = None) -> "Axes":
        """Standardised coefficients against "lam", "edf" or "norm"."""
        from ridgestats.plots import plot_trace

        return plot_trace(self, x, ax)

    def plot_selection(self, ax: "Axes | None" = None) -> "Axes":
        """The score that chose `lam`."""
        from ridgestats.plots import plot_selection

        return plot_selection(self, ax)

    def save(self, path: str | os.PathLike[str], *, covariance: bool | None = None) -> None:
        """Write the fit, without its rows, to one file that `rs.load` reads.

        Parameters
        ----------
        path : path
        covariance : bool, optional
            Whether to keep the cross-products, which `with_lam`, `cov_params`, `t_test` and
            intervals for new rows need. By default they are kept unless they would give a row
            away, as they do the only row of a level.
        """
        rows = self._fit.rows
        if covariance is None:
            covariance = rows is None or not isolates_a_row(rows.problem)
        check_flag("covariance", covariance)
        self._fill_memo(covariance)
        storage.save(self._kind, self._fit, path, covariance)

    def __reduce__(self) -> tuple[Any, ...]:
        if self._fit.rows is not None and self._fit.rows.index is None:
            self._fill_memo(True)
        return sys.modules["ridgestats"]._restore, (storage.whole_state(self._kind, self._fit),)

    def __repr__(self) -> str:
        formula = self._fit.model.blueprint.formula
        formula = formula if len(formula) <= 60 else formula[:57] + "..."
        return f"<{type(self).__name__} {formula!r}: lam = {self.lam:.4g}, edf = {self.edf:.4g}>"

    def _repr_html_(self) -> str:
        return self.summary().as_html()

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(self.summary().as_text())

    @abc.abstractmethod
    def _trace_values(self) -> TraceValues: ...

    def _mean(self, linear: Floats) -> Floats:
        return linear

    def _fill_memo(self, covariance: bool) -> None:
        """Compute what a stored fit could not compute for itself."""
        self.summary()
        if not covariance:
            self._memo("trace", self._trace_values)

    def _memo(self, name: str, compute: Callable[[], T]) -> T:
        if name not in self._fit.memo:
            self._fit.memo[name] = compute()
        value: T = self._fit.memo[name]
        return value

    def _glance(self, names: str) -> pd.DataFrame:
        return pd.DataFrame([{name: getattr(self, name) for name in names.split()}])

    def _rows_to_predict(self, new: Any, weights: Any = None, unseen: str = "raise") -> NewRows:
        if new is not None:
            return NewRows.read(self._fit.model.blueprint, new, unseen, weights)
        if weights is not None:
            raise RidgeError("weights= are for new rows; the rows of the fit have their own.")
        return NewRows(*self._held("Prediction without new data"))

    def _at_lam(self, statistic: Callable[[Floats], Floats]) -> float:
        return float(statistic(np.array([self.lam]))[0])

    def _linear(self, block: Block) -> Floats:
        return predicted(block, self._fit.known.shift, self._fit.solution.shifted)

    @cached_property
    def _names(self) -> pd.Index:
        return pd.Index(self._fit.model.blueprint.names)

    @property
    def _sd(self) -> pd.Series:
        return self._by_column(self._fit.known.stats.sd[:-1])

    def _by_column(self, values: Floats) -> pd.Series:
        return pd.Series(values, self._names.copy(), copy=True)

    def _by_predictor(self, values: Floats) -> pd.Series:
        return self._by_column(values).iloc[int(self._fit.known.penalty.intercept) :]

    def _problem(self, need: str) -> Problem:
        if self._fit.rows is None:
            raise RidgeError(
                f"{need} needs the training rows, which this stored fit does not hold. Refit, or "
                "store a fit of data in memory with pickle, which keeps its rows."
            )
        return self._fit.rows.problem

    def _held(self, need: str) -> tuple[Block, pd.Index]:
        block = self._problem(need).rows.held
        if block is None or self._fit.rows is None or self._fit.rows.index is None:
            raise RidgeError(
                f"{need} has a value for each row, and these data came in chunks. Get the values "
                "chunk by chunk: fit.predict(chunk) for fitted values, the response less that for "
                "residuals, and fit.influence(chunk) for a ridge fit's diagnostics."
            )
        return block, self._fit.rows.index.copy()
