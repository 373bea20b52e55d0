"""Estimates with their errors: the tests and intervals that follow, and `t_test`'s result."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from ridgestats.arrays import Floats, Ints, divided
from ridgestats.errors import check_alpha
from ridgestats.report.summary import Grid, Printable, Summary
from ridgestats.report.tables import coefficient_grid


@dataclass(frozen=True, eq=False)
class Estimates:
    """Tests of `values == null` use t with `df` degrees of freedom, or z if that is infinite."""

    values: Floats
    se: Floats
    df: float
    null: Floats | float = 0.0

    @property
    def statistics(self) -> Floats:
        """NaN in an exact fit, where round-off over an error of 0 would pass for significance."""
        return divided(self.values - self.null, self.se, np.nan)

    @property
    def pvalues(self) -> Floats:
        return np.asarray(2 * special.stdtr(self.df, -np.abs(self.statistics)))

    def interval(self, alpha: float) -> Floats:
        # Under one df there is no error to multiply, and SciPy 1.12 would end the process.
        reach = -special.stdtrit(max(self.df, 1), check_alpha(alpha) / 2) * self.se
        return np.column_stack([self.values - reach, self.values + reach])

    def table(self, alpha: float) -> Floats:
        return np.column_stack(
            [self.values, self.se, self.statistics, self.pvalues, self.interval(alpha)]
        )

    def grid(self, names: list[str], alpha: float, rows: slice | Ints = slice(None)) -> Grid:
        return coefficient_grid(names, self.table(alpha)[rows], self.letter, alpha)

    @property
    def letter(self) -> str:
        return "z" if self.df == np.inf else "t"


class Contrasts(Printable):
    """The result of `t_test`, with statsmodels' names. Arrays have one entry per hypothesis."""

    def __init__(self, estimates: Estimates) -> None:
        self._estimates = estimates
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
        return Summary("Test for Constraints", grids=[self._estimates.grid(self._names, alpha)])
