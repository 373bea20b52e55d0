"""A model's coefficients at one `lam`."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from ridgestats.arrays import Floats
from ridgestats.core.factorise.coefficient_map import CoefficientMap
from ridgestats.core.factorise.factorised import FactorisedDesign
from ridgestats.core.rows.blocks import Block, slice_rows


@dataclass(frozen=True, eq=False)
class Solution:
    """`params` are the data's own. For accuracy, predictions are (X - shift) @ shifted + constant.

    `statistics` are those that the spectrum does not give. A GLM's errors come from its `working`
    design, which has the final weights.
    """

    lam: float
    params: Floats
    shifted: Floats
    shift: Floats
    constant: float
    statistics: dict[str, float] = field(default_factory=dict)
    working: FactorisedDesign | None = None

    @classmethod
    def of(cls, lam: float, mapping: CoefficientMap, shifted: Floats, constant: float) -> Self:
        return cls(lam, mapping.unshifted(shifted, constant), shifted, mapping.shift, constant)

    def linear_predictor(self, block: Block) -> Floats:
        """X b + offset."""
        parts = block.slices(slice_rows(len(block.dense_at)))
        fitted = np.concatenate([[], *(p.shifted(self.shift).times(self.shifted) for p in parts)])
        return np.asarray(fitted + self.constant + (0 if block.offset is None else block.offset))
