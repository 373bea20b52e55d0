"""A GLM along `lam`, within bounds on the coefficients."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from ridgestats.core.bounded.path import BoundedPath
from ridgestats.core.factorise.solution import Solution, Statistics
from ridgestats.core.glm.criteria import fit_statistics
from ridgestats.core.glm.model import Glm
from ridgestats.core.glm.path import GlmPath, WorkingPath
from ridgestats.core.inference.covariance import Fitted
from ridgestats.core.newton.bounds import BoundedWarmPath
from ridgestats.core.newton.fits import WarmFits
from ridgestats.core.newton.solver import Fit


class BoundedGlmPath(BoundedWarmPath, WorkingPath):
    name, linear = "bounded glm", BoundedPath

    @cached_property
    def unbounded(self) -> GlmPath:
        return GlmPath(self.data, *self._settings)

    @cached_property
    def fits(self) -> WarmFits[Glm]:
        """A search holds an estimated dispersion at its value under the unbounded fit's `lam`."""
        if not self.estimates_shape:
            return self._first_fits
        lam = min(self.unbounded.reml_lam(self.unbounded.fits), self._problem.stiffest)
        return self._like(self._fit(lam)[0])

    def _measured(self, fit: Fit[Glm]) -> Statistics:
        return fit_statistics(fit, fit.edf)

    def fitted(self, solution: Solution) -> Fitted:
        df = self.data.design.stats.count - solution.statistics.edf
        return replace(super().fitted(solution), df=df if self.family.free_scale else np.inf)
