"""Statistics that take one pass over a fit's residuals."""

import numpy as np

from ridgestats.arrays import Floats, divided
from ridgestats.core.factorise.solution import Solution
from ridgestats.core.rows.blocks import Block, Rows, added


def mean_antilog(rows: Rows, solution: Solution, per_unit: float) -> float:
    """Duan's smearing factor: the weighted mean of exp(`per_unit` * residual)."""

    def summarise(block: Block) -> tuple[Floats, ...]:
        with np.errstate(over="ignore"):
            antilogs = np.exp(per_unit * (block.y - solution.linear_predictor(block)))
        return block.row_weights @ antilogs, block.row_weights.sum()

    total, weight = rows.reduce(summarise, added)
    return float(total / weight)


def durbin_watson(rows: Rows, solution: Solution) -> float:
    """Of the weighted residuals. A row's copies are neighbours, and differ by nothing."""

    def summarise(block: Block) -> Floats:
        """The first and last residuals, and the sums of squares of the steps and of all."""
        resid = (block.y - solution.linear_predictor(block)) * np.sqrt(block.one_copy().row_weights)
        return np.array([*resid[[0, -1]], np.sum(np.diff(resid) ** 2), block.row_counts @ resid**2])

    def merge(left: Floats, right: Floats) -> Floats:
        steps = left[2] + (right[0] - left[1]) ** 2 + right[2]
        return np.array([left[0], right[1], steps, left[3] + right[3]])

    _, _, steps, squares = rows.reduce(summarise, merge)
    return float(divided(steps, squares, np.nan))
