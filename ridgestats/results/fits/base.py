"""What the results of every model share.

Each public class derives from `Results` alone, and lists its further members. Those that several
classes have are written once: in `statistics.py`, `tested.py` and `shared.py`.
"""

import abc
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from ridgestats.arrays import Floats
from ridgestats.core.factorise.factorised import FactorisedDesign
from ridgestats.core.glm.model import GlmModel
from ridgestats.core.inference.path import SolvesForErrors
from ridgestats.design import limits
from ridgestats.errors import RidgeError, check_choice, check_flag, warn
from ridgestats.notes import Caveat
from ridgestats.parameters import Documented
from ridgestats.progress import working
from ridgestats.report.comparison import Described
from ridgestats.report.document import Document
from ridgestats.report.summary import Summary
from ridgestats.results import statistics, summaries
from ridgestats.results.compare import described
from ridgestats.results.frames import ModelNames, by_column, by_predictor
from ridgestats.results.margins import margins, means
from ridgestats.results.notes import announced
from ridgestats.results.paper.report import report_of
from ridgestats.results.predicting.held_out import scored_rows
from ridgestats.results.predicting.new_rows import NewRows
from ridgestats.results.predicting.prediction import possible, terms_of_rows
from ridgestats.results.predicting.validation import Validation, validation_of
from ridgestats.results.tuning import Selection, Trace, at_other_lam
from ridgestats.state.fit import FitState, MultiState
from ridgestats.state.pooled import PooledState
from ridgestats.storage.contents import Kept, differ_by_few_rows, gives_a_row_away
from ridgestats.storage.formats import pickle_state, write_file

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Cross-products that are saved unasked are warned of beyond this size.
LARGE_MEGABYTES = 100
# A repr cuts a formula to this many characters.
LONGEST_FORMULA = 60


class Stored(Documented, abc.ABC):
    """Results that can be saved, pickled and printed, whether of one response or several."""

    def __init__(self, fit: Any) -> None:
        self._fit = fit

    @abc.abstractmethod
    def summary(self, *, max_rows: int | None = 100) -> Summary:
        """The fit as a table."""

    def save(self, path: str | os.PathLike[str], *, covariance: bool | None = None) -> None:
        """Write the fit, without its rows, to one file that `rs.load` reads.

        Parameters
        ----------
        path : str or path
            The file, which is replaced whole or not at all.
        covariance : bool, optional
            Whether to keep the cross-products, which `cov_params`, `t_test`, intervals for new
            rows and a linear fit's `with_lam` need. By default they are kept unless they would give
            a row away, as they do the only row of a level.

        Examples
        --------
        >>> import pathlib, tempfile
        >>> import ridgestats as rs
        >>> from statsmodels.datasets import longley
        >>> data = longley.load_pandas().data
        >>> path = pathlib.Path(tempfile.mkdtemp(), "fit.ridge")
        >>> rs.ridge("TOTEMP ~ GNP", data, lam=2).save(path)
        >>> rs.load(path).nobs
        16
        """
        first = self._fit.parts[0][0]
        is_asked = covariance is not None
        if is_asked:
            check_flag("covariance", covariance)
            wants_map = bool(covariance)
        else:
            wants_map = first.data.has_map and not _would_reveal_a_row(self._fit)
            if wants_map:
                _warn_of_size([part[0].data.design for part in self._fit.parts])
        if wants_map and isinstance(first.path, SolvesForErrors):
            raise RidgeError("An iterative fit has no cross-products to save. Use pickle.")
        kept = Kept(rows=False, map=wants_map and first.data.has_map, reveal=is_asked)
        with working("saving", first.data.cells * len(self._fit.parts[0])):
            write_file(self._fit, path, kept)

    def __reduce__(self) -> tuple[Any, ...]:
        # A pickle names only `ridgestats._restore`, so that modules may move. It is looked up, as
        # this layer may not import the package's top.
        restore = vars(sys.modules["ridgestats"])["_restore"]
        return restore, (pickle_state(self._fit),)

    @abc.abstractmethod
    def _in_brief(self) -> str:
        """The few words on the fit that its repr has."""

    # IPython would prefer a subclass's own __repr__ to _repr_pretty_.
    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._in_brief()}>"

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(self.summary().as_text())


