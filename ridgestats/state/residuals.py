"""What the residuals of a linear fit give."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from ridgestats.core.factorise.solution import Solution
from ridgestats.core.factorise.spectrum import Projection, at_lam
from ridgestats.core.inference.collinearity import spans_constant
from ridgestats.core.inference.influence import durbin_watson, mean_antilog
from ridgestats.core.rows.blocks import HeldRows, Rows
from ridgestats.core.tuning.path import FactorisedPath, HasProbes, HasSpectrum, LinearPath
from ridgestats.design.logarithm import logarithm_of
from ridgestats.state.spec import Spec


@dataclass(frozen=True, eq=False)
class Residuals:
    spec: Spec
    path: LinearPath
    solution: Solution

    @property
    def spectrum(self) -> Projection:
        """What gives the RSS, and the statistics that follow from it."""
        return self.path.spectrum_at(self.solution)

    @cached_property
    def response_moments(self) -> tuple[float, float]:
        """The response's mean and SD, less any offset of the formula's."""
        stats, blueprint = self.path.data.design.penalty.basis.stats, self.spec.blueprint
        at = len(blueprint.names) + (blueprint.response_at or 0)
        return self.path.response_moments() if stats is None else (stats.mean[at], stats.sd[at])

    @cached_property
    def centred(self) -> bool:
        if isinstance(self.path, HasProbes):
            return self.path.spans_constant()
        return spans_constant(self.path.require(FactorisedPath, "this").data.design)

    @cached_property
    def loo(self) -> float:
        path = self.path.require(HasSpectrum, "loo")
        path.data.require_rows("loo")
        return at_lam(partial(path.score, "loo"), self.solution.lam)

    @cached_property
    def cheap_loo(self) -> float | None:
        """`loo`, if it takes little time and no pass over chunks."""
        is_cheap = isinstance(self.path, HasSpectrum) and self.path.data.rotates_cheaply
        return self.loo if is_cheap else None

    @cached_property
    def durbin_watson(self) -> float:
        return self._durbin_watson(self.path.data.require_rows("durbin_watson"))

    @cached_property
    def cheap_durbin_watson(self) -> tuple[float, int] | None:
        """With no pass over chunks: that of the first rows, and their number."""
        if self.path.data.held_rows is None:
            return None
        head = self.path.data.rows.head(1)
        return self._durbin_watson(HeldRows(head)), len(head)

    def _durbin_watson(self, rows: Rows) -> float:
        is_exact = at_lam(self.spectrum.rss, self.solution.lam) == 0
        return np.nan if is_exact else durbin_watson(rows, self.solution)

    @cached_property
    def smearing(self) -> float | None:
        """The mean of their antilogs, if the response is a log."""
        log = logarithm_of(self.spec.blueprint)
        if log is None:
            return None
        return mean_antilog(self.path.data.require_rows("smear=True"), self.solution, log.per_unit)
