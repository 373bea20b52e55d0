"""The linear model and the GLM along `lam`, by products with the design."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from ridgestats.arrays import Floats, Ints, Mask
from ridgestats.core.factorise.routes import ROUND_OFF, scarce_copies
from ridgestats.core.factorise.solution import Solution
from ridgestats.core.glm.likelihood import Glm, by_outcome
from ridgestats.core.glm.model import GlmModel, LinearModel
from ridgestats.core.inference.path import NoReferenceError, SolvesForErrors
from ridgestats.core.inference.reference import NO_ROOM, check_events
from ridgestats.core.iterative.lanczos import (
    FIRST_PROBES,
    MOST_PROBES,
    Curves,
    Side,
    choose_lam,
    unscored_below,
)
from ridgestats.core.iterative.operator import FreeColumns, Operator
from ridgestats.core.iterative.solver import Fits, SolvedCovariance, solve_normal_equations
from ridgestats.core.newton.solver import Fit
from ridgestats.core.rows.blocks import Block
from ridgestats.core.rows.splits import Splits
from ridgestats.core.tuning.path import Feature, FoldErrors, TraceValues, trace_grid
from ridgestats.core.tuning.search import Choice, NoFitError
from ridgestats.errors import RidgeError
from ridgestats.progress import tracked

# The relative error of the scaled coefficients that is sought in a fit.
FIT_TOLERANCE = 2e-7
# The same in a fit that stands in for an exact one.
POLISHED_TOLERANCE = 1e-10
# Such a fit is given up if the bound on its error is above this.
POLISHED_ERROR = 1e-8
# The same in a trace, which is only drawn.
TRACE_TOLERANCE = 1e-3
# The same in a fold, which only gives a held-out loss.
FOLD_TOLERANCE = 3e-2
# Probes are added until edf is known to this share of itself, and of the residual df.
EDF_ERROR = 0.01
# The number of fits in a trace.
TRACED = 15
# This many folds share each product with the design.
FOLDS_AT_ONCE = 10
# A search by folds goes down by this factor at each step.
SCAN_RATIO = 2.0
# It may stop once its loss has risen by this share.
RISEN = 0.02
# Round-off in products with a column whose square is this many times the typical hides the rest.
DWARFING = 1e10
# Without leverages there is no Firth's fit, and maximum likelihood needs so many events a column.
EVENTS_FOR_EACH = 20
# Beyond this lam the squares of the coefficients underflow.
VAST = 1e150


class _ColumnSquares(NamedTuple):
    """The sizes of the penalised columns' sums of squares, which set the range of `lam`."""

    # Their median.
    typical: float
    # Their 90th percentile.
    large: float
    total: float


