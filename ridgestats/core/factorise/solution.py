"""A model's coefficients at one `lam`."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from ridgestats.arrays import Floats
from ridgestats.core.factorise.coefficient_map import CoefficientMap
from ridgestats.core.factorise.factorised import FactorisedDesign
from ridgestats.core.rows.blocks import Block, slice_rows


@dataclass(frozen=True, eq=False)
class Solution:
    """`params` are the data's own. For accuracy, predictions are (X - shift) @ shifted + constant.

    `statistics` are those that the spectrum does not give. A GLM's errors come from its `working`
    design, which has the final weights. With classes, the coefficients have a column for each.
    """

    lam: float
    params: Floats
    shifted: Floats
    shift: Floats
    constant: float
    statistics: dict[str, Any] = field(default_factory=dict)
    working: FactorisedDesign | None = None

    @classmethod
    def of(cls, lam: float, mapping: CoefficientMap, shifted: Floats, constant: float) -> Self:
        return cls(lam, mapping.unshifted(shifted, constant), shifted, mapping.shift, constant)

    def linear_predictor(self, block: Block) -> Floats:
        """X b + offset."""
        return linear_predictors([self], block).reshape(len(block), *self.shifted.shape[1:])


def linear_predictors(solutions: Sequence[Solution], block: Block) -> Floats:
    """X b + offset, (m, k), for solutions that share their shift."""
    shift, shifted = solutions[0].shift, np.column_stack([each.shifted for each in solutions])
    dense = len(block.dense_at) + int(np.count_nonzero(shift[block.sparse_at]))
    fitted = np.empty((len(block), shifted.shape[1]))
    for part in replace(block, start=0).slices(slice_rows(dense)):
        fitted[part.span] = part.shifted(shift).times(shifted)
    fitted += [each.constant for each in solutions]
    return fitted if block.offset is None else fitted + block.offset.reshape(len(block), -1)
