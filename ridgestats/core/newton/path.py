"""What every model that the iterative solver fits does along `lam`."""

import abc
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from ridgestats.arrays import Floats, Ints
from ridgestats.core.factorise.solution import Solution, Statistics
from ridgestats.core.inference.covariance import Fitted
from ridgestats.core.inference.path import HasErrors, HasVarianceTest
from ridgestats.core.inference.variance_test import VarianceTest, roots_of_terms
from ridgestats.core.newton.components import variance_test
from ridgestats.core.newton.fits import FoldFits, WarmFits
from ridgestats.core.newton.reml import Reml
from ridgestats.core.newton.solver import Fit, L
from ridgestats.core.rows.splits import Splits
from ridgestats.core.tuning import search
from ridgestats.core.tuning.choice import Choice
from ridgestats.core.tuning.path import (
    FoldErrors,
    HasCriteria,
    HasEdf,
    HasFolds,
    HasPosterior,
    ScoreCurve,
    TakesBasis,
    TraceValues,
    trace_grid,
)
from ridgestats.core.tuning.posterior import Interpolated, walked

# The prior of the signal's share of the variance is Beta(1, this).
WARINESS = 3


class WarmPath(HasFolds, HasErrors, TakesBasis):
    """The design under the prior weights sets the scales and the coordinates."""

    loss = "mean deviance"

    @property
    @abc.abstractmethod
    def fits(self) -> WarmFits[Any]:
        """Those that a search compares."""

    def fits_of(self, model: L, starts: dict[float, Floats] | None = None) -> WarmFits[L]:
        return WarmFits(model, starts)

    def scan(self) -> tuple[Floats, search.Refine]:
        return self.fits.scan(), self.fits.refine

    def fold_errors(self, splits: Splits) -> FoldErrors:
        return FoldFits(self.fits.model, splits.pairs(self.block), fits_of=self.fits_of)

    def trace(self, choice: Choice) -> TraceValues:
        return self._traced(self.fits, choice)

    def _traced(self, fits: WarmFits[Any], choice: Choice) -> TraceValues:
        found = {}
        for lam in trace_grid(choice, *fits.range(100), fits.traced)[::-1].tolist():
            if fit := fits.try_fit(lam):
                found[lam] = np.concatenate([[fit.edf, fit.deviance, fit.norm], fit.unknowns])
        lams, table = np.array(list(found))[::-1], np.array(list(found.values()))[::-1].T
        stats = dict(zip(["edf", "deviance", "norm"], table, strict=False))
        return TraceValues(lams, self._params(table[3:]), stats)

    def _statistics(self, fit: Fit[Any]) -> Statistics:
        separated = fit.lam < np.inf and self.fits.separated
        return Statistics(edf=fit.edf, deviance=fit.deviance, separated=bool(separated))

    def fitted(self, solution: Solution) -> Fitted:
        return Fitted.near(self.design_at(solution), solution, np.inf)

    def _shifted(self, unknowns: Floats) -> Floats:
        """The coefficients of the shifted columns, (p, L), from each column of a fit's."""
        return self.data.design.canonical_coefficients(unknowns)

    def _params(self, unknowns: Floats) -> Floats:
        return self.data.design.map.unshifted(self._shifted(unknowns), 0.0)

    def _solution(self, fit: Fit[Any], statistics: Statistics) -> Solution:
        design = self.data.design
        shifted = self._shifted(fit.unknowns[:, None])[:, 0]
        gradient = design.map.gradient(design.spectrum.singular, fit.score)
        return Solution.of(
            fit.lam, design.map, shifted, 0.0, replace(statistics, gradient=gradient)
        )

    def _undetermined(self, directions: Floats) -> Floats | None:
        """`Statistics.undetermined`, from some directions in theta, (r, k)."""
        return np.moveaxis(self._params(directions), -1, 0) if directions.size else None

    def bounded(self, choice: Choice) -> Choice:
        """Under separation a score can fall without end; stop at the scan's edge, and say so."""
        if choice.grid is not None or choice.lams is None or choice.scores is None:
            return choice
        low = float(self.fits.scan()[1])
        if choice.lam >= low or not self.fits.separated:
            return choice
        inside = choice.lams >= low
        se = None if choice.se is None else choice.se[inside]
        return replace(
            choice, lam=low, lams=choice.lams[inside], scores=choice.scores[inside], se=se
        )


class NewtonPath(WarmPath, HasCriteria, HasEdf, HasVarianceTest, HasPosterior):
    """Without bounds a fit changes smoothly with `lam` and the data, which these need."""

    @cached_property
    def reml(self) -> Reml:
        return Reml.of(self.data)

    @abc.abstractmethod
    def noise(self, scale: float) -> float:
        """The variance that the prior of `lam` sets against that of a linear predictor."""

    @property
    def _evidence(self) -> Reml:
        """The scale of the weights is no evidence, though their counts are."""
        stats = self.data.design.stats
        return replace(self.reml, unit=stats.weight / stats.count)

    def posterior(self) -> Interpolated:
        """By Laplace's approximation."""
        design, fits, reml = self.data.design, self.fits, self._evidence
        mean_square = float(design.spectrum.squares.sum()) / design.stats.weight
        # Under separation each further class's flat intercept adds half a power of 1 / lam.
        wariness = WARINESS + (self.predictors - 1) / 2

        def log_density(lam: float) -> float:
            if (fit := fits.try_fit(lam)) is None:
                return -np.inf
            scale = reml.fit_and_scale(fit)[1]
            odds = lam * self.noise(scale) / (scale * mean_square)  # Of noise to signal.
            prior = wariness * np.log(odds) - (1 + wariness) * np.log1p(odds)
            return float(prior - reml(fit) / 2)

        return walked(log_density, fits.range(1)[1], fits.step)

    def measures(self) -> dict[str, Callable[[Fit[Any]], float]]:
        return {
            "edf": lambda fit: fit.edf,
            "deviance": lambda fit: fit.deviance,
            "aic": lambda fit: fit.deviance + 2 * fit.edf,
            "reml": lambda fit: self.reml(fit),
        }

    def score(self, name: str, lams: Floats) -> Floats:
        return self.fits.along(lams, self.measures()[name])

    def criterion(self, name: str) -> ScoreCurve:
        label = name.upper()
        measured = "Leave-one-out mean deviance" if name == "loo" else label
        return ScoreCurve(label, measured, partial(self.score, name), *self.scan(), cheap=False)

    def reml_scale(self, solution: Solution) -> float:
        return 1.0

    def lam_for_edf(self, edf: float) -> float:
        return self.fits.lam_for_edf(edf)

    def variance_test(self, term_of: Ints) -> VarianceTest:
        roots, null = roots_of_terms(self.data, term_of), self.fits.null
        return partial(variance_test, null, roots, null.model.free_scale)
