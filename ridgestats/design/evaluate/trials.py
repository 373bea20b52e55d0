"""A response of the form cbind(successes, failures)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ridgestats.arrays import WHOLE_COUNT, Floats
from ridgestats.design.data.dtypes import settled
from ridgestats.design.evaluate.expression import Expression, Functions
from ridgestats.errors import RidgeError, counted, listing


@dataclass(frozen=True, eq=False)
class Trials:
    """Gives each row's number of trials, which is NaN if it lacks an input."""

    response: Expression
    functions: Functions
    whole: bool

    def __call__(self, columns: dict[str, Any], index: pd.Index) -> Floats:
        inputs = {name: settled(columns[name]) for name in self.response.variables}
        values = np.asarray(self.response.evaluate(inputs, self.functions), dtype=float)
        if values.shape[1:] != (2,):
            raise RidgeError(
                f"{self.response.label} must have two columns, the successes and the failures."
            )
        bad = values < 0
        if self.whole:
            with np.errstate(invalid="ignore"):
                bad |= np.abs(values - np.round(values)) > WHOLE_COUNT * np.abs(values)
        if (rows := index[bad.any(axis=1)]).size:
            raise RidgeError(
                f"The response {self.response.label} must be {'whole ' * self.whole}counts that "
                f"are not negative, and is not in {counted(len(rows), 'row')} "
                f"({listing(rows, 3)}). Its second column is the failures, and not the trials."
            )
        return np.asarray((np.round(values) if self.whole else values).sum(axis=1))
