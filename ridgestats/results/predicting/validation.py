"""The result of `validate`."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from ridgestats.arrays import Floats, divided
from ridgestats.core.cox.curves import kaplan_meier
from ridgestats.core.cox.discrimination import survival_scores
from ridgestats.core.factorise.factorised import FactorisedData
from ridgestats.core.glm.path import FamilyPath
from ridgestats.core.inference import held_out_scores
from ridgestats.core.inference.collinearity import repeated_rows, response_repeats
from ridgestats.core.link import LOG
from ridgestats.core.rows.blocks import Block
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
_POOLED = (
    "Holding out events lowers the rate that their split predicts, so with a weak signal or few "
    "events the AUC and the calibration slope are too low."
)
# The loss of AUC to pooling beyond which it misleads.
POOLING_LOSS = 0.05
MOST_BINS, ROWS_PER_BIN = 10, 15
# The held-out predictions, and their scores.
_Scored = tuple[Floats, dict[str, float]]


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
        self._name, self._block = fit.spec.blueprint.response_name, _without_columns(block)
        self._predicted, self._scores = self._scored(
            fit, self._block.take(self._at), held_out.predictors
        )
        kind, self._notes = fit.spec.covariance, [_GIVEN if fit.choice.rule == "fixed" else _CHOSEN]
        is_grouped = set(block.groups) - {"strata"} or (kind and not kind.assumes_independence)
        if held_out.dealt and is_grouped:
            self._notes.append(_UNGROUPED)
        self._notes += self._cautions(fit, held_out)
        announce(self._notes)

    def _cautions(self, fit: FitState, held_out: HeldOut) -> list[Alarm]:
        data = fit.data
        is_known = held_out.dealt and isinstance(data, FactorisedData)
        is_leaky = is_known and (
            any(repeated_rows(fit.factorised)) or response_repeats(fit.factorised)
        )
        return [_LEAKY] * is_leaky + [_RELEARNT] * (not held_out.same_response)

    def _scored(self, fit: FitState, rows: Block, predictors: Floats) -> _Scored:
        linear = predictors[:, fit.spec.blueprint.own or 0]
        predicted = np.asarray(fit.path.link.mean(linear))
        scores = held_out_scores.numeric_scores(rows.y, predicted, rows.row_weights)
        if isinstance(fit.path, FamilyPath):
            deviances = fit.path.family_at(fit.solution).deviance(rows.y, linear)
            scores["deviance"] = float(np.average(deviances, weights=rows.row_weights))
        return predicted, scores

    @property
    def predictions(self) -> pd.Series | Any:
        """For each row used: the mean over its repeats, or NaN if it was never held out.

        With classes it is a frame of their probabilities.
        """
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
        """Observed against predicted values, a calibration curve, or survival by predicted risk."""
        predicted = self.predictions.to_numpy()
        held = np.unique(self._at)
        return self._draw(self._block.take(held), predicted[held], ax)

    def _draw(self, rows: Block, predicted: Floats, ax: Any) -> Any:
        from ridgestats.plots.validation import plot_observed

        return plot_observed(rows.y, predicted, self._name, ax)

    def _averaged(self, predicted: Floats) -> Floats:
        sums, counts = (
            np.bincount(self._at, values, len(self._index)).astype(float)
            for values in (predicted, np.ones(len(self._at)))
        )
        return divided(sums, counts, np.nan)

    def summary(self) -> Summary:
        """The scores as a table."""
        rows = [[_NAMES[name], significant(value)] for name, value in self._scores.items()]
        rows.append(["Rows held out", f"{len(np.unique(self._at)):,}"])
        return Summary("Validation", grids=[Grid(["", self._label], rows)], notes=self._notes)


class Validations(dict[str, Validation]):
    """Those of several responses, which print side by side."""

    def __repr__(self) -> str:
        summaries = [own.summary() for own in self.values()]
        lines = zip(*(summary.grids[0].rows for summary in summaries), strict=True)
        rows = [[cells[0][0], *(value for _, value in cells)] for cells in lines]
        grid = Grid([summaries[0].grids[0].header[1], *self], rows)
        return repr(replace(summaries[0], grids=[grid]))


class _OfEvents(Validation):
    def _scored(self, fit: FitState, rows: Block, predictors: Floats) -> _Scored:
        odds, predicted = predictors[:, 0], np.asarray(fit.path.link.mean(predictors[:, 0]))
        if fit.path.link.name != "logit":
            odds = special.logit(predicted.clip(1e-15, 1 - 1e-15))
        # A proportion of trials is so much of each outcome.
        shares = np.append(rows.row_weights * rows.y, rows.row_weights * (1 - rows.y))
        parts = np.repeat([1.0, 0.0], len(rows)), np.tile(odds, 2), shares
        return predicted, held_out_scores.binary_scores(*(part[shares > 0] for part in parts))

    def _cautions(self, fit: FitState, held_out: HeldOut) -> list[Alarm]:
        rows, told = self._block.take(self._at), super()._cautions(fit, held_out)
        within = held_out_scores.area_within(
            rows.y, self._predicted, rows.row_weights, held_out.splits
        )
        # Splits of one row have no pairs, and then chance is the yardstick.
        if not self._scores["auc"] < np.nan_to_num(within, nan=0.5) - POOLING_LOSS:
            return told
        own = "" if np.isnan(within) else f" Among rows of the same split the AUC is {within:.2f}."
        return [*told, Alarm(_POOLED + own)]

    def _draw(self, rows: Block, predicted: Floats, ax: Any) -> Any:
        from ridgestats.plots.validation import plot_calibration

        return plot_calibration(rows.y, predicted, _bins(rows, rows.y, predicted), ax)


class _OfClasses(Validation):
    def _scored(self, fit: FitState, rows: Block, predictors: Floats) -> _Scored:
        self._classes = fit.spec.blueprint.classes
        scores = held_out_scores.class_scores(rows.y.astype(int), predictors, rows.row_weights)
        return special.softmax(predictors, axis=1), scores

    @property
    def predictions(self) -> pd.DataFrame:
        averages = np.column_stack([self._averaged(own) for own in self._predicted.T])
        return pd.DataFrame(averages, self._index.copy(), self._classes)

    def _draw(self, rows: Block, predicted: Floats, ax: Any) -> Any:
        from ridgestats.plots.validation import plot_class_calibration

        bins = [_bins(rows, (rows.y == at) * 1.0, own) for at, own in enumerate(predicted.T)]
        return plot_class_calibration(bins, self._classes, ax)


class _OfSurvival(Validation):
    def _scored(self, fit: FitState, rows: Block, predictors: Floats) -> _Scored:
        self._event = fit.spec.event
        if not np.any(rows.y[:, 1] == self._event):
            raise RidgeError("No held-out row has an event, so there is nothing to score.")
        return LOG.mean(predictors[:, 0]), survival_scores(rows, predictors[:, 0])

    def _draw(self, rows: Block, predicted: Floats, ax: Any) -> Any:
        from ridgestats.plots.survival import draw_curves

        thirds = np.searchsorted(np.quantile(predicted, [1 / 3, 2 / 3]), predicted)
        parts = (rows.take(np.flatnonzero(thirds == at)) for at in np.unique(thirds))
        curves = [kaplan_meier(part, self._event) for part in parts]
        names = [f"{('Low', 'Middle', 'High')[at]} held-out risk" for at in np.unique(thirds)]
        series = [pd.Series(survival, times) for times, survival in curves]
        return draw_curves(series, names, "Observed survival (Kaplan-Meier)", ax)


def validation_of(fit: FitState, held_out: HeldOut) -> Validation:
    plain = Validation if fit.spec.event is None else _OfEvents
    return {"multinomial": _OfClasses, "cox": _OfSurvival}.get(fit.spec.kind, plain)(fit, held_out)


def _without_columns(block: Block) -> Block:
    return replace(block.of_columns(np.arange(0)), offset=None)


def _bins(rows: Block, y: Floats, predicted: Floats) -> Floats:
    weights = rows.row_weights * rows.row_counts.sum() / rows.row_weights.sum()
    count = int(np.clip(weights.sum() // ROWS_PER_BIN, 2, MOST_BINS))
    return held_out_scores.calibration_bins(y, predicted, weights, count)
