"""A GLM along `lam`."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from ridgestats.arrays import Floats, Ints
from ridgestats.core.factorise.copies import SCARCE_ROWS_PER_COLUMN, equal_rows, misleading_copies
from ridgestats.core.factorise.factorised import FactorisedData
from ridgestats.core.factorise.prepared import PathData
from ridgestats.core.factorise.routes import factorise
from ridgestats.core.factorise.solution import Solution, Statistics
from ridgestats.core.factorise.spectrum import at_lam
from ridgestats.core.glm import criteria
from ridgestats.core.glm.criteria import approximate_leave_one_out
from ridgestats.core.glm.dispersion import best_alpha, with_best_alpha
from ridgestats.core.glm.families import Family
from ridgestats.core.glm.model import Glm, by_outcome
from ridgestats.core.glm.passes import PassFits
from ridgestats.core.glm.per_term import group_penalties
from ridgestats.core.glm.table import family_of
from ridgestats.core.glm.working import Working, fitted_by, glm_influence, linearised
from ridgestats.core.inference.covariance import Fitted
from ridgestats.core.inference.path import HasDeletions, HasLeverages
from ridgestats.core.inference.sandwich import Scores
from ridgestats.core.inference.variance_test import VarianceTest, roots_of_terms
from ridgestats.core.inference.working_model import WorkingModel
from ridgestats.core.linear.path import RidgePath
from ridgestats.core.newton.components import variance_test
from ridgestats.core.newton.firth import bias_reduced
from ridgestats.core.newton.fits import WarmFits
from ridgestats.core.newton.path import NewtonPath, WarmPath
from ridgestats.core.newton.reml import Reml
from ridgestats.core.newton.solver import Fit
from ridgestats.core.rows.blocks import Block, mapped
from ridgestats.core.tuning import search
from ridgestats.core.tuning.choice import Choice, UndefinedRuleError, skipped_note
from ridgestats.core.tuning.equivalents import WITH_GLMS, per_lam
from ridgestats.core.tuning.path import (
    HasEquivalents,
    HasFolds,
    HasGroups,
    HasLeaveOneOut,
    Path,
    ScoreCurve,
    TakesChunks,
    TraceValues,
)
from ridgestats.errors import RidgeError, listing

# The rounds that find a dispersion for a search.
PILOT_ROUNDS = 3
# The most rounds for a reference fit's dispersion, and the change in its log that ends them.
DISPERSION_ROUNDS, DISPERSION_SETTLED = 30, 1e-4
# The variance of the latent noise under each link. The log's was chosen by held-out error.
GUMBEL = np.pi**2 / 6
NOISES = {"logit": 2 * GUMBEL, "probit": 1.0, "cloglog": GUMBEL, "loglog": GUMBEL, "log": 0.4}


class FamilyPath(HasFolds):
    """`link` and `shape` are as for `family_of`."""

    loss = "mean deviance"

    def __init__(
        self, data: PathData, family: str, link: Any = None, shape: float | None = None
    ) -> None:
        super().__init__(data)
        self.family_name, self._with_shape = family, partial(family_of, family, link)
        self._settings = family, link, shape
        self.family = self._with_shape(shape)
        self.link, self.ratio = self.family.link, self.family.ratio
        if self.family.is_binomial and self.link.name != "log":
            self.saturation = NOISES.get(self.link.name)
        self.estimates_shape = family == "negativebinomial" and shape is None

    def on(self, data: FactorisedData) -> Self:
        return type(self)(data, *self._settings)

    def family_at(self, solution: Solution) -> Family:
        alpha = solution.statistics.alpha
        return self.family if alpha is None else self._with_shape(alpha)

    def events(self) -> float:
        """The rarer of two outcomes, or the counts above 0."""
        family = self.family

        def sides(block: Block) -> Floats:
            parts = by_outcome(block, family)[1]
            escape = family.escape(parts.y)
            return np.array([parts.row_counts @ (escape >= 0), parts.row_counts @ (escape <= 0)])

        return float(self.data.rows.reduce(sides, operator.add).min())


def family_at(path: Path, solution: Solution) -> Family:
    return path.require(FamilyPath, "a family").family_at(solution)


class WorkingPath(FamilyPath, WarmPath, HasLeverages):
    """A GLM whose errors are those of the `linear` fit that its last step solves."""

    linear: type[HasLeverages] = RidgePath

    @cached_property
    def _first_fits(self) -> WarmFits[Glm]:
        if self.data.require_rows("A GLM at another lam").held is None:
            return PassFits(self.data, self.family)
        return self.fits_of(Glm.of(self.data, self.block, self.family))

    def _like(self, fit: Fit[Glm]) -> WarmFits[Glm]:
        return self.fits_of(replace(fit.model, family=self._with_shape(best_alpha(fit))))

    def _fit(self, lam: float) -> tuple[Fit[Glm], float | None]:
        """With the dispersion, if that is estimated."""
        fit = self._first_fits.fit(lam)
        return with_best_alpha(fit, self._with_shape) if self.estimates_shape else (fit, None)

    def solve(self, lam: float) -> Solution:
        fit, alpha = self._fit(lam)
        separated = (
            lam < np.inf and self.family.escape(fit.model.y).any() and self._first_fits.separated
        )
        statistics = replace(self._measured(fit), alpha=alpha, separated=bool(separated))
        return self._solution(fit, statistics)

    def _solution(self, fit: Fit[Glm], statistics: Statistics) -> Solution:
        solution, prior = super()._solution(fit, statistics), self.data.design
        rows = mapped(self.data.rows, Working(solution, fit.model.family))
        working = factorise(rows, prior.penalty, with_responses=False, like=prior.map).design
        return replace(solution, working=replace(working, stats=prior.stats))

    def _measured(self, fit: Fit[Glm]) -> Statistics:
        return criteria.statistics(fit)

    def trace(self, choice: Choice) -> TraceValues:
        fits = self._like(self._fit(choice.lam)[0]) if self.estimates_shape else self.fits
        return self._traced(fits, choice)

    def fitted(self, solution: Solution) -> Fitted:
        design = self.design_at(solution)
        df = at_lam(design.spectrum.df_resid, solution.lam) if self.family.free_scale else np.inf
        return replace(super().fitted(solution), df=df)

    def _linear_path(self, solution: Solution, split: bool) -> HasLeverages:
        rows = mapped(self.data.rows, Working(solution, self.family_at(solution), split))
        return self.linear(fitted_by(linearised(self.design_at(solution), rows), solution))

    def scores(self, solution: Solution, lam: float) -> Scores:
        scores = self._linear_path(solution, split=True).scores(solution, lam)
        return replace(scores, df=self.fitted(solution).df)

    def working_model(self, solution: Solution, lam: float, roles: Sequence[str]) -> WorkingModel:
        scores = self._linear_path(solution, split=False).scores(solution, lam)
        rows, spectrum = self.data.design.stats.rows, self.design_at(solution).spectrum
        model = WorkingModel.of_scores(scores, rows, spectrum, lam)
        return replace(model, has_long_tails=not self.family.is_binomial)


class GlmPath(
    WorkingPath, NewtonPath, HasLeaveOneOut, HasGroups, HasEquivalents, HasDeletions, TakesChunks
):
    name = "glm"

    @cached_property
    def fits(self) -> WarmFits[Glm]:
        """Those that a search compares. An estimated dispersion is held at its value under REML."""
        fits = self._first_fits
        for _ in range(PILOT_ROUNDS if self.estimates_shape else 0):
            fits = self._like(fits.fit(self.reml_lam(fits)))
        return fits

    @cached_property
    def reml(self) -> Reml:
        design, copies = self.data.design, 0
        if self.family.free_scale:
            head = self.data.rows.head(SCARCE_ROWS_PER_COLUMN * design.penalty.rank)
            equal = partial(equal_rows, head, design.stats)
            (copies,) = misleading_copies(
                equal, head.y[:, None], design.spectrum, design.penalty.rank
            )
        return Reml.of(self.data, self.family_name == "gamma", copies)

    def noise(self, scale: float) -> float:
        """Under a link that has units, it is that of an average row of the working model."""
        if self.link.name in NOISES:
            return NOISES[self.link.name]
        return scale * self.data.design.stats.count / self._null_information

    @cached_property
    def _null_information(self) -> float:
        def summed(fit: Fit[Glm]) -> Floats:
            return np.asarray(fit.model.expected.working_weights(fit.eta).sum())

        return float(self.fits.null.summed(summed))

    @property
    def _evidence(self) -> Reml:
        """Overdispersed counts would otherwise pass their spread for signal."""
        return replace(super()._evidence, may_widen=not self.family.is_binomial)

    def solve_reference(self, lam: float, unit: float) -> Solution:
        fit, separated = bias_reduced(self._first_fits, lam, unit)
        alpha = None
        for _ in range(DISPERSION_ROUNDS if self.estimates_shape else 0):
            variances = fit.model.coordinates.squared_lengths(fit.expected.whitener)
            leverages = fit.model.expected.working_weights(fit.eta) * variances
            before, alpha = alpha, best_alpha(fit, leverages)
            fits = self.fits_of(replace(fit.model, family=self._with_shape(alpha)))
            fit, separated = bias_reduced(fits, lam, unit)
            if before and abs(np.log(alpha / before)) < DISPERSION_SETTLED:
                break
        statistics = criteria.fit_statistics(fit, fit.edf)
        if self.family.free_scale and self.family.saturated is not None:
            # Beside many columns Pearson's scale is too small for a skewed outcome.
            mean_deviance = fit.deviance / max(self.data.design.stats.count - fit.edf, 1)
            statistics = replace(
                statistics, scale=float(np.maximum(statistics.scale, mean_deviance))
            )
        undetermined = self._undetermined(separated)
        return self._solution(fit, replace(statistics, alpha=alpha, undetermined=undetermined))

    def reml_scale(self, solution: Solution) -> float:
        is_free = self.family.free_scale
        return self.reml.fit_and_scale(self.fits.fit(solution.lam))[1] if is_free else 1.0

    def reml_lam(self, fits: WarmFits[Glm]) -> float:
        return search.minimise(partial(fits.along, measure=self.reml), fits.scan(), "steps").lam

    def measures(self) -> dict[str, Callable[[Fit[Any]], float]]:
        added = {"loo": lambda fit: approximate_leave_one_out(fit)[0], "aic": criteria.aic}
        return super().measures() | added

    def criterion(self, name: str) -> ScoreCurve:
        self._require_likelihood(name.upper())
        return super().criterion(name)

    def separates_classes(self) -> bool:
        return self.family.is_binomial and self.data.rows.held is not None and self.fits.separated

    def leave_one_out(self) -> ScoreCurve:
        notes = skipped_note(approximate_leave_one_out(self.fits.null)[1])
        return replace(super().criterion("loo"), notes=lambda: notes)

    def conversion(self, package: str, has_offset: bool) -> tuple[float, bool]:
        if package not in WITH_GLMS:
            raise RidgeError(f"{package} fits no GLMs. Choose from {listing(WITH_GLMS)}.")
        factor, stats = per_lam(self.data, package, has_offset), self.data.design.stats
        if package == "sklearn":
            # LogisticRegression takes C, and its other GLMs a penalty on the mean deviance.
            return (1.0, True) if self.family.is_binomial else (1 / stats.weight, False)
        # statsmodels' GLM ignores the weights' sum.
        return 1 / stats.rows if package == "statsmodels" else factor, False

    def _require_likelihood(self, label: str) -> None:
        if self.family.saturated is None:
            reason = f"the {self.family_name} family has no likelihood in closed form"
            raise UndefinedRuleError(label, reason, ". Use lam='loo', K-fold or a number.")

    def lam_for_edf(self, edf: float) -> float:
        fits = self.fits
        for _ in range(PILOT_ROUNDS if self.estimates_shape else 0):
            fits = self._like(self._fit(fits.lam_for_edf(edf))[0])
        return fits.lam_for_edf(edf)

    def group_penalties(self, groups: Ints) -> tuple[Floats, bool]:
        self._require_likelihood("PerTerm's REML")
        fits, design = self.fits, self.data.design
        common = float(np.clip(self.reml_lam(fits), *fits.range(1)))
        root = (design.map.right * design.spectrum.singular).T
        lams, converged = group_penalties(self.reml, fits.fit(common), root, groups)
        if not converged and fits.separated:
            reason = "the predictors separate the outcome, so it falls without end as lam does"
            raise UndefinedRuleError("PerTerm's REML", reason, ". Use lam='loo'.")
        return lams, converged

    def variance_test(self, term_of: Ints) -> VarianceTest:
        if not self.estimates_shape:
            return super().variance_test(term_of)
        # A dispersion that is fitted beside many columns comes out too small. That of the free
        # columns alone is too large, which a scale can make up for.
        return partial(
            variance_test, self._fit(np.inf)[0], roots_of_terms(self.data, term_of), True
        )

    def influence(self, solution: Solution, by_trial: bool) -> Floats:
        family = self.family_at(solution)
        return glm_influence(self.block, self.data.rows, solution, family, by_trial)
