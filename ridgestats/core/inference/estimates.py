"""Estimates with their errors, and the tests and intervals that follow."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from ridgestats.arrays import Floats, divided
from ridgestats.errors import check_alpha


@dataclass(frozen=True, eq=False)
class Estimates:
    """Tests of `values == null` use t with `df` degrees of freedom, or z if that is infinite."""

    values: Floats
    se: Floats
    df: Floats | float
    null: Floats | float = 0.0

    @property
    def statistics(self) -> Floats:
        """NaN in an exact fit, where round-off over an error of 0 would pass for significance."""
        return divided(self.values - self.null, self.se, np.nan)

    @property
    def pvalues(self) -> Floats:
        return np.asarray(2 * special.stdtr(self.df, -np.abs(self.statistics)))

    def of_class(self, at: int) -> "Estimates":
        return Estimates(self.values[:, at], self.se[:, at], self.df)

    def interval(self, alpha: float) -> Floats:
        # Under one df there is no error to multiply, and SciPy 1.12 would end the process.
        reach = -special.stdtrit(np.maximum(self.df, 1), check_alpha(alpha) / 2) * self.se
        return np.column_stack([self.values - reach, self.values + reach])

    def table(self, alpha: float) -> Floats:
        return np.column_stack(
            [self.values, self.se, self.statistics, self.pvalues, self.interval(alpha)]
        )

    @property
    def letter(self) -> str:
        return "z" if np.all(self.df == np.inf) else "t"
