"""Cox's model along `lam`. Its columns come centred, and it has no intercept."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from ridgestats.arrays import Floats, Ints
from ridgestats.core.cox.likelihood import PartialLikelihood
from ridgestats.core.factorise.factorised import FactorisedData
from ridgestats.core.factorise.solution import Solution
from ridgestats.core.inference.sandwich import Scores, canonical_columns
from ridgestats.core.newton.fits import WarmFits
from ridgestats.core.newton.likelihood import canonical_rows, precision_of
from ridgestats.core.newton.path import NewtonPath
from ridgestats.core.newton.working import information_root, reweighted, scores_of
from ridgestats.errors import RidgeError, listing

# A combination of columns with less than this share of the events' information has none.
UNINFORMED = 1e-12


class CoxPath(NewtonPath):
    name = "cox"
    ratio, predicted = "hazard ratio", "log hazard ratio"

    @cached_property
    def fits(self) -> WarmFits[PartialLikelihood]:
        data, block = self.data, self.block
        rows, null_share = canonical_rows(data, block), data.design.map.null_share
        model = PartialLikelihood.of(block, rows, precision_of(data), null_share)
        self._check_free_columns(model)
        return WarmFits(model)

    def _check_free_columns(self, model: PartialLikelihood) -> None:
        design, root = self.data.design, model.plain_root(model.active(np.inf))
        values, vectors = np.linalg.eigh(root.T @ root)
        least = UNINFORMED * model.weights[model.event].sum() / model.weights.sum()
        if np.any(values <= least):
            parts = np.abs(design.map.free_basis @ vectors[:, 0]) * design.stats.sd[design.map.free]
            names = [design.penalty.names[at] for at in design.map.free[parts > parts.max() / 100]]
            raise RidgeError(
                f"The risk sets say nothing of the unpenalised {listing(names)}, as when a term is "
                "constant within each stratum. Remove it, or penalise it."
            )

    def solve(self, lam: float) -> Solution:
        fit, design = self.fits.fit(lam), self.data.design
        model, sets = fit.model, fit.model.sets
        latest = np.flatnonzero(~sets.follows)
        statistics = replace(
            self._statistics(fit),
            events=int(model.counts @ model.event),
            hazards=(
                model.strata[sets.last],
                sets.time[sets.last],
                model.risks(fit.eta).log_hazards,
            ),
            follow_up=(model.strata[latest], sets.time[latest]),
        )
        shifted = design.canonical_coefficients(fit.theta[:, None])[:, 0]
        solution = Solution.of(lam, design.map, shifted, 0.0, statistics)
        return replace(solution, working=reweighted(design, information_root(fit)))

    def scores(self, solution: Solution, lam: float) -> Scores:
        model, block, working = self.fits.model, self.block, self.design_at(solution)
        rows = block.shifted(solution.shift).times(FactorisedData(working).rotation)
        scores: Floats = np.empty_like(rows)
        risks = model.risks(solution.linear_predictor(block)[model.order])
        scores[model.order] = risks.scores(rows[model.order]) if rows.size else 0

        def of_columns(at: Ints) -> tuple[Floats, float]:
            fits = canonical_columns(working, at) * solution.shifted[at, None]
            return fits, self.column_edf(solution)[at].sum()

        count, edf = self.data.design.stats.count, solution.statistics.edf
        return scores_of(self.data.rows, count, edf, lambda part: scores[part.span], of_columns)
