"""Predicted survival curves, with labels."""

import numbers
from typing import Any

import numpy as np
import pandas as pd

from ridgestats.arrays import Floats
from ridgestats.core.cox.curves import Baseline
from ridgestats.design import limits
from ridgestats.errors import RidgeError, as_list, shown, warn
from ridgestats.results.predicting.new_rows import NewRows
from ridgestats.state.fit import FitState


def survival_frame(fit: FitState, new: Any, times: Any, unseen: str) -> pd.DataFrame:
    rows = NewRows.of(fit, new, unseen=unseen, strata=True)
    baseline = Baseline.of(fit.solution)
    eta = rows.spread(fit.solution.linear_predictor)
    strata = np.nan_to_num(rows.spread(lambda block: np.asarray(block.groups.get("strata", 0))))
    present = np.unique(strata[~np.isnan(eta)]).astype(int)
    at = baseline.steps_of(present) if times is None else _read_times(times)
    remedy = "Give fewer rows, or some times=."
    limits.check(len(eta) * len(at), limits.SURVIVAL_CELLS, "cells", "survival()", remedy)
    if times is not None and not all(baseline.follows(stratum, at).all() for stratum in present):
        warn("Some times are beyond the follow-up of a row's stratum, so survival is NaN there.")
    curves = baseline.survival(eta, strata.astype(int), at)
    return pd.DataFrame(curves.T, pd.Index(at, name="time"), rows.index, copy=False)


def _read_times(times: Any) -> Floats:
    values = as_list(times)
    if not all(isinstance(time, numbers.Real) and float(time) >= 0 for time in values):
        raise RidgeError(f"times must be numbers that are not negative; got {shown(times)}.")
    return np.array(values, dtype=float)
