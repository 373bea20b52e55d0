"""The result of `t_test`."""

import pandas as pd

from ridgestats.arrays import Floats
from ridgestats.core.inference.estimates import Estimates
from ridgestats.report.summary import Printable, Summary
from ridgestats.report.tables import coefficient_grid


class Contrasts(Printable):
    """The result of `t_test`, with statsmodels' names. Arrays have one entry per hypothesis."""

    def __init__(self, estimates: Estimates, notes: list[str]) -> None:
        self._estimates, self._notes = estimates, notes
        self._names = [f"c{at}" for at in range(len(estimates.values))]

    @property
    def effect(self) -> Floats:
        """The left side of each hypothesis, estimated."""
        return self._estimates.values.copy()

    @property
    def sd(self) -> Floats:
        """Its standard error."""
        return self._estimates.se.copy()

    @property
    def tvalue(self) -> Floats:
        """The test statistic."""
        return self._estimates.statistics

    @property
    def pvalue(self) -> Floats:
        """The two-sided p-value."""
        return self._estimates.pvalues

    def conf_int(self, alpha: float = 0.05) -> Floats:
        """The interval for each `effect`, (k, 2)."""
        return self._estimates.interval(alpha)

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """All of the above as a frame."""
        letter = self._estimates.letter
        columns = ["coef", "std err", letter, f"P>|{letter}|", "Conf. Int. Low", "Conf. Int. Upp."]
        return pd.DataFrame(self._estimates.table(alpha), self._names, columns)

    def summary(self, alpha: float = 0.05) -> Summary:
        """All of the above as a table."""
        found = self._estimates
        grid = coefficient_grid(self._names, found.table(alpha), found.letter, alpha)
        return Summary("Test for Constraints", grids=[grid], notes=self._notes)
