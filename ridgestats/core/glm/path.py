"""A GLM along `lam`. The design under the prior weights sets the scales and the coordinates."""

from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from ridgestats.arrays import Floats, Ints
from ridgestats.core.factorise.factorised import FactorisedData
from ridgestats.core.factorise.routes import factorise
from ridgestats.core.factorise.solution import Solution
from ridgestats.core.factorise.spectrum import at_lam
from ridgestats.core.glm import criteria, reml
from ridgestats.core.glm.criteria import GlmFolds, approximate_leave_one_out
from ridgestats.core.glm.dispersion import best_alpha, with_best_alpha
from ridgestats.core.glm.families import Family
from ridgestats.core.glm.fits import WarmFits
from ridgestats.core.glm.irls import GlmFit
from ridgestats.core.glm.model import Glm
from ridgestats.core.glm.passes import PassFits
from ridgestats.core.glm.table import family_of
from ridgestats.core.glm.working import Working, glm_influence, linearised
from ridgestats.core.inference.covariance import Fitted
from ridgestats.core.inference.sandwich import Scores
from ridgestats.core.linear.path import RidgePath
from ridgestats.core.rows.blocks import Block, mapped
from ridgestats.core.rows.splits import Splits
from ridgestats.core.tuning import search
from ridgestats.core.tuning.choice import Choice, UndefinedRuleError, skipped_note
from ridgestats.core.tuning.cross_validation import FoldErrors
from ridgestats.core.tuning.path import Path, ScoreCurve, TraceValues, trace_grid

# Each criterion's label, and what its curve measures.
_CRITERIA = {
    "loo": ("LOO", "Leave-one-out mean deviance"),
    "aic": ("AIC",) * 2,
    "reml": ("REML",) * 2,
}
# The values of a trace, in memory and not; and the rounds that find a dispersion for a search.
TRACED, TRACED_BY_PASSES, PILOT_ROUNDS = 50, 12, 3


class FamilyPath(Path):
    """`link` and `shape` are as for `family_of`."""

    SQUARED_ERROR = False

    def __init__(
        self, data: FactorisedData, family: str, link: Any = None, shape: float | None = None
    ) -> None:
        super().__init__(data)
        self.family_name, self._with_shape = family, partial(family_of, family, link)
        self._settings = family, link, shape
        self.family = self._with_shape(shape)
        self.link = self.family.link
        self.estimates_shape = family == "negativebinomial" and shape is None

    @property
    def _block(self) -> Block:
        return self.data.require_rows("A GLM at another lam").head(1)

    def family_at(self, solution: Solution) -> Family:
        alpha = solution.statistics.get("alpha")
        return self.family if alpha is None else self._with_shape(alpha)


