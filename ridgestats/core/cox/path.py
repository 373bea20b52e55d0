"""Cox's model along `lam`. Its columns come centred, and it has no intercept."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from ridgestats.arrays import Floats, Ints
from ridgestats.core.cox.curves import Baseline, HazardErrors
from ridgestats.core.cox.likelihood import PartialLikelihood
from ridgestats.core.cox.risk_sets import stops_and_starts
from ridgestats.core.cox.spells import Spells
from ridgestats.core.factorise.factorised import FactorisedData
from ridgestats.core.factorise.prepared import NotStoredError
from ridgestats.core.factorise.solution import Solution, Statistics
from ridgestats.core.factorise.spectrum import Projection
from ridgestats.core.inference.path import NoReferenceError
from ridgestats.core.inference.sandwich import Scores
from ridgestats.core.inference.working_model import WorkingModel
from ridgestats.core.newton.bounds import BoundedWarmPath
from ridgestats.core.newton.components import group_penalties
from ridgestats.core.newton.firth import bias_reduced
from ridgestats.core.newton.fits import WarmFits
from ridgestats.core.newton.likelihood import canonical_rows, precision_of
from ridgestats.core.newton.path import NewtonPath, WarmPath
from ridgestats.core.newton.solver import Fit
from ridgestats.core.newton.working import information_root, reduce_held, reweighted, scores_of_rows
from ridgestats.core.tuning.path import FactorisedPath, HasFolds, HasGroups
from ridgestats.errors import RidgeError, listing

# A combination of columns with less than this share of the events' information has none.
UNINFORMED = 1e-12
# The means of two risk sets in a row differ by one person. So a file has them only this many
# events apart, and at about this many times.
POOLED_EVENTS, POOLED_STEPS = 5, 500
# A score test at a deflated fit needs this power of the scale that a coefficient's test does.
SCORE_INFLATION = 4
# The calibration benchmark supports no stronger deflation of a reference fit than this.
LEAST_DEFLATION = 0.5
# The noise in the prior of `lam`. With Gumbel's own, fits to 20 events predicted worse than none.
NOISE = 0.5


def score_scale(solution: Solution) -> float:
    """The variance of a score over its information. It is 1 but for a reference fit."""
    return solution.statistics.scale**SCORE_INFLATION


class HazardPath(HasFolds, FactorisedPath):
    """What Cox's model has, with random terms or without. Its `fits` are those without."""

    loss = "mean deviance"
    ratio, predicted = "hazard ratio", "log hazard ratio"
    saturation = 2.2  # By simulation. The variance of Gumbel's noise left too many ends open.

    def __init__(self, data: FactorisedData, ties: str = "efron") -> None:
        super().__init__(data)
        self.ties = ties

    def on(self, data: FactorisedData) -> Self:
        return type(self)(data, self.ties)

    @cached_property
    def fits(self) -> WarmFits[PartialLikelihood]:
        return WarmFits(self._likelihood())

    def _likelihood(self) -> PartialLikelihood:
        data, block = self.data, self.block
        rows, null_share = canonical_rows(data, block), data.design.map.null_share
        model = PartialLikelihood.of(block, rows, precision_of(data), null_share, self.ties)
        self._check_free_columns(model)
        return model

    @property
    def people(self) -> int:
        codes = self.block.groups.get("folds")
        return 0 if codes is None or self.fits.model.entry is None else int(codes.max()) + 1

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

    def with_baseline(self, statistics: Statistics, eta: Floats) -> Statistics:
        model, sets = self.fits.model, self.fits.model.sets
        latest = np.flatnonzero(~sets.follows)
        return replace(
            statistics,
            events=int(model.counts @ model.event),
            hazards=(model.strata[sets.last], sets.time[sets.last], Spells(sets, eta).log_hazards),
            follow_up=(model.strata[latest], sets.time[latest]),
        )

    def events(self) -> float:
        status = self.block.y[:, 1]
        return float(self.block.row_counts @ (status == max(status.max(), 1)))

    def _unbroken_spells(self) -> float:
        """The number of rows, if each censored one were joined to one that starts as it stops."""
        block = self.block
        stops, starts = stops_and_starts(block.y)
        if starts is None:
            return float(block.row_counts.sum())
        times, places = np.unique([stops, starts], return_inverse=True)
        stopping, starting = places.reshape(2, -1)
        is_censored = block.y[:, 1] < block.y[:, 1].max()
        paused = np.bincount(stopping, block.row_counts * is_censored, len(times))
        resumed = np.bincount(starting, block.row_counts, len(times))
        return float(block.row_counts.sum() - np.minimum(paused, resumed).sum())

    def deflated(self, theta: Floats, edf: float) -> tuple[Floats, float]:
        """A reference fit's theta less its inflation, and the scale of its covariance.

        Firth's fit of a partial likelihood is still too large, much as a residual SD that ignores
        the columns is too small. The factor's form was found by simulation.
        """
        design = self.data.design
        squared = 1 - edf / np.sqrt(self._unbroken_spells() * self.events())
        if squared < LEAST_DEFLATION**2:
            raise NoReferenceError(f"the rows and events are too few for a rank of {edf:,.0f}")
        factor, prior = float(np.sqrt(squared)), design.penalty.basis.prior
        origin = np.zeros(len(theta))
        if prior is not None:
            root = design.map.root(design.spectrum.singular)
            origin -= root @ design.penalty.basis.functionals(prior[None])[0]
        return origin + factor * (theta - origin), 1 / factor

    def spells(self, solution: Solution) -> Spells:
        model = self.fits.model
        return Spells(model.sets, solution.linear_predictor(self.block)[model.order])


