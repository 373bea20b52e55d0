"""A model with random terms along `lam`, which acts on its other columns alone.

Those are factorised by themselves. At each `lam` REML chooses the terms' variances, and what the
random effects leave of the information gives the errors, as a GLM's final weights do.
"""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from types import SimpleNamespace
from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.sparse import csr_array

from ridgestats.arrays import EPS, Floats, Ints, divided
from ridgestats.core.cox.model import CoxModel
from ridgestats.core.factorise.elimination import side_by_side
from ridgestats.core.factorise.factorised import FactorisedData, FactorisedDesign
from ridgestats.core.factorise.random import Layout, RandomBlock, RandomFit, bundles_of
from ridgestats.core.factorise.solution import Solution, Statistics
from ridgestats.core.glm.likelihood import Coordinates, Glm
from ridgestats.core.glm.model import GlmModel, LinearModel
from ridgestats.core.inference.covariance import Covariance, Fitted
from ridgestats.core.inference.covariance_types import Bayes, CovarianceType, Meat
from ridgestats.core.inference.path import HasErrors
from ridgestats.core.inference.sandwich import Scores, Textbook, TwoWay, WorkingModel
from ridgestats.core.mixed import diagnostics
from ridgestats.core.mixed.errors import MixedCovariance, MixedScores
from ridgestats.core.mixed.fit import random_fit_at
from ridgestats.core.mixed.likelihood import Mixed, MixedCox, MixedGlm, Mode, is_estimated
from ridgestats.core.mixed.ordering import layout_of, layout_under_weights
from ridgestats.core.mixed.overlap import inflation_factors, row_root, singles_out_a_row
from ridgestats.core.mixed.reml import Point
from ridgestats.core.mixed.search import Search
from ridgestats.core.newton.fits import WarmFits, bias_reduced
from ridgestats.core.newton.model import reweighted, scores_of_rows
from ridgestats.core.newton.reml import Reml
from ridgestats.core.newton.solver import canonical_rows, precision_of
from ridgestats.core.rows.blocks import HeldRows, Matrix
from ridgestats.core.rows.splits import Splits
from ridgestats.core.tuning import search
from ridgestats.core.tuning.path import Feature, FoldErrors, ScoreCurve, TraceValues, trace_grid
from ridgestats.core.tuning.per_term import roots_of_groups
from ridgestats.core.tuning.search import Choice, NoFitError, UndefinedRuleError
from ridgestats.errors import RidgeError
from ridgestats.progress import tracked

# The number of values of `lam` in a trace.
TRACED = 30
# A variance this many times the noise is past what REML can find.
NO_NOISE = 1e9
# With fewer residual df than this, the marginal likelihood may be rising without limit.
LEAST_NOISE_DF = 0.01


