"""The result of `validate`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from ridgestats.arrays import Floats, Ints, divided
from ridgestats.core.inference import held_out_scores
from ridgestats.errors import RidgeError
from ridgestats.report.model import Grid
from ridgestats.report.summary import Printable, Summary
from ridgestats.report.tables import significant
from ridgestats.state import FitState

_NAMES = {
    "rmse": "RMSE",
    "mae": "MAE",
    "rsquared": "R-squared",
    "deviance": "Mean deviance",
    "log_loss": "Log loss",
    "brier": "Brier score",
    "auc": "AUC",
    "calibration_slope": "Calibration slope",
}
MOST_BINS, ROWS_PER_BIN = 10, 15


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Each held-out row's position, and its linear predictor for each response.

    A row may be there several times, or not at all. `dealt` is whether single rows were at random.
    """

    positions: Ints
    predictors: Floats
    label: str
    dealt: bool


def held_out_of(fit: FitState, **folds: Any) -> HeldOut:
    if fit.validator is None or fit.index is None:
        raise RidgeError(
            "validate() refits the model, so it needs a fit that was made here from data in "
            "memory, and not a stored one or one from chunks. Fit again, on a sample if need be."
        )
    found: HeldOut = fit.validator.held_out(
        fit.lam if fit.choice.rule == "fixed" else None, **folds
    )
    return found


class Validation(Printable):
    """Held-out predictions, and how good they are. Printing it gives the scores."""

    def __init__(self, fit: FitState, held_out: HeldOut) -> None:
        block, self._index = fit.held("validate()")
        self._at, self._label = held_out.positions, held_out.label
        self._name = fit.spec.blueprint.response_name
        self._is_binary = fit.spec.event is not None
        linear = held_out.predictors[:, fit.spec.blueprint.own or 0]
        self._predicted = np.asarray(fit.path.link.mean(linear))
        self._y, self._weights = block.y, block.row_weights
        self._counts = block.row_counts
        y, weights = block.y[self._at], block.row_weights[self._at]
        if self._is_binary:
            # A proportion of trials is so much of each outcome.
            shares = np.append(weights * y, weights * (1 - y))
            odds = (
                linear
                if fit.path.link.name == "logit"
                else special.logit(self._predicted.clip(1e-15, 1 - 1e-15))
            )
            parts = np.repeat([1.0, 0.0], len(y)), np.tile(odds, 2), shares
            self._scores = held_out_scores.binary_scores(*(part[shares > 0] for part in parts))
        else:
            self._scores = held_out_scores.numeric_scores(y, self._predicted, weights)
        if not self._is_binary and not fit.path.SQUARED_ERROR:
            deviances = fit.path.family_at(fit.solution).deviance(y, linear)
            self._scores["deviance"] = float(np.average(deviances, weights=weights))
        kind, self._notes = fit.spec.covariance, ["Each split learnt its columns and lam afresh."]
        if held_out.dealt and (block.groups or (kind and not kind.assumes_independence)):
            self._notes.append(
                "Rows were held out at random, though the fit takes them as grouped or in order, "
                "so the scores may flatter it. Give fit.validate() groups= or a splitter."
            )

    @property
    def predictions(self) -> pd.Series:
        """For each row used: the mean over its repeats, or NaN if it was never held out."""
        sums, counts = (
            np.bincount(self._at, values, len(self._index)).astype(float)
            for values in (self._predicted, np.ones(len(self._at)))
        )
        return pd.Series(divided(sums, counts, np.nan), self._index.copy())

    @property
    def scores(self) -> pd.Series:
        """Over every held-out prediction, with the fit's weights.

        They are `rmse`, `mae` and `rsquared`, with the mean `deviance` in a GLM; or for a binary
        outcome `log_loss`, `brier`, `auc` and `calibration_slope`.
        """
        return pd.Series(self._scores)

    def plot(self, ax: Any = None) -> Any:
        """Observed against predicted values, or for a binary outcome the calibration curve."""
        from ridgestats.plots.validation import plot_calibration, plot_observed

        predicted = self.predictions.to_numpy()
        held = ~np.isnan(predicted)
        y, predicted = self._y[held], predicted[held]
        if not self._is_binary:
            return plot_observed(y, predicted, self._name, ax)
        weights = self._weights[held] * self._counts[held].sum() / self._weights[held].sum()
        count = int(np.clip(weights.sum() // ROWS_PER_BIN, 2, MOST_BINS))
        bins = held_out_scores.calibration_bins(y, predicted, weights, count)
        return plot_calibration(y, predicted, bins, ax)

    def summary(self) -> Summary:
        """The scores as a table."""
        rows = [[_NAMES[name], significant(value)] for name, value in self._scores.items()]
        rows.append(["Rows held out", f"{len(np.unique(self._at)):,}"])
        return Summary("Validation", grids=[Grid(["", self._label], rows)], notes=self._notes)
