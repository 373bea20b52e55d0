"""A model's coefficients at one `lam`."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from ridgestats.arrays import Floats, Ints
from ridgestats.core.factorise.coefficient_map import CoefficientMap
from ridgestats.core.factorise.factorised import FactorisedDesign
from ridgestats.core.factorise.random import RandomFit
from ridgestats.core.rows.blocks import Block, slice_rows


@dataclass(frozen=True, eq=False)
class Statistics:
    """What a solver finds that no spectrum gives. A model sets only those that it has."""

    edf: float = np.nan
    ssr: float = np.nan
    deviance: float = np.nan
    llf: float = np.nan
    loo: float = np.nan
    scale: float = 1.0
    separated: bool = False
    # Pearson's statistic, and the same of whole rows of trials.
    pearson_chi2: float = np.nan
    grouped_chi2: float = np.nan
    # A negative binomial's estimated dispersion.
    alpha: float | None = None
    # Each coefficient's: -1 at its lower bound, 1 at its upper, and otherwise 0.
    sides: Ints | None = None
    # A root of a multinomial's information, and the rows in each class.
    information: Floats | None = None
    class_sizes: Sequence[float] = ()
    # Cox's: the stratum, time and log of each step of the hazard; and each stratum's last time.
    events: int | None = None
    hazards: tuple[Ints, Floats, Floats] | None = None
    follow_up: tuple[Ints, Floats] | None = None
    # What a fit without its rows needs for the bands on its curves.
    hazard_errors: tuple[Floats, Ints, Floats] | None = None
    random: RandomFit | None = None
    # An iterative fit's: a bound on its coefficients' relative error, and the error of its edf.
    solver_errors: tuple[float, float] | None = None
    # The slope of the log-likelihood, at a scale of 1, in each coefficient of the working design.
    gradient: Floats | None = None
    # A reference fit's: changes of `params`, (k, ...), that the data cannot rule out at any size.
    undetermined: Floats | None = None


@dataclass(frozen=True, eq=False)
class Solution:
    """`params` are the data's own. For accuracy, predictions are (X - shift) @ shifted + constant.

    A GLM's errors come from its `working` design, which has the final weights. With classes, the
    coefficients have a column for each.
    """

    lam: float
    params: Floats
    shifted: Floats
    shift: Floats
    constant: float
    statistics: Statistics = field(default_factory=Statistics)
    working: FactorisedDesign | None = None

    @classmethod
    def of(
        cls,
        lam: float,
        mapping: CoefficientMap,
        shifted: Floats,
        constant: float = 0.0,
        statistics: Statistics | None = None,
    ) -> Self:
        params = mapping.unshifted(shifted, constant)
        return cls(lam, params, shifted, mapping.shift, constant, statistics or Statistics())

    def linear_predictor(self, block: Block) -> Floats:
        """X b + offset, and any random effects."""
        return linear_predictors([self], block).reshape(len(block), *self.shifted.shape[1:])


def linear_predictors(solutions: Sequence[Solution], block: Block) -> Floats:
    """X b + offset, (m, k), for solutions that share their shift."""
    shift, shifted = solutions[0].shift, np.column_stack([each.shifted for each in solutions])
    dense = len(block.dense_at) + int(np.count_nonzero(shift[block.sparse_at]))
    fitted = np.empty((len(block), shifted.shape[1]))
    for part in replace(block, start=0).slices(slice_rows(dense)):
        fitted[part.span] = part.shifted(shift).times(shifted)
    fitted += [each.constant for each in solutions]
    if block.random is not None and (random := solutions[0].statistics.random):
        fitted[:, 0] += block.random @ random.effects
    return fitted if block.offset is None else fitted + block.offset.reshape(len(block), -1)
