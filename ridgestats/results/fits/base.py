"""What the results of every model share."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from ridgestats.design import limits
from ridgestats.errors import check_number
from ridgestats.results.fits.stored import Stored
from ridgestats.results.labels import ModelNames
from ridgestats.results.notes import announced
from ridgestats.results.predicting.held_out import scored_rows
from ridgestats.results.predicting.new_rows import NewRows
from ridgestats.results.predicting.validation import Validation, validation_of
from ridgestats.results.tuning import Selection, Trace
from ridgestats.state.fit import FitState

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Results(Stored):
    """The part of the results that every model has. A fit never changes."""

    _fit: FitState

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
        return self._fit.stats.count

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
        """The fit along `lam`: see its `lams`, `params`, `standardized_params` and `stats`."""
        return Trace(self._fit)

    def with_lam(self, lam: float) -> Self:
        """A new fit at another `lam`, from the same factorisation.

        A GLM, multinomial or Cox fit needs its rows for this, so one from `load` refuses it.

        Parameters
        ----------
        lam : float
            From 0 to `inf`.

        Returns
        -------
        results
            Of this class. This fit does not change.

        Examples
        --------
        >>> import ridgestats as rs
        >>> from statsmodels.datasets import longley
        >>> data = longley.load_pandas().data
        >>> fit = rs.ridge("TOTEMP ~ GNP + POP", data, lam=1)
        >>> fit.with_lam(0).edf
        3.0
        """
        return type(self)(announced(self._fit.with_lam(check_number("lam", lam))))

    def design(self, new: Any = None) -> pd.DataFrame:
        """The model's columns.

        Parameters
        ----------
        new

        Returns
        -------
        DataFrame
            A column for each coefficient, before any scaling.
        """
        rows, names = NewRows.of(self._fit, new), self._fit.names.copy()
        remedy = "Give design() fewer rows at a time."
        limits.check(len(rows.index) * len(names), limits.CELLS, "cells", "design()", remedy)
        origin = np.zeros(len(names))
        values = rows.spread(lambda block: block.shifted(origin).toarray(), len(names))
        values, centre = self._fit.basis.directions(values.T).T, self._fit.basis.centre
        return pd.DataFrame(
            values if centre is None else values + centre, rows.index, names, copy=False
        )

    def validate(
        self,
        folds: Any = 10,
        groups: Any = None,
        repeats: int = 1,
        seed: int = 0,
        *,
        stratify: bool | None = None,
        forward: bool | None = None,
        data: Any = None,
        unseen: str = "raise",
        times: Any = None,
    ) -> Validation:
        """Honest held-out predictions: each split learns its columns, scales and `lam` afresh.

        A number of folds keeps the fit's clusters, or any copies of a row, together. A `lam` that
        was given as a number is kept.

        Parameters
        ----------
        folds, groups, repeats, seed
        stratify : bool, optional
            Spread the outcomes evenly over the folds. By default, events and classes are.
        forward, data (cohort), unseen
        times : number or sequence, optional
            For a Cox fit: score its predicted survival at these times too.

        Returns
        -------
        Validation
            It prints, and has `scores`, `conf_int()`, `predictions` and `plot()`.

        Examples
        --------
        >>> import ridgestats as rs
        >>> from statsmodels.datasets import longley
        >>> data = longley.load_pandas().data
        >>> list(rs.ridge("TOTEMP ~ GNP + POP", data).validate(4).scores.index)
        ['rmse', 'mae', 'rsquared', 'correlation']
        """
        options = {"groups": groups, "repeats": repeats, "seed": seed, "stratify": stratify}
        options |= {"folds": folds, "forward": forward}
        (found,) = scored_rows(self._fit, self.lam, data, unseen, times, **options)
        return validation_of(self._fit, found)

    def plot_trace(self, x: str = "lam", ax: "Axes | None" = None, **options: Any) -> "Axes":
        """Standardised coefficients along `lam`.

        Parameters
        ----------
        x, ax
        **options : any
            The other arguments of `ridgestats.plots.plot_trace`.

        Returns
        -------
        Axes
            Those that it drew on; with classes, an array of them.

        Examples
        --------
        >>> import ridgestats as rs
        >>> from statsmodels.datasets import longley
        >>> data = longley.load_pandas().data
        >>> fit = rs.ridge("TOTEMP ~ GNP + POP", data, lam=1)
        >>> fit.plot_trace(x="edf").get_xlabel()
        'Effective degrees of freedom'
        """
        from ridgestats.plots import plot_trace

        return plot_trace(self, x, ax, **options)

    def plot_selection(self, ax: "Axes | None" = None) -> "Axes":
        """The score that chose `lam`.

        Parameters
        ----------
        ax

        Returns
        -------
        Axes
        """
        from ridgestats.plots import plot_selection

        return plot_selection(self, ax)

    def __figures__(self) -> Any:
        """The protocol by which `ridgestats.plots` asks for what it draws."""
        from ridgestats.results.figures import Figures

        return Figures(self._fit)

    def _in_brief(self) -> str:
        formula = self._fit.spec.blueprint.formula
        formula = formula if len(formula) <= 60 else formula[:57] + "..."
        return f"{formula!r}: lam = {self.lam:.4g}, edf = {self.edf:.4g}"

    def _glance(self, names: str) -> pd.DataFrame:
        return pd.DataFrame([{name: getattr(self, name) for name in names.split()}])