class IterativePath(SolvesForErrors):
    """The solver that factorises nothing, by conjugate gradients (Hestenes and Stiefel, 1952)."""

    features = Feature.BASIS | Feature.PROBES
    model: LinearModel | GlmModel

    def refusal(self, wanted: str) -> RidgeError:
        """The error that says that an iterative fit lacks what is `wanted`, and what to use."""
        return RidgeError(
            f"An iterative fit does not support {wanted}. t_test and cov_params(columns) give the "
            "errors of what you name, and solver='exact' gives everything."
        )

    @cached_property
    def _by_outcome(self) -> tuple[Ints, Block]:
        """The rows with each row of trials split by outcome, after the row that each came from."""
        return by_outcome(self.block, self.model.family)

    @property
    def _outcomes(self) -> Block:
        """The rows that are fitted, in which a row of trials is split by outcome."""
        return self._by_outcome[1]

    @property
    def _origin(self) -> Ints:
        """The row of the data that each of the `_outcomes` came from."""
        return self._by_outcome[0]

    @cached_property
    def _operator(self) -> Operator:
        return Operator(self._outcomes, self.data.design)

    def _fits_under(self, shares: Floats | Mask) -> Fits:
        """The fits with the rows' weights multiplied by each column of `shares`."""
        return Fits(self._operator, self._outcomes, self.model.family, shares)

    @cached_property
    def _fits(self) -> Fits:
        """The fits to all the rows."""
        return self._fits_under(np.ones((self._operator.rows, 1)))

    @cached_property
    def _squares(self) -> _ColumnSquares:
        """The columns' squares as the null fit weighs them, unless one dwarfs the others."""
        likelihood = self._fits.likelihood
        squares = self._operator.squares[self._operator.live]
        if not len(squares):
            return _ColumnSquares(*np.ones(3))
        if squares.max() > DWARFING * np.median(squares):
            name = self.data.design.penalty.names[self._operator.squares.argmax()]
            raise RidgeError(
                f"{name} is {np.sqrt(squares.max() / np.median(squares)):.0g} times as large as "
                "the typical column, so the iterative solver cannot search for lam or trace it. "
                "Rescale it, or name it in unpenalized=."
            )
        ratio = likelihood.working_weights(self._fits.null.eta).sum() / likelihood.weights.sum()
        typical, large = np.quantile(squares, [0.5, 0.9])
        return _ColumnSquares(ratio * typical, ratio * large, ratio * squares.sum())

    @property
    def penalises(self) -> bool:
        """Whether some penalised column has any spread, so that `lam` has something to act on."""
        design = self.data.design
        return bool(design.penalty.spread(design.stats)[design.penalty.penalised].any())

    def solve(self, lam: float) -> Solution:
        """The fit at `lam` by conjugate gradients, with an estimated edf and the errors of both."""
        fit = self._converged(lam, None, FIT_TOLERANCE)
        edf, edf_error = self._estimate_edf(fit, MOST_PROBES)
        return self._solution(lam, fit, edf, edf_error)

    def polished(self, lam: float, near: Solution) -> Solution | None:
        """The fit at `lam` to eight digits or more, without its edf; or None if they cannot be had.

        It starts from a solution that is `near`.
        """
        if lam == 0:
            return None  # Nothing bounds the error.
        fits = self._fits
        start = fits.null.theta + self._operator.scaled(near.shifted[:, None])[:, 0]
        try:
            fit = self._converged(lam, start, POLISHED_TOLERANCE)
        except NoFitError:
            return None
        if fits.error(fit, fits.gradient(fit)) > POLISHED_ERROR:
            return None
        return self._solution(lam, fit, np.nan, 0.0)

    def _converged(self, lam: float, start: Floats | None, tolerance: float) -> Fit[Glm]:
        """The fit at `lam`, with eta made afresh: the bound on its error must not trust steps."""
        fit = self._fits.fit(lam if lam < VAST else np.inf, start, tolerance)
        return replace(fit, eta=fit.likelihood.linear(fit.theta))

    def _solution(self, lam: float, fit: Fit[Glm], edf: float, edf_error: float) -> Solution:
        """The fit as a `Solution`, with a bound on its error."""
        fits = self._fits
        operator = self._operator
        with_trials = replace(fit.likelihood, origin=self._origin)
        statistics = self.model.statistics_at(replace(fit, likelihood=with_trials), edf)
        error_bound = fits.error(fit, fits.gradient(fit))
        shifted = operator.coefficients(fit.theta[:, None])[:, 0]
        return Solution(
            lam=lam,
            params=operator.unshifted(shifted),
            shifted=shifted,
            shift=operator.shift,
            constant=0.0,
            statistics=replace(statistics, solver_errors=(error_bound, edf_error)),
        )

    def _estimate_edf(self, fit: Fit[Glm], most_probes: int) -> tuple[float, float]:
        """Hutchinson's (1989) estimate of a fit's edf, and its Monte Carlo error.

        The error is infinite if a probe's system did not converge.
        """
        fit = fit.expected
        side = Side(self._operator)
        free = len(self._operator.free)
        if fit.lam == np.inf or not side.dimensions:
            return free, 0.0
        is_exact = side.is_exact and (side.is_wide or fit.lam > 0)
        values = np.empty(0)
        while True:
            more, converged = self._edf_by_probe(fit, side, used=len(values))
            values = np.append(values, more)
            edf = float(np.clip(values.mean(), free, free + side.dimensions))
            if not converged:
                return edf, np.inf
            error = 0.0 if is_exact else values.std(ddof=1) / np.sqrt(len(values))
            at_stake = min(edf, self.data.design.stats.count - edf)
            if error <= EDF_ERROR * at_stake or len(values) >= most_probes:
                return edf, float(error)

    def _edf_by_probe(self, fit: Fit[Glm], side: Side, used: int) -> tuple[Floats, bool]:
        """The edf by each of as many new probes as have been `used`, and whether they converged."""
        operator = self._operator
        probes = side.probes(used, used or FIRST_PROBES)
        # Probes of the columns count the edf that the penalty takes, so they need a penalty.
        probes_columns = fit.lam > 0 and not side.is_wide
        if probes_columns:
            right = probes * np.sqrt(fit.lam)
        else:
            if not side.is_wide:
                probes = np.random.default_rng(used).normal(size=(operator.rows, probes.shape[1]))
            root_weights = np.sqrt(fit.likelihood.working_weights(fit.eta))
            right = operator.transposed_times(probes * root_weights[:, None])
        # A probe's sum errs by at most its squared residual over lam.
        allowed = 1e-12 if side.is_exact else 1e-2
        atol = float(np.sqrt(allowed * fit.lam * right.shape[1]))
        solutions, converged = self._fits.inverse_times(fit, right, rtol=1e-9, atol=atol)
        sums = np.sum(solutions * right, axis=0)
        if probes_columns:
            return len(operator.free) + side.dimensions - sums, converged
        return sums, converged

    def solve_unpenalised(self, idle: csr_array) -> Solution:
        """The fit at lam = 0, with nothing along the `idle` directions.

        It refuses too few rows, or too few events, for the columns.
        """
        operator = self._operator
        design = self.data.design
        columns = len(operator.free) + int(operator.live.sum()) - idle.shape[1]
        if columns >= design.stats.rows:
            raise NoReferenceError(NO_ROOM)
        check_events(self.model.events(), columns, EVENTS_FOR_EACH)
        solution = self.solve(0.0)
        directions = design.penalty.basis.functionals(idle.T.toarray()).T
        params = operator.without_idle(solution.params, directions)
        return replace(solution, params=params)

    def solved_covariance(self, solution: Solution, idle: csr_array) -> SolvedCovariance:
        """The Bayesian covariance, which solves for each contrast that it is asked about."""
        self.data.require_rows("An iterative fit's covariance")
        eta = solution.linear_predictor(self._outcomes)
        statistics = solution.statistics
        design = self.data.design
        df = design.stats.count - statistics.edf if self.model.family.free_scale else np.inf
        return SolvedCovariance(
            fits=self._fits,
            fit=Fit(self._fits.likelihood.expected, solution.lam, solution.shifted, eta),
            basis=design.penalty.basis,
            idle=idle,
            scale=statistics.scale,
            df=df,
        )

    def spans_constant(self) -> bool:
        """Whether the columns can fit a constant."""
        if self.data.design.penalty.intercept:
            return True
        # The constant is regressed on the columns, to see how much of its square they explain.
        weights = self.block.row_weights[:, None]
        total_weight = weights.sum()
        sums = self._operator.transposed_times(weights)
        theta, _ = solve_normal_equations(
            self._operator, weights, total_weight, lam=0, right=sums, rtol=1e-6
        )
        return bool(np.vdot(theta, sums) > (1 - 1e-8) * total_weight)

    def trace(self, choice: Choice) -> TraceValues:
        """The fits at a range of `lam`, to a looser tolerance and with estimated edf."""
        squares = self._squares
        low = choice.lam / 10 if 0 < choice.lam < np.inf else squares.typical
        lams = trace_grid(choice, low, max(squares.total, low * 100), TRACED)
        operator = self._operator
        edf = np.empty(len(lams))
        deviance = np.empty(len(lams))
        theta = np.empty((operator.width, len(lams)), order="F")
        fit = self._fits.null
        # From the largest down, so that each fit has a near start.
        for at in tracked(range(len(lams))[::-1], "fits"):
            fit = self._fits.fit(float(lams[at]), fit.theta, TRACE_TOLERANCE)
            edf[at], _ = self._estimate_edf(fit, FIRST_PROBES)
            deviance[at] = fit.deviance
            theta[:, at] = fit.theta
        loss_name = "rss" if self.model.is_linear else "deviance"
        stats = {"edf": edf, loss_name: deviance, "norm": np.sqrt(operator.live @ theta**2)}
        return TraceValues(lams, operator.unshifted(operator.coefficients(theta)), stats)

    def scan(self) -> tuple[Floats, None]:
        """Values of `lam` in even ratios, and infinity, for a search. The best is not refined."""
        low = self._squares.typical * 1e-6
        high = self._squares.total * 10
        logs = np.arange(np.log(low), np.log(high), np.log(SCAN_RATIO))
        return np.append(np.exp(logs), np.inf), None

    def by_probes(self, name: str, grid: Floats | None = None) -> Choice:
        """The `lam` that "gcv", "reml" or "auto" chooses, from scores that probes estimate."""
        null = self._fits.null
        weights = null.likelihood.weights
        y = null.likelihood.y
        if null.deviance <= ROUND_OFF**2 * (weights @ y**2):
            return Choice(np.inf, "nothing to explain", rule=name)
        stats = self.data.design.stats
        # Where each row could be fitted, a copy would pass for proof that there is no noise.
        # Elsewhere, copies count as observations.
        distinct = stats.rows - scarce_copies(self.block, stats)
        if distinct >= self._operator.live.sum():
            distinct = stats.count
        curves = Curves(self._operator, weights, y - null.eta, stats.count, distinct)
        return choose_lam(curves, name, self._squares.typical, grid)

    def fold_errors(self, splits: Splits) -> FoldErrors:
        """The held-out loss of each split, as a function of `lam`."""

        def errors(lams: Floats) -> Floats:
            is_scan = np.array_equal(lams, self.scan()[0])
            losses = []
            for train, test in self._fold_masks(splits):
                losses.append(self._held_out_losses(train, test, lams, may_stop=is_scan))
            return np.vstack(losses)

        row_counts = self._outcomes.row_counts
        counts = np.concatenate([row_counts @ test for _, test in self._fold_masks(splits)])
        return SimpleNamespace(counts=counts, errors=errors)

    def _fold_masks(self, splits: Splits) -> Iterator[Mask]:
        """Whether each row is trained on, and whether it is tested, a few folds at a time.

        Each array is (2, n, k). A row that a fold's free columns cannot predict is not tested.
        """
        origin = self._origin
        weights = self._outcomes.row_weights
        free_columns = self._operator.free_columns
        pairs = splits.pairs(self.block)
        while batch := list(itertools.islice(pairs, FOLDS_AT_ONCE)):
            masks = np.empty((2, len(origin), len(batch)), dtype=bool)
            for fold, (train_rows, test_rows) in enumerate(batch):
                is_trained = np.isin(origin, train_rows)
                is_unpredictable = FreeColumns(free_columns, weights * is_trained).unpredictable()
                masks[0, :, fold] = is_trained
                masks[1, :, fold] = np.isin(origin, test_rows) & ~is_unpredictable
            yield masks

    def _held_out_losses(self, train: Mask, test: Mask, lams: Floats, may_stop: bool) -> Floats:
        """The total held-out loss of each of k folds at each `lam`, (k, L).

        The fits go from the largest `lam` down, until one fails. Small values are dear, so if it
        `may_stop` it also does so once past the best. The rest are left infinite.
        """
        fits = self._fits_under(train)
        test_weights = self._outcomes.row_weights[:, None] * test
        losses = np.full((train.shape[1], len(lams)), np.inf)
        fit = fits.null
        for at in tracked(np.argsort(-lams), "fits"):
            try:
                fit = fits.fit(float(lams[at]), fit.theta, FOLD_TOLERANCE)
            except NoFitError:
                break
            if fit.lam and fits.error(fit, fits.gradient(fit)) > FOLD_TOLERANCE:
                break
            deviances = fits.by_row(self.model.family.deviance(fit.likelihood.y, fit.eta))
            losses[:, at] = np.sum(deviances * test_weights, axis=0)
            if may_stop and self._is_past_best(lams[at], losses.sum(axis=0)[at:]):
                break
        return losses

    def _is_past_best(self, lam: float, losses: Floats) -> bool:
        """Whether a search that has come down to `lam` may stop, given the `losses` from there up.

        Above the columns' squares another dip may yet come.
        """
        squares = self._squares
        has_risen = lam <= squares.large and losses[0] > (1 + RISEN) * losses.min()
        is_well_past = lam <= squares.typical and losses.argmin() >= 2
        return bool(has_risen or is_well_past)

    def within_reach(self, choice: Choice) -> Choice:
        """A choice by folds, without the values that were not scored.

        It gets a warning if a better value may lie among those.
        """
        if choice.se is None or choice.lams is None or choice.scores is None:
            return choice
        is_scored = np.isfinite(choice.scores)
        lams = choice.lams[is_scored]
        scores = choice.scores[is_scored]
        notes = choice.notes
        if not is_scored.all():
            stopped_past_best = choice.grid is None and self._is_past_best(lams[0], scores)
            if not stopped_past_best:
                notes += (unscored_below(lams[0], "Use solver='exact'."),)
        grid = None if choice.grid is None else lams
        se = choice.se[is_scored]
        return replace(choice, lams=lams, scores=scores, se=se, grid=grid, notes=notes)