class GlmPath(FamilyPath):
    OFFERS = frozenset(
        [
            *_CRITERIA,
            *"folds edf groups packages errors scores deletions".split(),
            "chunks",
            "prior",
            "structure",
        ]
    )
    GRID_RULE = "loo"

    def on(self, data: FactorisedData) -> "GlmPath":
        return GlmPath(data, *self._settings)

    @cached_property
    def _first_fits(self) -> WarmFits:
        if self.data.require_rows("A GLM at another lam").held is None:
            return PassFits(self.data, self.family)
        return WarmFits(Glm.of(self.data, self._block, self.family))

    @cached_property
    def _fits(self) -> WarmFits:
        """Those that a search compares. An estimated dispersion is held at its value under REML."""
        fits = self._first_fits
        for _ in range(PILOT_ROUNDS if self.estimates_shape else 0):
            fits = self._like(fits.fit(self._reml_lam(fits)))
        return fits

    def _like(self, fit: GlmFit) -> WarmFits:
        return WarmFits(replace(fit.glm, family=self._with_shape(best_alpha(fit))))

    @cached_property
    def _reml(self) -> reml.Reml:
        return reml.Reml.of(self.data, self.family_name == "gamma")

    def _reml_lam(self, fits: WarmFits) -> float:
        return search.minimise(partial(fits.along, measure=self._reml), fits.scan(), "steps").lam

    def _fit(self, lam: float) -> tuple[GlmFit, dict[str, float]]:
        fit = self._first_fits.fit(lam)
        if not self.estimates_shape:
            return fit, {}
        fit, alpha = with_best_alpha(fit, self._with_shape)
        return fit, {"alpha": alpha}

    def solve(self, lam: float) -> Solution:
        (fit, shape), prior = self._fit(lam), self.data.design
        shifted = prior.canonical_coefficients(fit.theta[:, None])[:, 0]
        solution = Solution.of(lam, prior.map, shifted, 0.0)
        rows = mapped(self.data.rows, Working(solution, fit.glm.family))
        working = factorise(rows, prior.penalty, with_responses=False, like=prior.map).design
        separated = (
            lam < np.inf and self.family.escape(fit.glm.y).any() and self._first_fits.separated
        )
        statistics = criteria.statistics(fit) | shape | {"separated": bool(separated)}
        return replace(solution, statistics=statistics, working=replace(working, stats=prior.stats))

    def trace(self, choice: Choice) -> TraceValues:
        fits = self._like(self._fit(choice.lam)[0]) if self.estimates_shape else self._fits
        count, found = TRACED_BY_PASSES if isinstance(fits, PassFits) else TRACED, {}
        for lam in trace_grid(choice, *fits.range(100), count)[::-1].tolist():
            if fit := fits.try_fit(lam):
                found[lam] = np.concatenate([[fit.edf, fit.deviance], fit.theta])
        lams, table = np.array(list(found))[::-1], np.array(list(found.values()))[::-1].T
        edf, deviance, theta, design = table[0], table[1], table[2:], self.data.design
        stats = {"edf": edf, "deviance": deviance, "norm": np.sqrt(fits.glm.precision @ theta**2)}
        params = design.map.unshifted(design.canonical_coefficients(theta), 0.0)
        return TraceValues(lams, params, stats)

    def scan(self) -> tuple[Floats, search.Refine]:
        return self._fits.scan(), self._fits.refine

    def score(self, name: str, lams: Floats) -> Floats:
        """One of the criteria, or "edf" or "deviance"."""
        measures: dict[str, Any] = {"loo": lambda fit: approximate_leave_one_out(fit)[0]}
        measures |= {"aic": criteria.aic, "reml": lambda fit: self._reml(fit)}
        return self._fits.along(lams, measures.get(name) or (lambda fit: getattr(fit, name)))

    def criterion(self, name: str) -> ScoreCurve:
        notes: tuple[str, ...] = ()
        if name == "loo":
            notes = skipped_note(approximate_leave_one_out(self._fits.null)[1])
        else:
            self._require_likelihood(_CRITERIA[name][0])
        score = partial(self.score, name)
        return ScoreCurve(*_CRITERIA[name], score, *self.scan(), cheap=False, notes=lambda: notes)

    def _require_likelihood(self, label: str) -> None:
        if self.family.saturated is None:
            reason = f"the {self.family_name} family has no likelihood in closed form"
            raise UndefinedRuleError(label, reason, ". Use lam='loo', K-fold or a number.")

    def fold_errors(self, splits: Splits) -> FoldErrors:
        return GlmFolds(self._fits.glm, self._block, splits)

    def lam_for_edf(self, edf: float) -> float:
        fits = self._fits
        for _ in range(PILOT_ROUNDS if self.estimates_shape else 0):
            fits = self._like(self._fit(fits.lam_for_edf(edf))[0])
        return fits.lam_for_edf(edf)

    def group_penalties(self, groups: Ints) -> tuple[Floats, bool]:
        self._require_likelihood("PerTerm's REML")
        fits, design = self._fits, self.data.design
        common = float(np.clip(self._reml_lam(fits), *fits.range(1)))
        root = (design.map.right * design.spectrum.singular).T
        return reml.group_penalties(self._reml, fits.fit(common), root, groups)

    def fitted(self, solution: Solution) -> Fitted:
        design = solution.working or self.data.design
        df = at_lam(design.spectrum.df_resid, solution.lam) if self.family.free_scale else np.inf
        return Fitted(design, solution.lam, solution.statistics.get("scale", 1.0), df)

    def scores(self, solution: Solution, lam: float) -> Scores:
        assert solution.working is not None
        rows = mapped(self.data.rows, Working(solution, self.family_at(solution), split=True))
        scores = RidgePath(linearised(solution.working, rows)).scores(solution, lam)
        return replace(scores, df=self.fitted(solution).df)

    def influence(self, solution: Solution, by_trial: bool) -> Floats:
        family = self.family_at(solution)
        return glm_influence(self._block, self.data.rows, solution, family, by_trial)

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