class MixedPath(HasErrors):
    """The solver of a model with random terms."""

    features = Feature.BASIS | Feature.CRITERIA | Feature.GROUPS | Feature.INFLUENCE
    model: LinearModel | GlmModel | CoxModel

    def refusal(self, wanted: str) -> RidgeError:
        """The error that says that a fit with random terms lacks what is `wanted`."""
        return RidgeError(f"A fit with random terms does not support {wanted}.")

    # The likelihood.

    @cached_property
    def _fixed_fits(self) -> WarmFits[Any]:
        """Fits without the random terms, which give the starts and the range of `lam`."""
        if isinstance(self.model, CoxModel):
            return WarmFits(self.model.likelihood)
        coordinates = Coordinates(Matrix.of(canonical_rows(self.data, self.block)), None)
        precision = precision_of(self.data)
        null_share = self.data.design.map.null_share
        return WarmFits(Glm.at(coordinates, self.block, precision, self.model.family, null_share))

    @property
    def _likelihood_class(self) -> type[MixedGlm | MixedCox]:
        return MixedCox if isinstance(self.model, CoxModel) else MixedGlm

    @property
    def _origin(self) -> Ints:
        """The row of the data that each of the likelihood's came from."""
        return self._likelihood_class.origin_of(self._fixed_fits.likelihood)

    @property
    def _random_columns(self) -> csr_array:
        """The data's random columns, one for each effect."""
        assert self.block.random is not None
        return self.block.random

    @cached_property
    def _layout(self) -> Layout:
        """The order of the random coefficients, with any that can be eliminated cheaply first."""
        block = self.block
        blocks = self.data.design.penalty.random
        if self.model.is_linear:
            return layout_under_weights(blocks, self._random_columns, block.row_weights)
        if isinstance(self.model, CoxModel):
            return Layout(blocks, np.arange(0))
        return layout_of(blocks, self._random_columns)

    @cached_property
    def _row_root(self) -> Floats:
        return row_root(self._layout.blocks, self._random_columns, self.block.row_counts)

    def _likelihood_with(self, bundles: Sequence[Ints]) -> Mixed[Any]:
        """The likelihood of the fixed and the random columns, where these terms are correlated.

        Their components start orthonormal, so that neither a slope's origin nor its units matter.
        """
        layout = self._layout
        bundles = [terms for terms in bundles if len(terms) > 1]
        plain = np.eye(len(layout.blocks))
        axes = plain.copy()
        for terms in bundles:
            axes[np.ix_(terms, terms)] = np.linalg.inv(np.linalg.qr(self._row_root[:, terms], "r"))
        columns = layout.columns(self._random_columns[self._origin])
        fixed = self._fixed_fits.likelihood
        return self._likelihood_class(fixed, columns, layout.term_of, plain, bundles).turned(axes)

    @cached_property
    def _likelihood(self) -> Mixed[Any]:
        """The likelihood of the whole model."""
        return self._likelihood_with(bundles_of(self._layout.blocks))

    @cached_property
    def _search(self) -> Search:
        """The search for the variances."""
        model = self.model
        is_gamma = isinstance(model, GlmModel) and model.family_name == "gamma"
        family_with = None
        if isinstance(model, GlmModel) and model.estimates_shape:
            family_with = model.family_with_shape
        reml = Reml.of(self.data, is_gamma)
        inflations = inflation_factors(self._layout.blocks, self._random_columns)
        return Search(self._likelihood, reml, self._fixed_fits, family_with, inflations)

    def _edf(self, point: Point) -> float:
        """The effective degrees of freedom of all the columns, with the random ones."""
        return self.data.design.spectrum.free_count + float(point.edf.sum())

    # The choice of lam.

    def _measure_along(
        self, likelihood: Mixed[Any], lams: Floats, measure: Callable[[Point], float]
    ) -> Floats:
        """A measure of the fit at each of `lams`, with the variances held where REML has them.

        It is infinite where there is no fit.
        """
        best = self._search.jointly_best
        values = np.full(len(lams), np.inf)
        point = replace(best, likelihood=likelihood)
        for at in tracked(np.argsort(-lams), "fits"):
            with contextlib.suppress(NoFitError):
                point = point.moved(np.append(best.ratios[:-1], _reciprocal(lams[at])))
                values[at] = measure(point)
        return values

    def score(self, name: str, lams: Floats) -> Floats:
        """The "edf", "deviance" or "reml" at each `lam`, with the variances held at REML's best."""
        measures: dict[str, Callable[[Point], float]] = {
            "edf": self._edf,
            "deviance": lambda point: point.mode.deviance,
            "reml": lambda point: point.value if point.ratios[-1] < np.inf else np.inf,
        }
        return self._measure_along(self._search.jointly_best.likelihood, lams, measures[name])

    def criterion(self, name: str) -> ScoreCurve:
        """The curve of REML along `lam`. Any other criterion is refused."""
        if name != "reml":
            reason = "it is not offered beside random terms"
            raise UndefinedRuleError(name.upper(), reason, ". Use lam='reml' or rs.CV().")
        scan, refine = self.scan()
        best_lam = _reciprocal(self._search.jointly_best.ratios[-1])
        scan = np.union1d(scan, best_lam)
        return ScoreCurve("REML", "REML", partial(self.score, name), scan, refine, cheap=False)

    def scan(self) -> tuple[Floats, search.Refine]:
        """The values of `lam` for a search to try, the fixed columns' own, and how to refine."""
        scan = self._fixed_fits.scan()
        return scan, "nodes" if self._likelihood.is_linear else self._fixed_fits.refine

    def fold_errors(self, splits: Splits) -> FoldErrors:
        """The held-out loss of each split along `lam`, with the variances held at REML's best."""
        fixed = self._search.jointly_best.likelihood.fixed
        folds = [fixed.fold_positions(train, test) for train, test in splits.pairs(self.block)]
        counts = np.array([fixed.counts[test].sum() for _, test in folds])

        def errors(lams: Floats) -> Floats:
            losses = [self._fold_loss(lams, train, test) for train, test in tracked(folds, "folds")]
            return np.array(losses)

        return SimpleNamespace(counts=counts, errors=errors)

    def _fold_loss(self, lams: Floats, train: Ints, test: Ints) -> Floats:
        """One fold's held-out loss at each of `lams`, with the training rows' random effects."""
        likelihood = self._search.jointly_best.likelihood
        likelihood.fixed.check_training(train)

        def loss(point: Point) -> float:
            if not len(test):
                return 0.0
            fixed_theta, random_theta = np.split(point.mode.theta, [likelihood.width])
            offset = likelihood.fixed.offset + likelihood.random.times(random_theta)
            with_effects = replace(likelihood.fixed, offset=offset)
            return float(with_effects.held_out_loss(train, test)(fixed_theta))

        return self._measure_along(likelihood.take(train), lams, loss)

    def group_penalties(self, groups: Ints) -> tuple[Floats, bool]:
        """Each group's `lam`, which REML chooses as if the group were one more random term."""
        best = self._search.best_of(self._with_groups_as_random(groups), np.inf)
        group_ratios = best.ratios[len(self._layout.blocks) : -1]
        return _reciprocal(group_ratios), True

    def _with_groups_as_random(self, groups: Ints) -> Mixed[Any]:
        """The likelihood with each group of penalised columns as a random term, after the rest."""
        likelihood = self._likelihood
        design = self.data.design
        free_count = design.spectrum.free_count
        roots = roots_of_groups(design.map.right * design.spectrum.singular, groups).values()
        columns = [
            likelihood.fixed.change(np.pad(root.T, [(free_count, 0), (0, 0)])) for root in roots
        ]
        random = replace(likelihood.random, rest=side_by_side([likelihood.random.rest, *columns]))
        new_terms = len(self._layout.blocks) + np.arange(len(roots))
        new_term_of = np.repeat(new_terms, [len(root) for root in roots])
        # Only the unpenalised columns stay fixed.
        fixed = likelihood.fixed.rotated(np.eye(likelihood.width, free_count), np.zeros(free_count))
        return replace(
            likelihood,
            fixed=fixed,
            random=random,
            term_of=np.append(likelihood.term_of, new_term_of),
            turn=linalg.block_diag(likelihood.turn, np.eye(len(roots))),
        )

    def trace(self, choice: Choice) -> TraceValues:
        """The fits at a range of `lam`, with the chosen one's variances. Failures are left out."""
        design = self.data.design
        low, high = self._fixed_fits.range(100)
        grid = trace_grid(choice, low, high, TRACED)
        point = self._search.best_at(choice.lam)
        row_at = {}
        for lam in tracked(grid[::-1], "fits"):
            with contextlib.suppress(NoFitError):
                if self.penalises:
                    point = point.moved(np.append(point.ratios[:-1], _reciprocal(lam)))
                theta = point.mode.theta[: self._likelihood.width]
                row_at[lam] = np.concatenate([[self._edf(point), point.mode.deviance], theta])
        lams = np.array(list(row_at))[::-1]
        table = np.array(list(row_at.values()))[::-1].T
        edf = table[0]
        deviance = table[1]
        thetas = table[2:]
        norm = np.sqrt(self._likelihood.fixed.precision @ thetas**2)
        params = design.map.unshifted(design.canonical_coefficients(thetas), 0.0)
        loss = "rss" if self._likelihood.is_linear else "deviance"
        return TraceValues(lams, params, {"edf": edf, loss: deviance, "norm": norm})

    # Solutions.

    def solve(self, lam: float) -> Solution:
        """The fit at `lam`, with the variances that REML chooses there."""
        best = self._search.best_at(lam)
        return self._solution(lam, best, best)

    def solve_reference(self, lam: float, unit: float) -> Solution:
        """The fit that statements come from, which for a likelihood has Firth's adjustment.

        A likelihood takes its variances from REML's penalised fit, which cannot diverge.
        """
        if self._likelihood.is_linear:
            return self.solve(lam)
        best = self._search.jointly_best
        design = self.data.design
        likelihood = _with_expected_information(best).likelihood
        start, separated = bias_reduced(self._fixed_fits, lam, unit)
        if likelihood.fixed.free_scale:
            unit = best.scale
        precision = np.append(likelihood.fixed.ridge(lam), best.mode.precision[likelihood.width :])
        theta = np.append(start.theta, np.zeros(len(likelihood.term_of)))
        theta = likelihood.bias_reduced(precision, theta, unit)
        inflation = 1.0
        if isinstance(self.model, CoxModel):
            fixed = slice(likelihood.width)
            theta[fixed], inflation = self.model.deflated(theta[fixed], start.edf)
        eta = likelihood.linear(theta)
        mode = Mode(best.likelihood.fixed, 1.0, theta, eta, precision=precision)
        ratios = np.append(best.ratios[:-1], _reciprocal(lam))
        solution = self._solution(lam, replace(best, ratios=ratios, mode=mode), best)
        directions = design.map.unshifted(design.canonical_coefficients(separated), 0.0)
        statistics = replace(
            solution.statistics,
            scale=solution.statistics.scale * inflation,
            undetermined=directions.T if separated.size else None,
        )
        return replace(solution, statistics=statistics)

    def _solution(self, lam: float, fit: Point, best: Point) -> Solution:
        """The solution at the point `fit`, whose variances REML chose at the `best` one."""
        design = self.data.design
        point = _with_expected_information(fit)
        theta = point.mode.theta * is_estimated(point.mode.precision)
        statistics = self._statistics(point)
        row_turn = self._row_root @ point.likelihood.turn
        lacks_noise = np.any(row_turn**2 @ point.ratios[:-1] > NO_NOISE)
        if lacks_noise and design.stats.count >= statistics.edf + 1:
            raise NoFitError(
                "The groups leave no noise in the response, so REML has no optimum. If it is "
                "constant within the groups, fit one row for each, without that random term."
            )
        shifted = design.canonical_coefficients(theta[: fit.likelihood.width, None])[:, 0]
        working = self._working_design(point)
        scale = statistics.scale if statistics.scale > 0 else best.scale
        typical = self._search.typical(fit.likelihood, theta[: fit.likelihood.width])
        random = random_fit_at(point, best, design, self._layout, row_turn, typical, scale)
        gradient = design.map.gradient(design.spectrum.singular, fit.mode.score)
        statistics = replace(statistics, scale=scale, random=random, gradient=gradient)
        return replace(Solution.of(lam, design.map, shifted, 0.0, statistics), working=working)

    def _statistics(self, point: Point) -> Statistics:
        """The model's statistics at a point."""
        model = self.model
        statistics = model.statistics_at(point.mode, self._edf(point))
        if not isinstance(model, GlmModel):
            return statistics
        glm = point.mode.likelihood
        alpha = glm.family.shape if model.estimates_shape else None
        separated = model.can_separate(glm) and self._fixed_fits.separated
        return replace(statistics, alpha=alpha, separated=bool(separated))

    def _working_design(self, point: Point) -> FactorisedDesign:
        """The design whose cross-products are the information that the random effects leave."""
        working = reweighted(self.data.design, _triangular_root(point.joint.gram))
        return replace(working, penalty=replace(working.penalty, random=()))

    def marginal(self, lam: float) -> tuple[float, float]:
        """The log of the marginal likelihood at this `lam`, and the number of its parameters.

        Those are the fixed columns' edf, the variances, the covariances, and any scale or
        dispersion. Both are NaN if the family has no likelihood, or that has no maximum.
        """
        model = self.model
        if not isinstance(model, CoxModel) and model.family.saturated is None:
            return np.nan, np.nan
        try:
            point = self._search.most_likely(lam)
        except NoFitError:
            return np.nan, np.nan
        has_noise = point.null_df - point.edf.sum() > LEAST_NOISE_DF
        if point.free_scale and not has_noise:
            return np.nan, np.nan
        fixed_edf = self.data.design.spectrum.free_count + _with_expected_information(point).edf[-1]
        has_scale = point.free_scale or self._search.family_with is not None
        return point.llf, float(fixed_edf + len(point.random_parameters) + has_scale)

    def with_row_noise(self) -> "MixedPath":
        """The path with one more random intercept, for each row, which takes any overdispersion."""
        block = self.block
        of_rows = csr_array(sparse.identity(len(block)))
        rows = HeldRows(replace(block, random=side_by_side([self._random_columns, of_rows])))
        design = self.data.design
        penalty = replace(design.penalty, random=[*design.penalty.random, RandomBlock(len(block))])
        return self.on(replace(self.data, design=replace(design, penalty=penalty), held_rows=rows))

    def likelihood_ratios(self, lam: float | None, drops: Sequence[Sequence[int]]) -> Floats:
        """How much REML's criterion rises without each set of terms, or NaN if there is no fit.

        If `lam` is None, or gives no fit, as under separation, each model chooses its own.
        """
        search = self._search
        try:
            whole = search.jointly_best if lam is None else search.best_at(lam)
        except NoFitError:
            lam = None
            whole = search.jointly_best
        ratios = np.full(len(drops), np.nan)
        for at, dropped in enumerate(tracked(drops, "tests")):
            bundles = [np.setdiff1d(terms, dropped) for terms in bundles_of(self._layout.blocks)]
            with contextlib.suppress(NoFitError):
                reduced = search.best_of(self._likelihood_with(bundles), lam, without=dropped)
                ratios[at] = search.criterion(reduced) - search.criterion(whole)
        return ratios

    def reml_scale(self, solution: Solution) -> float:
        """The scale that REML found together with the solution's variances."""
        return random_fit(solution).scale

    def stored_statistics(self, solution: Solution, may_reveal: bool) -> Statistics:
        """The statistics for a file, less the `spread` if its sums would give a row away."""
        if may_reveal or not singles_out_a_row(self._layout.blocks, self._random_columns):
            return solution.statistics
        return replace(solution.statistics, random=replace(random_fit(solution), spread=None))

    # Errors.

    def fitted(self, solution: Solution) -> Fitted:
        """What a covariance needs to know of a solution, with infinite df for a fixed scale."""
        df = random_fit(solution).df
        if df != np.inf:
            df = max(self.data.design.stats.count - solution.statistics.edf, 1)
        return Fitted.near(self.design_at(solution), solution, df)

    def covariance(
        self, kind: CovarianceType, solution: Solution, meat: Callable[[], Meat], idle: csr_array
    ) -> Covariance:
        """The fixed coefficients' covariance of this `kind`, with what their df need."""
        fitted = self.fitted(solution)
        random = random_fit(solution)
        canonical = kind.estimate(fitted, meat)
        modelled = Covariance(fitted.design, solution.lam, Bayes().estimate(fitted, meat), idle)
        has_own_df = isinstance(kind, Textbook) or kind.averages_lam or not random.slopes
        return MixedCovariance(
            design=fitted.design,
            lam=solution.lam,
            canonical=canonical,
            idle=idle,
            random=random,
            fitted=fitted,
            model=None if has_own_df else modelled,
        )

    def _mixed_scores(self, solution: Solution, roles: Sequence[str]) -> MixedScores:
        """The scores at the solution's `lam`, where the groups of the `roles` are clusters."""
        design = self.data.design
        point = _with_expected_information(self._search.best_at(solution.lam))
        working_rotation = FactorisedData(self.design_at(solution)).rotation
        return MixedScores(
            point=point,
            layout=self._layout,
            block=self.block,
            origin=self._origin,
            rotation=design.map.root(design.spectrum.singular) @ working_rotation,
            roles=roles,
            scale=solution.statistics.scale,
        )

    def scores(self, solution: Solution, lam: float) -> Scores:
        """The rows' scores for the fixed columns, and the meat of terms that cross the clusters."""
        roles = [role for role in TwoWay.roles if role in self.block.groups]
        mixed = self._mixed_scores(solution, roles)
        # A term within the clusters is part of their noise, so it spends no degrees of freedom.
        nested_edf = random_fit(solution).component_edf[~mixed.crosses].sum()
        scores = scores_of_rows(self, solution, mixed.scores, solution.statistics.edf - nested_edf)
        return replace(scores, modelled=mixed.modelled)

    def working_model(self, solution: Solution, lam: float, roles: Sequence[str]) -> WorkingModel:
        """The rows' scores and information less their random effects, for adjusted sandwiches."""
        spectrum = self.design_at(solution).spectrum
        working = self._mixed_scores(solution, roles).working_model(spectrum, lam)
        is_skewed = isinstance(self.model, GlmModel) and not self.model.family.is_binomial
        return replace(working, has_long_tails=is_skewed)

    # Diagnostics.

    def influence(self, solution: Solution, by_trial: bool) -> Floats:
        point = _with_expected_information(self._search.best_at(solution.lam))
        statistics = solution.statistics
        scale = point.scale if self.model.is_linear else statistics.scale
        return diagnostics.influence(
            point, self.block, self._origin, statistics.edf, scale, by_trial
        )

    def displacements(self, solution: Solution) -> Floats:
        """Each row's likelihood displacement in a Cox fit, which counts the random effects."""
        return diagnostics.displacements(self._search.best_at(solution.lam), self._origin)


def random_fit(solution: Solution) -> RandomFit:
    """What a solution says of its random terms, which it must have."""
    assert solution.statistics.random is not None
    return solution.statistics.random


def _reciprocal(values: Floats | float) -> Floats:
    """The ratio of a `lam`, or the `lam` of a ratio. That of 0 is infinite."""
    return divided(1.0, values, np.inf)


def _with_expected_information(point: Point) -> Point:
    """The point with the expected information, which every covariance uses."""
    fixed = point.likelihood.fixed
    if fixed.expected is fixed:
        return point
    return replace(point, likelihood=replace(point.likelihood, fixed=fixed.expected))


def _triangular_root(gram: Floats) -> Floats:
    """The upper triangle R with R'R = `gram`, less its round-off. `gram` may be singular."""
    values, vectors = np.linalg.eigh(gram)
    round_off = len(values) * EPS * values.max(initial=0)
    roots = np.sqrt(np.where(values > round_off, values, 0))
    return np.asarray(np.linalg.qr((vectors * roots).T, "r"))
