"""Estimates with their errors, and the tests and intervals that follow."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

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
    # The fit's own estimates, if the `values` are those of its reference fit.
    shrunk: Floats | None = None
    # The least and the most that any bounds allow.
    lowest: Floats | float = -np.inf
    highest: Floats | float = np.inf

    @classmethod
    def joined(cls, each: Sequence["Estimates"]) -> "Estimates":
        """The estimates end to end. A field that is a scalar must be the same in each."""
        fields = {}
        for name, first in vars(each[0]).items():
            parts = [getattr(one, name) for one in each]
            fields[name] = np.concatenate(parts) if np.ndim(first) else first
        return cls(**fields)

    @property
    def estimates(self) -> Floats:
        return self.values if self.shrunk is None else self.shrunk

    @property
    def debiased(self) -> Floats:
        """The values that the errors belong to. A reference fit has only those with an error."""
        if self.shrunk is None:
            return self.values
        return np.where(np.isnan(self.se), np.nan, self.values)

    @property
    def statistics(self) -> Floats:
        """NaN in an exact fit, where round-off over an error of 0 would pass for significance."""
        return divided(self.values - self.null, self.se, np.nan)

    @property
    def pvalues(self) -> Floats:
        return np.asarray(2 * special.stdtr(self.df, -np.abs(self.statistics)))

    def of_classes(self, some: list[int]) -> "Estimates":
        """A multinomial's, with the coefficients of each of these classes in turn."""
        shrunk = None if self.shrunk is None else self.shrunk.T[some].ravel()
        values, se = self.values.T[some].ravel(), self.se.T[some].ravel()
        df = np.asarray(self.df).T[some].ravel() if np.ndim(self.df) else self.df
        return replace(self, values=values, se=se, df=df, shrunk=shrunk)

    def transformed(self, factor: Floats | float, added: Floats | float = 0.0) -> "Estimates":
        """Of `factor` times each, plus what is `added`."""
        with np.errstate(invalid="ignore"):
            ends = self.lowest * factor + added, self.highest * factor + added
        return replace(
            self,
            values=self.values * factor + added,
            se=self.se * np.abs(factor),
            shrunk=None if self.shrunk is None else self.shrunk * factor + added,
            lowest=np.minimum(*ends),
            highest=np.maximum(*ends),
        )

    def interval(self, alpha: float) -> Floats:
        # Under one df there is no error to multiply, and SciPy 1.12 would end the process.
        reach = -special.stdtrit(np.fmax(self.df, 1), check_alpha(alpha) / 2) * self.se
        lower = np.maximum(self.values - reach, self.lowest)
        upper = np.minimum(self.values + reach, self.highest)
        # Where the data contradict a bound, no value agrees with both.
        return np.where(lower > upper, np.nan, [lower, upper]).T

    def columns_with_df(self, alpha: float) -> dict[str, Floats]:
        """The `columns`, and `df` if each estimate has its own."""
        columns = self.columns(alpha)
        if np.ndim(self.df) and not np.isnan(self.df).all():
            columns["df"] = np.asarray(self.df)
        return columns

    def columns(self, alpha: float) -> dict[str, Floats]:
        """What a table shows, under broom's names.

        A reference fit's has `debiased` if that differs, and leaves out what is all NaN.
        """
        lower, upper = self.interval(alpha).T
        stated = {
            "std_error": self.se,
            "statistic": self.statistics,
            "p_value": self.pvalues,
            "conf_low": lower,
            "conf_high": upper,
        }
        if self.shrunk is not None:
            if not np.array_equal(self.values, self.shrunk, equal_nan=True):
                stated = {"debiased": self.debiased} | stated
            stated = {name: own for name, own in stated.items() if not np.isnan(own).all()}
        return {"estimate": self.estimates} | stated

    @property
    def letter(self) -> str:
        return "z" if np.all(self.df == np.inf) else "t"