def _would_reveal_a_row(fit: FitState | MultiState) -> bool:
    """Whether a file with the fit's cross-products would give away one of the rows it holds."""
    one_per_design = [part[0] for part in fit.parts]
    if one_per_design[0].data.held_rows is None:
        return False
    return differ_by_few_rows(fit) or any(map(gives_a_row_away, one_per_design))


def _warn_of_size(designs: list[FactorisedDesign]) -> None:
    """Warn if these designs' cross-products, at 8 bytes a number, make a large file."""
    megabytes = sum(8e-6 * len(design.map.penalised) * design.spectrum.rank for design in designs)
    if megabytes > LARGE_MEGABYTES:
        warn(
            f"The cross-products take {megabytes:,.0f} MB of this file. save(covariance=False) "
            "leaves them out, and keeps the summary, trace and predictions; covariance=True keeps "
            "them without this warning."
        )


def statistic(of_state: Callable[[FitState], Any], at_hand: bool = False) -> property:
    """A property of the results, from a function of their state, with its docstring.

    One that is `at_hand` needs no factorisation.
    """

    def value(self: "Results") -> Any:
        return of_state(self._at_hand if at_hand else self._fit)

    return property(value, doc=of_state.__doc__)


class Results(Stored):
    """The members that every fit of one response has. A fit never changes."""

    def __init__(self, fit: FitState) -> None:
        # It may be a stand-in, which has only what needs no factorisation.
        self._at_hand = fit

    @cached_property
    def _fit(self) -> FitState:
        """The whole fit. If the iterative solver stood in, this factorises the design."""
        fit = self._at_hand
        if fit.factorise is None:
            return fit
        with working("factorising", fit.data.cells):
            return fit.factorise(fit)

    lam = statistic(statistics.lam, at_hand=True)
    norm = statistic(statistics.norm, at_hand=True)
    nobs = statistic(statistics.nobs, at_hand=True)
    edf = statistic(statistics.edf)
    df_resid = statistic(statistics.df_resid)

    @property
    def params(self) -> pd.Series:
        """The coefficients, in the data's own units."""
        return by_column(self._at_hand, self._at_hand.params)

    @property
    def standardized_params(self) -> pd.Series:
        """The coefficients times each column's SD, without the intercept."""
        fit = self._at_hand
        return by_predictor(fit, fit.params * fit.column_sd)

    @property
    def fittedvalues(self) -> pd.Series:
        """The fitted mean of each row used."""
        block, index = self._at_hand.rows_to_predict("fittedvalues")
        return pd.Series(self._mean(self._at_hand.solution.linear_predictor(block)), index)

    @property
    def model(self) -> ModelNames:
        """The model's `formula`, `endog_names` and `exog_names`, as in statsmodels."""
        blueprint = self._at_hand.spec.blueprint
        return ModelNames(blueprint.formula, blueprint.response_name, list(blueprint.names))

    @property
    def selection(self) -> Selection:
        """How `lam` was chosen."""
        return Selection(self._at_hand.choice)

    @property
    def trace(self) -> Trace:
        """The fit along `lam`: see its `lams`, `params`, `standardized_params` and `stats`."""
        return Trace(self._fit)

    @property
    def imputations(self) -> list[Self]:
        """The fit to each completed set of data, if this one pools imputations; or else none."""
        if not isinstance(self._fit, PooledState):
            return []
        note = Caveat("This is the fit to one imputation, so its errors ignore the gaps.")
        return [
            type(self)(replace(fit, spec=replace(fit.spec, cautions=(*fit.spec.cautions, note))))
            for fit in self._fit.each("imputations")
        ]

    def with_lam(self, lam: Any) -> Self:
        """A new fit at another `lam`, or by another rule.

        A GLM, multinomial or Cox fit needs its rows for this, so one from `load` refuses it.

        Parameters
        ----------
        lam : float, or all that the model's `lam=` takes
            A number from 0 to `inf` reuses the factorisation, and keeps any ratios between the
            terms' penalties. Anything else gives the fit that it would have as `lam=`. A stored
            fit keeps its ratios always, and takes no sequence, `CV` or `PerTerm`.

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
        (fit,) = at_other_lam([self._at_hand], lam)
        return type(self)(announced(fit))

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
        rows = NewRows.of(self._fit, new)
        names = self._fit.names.copy()
        remedy = "Give design() fewer rows at a time."
        limits.check(len(rows.index) * len(names), limits.CELLS, "cells", "design()", remedy)
        origin = np.zeros(len(names))
        values = rows.for_each_row(lambda block: block.shifted(origin).toarray(), len(names))
        # The core has the columns in the penalty's basis, so they are turned back to the data's.
        basis = self._fit.basis
        values = basis.directions(values.T).T
        if basis.centre is not None:
            values = values + basis.centre
        return pd.DataFrame(values, rows.index, names, copy=False)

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
        return self._predicted(new, unseen, which, mean_name="mean")

    def glance(self) -> pd.DataFrame:
        """The fit's statistics as one row.

        Returns
        -------
        DataFrame
            `nobs`, `lam` and `edf`, with whichever of these the model has: `nevents`, `l1_share`,
            `df_resid`, `rsquared`, `rsquared_adj`, `ssr`, `scale`, `deviance`, `pearson_chi2`,
            `gcv`, `loo`, `llf`, `aic` and `bic`.
        """
        return statistics.glance(self._fit)

    def summary(self, *, max_rows: int | None = 100) -> Summary:
        """The fit as a table.

        Parameters
        ----------
        max_rows

        Returns
        -------
        Summary
        """
        return summaries.without_errors(self._fit, max_rows)

    def report(
        self,
        rows: Sequence[str] | Mapping[str, str] | None = None,
        *,
        response: str | None = None,
        alpha: float = 0.05,
    ) -> Document:
        """What a paper needs: a methods paragraph, the tables, the trace and the references.

        Parameters
        ----------
        rows (report)
        response : str, optional
            What to call the response.
        alpha

        Returns
        -------
        Document
            It shows in a notebook, and its `save` writes Word, LaTeX, HTML or Markdown.

        Examples
        --------
        >>> import ridgestats as rs
        >>> from statsmodels.datasets import longley
        >>> data = longley.load_pandas().data
        >>> report = rs.ridge("TOTEMP ~ GNP + POP", data, lam=1).report(response="employment")
        >>> report.tables[0].title
        'Coefficients for employment'
        """
        return report_of([(self, self._fit)], rows, alpha, response)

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
        (scored,) = scored_rows(
            self._at_hand,
            lam=self.lam,
            data=data,
            unseen=unseen,
            times=times,
            groups=groups,
            repeats=repeats,
            seed=seed,
            stratify=stratify,
            folds=folds,
            forward=forward,
        )
        return validation_of(self._at_hand, scored)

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

    def plot_partial(
        self, variable: str, by: str | Sequence[str] | None = None, **options: Any
    ) -> Any:
        """Draw the adjusted `means` along a variable, with their band.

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

    def __figures__(self) -> Any:
        """The protocol by which `ridgestats.plots` asks for what it draws."""
        from ridgestats.results.figures import Figures

        return Figures(self._fit)

    def __report__(self) -> Described:
        """The protocol by which tables and figures of several fits ask for more than `params`."""
        return described(self._fit)

    def _predicted(self, new: Any, unseen: str, which: str, mean_name: str) -> Any:
        """The predictions that `which` asks for. It calls those of `_mean` by the `mean_name`."""
        check_choice("which", which, (mean_name, "linear", "terms"))
        fit = self._at_hand
        rows = NewRows.of(fit, new, unseen=unseen)
        if which == "terms":
            return terms_of_rows(fit, rows)
        linear = rows.for_each_row(fit.solution.linear_predictor)
        values = linear if which == "linear" else self._mean(linear)
        return pd.Series(values, rows.index)

    def _mean(self, linear: Floats) -> Floats:
        """The predictions that these linear predictors stand for."""
        model = self._at_hand.path.model
        if isinstance(model, GlmModel):
            linear = possible(model.family_at(self._at_hand.solution), linear)
        return np.asarray(model.link.mean(linear))

    def _in_brief(self) -> str:
        formula = self._at_hand.spec.blueprint.formula
        if len(formula) > LONGEST_FORMULA:
            formula = formula[: LONGEST_FORMULA - 3] + "..."
        words = f"{formula!r}: lam = {self.lam:.4g}"
        return words if self._at_hand.factorise else f"{words}, edf = {self.edf:.4g}"
