"""Survival curves from a Cox model's baseline hazard, and from the rows alone."""

from dataclasses import dataclass

import numpy as np

from ridgestats.arrays import Floats, Ints, Mask
from ridgestats.core.cox.risk_sets import TIED
from ridgestats.core.factorise.solution import Solution
from ridgestats.core.rows.blocks import Block, slices

SLAB_CELLS = 200_000


@dataclass(frozen=True, eq=False)
class Baseline:
    """The stratum, time and log of each step of the hazard; and each stratum's last time."""

    strata: Ints
    times: Floats
    log_steps: Floats
    ends: dict[int, float]

    @classmethod
    def of(cls, solution: Solution) -> "Baseline":
        hazards, follow_up = solution.statistics.hazards, solution.statistics.follow_up
        assert hazards and follow_up
        strata, times, log_steps = hazards
        ends = zip(follow_up[0].tolist(), follow_up[1].tolist(), strict=True)
        return cls(strata[::-1], times[::-1], log_steps[::-1], dict(ends))

    def steps_of(self, strata: Ints) -> Floats:
        """The times at which a curve of these strata starts, falls or ends."""
        ends = [self.ends.get(stratum, 0.0) for stratum in np.unique(strata).tolist()]
        return np.unique(np.concatenate([[0], self.times[np.isin(self.strata, strata)], ends]))

    def survival(self, eta: Floats, strata: Ints, times: Floats) -> Floats:
        """(rows, times), with NaN beyond a stratum's follow-up, and where eta is."""
        curves = np.empty((len(eta), len(times)))
        for stratum in np.unique(strata).tolist():
            steps, rows = self.strata == stratum, np.flatnonzero(strata == stratum)
            logs = np.logaddexp.accumulate(np.append(-np.inf, self.log_steps[steps]))
            logs = logs[np.searchsorted(self.times[steps], times * (1 + TIED), "right")]
            logs[~self.follows(stratum, times)] = np.nan
            for some in slices(len(rows), max(SLAB_CELLS // max(len(times), 1), 1)):
                with np.errstate(over="ignore"):
                    curves[rows[some]] = np.exp(-np.exp(eta[rows[some], None] + logs))
        return curves

    def follows(self, stratum: int, times: Floats) -> Mask:
        return times <= self.ends.get(stratum, -1) * (1 + TIED)


def kaplan_meier(rows: Block, event: int) -> tuple[Floats, Floats]:
    """The times from 0 to the end of follow-up, and the weighted share that survives each."""
    times, at = np.unique(rows.y[:, 0], return_inverse=True)
    at_risk = np.cumsum(np.bincount(at, rows.row_weights)[::-1])[::-1]
    events = np.bincount(at, rows.row_weights * (rows.y[:, 1] == event))
    return np.append(0, times), np.append(1, np.cumprod(1 - events / at_risk))
