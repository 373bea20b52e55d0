"""Predicted survival curves, with labels."""

from typing import Any

import numpy as np
import pandas as pd

from ridgestats.arrays import Floats
from ridgestats.core.cox.curves import Baseline
from ridgestats.core.rows.blocks import Block
from ridgestats.design import limits
from ridgestats.errors import RidgeError, shown, warn
from ridgestats.results.new_rows import NewRows
from ridgestats.state import FitState


def survival_frame(fit: FitState, new: Any, times: Any, unseen: str) -> pd.DataFrame:
    rows = NewRows.of(fit, new, unseen=unseen, strata=True)
    baseline = Baseline.of(fit.solution)
    strata = np.zeros(0 if rows.block is None else len(rows.block), dtype=int)
    strata = strata if rows.block is None else rows.block.groups.get("strata", strata)
    at = baseline.steps_of(strata) if times is None else _read_times(times)
    remedy = "Give fewer rows, or some times=."
    limits.check(len(rows.index) * len(at), limits.CELLS, "cells", "survival()", remedy)

    def curves(block: Block) -> Floats:
        found = baseline.survival(fit.solution.linear_predictor(block), strata, at)
        if times is not None and np.isnan(found).any():
            warn(
                "Some times are beyond the follow-up of a row's stratum, so survival is NaN there."
            )
        return found

    return pd.DataFrame(rows.spread(curves, len(at)).T, pd.Index(at, name="time"), rows.index)


def _read_times(times: Any) -> Floats:
    values = np.atleast_1d(times)
    if values.ndim > 1 or values.dtype.kind not in "iuf" or not np.all(values >= 0):
        raise RidgeError(f"times must be numbers that are not negative; got {shown(times)}.")
    return values.astype(float)
