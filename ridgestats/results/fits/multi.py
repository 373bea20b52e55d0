"""The results of `ridge()` for several responses.

A part is a list of the fits that share one design. There is only one, unless the responses' own
gaps or penalties give them several.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ridgestats.arrays import Floats
from ridgestats.core.factorise.solution import linear_predictors
from ridgestats.core.inference.statements import Estimates
from ridgestats.errors import RidgeError, blamed_on, counted, shown, suggestion
from ridgestats.progress import working
from ridgestats.report.document import Document
from ridgestats.report.summary import Summary, reported, with_notes
from ridgestats.results import notes, summaries
from ridgestats.results.fits.base import Stored
from ridgestats.results.fits.ridge import RidgeResults
from ridgestats.results.frames import lams_by_response
from ridgestats.results.paper.report import report_of
from ridgestats.results.predicting.held_out import scored_rows
from ridgestats.results.predicting.new_rows import NewRows
from ridgestats.results.predicting.validation import Validations, validations_of
from ridgestats.results.tuning import at_other_lam
from ridgestats.state.fit import FitState, MultiState


class UnknownResponseError(RidgeError, KeyError):
    """The refusal of a name that is no response's. It is a `KeyError` too, as a mapping's is."""

    def __str__(self) -> str:
        # A KeyError would put its message in quotes.
        return str(self.args[0])


class MultiResults(Stored, Mapping[str, RidgeResults]):
    """Ridge fits of several responses, each with its own `lam`.

    It maps each response's name to its `RidgeResults`, which has all that is not here.

    Examples
    --------
    >>> import ridgestats as rs
    >>> from statsmodels.datasets import longley
    >>> data = longley.load_pandas().data
    >>> fit = rs.ridge("cbind(TOTEMP, UNEMP) ~ GNP + POP + YEAR", data, lam=0)
    >>> list(fit), fit.params.shape, fit["UNEMP"].edf
    (['TOTEMP', 'UNEMP'], (4, 2), 4.0)
    """

    _fit: MultiState
    # A fit is only ever equal to itself.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __init__(self, fit: MultiState) -> None:
        super().__init__(fit)
        self._results = dict(zip(fit.names, map(RidgeResults, fit.fits), strict=True))

    def __getitem__(self, name: str) -> RidgeResults:
        if not isinstance(name, str) or name not in self._results:
            advice = suggestion(name, self._results)
            raise UnknownResponseError(f"There is no response {shown(name)}. {advice}")
        return self._results[name]

    def __getattr__(self, name: str) -> Any:
        advice = ""
        if not name.startswith("_") and hasattr(RidgeResults, name):
            first = next(iter(self))
            advice = f" Pick one response, as in fit[{first!r}].{name}."
        raise AttributeError(f"A fit of several responses has no {name!r}.{advice}")

    def __iter__(self) -> Iterator[str]:
        return iter(self._results)

    def __len__(self) -> int:
        return len(self._results)

    @property
    def lam(self) -> pd.Series:
        """Each response's penalty."""
        return self._by_response("lam")

    @property
    def edf(self) -> pd.Series:
        """Each response's effective degrees of freedom."""
        return self._by_response("edf")

    @property
    def nobs(self) -> int | pd.Series:
        """The number of rows used; or each response's, if `missing="each"` made those differ."""
        counts = self._by_response("nobs")
        return int(counts.iloc[0]) if counts.nunique() == 1 else counts

    @property
    def penalties(self) -> pd.DataFrame:
        """The `lam` of each term, with a column for each response."""
        lams = [summaries.penalty_lams(fit) for fit in self._fit.fits]
        return pd.DataFrame(dict(zip(self, lams, strict=True)))

    @property
    def params(self) -> pd.DataFrame:
        """The coefficients, with a column for each response."""
        return self._by_column([fit.params for fit in self._fit.fits])

    @property
    def debiased(self) -> pd.DataFrame:
        """The coefficients that the errors belong to, with a column for each response."""
        return self._by_column([each.debiased for each in self._estimates()])

    @property
    def bse(self) -> pd.DataFrame:
        """The standard errors, with a column for each response."""
        return self._by_column([each.se for each in self._estimates()])

    @property
    def fittedvalues(self) -> pd.DataFrame:
        """The fitted mean of each row used."""
        self._fit.fits[0].rows_and_index(
            "fittedvalues"
        )  # It refuses a fit without its rows, by this name.
        return self.predict()

    @property
    def resid(self) -> pd.DataFrame:
        """The responses less `fittedvalues`."""
        frames = [results.resid.to_frame(name) for name, results in self.items()]
        return self._in_data_order(self._side_by_side(frames))

    def design(self, new: Any = None) -> pd.DataFrame:
        """The model's columns, which the responses share.

        Parameters
        ----------
        new

        Returns
        -------
        DataFrame
            A column for each coefficient, before any scaling.
        """
        if not self._fit.shares_rows:
            raise RidgeError("These responses have their own rows. Use fit[name].design().")
        first = next(iter(self.values()))
        return first.design(new)

    def predict(self, new: Any = None, unseen: str = "raise") -> pd.DataFrame:
        """Predict each row.

        Parameters
        ----------
        new, unseen

        Returns
        -------
        DataFrame
            A column for each response, under the index of `new`.
        """
        frames = []
        for part in self._fit.parts:
            with blamed_on(self._fit.names_to_blame(part)):
                frames.append(_predicted(part, new, unseen))
        predictions = self._side_by_side(frames)
        return self._in_data_order(predictions) if new is None else predictions

    def with_lam(self, lam: Any) -> "MultiResults":
        """New fits at other penalties, or by another rule.

        Parameters
        ----------
        lam : mapping of response to float, or all that `RidgeResults.with_lam` takes
            One for each response, or one for them all.

        Returns
        -------
        MultiResults
            This fit does not change.
        """
        terms = self._fit.fits[0].spec.blueprint.terms
        lams = lams_by_response(lam, list(self), terms)
        if lams:
            fits = self._fit.with_lams(lams)
        else:
            fits = MultiState(at_other_lam(self._fit.fits, lam), self._fit.labels)
        return MultiResults(notes.announced(fits))

    def validate(
        self,
        folds: Any = 10,
        groups: Any = None,
        repeats: int = 1,
        seed: int = 0,
        *,
        forward: bool | None = None,
        data: Any = None,
        unseen: str = "raise",
    ) -> Validations:
        """Each response's validation, from one refit for each split.

        Parameters
        ----------
        folds, groups, repeats, seed, forward, data (cohort), unseen

        Returns
        -------
        Validations
            A dict of `Validation`, by response. It prints as a table, and its `scores` has a row
            for each.
        """
        scored = scored_rows(
            self._fit,
            lam=self.lam,
            data=data,
            unseen=unseen,
            forward=forward,
            folds=folds,
            groups=groups,
            repeats=repeats,
            seed=seed,
        )
        return validations_of(self._fit.fits, scored)

    def tidy(self, alpha: float = 0.05) -> pd.DataFrame:
        """The coefficients, with broom's column names.

        Parameters
        ----------
        alpha

        Returns
        -------
        DataFrame
            `response`, and as for one response `term`,
            `estimate`, `debiased`, `std_error`, `statistic`, `p_value`, `conf_low` and `conf_high`.
        """
        tables = {name: results.tidy(alpha) for name, results in self.items()}
        # A table leaves out `debiased` where that is its `estimate`, which must not become a gap.
        if any("debiased" in table for table in tables.values()):
            for name, table in tables.items():
                if "debiased" not in table:
                    table.insert(2, "debiased", self[name].debiased.to_numpy())
        stacked = pd.concat(tables, names=["response"])
        stacked = stacked.reset_index("response").reset_index(drop=True)
        return with_notes(stacked, notes.pooled(self._fit, notes.of_coefficients))

    def glance(self) -> pd.DataFrame:
        """The statistics of each response's fit, as a row.

        Returns
        -------
        DataFrame
            By `response`, the columns of `RidgeResults.glance`.
        """
        _ = self._fit.with_residuals  # The responses then share one pass over the rows.
        rows = pd.concat([results.glance() for results in self.values()])
        rows = rows.set_axis(pd.Index(list(self), name="response"))
        return reported(rows, "Statistics of Fit")

    def summary(self, *, max_rows: int | None = 100) -> Summary:
        """The fits side by side.

        Parameters
        ----------
        max_rows : int or None
            Beyond this many responses or coefficients, only some are shown.

        Returns
        -------
        Summary
        """
        return summaries.multi_summary(self._fit, self, max_rows)

    def report(
        self, rows: Sequence[str] | Mapping[str, str] | None = None, *, alpha: float = 0.05
    ) -> Document:
        """What a paper needs of each of up to ten responses, as `RidgeResults.report` gives it.

        Parameters
        ----------
        rows (report), alpha

        Returns
        -------
        Document
            It shows in a notebook, and its `save` writes Word, LaTeX, HTML or Markdown.
        """
        sections = list(zip(self.values(), self._fit.fits, strict=True))
        return report_of(sections, rows, alpha, response=None)

    def _in_brief(self) -> str:
        formula = self._fit.fits[0].spec.blueprint.formula
        if not self._fit.shares_rows:
            # The first fit's left side is then not that of them all.
            formula = "~" + formula.partition("~")[2]
        return f"{shown(formula)}: {counted(len(self), 'response')}"

    def _by_response(self, statistic: str) -> pd.Series:
        """Each response's value of the named statistic."""
        values = {name: getattr(results, statistic) for name, results in self.items()}
        return pd.Series(values, name=statistic)

    def _estimates(self) -> list[Estimates]:
        with working("finding errors", self._fit.fits[0].data.cells * len(self)):
            return [fit.estimates for fit in self._fit.fits]

    def _by_column(self, columns: list[Floats]) -> pd.DataFrame:
        """A frame of coefficients by responses, from a vector for each response."""
        column_of = dict(zip(self._fit.fits, columns, strict=True))
        frames = []
        for part in self._fit.parts:
            values = np.array([column_of[fit] for fit in part]).T
            frames.append(pd.DataFrame(values, part[0].names.copy(), _response_names(part)))
        return self._side_by_side(frames)

    def _in_data_order(self, rows: pd.DataFrame) -> pd.DataFrame:
        """The rows in the order that the data had, which lining up unlike parts can lose."""
        labels = self._fit.labels
        if labels is None or not rows.index.is_unique:
            return rows
        positions = labels.get_indexer(rows.index)
        return rows.iloc[np.argsort(positions)]

    def _side_by_side(self, frames: list[pd.DataFrame]) -> pd.DataFrame:
        """The parts' frames as one, with a column for each response and NaN where it has no row."""
        indexes = [frame.index for frame in frames]
        rows_differ = not all(index.equals(indexes[0]) for index in indexes)
        if rows_differ and not all(index.is_unique for index in indexes):
            raise RidgeError(
                "These responses have their own rows, whose labels repeat, so they cannot be lined "
                "up. Use fit.predict(data), or one response."
            )
        keeps_sorted = rows_differ and all(index.is_monotonic_increasing for index in indexes)
        joined = pd.concat(frames, axis=1, sort=keeps_sorted)
        return joined[list(self)]


def _response_names(part: list[FitState]) -> list[str]:
    return MultiState(part).names


def _predicted(part: list[FitState], new: Any, unseen: str) -> pd.DataFrame:
    """The predictions of the responses that share a design, from one reading of the rows."""
    rows = NewRows.of(part[0], new, unseen=unseen)
    solutions = [fit.solution for fit in part]
    values = rows.for_each_row(lambda block: linear_predictors(solutions, block), len(part))
    return pd.DataFrame(values, rows.index, _response_names(part))
