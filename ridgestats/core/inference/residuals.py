"""Statistics that take one pass over a fit's residuals."""

import numpy as np

from ridgestats.arrays import Floats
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