class FixedHazardPath(HazardPath, WarmPath):
    """Without random terms."""

    @cached_property
    def fits(self) -> WarmFits[PartialLikelihood]:
        return self.fits_of(self._likelihood())

    def solve(self, lam: float) -> Solution:
        fit = self.fits.fit(lam)
        return self._solution(fit, self._statistics(fit))

    def _solution(self, fit: Fit[Any], statistics: Statistics) -> Solution:
        solution = super()._solution(fit, self.with_baseline(statistics, fit.eta))
        return replace(solution, working=reweighted(self.data.design, information_root(fit)))

    def kept(self, solution: Solution, is_asked: bool) -> Statistics:
        return replace(
            solution.statistics, hazard_errors=self.hazard_errors(solution, not is_asked)
        )

    def hazard_errors(self, solution: Solution, pooled: bool = False) -> HazardErrors:
        if solution.statistics.hazard_errors:
            return solution.statistics.hazard_errors
        if self.data.held_rows is None:
            raise NotStoredError(
                "This stored fit has no errors for its curves. Fit it again, and save it with "
                "covariance=True."
            )
        baseline, model, design = Baseline.of(solution), self.fits.model, self.data.design
        events = np.bincount(model.sets.tie_of_event)[::-1]
        least = max(POOLED_EVENTS, int(events.sum()) // POOLED_STEPS) if pooled else 1
        steps = baseline.pooled_steps(events, least)
        variances, steps, means = baseline.errors(self.spells(solution), model.rows, steps)
        return variances, steps, means @ design.map.root(design.spectrum.singular)

    def scores(self, solution: Solution, lam: float) -> Scores:
        model, block, working = self.fits.model, self.block, self.design_at(solution)
        rows = block.shifted(solution.shift).times(FactorisedData(working).rotation)
        scores: Floats = np.empty_like(rows)
        scores[model.order] = self.spells(solution).scores(rows[model.order])
        return scores_of_rows(self, solution, scores, solution.statistics.edf)

    def working_model(self, solution: Solution, lam: float, roles: Sequence[str]) -> WorkingModel:
        model, working, spells = self.fits.model, self.design_at(solution), self.spells(solution)
        columns = self.block.shifted(solution.shift).times(FactorisedData(working).rotation)
        scores, roots = model.working_rows(spells, columns[model.order])
        reduce = partial(reduce_held, self.data.rows, lambda at: (scores[at.span], roots[at.span]))
        return WorkingModel(reduce, len(scores), working.spectrum, lam, nuisances=1)


class CoxPath(FixedHazardPath, NewtonPath, HasGroups):
    name = "cox"

    def noise(self, scale: float) -> float:
        return NOISE

    def solve_reference(self, lam: float, unit: float) -> Solution:
        fit, separated = bias_reduced(self.fits, lam, unit)
        theta, scale = self.deflated(fit.theta, fit.edf)
        fit = self.fits.at(lam, theta)
        statistics = Statistics(edf=fit.edf, deviance=fit.deviance, scale=scale)
        return self._solution(fit, replace(statistics, undetermined=self._undetermined(separated)))

    def components(self, solution: Solution) -> tuple[Projection, Floats]:
        statistics = replace(solution.statistics, scale=score_scale(solution))
        return super().components(replace(solution, statistics=statistics))

    def fit_of(self, solution: Solution) -> Fit[PartialLikelihood]:
        """The solution in canonical coordinates."""
        design = self.data.design
        theta = design.map.root(design.spectrum.singular) @ solution.shifted
        return self.fits.at(solution.lam, theta)

    def group_penalties(self, groups: Ints) -> tuple[Floats, bool]:
        design = self.data.design
        return group_penalties(self.fits.null, design.map.right * design.spectrum.singular, groups)


class BoundedCoxPath(BoundedWarmPath, FixedHazardPath):
    name = "bounded cox"

    def scores(self, solution: Solution, lam: float) -> Scores:
        of_columns = partial(self.loose_columns, solution)
        return replace(super().scores(solution, lam), of_columns=of_columns)
