"""The result of `validate`."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ridgestats.arrays import Floats, divided
from ridgestats.core.factorise.factorised import FactorisedData
from ridgestats.core.inference.collinearity import repeated_rows, response_repeats
from ridgestats.errors import RidgeError
from ridgestats.notes import LAM, Alarm, Caveat, Note, announce
from ridgestats.report.model import Grid
from ridgestats.report.summary import Printable, Summary
from ridgestats.report.tables import significant
from ridgestats.state.fit import FitState, HeldOut

_NAMES = {
    "rmse": "RMSE",
    "mae": "MAE",
    "rsquared": "R-squared",
    "deviance": "Mean deviance",
    "log_loss": "Log loss",
    "brier": "Brier score",
    "accuracy": "Accuracy",
    "concordance": "Concordance",
    "auc": "AUC",
    "calibration_slope": "Calibration slope",
}
_CHOSEN = Note(f"Each split learnt its columns and {LAM} afresh.")
_GIVEN = Note(
    f"Each split learnt its columns afresh, at the given {LAM}. If that was chosen from these "
    "rows, the scores flatter the fit."
)
_UNGROUPED = Caveat(
    "Rows were held out at random, though the fit takes them as grouped or in order, so the scores "
    "may flatter it.",
    "Give fit.validate() groups= or a splitter.",
)
_LEAKY = Alarm(
    "Some rows are copies or replicates of others, and were held out apart from them, so the "
    "scores flatter the fit.",
    "Keep each set together with fit.validate(groups=...).",
)
_RELEARNT = Alarm(
    "The response is learnt from the rows, so each split predicted one of its own, but is scored "
    "on the whole fit's. The scores can be too low.",
    "Write the response with fixed numbers.",
)


def held_out_of(fit: FitState, lam: Any, **folds: Any) -> HeldOut:
    """The splits keep `lam` if it was given and not chosen."""
    if fit.held_out is None or fit.index is None:
        raise RidgeError(
            "validate() refits the model, so it needs a fit that was made here from data in "
            "memory, and not a stored one or one from chunks. Fit again, on a sample if need be."
        )
    return fit.held_out(lam if fit.choice.rule == "fixed" else None, **folds)


class Validation(Printable):
    """Held-out predictions, and how good they are. Printing it gives the scores."""

    def __init__(self, fit: FitState, held_out: HeldOut) -> None:
        block, self._index = fit.held("validate()")
        self._at, self._label = held_out.positions, held_out.label
        self._block = replace(block.of_columns(np.arange(0)), offset=None)
        self._outcome, self._blueprint = fit.spec.outcome, replace(fit.spec.blueprint, functions={})
        self._columns, rows = self._outcome.columns(self._blueprint), self._block.take(self._at)
        linear = held_out.predictors[
            :, slice(None) if self._columns else self._blueprint.response_at or 0
        ]
        scored = self._outcome.scored(fit.path, fit.solution, rows, linear)
        self._predicted, self._scores = scored
        kind, self._notes = fit.spec.covariance, [_GIVEN if fit.choice.rule == "fixed" else _CHOSEN]
        is_grouped = set(block.groups) - {"strata"} or (kind and not kind.assumes_independence)
        if held_out.dealt and is_grouped:
            self._notes.append(_UNGROUPED)
        data = fit.data
        if held_out.dealt and isinstance(data, FactorisedData):
            self._notes += [_LEAKY] * (any(repeated_rows(data)) or response_repeats(data))
        self._notes += [_RELEARNT] * (not held_out.same_response)
        self._notes += self._outcome.score_cautions(rows, scored, held_out.splits)
        announce(self._notes)

    @property
    def predictions(self) -> pd.Series | Any:
        """For each row used: the mean over its repeats, or NaN if it was never held out.

        With classes it is a frame of their probabilities.
        """
        if self._columns:
            averages = np.column_stack(list(map(self._averaged, self._predicted.T)))
            return pd.DataFrame(averages, self._index.copy(), self._columns)
        return pd.Series(self._averaged(self._predicted), self._index.copy())

    @property
    def scores(self) -> pd.Series:
        """Over every held-out prediction, with the fit's weights.

        They are `rmse`, `mae` and `rsquared`, with the mean `deviance` in a GLM. A binary outcome
        has `log_loss`, `brier`, `auc` and `calibration_slope`; classes have `log_loss`, `brier` and
        `accuracy`; and survival has `concordance` and `calibration_slope`.
        """
        return pd.Series(self._scores)

    def plot(self, ax: Any = None) -> Any:
        """Observed against predicted values, a calibration curve, or survival by predicted risk.

        Parameters
        ----------
        ax

        Returns
        -------
        Axes
            Those that it drew on.
        """
        predicted = self.predictions.to_numpy()
        held = np.unique(self._at)
        return self._outcome.draw(self._block.take(held), predicted[held], self._blueprint, ax)

    def _averaged(self, predicted: Floats) -> Floats:
        sums, counts = (
            np.bincount(self._at, values, len(self._index)).astype(float)
            for values in (predicted, np.ones(len(self._at)))
        )
        return divided(sums, counts, np.nan)

    def summary(self) -> Summary:
        """The scores as a table.

        Returns
        -------
        Summary
            It prints, and has `as_text`, `as_html`, `as_latex` and `as_markdown`.
        """
        rows = [[_NAMES[name], significant(value)] for name, value in self._scores.items()]
        rows.append(["Rows held out", f"{len(np.unique(self._at)):,}"])
        return Summary("Validation", grids=[Grid(["", self._label], rows)], notes=self._notes)


class Validations(dict[str, Validation]):
    """Those of several responses, which print side by side."""

    def __repr__(self) -> str:
        summaries = [validation.summary() for validation in self.values()]
        lines = zip(*(summary.grids[0].rows for summary in summaries), strict=True)
        rows = [[cells[0][0], *(value for _, value in cells)] for cells in lines]
        grid = Grid([summaries[0].grids[0].header[1], *self], rows)
        return repr(replace(summaries[0], grids=[grid]))
