"""The members that several results classes have, but not all, apart from errors and tests.

A class lists those that it has. A function of a `fit` becomes a property by `statistic`, and a
function of `self` is a method or a property as it stands. Each docstring is the public one.
"""

from typing import Any

import numpy as np
import pandas as pd

from ridgestats.core.glm.model import family_at
from ridgestats.core.inference.diagnostics import raw_residuals
from ridgestats.core.tuning.path import HasSpectrum
from ridgestats.design.structure import logarithm_of
from ridgestats.errors import RidgeError, check_flag, warn
from ridgestats.report.summary import reported
from ridgestats.results import notes, tuning
from ridgestats.results.equation import Equation
from ridgestats.results.fits.base import Results
from ridgestats.results.margins import contributions_frame
from ridgestats.results.predicting.prediction import forecast_frame
from ridgestats.results.summaries import penalty_lams
from ridgestats.state.fit import FitState


def penalties(fit: FitState) -> pd.Series:
    """The `lam` of each penalised term, or of each group under `PerTerm`."""
    return pd.Series(penalty_lams(fit), dtype=float, name="lam")


def nonzero(fit: FitState) -> list[str]:
    """The penalised coefficients that are not 0."""
    is_selected = (fit.params != 0) & (fit.penalty.factors > 0)
    return list(fit.names[is_selected])


def resid(self: Results) -> pd.Series:
    """The response less `fittedvalues`."""
    fit = self._at_hand
    block, index = fit.rows_and_index("resid")
    if isinstance(fit.path, HasSpectrum):
        return pd.Series(raw_residuals(fit.path.data, block, fit.solution), index)
    return block.y - self.fittedvalues


def resid_response(self: Results) -> pd.Series:
    """The response less `fittedvalues`. For trials, the response is their proportion."""
    block, _ = self._at_hand.rows_and_index("resid_response")
    return block.y - self.fittedvalues


def resid_deviance(fit: FitState) -> pd.Series:
    """The signed root of each row's deviance; for trials, that of their proportion."""
    block, index = fit.rows_and_index("resid_deviance")
    family = family_at(fit.path, fit.solution)
    linear = fit.solution.linear_predictor(block)
    # A row of trials is one observation, but a counted row stands for several.
    observation = block if fit.spec.blueprint.has_trials else block.one_copy()
    weights = observation.row_weights
    return pd.Series(family.deviance_residuals(block.y, linear, weights), index)


def lam_table(self: Results) -> pd.DataFrame:
    """The choice of each named rule.

    Returns
    -------
    DataFrame
        By rule: `lam`, `edf`, `gcv` or `deviance`, `loo` if the model has it, and a `note`,
        which says why a rule has no answer.

    Examples
    --------
    >>> import ridgestats as rs
    >>> from statsmodels.datasets import longley
    >>> data = longley.load_pandas().data
    >>> fit = rs.ridge("TOTEMP ~ GNP + POP", data, lam=1)
    >>> list(fit.lam_table().columns)
    ['lam', 'edf', 'gcv', 'loo', 'note']
    """
    return tuning.lam_table(self._fit)


def lam_as(self: Results, package: str) -> float:
    """The penalty that gives this fit in another package; see `Equivalent`.

    Parameters
    ----------
    package

    Returns
    -------
    float
        The penalty as that package takes it.

    Examples
    --------
    >>> import ridgestats as rs
    >>> from statsmodels.datasets import longley
    >>> data = longley.load_pandas().data
    >>> fit = rs.ridge("TOTEMP ~ GNP + POP", data, lam=1)
    >>> fit.lam_as("lmridge")
    0.0625
    """
    return tuning.lam_as(self._fit, package)


def equation(self: Results) -> Equation:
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


def forecast(self: Results, new: Any, *, history: Any = None, alpha: float = 0.05) -> pd.DataFrame:
    """Predict the rows that follow a history, which supplies their lags.

    In a linear fit, a lag of the left side is fed from earlier forecasts.

    Parameters
    ----------
    new : table or int
        A row for each step, in order, or just their number. Any outcomes are not used.
    history : table, optional
        The rows before those. By default, the data of the fit. Rows at its foot with no
        outcome may be the new ones.
    alpha

    Returns
    -------
    DataFrame
        The `mean`; and from `rs.ridge`, the `lower` and `upper` ends for an observation.

    Examples
    --------
    >>> import ridgestats as rs
    >>> fit = rs.ridge("y ~ lag(y) - 1", {"y": [32, 16, 8, 4]}, lam=0)
    >>> fit.forecast(2)["mean"].round(6).tolist()
    [2.0, 1.0]
    """
    return forecast_frame(self._fit, new, history, alpha)


def contributions(self: Results, new: Any = None, alpha: float = 0.05) -> pd.DataFrame:
    """Each term's part of the predictions, summed over the rows.

    Parameters
    ----------
    new : table, optional
        Rows with no gaps. By default, those of the fit.
    alpha

    Returns
    -------
    DataFrame
        As from `tidy`, with a row for each term. A term that has a coefficient at its bound
        has no error.
    """
    return contributions_frame(self._fit, new, alpha)


def predict_linear(
    self: Results,
    new: Any = None,
    unseen: str = "raise",
    *,
    smear: bool = False,
    which: str = "mean",
) -> Any:
    """Predict each row.

    Parameters
    ----------
    new, unseen
    smear : bool
        For a model of `log(y)`, give the mean of y: the prediction's antilog, times the mean
        of the residuals' antilogs. It assumes that the noise is alike in every row.
    which (parts)

    Returns
    -------
    Series or DataFrame
        Under the index of `new`. It is a frame for "terms".

    Examples
    --------
    >>> import ridgestats as rs
    >>> fit = rs.ridge("y ~ x", {"x": [0, 0, 1, 1], "y": [1, 3, 5, 7]}, lam=0)
    >>> fit.predict({"x": [0.5, None]}).round(6).tolist()
    [4.0, nan]
    """
    check_flag("smear", smear)
    predictions = self._predicted(new, unseen, which, mean_name="mean")
    if not smear:
        return predictions
    if which != "mean":
        raise RidgeError(f"smear=True gives a mean, so it cannot go with which={which!r}.")
    return _smeared(self._fit, predictions, unseen)


def _smeared(fit: FitState, log_predictions: pd.Series, unseen: str) -> pd.Series:
    """The means of y from predictions of its log, by the smearing estimate of Duan (1983)."""
    if fit.spec.blueprint.random and unseen == "average":
        raise RidgeError(
            "smear=True allows for the noise alone, so it gives no mean for a new group."
        )
    log = logarithm_of(fit.spec.blueprint)
    if log is None:
        raise RidgeError(
            "smear=True needs one response that is a log, as in 'log(y) ~ x'; this fit's is "
            f"{fit.spec.blueprint.response}."
        )
    count = fit.stats.count
    if fit.df_resid < count / 2:
        warn(
            f"The fit spends {fit.edf:.3g} degrees of freedom on {count:,} rows, so its "
            "residuals understate the noise, and smeared means are too low."
        )
    return np.exp(log.per_unit * log_predictions) * fit.residuals.smearing - log.added


def tidy_estimates(self: Results) -> pd.DataFrame:
    """The coefficients, with broom's column names.

    Returns
    -------
    DataFrame
        `term` and `estimate`.
    """
    frame = self.params.rename_axis("term").reset_index(name="estimate")
    return reported(frame, "Coefficients", notes.caveats(self._fit))
