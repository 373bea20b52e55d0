"""The linear model, the GLM and Cox's model, each with random terms."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from ridgestats.arrays import Floats, Ints
from ridgestats.core.cox.likelihood import PartialLikelihood
from ridgestats.core.cox.path import HazardPath
from ridgestats.core.factorise.random import Layout, RandomBlock, RandomColumns
from ridgestats.core.factorise.solution import Solution, Statistics
from ridgestats.core.glm.criteria import fit_statistics, log_likelihood
from ridgestats.core.glm.dispersion import LEAST_ALPHA, MOST_ALPHA
from ridgestats.core.glm.families import GAUSSIAN, Family
from ridgestats.core.glm.model import Coordinates, Glm
from ridgestats.core.glm.path import FamilyPath
from ridgestats.core.inference.working_model import WorkingModel
from ridgestats.core.mixed.model import Mixed, MixedCox, MixedGlm
from ridgestats.core.mixed.path import MixedPath
from ridgestats.core.mixed.reml import Point, optimum
from ridgestats.core.newton.fits import WarmFits
from ridgestats.core.newton.likelihood import canonical_rows, precision_of
from ridgestats.core.newton.reml import Reml
from ridgestats.core.rows.matrix import Matrix
from ridgestats.core.tuning.path import ProjectedPath

# How closely a negative binomial's log(alpha) is found.
ALPHA_PRECISION = 1e-5


class _WeightedRows(MixedPath):
    """The information is a weighting of the rows, so the largest factor can be eliminated."""

    family: Family

    @cached_property
    def _plain(self) -> WarmFits[Glm]:
        data, block = self.data, self.block
        coordinates = Coordinates(Matrix.of(canonical_rows(data, block)), None)
        null_share = data.design.map.null_share
        return WarmFits(Glm.at(coordinates, block, precision_of(data), self.family, null_share))

    @property
    def _origin(self) -> Ints:
        return self._plain.model.origin

    def _layout_of(self, blocks: Sequence[RandomBlock]) -> Layout:
        plain = [at for at, block in enumerate(blocks) if block.root is None]
        return Layout(blocks, max(plain, key=lambda at: blocks[at].size, default=None))

    def _mixed(self, random: RandomColumns, term_of: Ints) -> Mixed[Any]:
        return MixedGlm(self._plain.model, random, term_of)


class MixedLinearPath(_WeightedRows, ProjectedPath):
    name, family = "mixed", GAUSSIAN

    def _layout_of(self, blocks: Sequence[RandomBlock]) -> Layout:
        """The weights never change, so a kinship can be turned until its columns are orthogonal."""
        first = int(np.argmax([block.width for block in blocks]))
        if (root := blocks[first].root) is not None:
            part = Layout(blocks, None).parts(self._random)[first]
            weighted = root * np.sqrt(self.block.row_weights @ (part * part))[:, None]
            turned = replace(blocks[first], root=root @ np.linalg.eigh(weighted.T @ weighted)[1])
            blocks = [*blocks[:first], turned, *blocks[first + 1 :]]
        return Layout(blocks, first)

    def _statistics(self, point: Point, edf: float) -> Statistics:
        ssr, df = point.mode.deviance, self.data.design.stats.count - edf
        return Statistics(edf=edf, ssr=ssr, scale=ssr / df if df >= 1 else np.nan)


class MixedGlmPath(FamilyPath, _WeightedRows):
    name = "mixed glm"

    @cached_property
    def _reml(self) -> Reml:
        return Reml.of(self.data, self.family_name == "gamma")

    def _optimum(self, point: Point, chosen: Ints, typical: Floats) -> Point:
        """REML chooses a negative binomial's dispersion too."""
        from scipy.optimize import minimize_scalar

        def value(log_alpha: float) -> float:
            nonlocal point
            family = self._with_shape(float(np.exp(log_alpha)))
            model = replace(point.model, fixed=replace(point.model.fixed, family=family))
            ratios = point.ratios.copy()
            ratios[chosen] = np.maximum(ratios, typical / 100)[chosen]
            point = optimum(replace(point, model=model).moved(ratios), chosen, typical)
            return float(point.value - point.mode.deviance - 2 * log_likelihood(point.mode, 1.0))

        if not self.estimates_shape:
            return optimum(point, chosen, typical)
        bounds, options = np.log([LEAST_ALPHA, MOST_ALPHA]), {"xatol": ALPHA_PRECISION}
        value(minimize_scalar(value, bounds=bounds, options=options).x)
        return point

    def working_model(self, solution: Solution, lam: float, roles: Sequence[str]) -> WorkingModel:
        model = super().working_model(solution, lam, roles)
        return replace(model, has_long_tails=not self.family.is_binomial)

    def _statistics(self, point: Point, edf: float) -> Statistics:
        family = point.mode.model.family
        alpha = family.shape if self.estimates_shape else None
        is_separated = family.escape(point.mode.model.y).any() and self._plain.separated
        found = fit_statistics(point.mode, edf)
        return replace(found, edf=edf, alpha=alpha, separated=bool(is_separated))


class MixedCoxPath(HazardPath, MixedPath):
    name = "mixed cox"

    @property
    def _plain(self) -> WarmFits[PartialLikelihood]:
        return self.fits

    @property
    def _origin(self) -> Ints:
        return self.fits.model.order

    def _layout_of(self, blocks: Sequence[RandomBlock]) -> Layout:
        return Layout(blocks, None)

    def _mixed(self, random: RandomColumns, term_of: Ints) -> Mixed[Any]:
        return MixedCox(self.fits.model, random, term_of)

    def _statistics(self, point: Point, edf: float) -> Statistics:
        found = Statistics(edf=edf, deviance=point.mode.deviance)
        return self.with_baseline(found, point.mode.eta)
