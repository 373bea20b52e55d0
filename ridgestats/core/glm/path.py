"""A GLM along `lam`. The design under the prior weights sets the scales and the coordinates."""

from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from ridgestats.arrays import Floats
from ridgestats.core.factorise.factorised import FactorisedData
from ridgestats.core.factorise.routes import factorise
from ridgestats.core.factorise.solution import Solution
from ridgestats.core.glm.criteria import (
    GLM_CRITERIA,
    GlmFolds,
    approximate_leave_one_out,
    statistics,
)
from ridgestats.core.glm.fits import WarmFits
from ridgestats.core.glm.model import Glm
from ridgestats.core.glm.table import FAMILIES
from ridgestats.core.inference.covariance import Fitted
from ridgestats.core.rows.blocks import Block, HeldRows
from ridgestats.core.rows.splits import Splits
from ridgestats.core.tuning import search
from ridgestats.core.tuning.choice import Choice, skipped_note
from ridgestats.core.tuning.cross_validation import FoldErrors
from ridgestats.core.tuning.path import Path, ScoreCurve, TraceValues, trace_grid

# A working weight can underflow to 0, but the row must still count towards n.
LEAST_WEIGHT = 1e-200


class GlmPath(Path):
    OFFERS = frozenset([*GLM_CRITERIA, "folds", "errors", "prior", "structure"])
    GRID_RULE = "loo"
    SQUARED_ERROR = False

    def __init__(self, data: FactorisedData, family: str) -> None:
        super().__init__(data)
        self.family = FAMILIES[family]
        self.link = self.family.link

    @property
    def _block(self) -> Block:
        return self.data.require_rows("A GLM at another lam").head(1)

    @cached_property
    def _fits(self) -> WarmFits:
        return WarmFits(Glm.of(self.data, self._block, self.family))

    def solve(self, lam: float) -> Solution:
        fit, prior = self._fits.fit(lam), self.data.design
        weights = np.maximum(fit.glm.working_weights(fit.eta), LEAST_WEIGHT)
        rows = HeldRows(replace(self._block, weights=weights))
        working = factorise(rows, prior.penalty, with_responses=False, like=prior.map).design
        shifted = prior.canonical_coefficients(fit.theta[:, None])[:, 0]
        return replace(
            Solution.of(lam, prior.map, shifted, 0.0),
            statistics=statistics(fit) | {"separated": lam < np.inf and self._fits.separated},
            working=replace(working, stats=prior.stats),
        )

    def trace(self, choice: Choice) -> TraceValues:
        fits, found = self._fits, {}
        for lam in trace_grid(choice, *fits.range(100), 50)[::-1].tolist():
            if fit := fits.try_fit(lam):
                found[lam] = np.concatenate([[fit.edf, fit.deviance], fit.theta])
        lams, table = np.array(list(found))[::-1], np.array(list(found.values()))[::-1].T
        edf, deviance, theta, design = table[0], table[1], table[2:], self.data.design
        stats = {"edf": edf, "deviance": deviance, "norm": np.sqrt(fits.glm.precision @ theta**2)}
        params = design.map.unshifted(design.canonical_coefficients(theta), 0.0)
        return TraceValues(lams, params, stats)

    def scan(self) -> tuple[Floats, search.Refine]:
        return self._fits.scan(), self._fits.refine

    def criterion(self, name: str) -> ScoreCurve:
        criterion, fits = GLM_CRITERIA[name], self._fits
        score = partial(fits.along, measure=criterion.measure)
        notes = skipped_note(approximate_leave_one_out(fits.null)[1]) if name == "loo" else ()
        names = criterion.label, criterion.score_name
        return ScoreCurve(*names, score, *self.scan(), cheap=False, notes=lambda: notes)

    def fold_errors(self, splits: Splits) -> FoldErrors:
        return GlmFolds(self._fits.glm, self._block, splits)

    def fitted(self, solution: Solution) -> Fitted:
        return Fitted(solution.working or self.data.design, solution.lam, 1.0, np.inf)

    def bounded(self, choice: Choice) -> Choice:
        """Under separation a score can fall without end; stop at the scan's edge, and say so."""
        if choice.grid is not None or choice.lams is None or choice.scores is None:
            return choice
        low = float(self._fits.scan()[1])
        if choice.lam >= low or not self._fits.separated:
            return choice
        inside = choice.lams >= low
        se = None if choice.se is None else choice.se[inside]
        return replace(
            choice, lam=low, lams=choice.lams[inside], scores=choice.scores[inside], se=se
        )
