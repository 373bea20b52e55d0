"""Linear ridge along `lam`, within bounds on the coefficients."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg
from scipy.sparse import csr_array

from ridgestats.arrays import Floats, Ints, divided, row_squares
from ridgestats.core.bounded.covariance import DenseCovariance
from ridgestats.core.bounded.problem import Problem
from ridgestats.core.factorise.decompose import Decomposition
from ridgestats.core.factorise.rotated import Rotated
from ridgestats.core.factorise.solution import Solution, Statistics
from ridgestats.core.factorise.spectrum import at_lam
from ridgestats.core.inference.covariance import CanonicalCovariance, Covariance, Fitted
from ridgestats.core.inference.covariance_types import Bayes, CovarianceType, Meat
from ridgestats.core.inference.path import HasLeverages
from ridgestats.core.inference.sandwich import RowScores, Sandwich, Scores, canonical_columns
from ridgestats.core.rows.splits import Splits
from ridgestats.core.tuning import search
from ridgestats.core.tuning.choice import Choice
from ridgestats.core.tuning.path import (
    FoldErrors,
    HasFolds,
    ProjectedPath,
    TakesBasis,
    TakesBounds,
    TakesChunks,
    TraceValues,
    trace_grid,
)
from ridgestats.core.tuning.refits import SolvedRefits
from ridgestats.errors import RidgeError

SCANNED, TRACED = 80, 60


class BoundedPath(ProjectedPath, HasFolds, HasLeverages, TakesChunks, TakesBasis, TakesBounds):
    """A solution's statistics hold its `sides`, and the edf given those."""

    name = "bounded"

    def _refusal(self, feature: str) -> str:
        return (
            f"A fit with bounds= does not support {feature}, which needs a fit that is linear "
            "in the response. Fit without bounds, or see validate() for held-out error."
        )

    @cached_property
    def _problem(self) -> Problem:
        return Problem.of(self.data)

    @cached_property
    def _root(self) -> Floats:
        return self.data.design.map.root(self.data.spectrum.singular)

    @cached_property
    def _stiffest(self) -> float:
        penalty = self.data.design.penalty
        bounded = np.isfinite(np.array(penalty.bounds)).any(axis=0)
        return self._problem.stiffest(
            [at for at, _ in penalty.basis.rotations if bounded[at].any()]
        )

    def _check(self, lam: float) -> None:
        if lam > self._stiffest:
            raise RidgeError(
                "With bounds on the columns of a matrix or a difference, lam can be at most "
                f"{self._stiffest / 1.05:.2g} for these data; got {lam:.3g}. Beyond that, "
                "round-off hides which bounds hold."
            )

    def _range(self, reach: float) -> tuple[float, float]:
        low, high = search.search_range(self.data.spectrum, reach)
        return low, min(high, self._stiffest)

    def solve(self, lam: float) -> Solution:
        self._check(lam)
        ((shifted, sides),) = self._problem.along(np.array([lam]))
        found = Statistics(edf=self._problem.edf(lam, sides), ssr=self._rss(shifted), sides=sides)
        return Solution.of(lam, self.data.design.map, shifted, self.data.response.shift, found)

    def _missed(self, shifted: Floats) -> Floats:
        """The canonical response, less the fit."""
        spectrum = self.data.spectrum
        return np.append(spectrum.free_scores, spectrum.scores) - self._root @ shifted

    def _rss(self, shifted: Floats) -> float:
        return self.data.spectrum.ols_rss + float(np.sum(self._missed(shifted) ** 2))

    def trace(self, choice: Choice) -> TraceValues:
        mapping = self.data.design.map
        lams = trace_grid(choice, *self._range(100), TRACED)
        lams = lams[lams <= self._stiffest]
        found = list(self._problem.along(lams))
        shifted = np.array([b for b, _ in found]).T
        stats = {
            "edf": [
                self._problem.edf(lam, solved[1]) for lam, solved in zip(lams, found, strict=True)
            ],
            "rss": list(map(self._rss, shifted.T)),
            "norm": [np.linalg.norm(mapping.scaled(b)) for b in shifted.T],
        }
        params = mapping.unshifted(shifted, self.data.response.shift)
        return TraceValues(lams, params, {name: np.array(values) for name, values in stats.items()})

    def scan(self) -> tuple[Floats, None]:
        """The error curve has corners, so it is not refined. It has 0 if that fit is unique."""
        spectrum = self.data.spectrum
        unique = spectrum.rank == self.data.design.map.live.sum() and spectrum.ols_df > 0
        lams = np.geomspace(*self._range(1000), SCANNED)
        limit = [np.inf] if self._stiffest == np.inf else []
        return np.concatenate([[0] if unique else [], lams, limit]), None

    def fold_errors(self, splits: Splits) -> FoldErrors:
        def solve(training: Decomposition, informed: Floats, lams: Floats) -> Floats:
            self._check(lams.max())
            fold = self._problem.on_training(training, informed, self._root)
            return self._root @ np.array([b for b, _ in fold.along(lams[::-1])]).T[:, ::-1]

        return SolvedRefits(self.data, splits, solve)

    def column_edf(self, solution: Solution) -> Floats:
        columns = self._problem.columns
        whitener, _ = self._problem.whitener(solution.lam, _sides(solution))
        return np.asarray(np.sum(whitener * (columns.T @ columns @ whitener), axis=1))

    def fitted(self, solution: Solution) -> Fitted:
        spectrum, lam = self.spectrum_at(solution), solution.lam
        scale, df = spectrum.residual_variance(lam), at_lam(spectrum.df_resid, lam)
        return Fitted(self.data.design, lam, scale, df)

    def covariance(
        self, kind: CovarianceType, solution: Solution, meat: Callable[[], Meat], idle: csr_array
    ) -> Covariance:
        problem, fitted, sides = self._problem, self.fitted(solution), _sides(solution)
        whitener, exists = self._whitener(solution.lam, sides, idle)
        df, loadings = fitted.df, problem.to_shifted @ whitener
        seen = problem.columns @ whitener
        middle = fitted.scale * (
            np.eye(seen.shape[1]) if isinstance(kind, Bayes) else seen.T @ seen
        )
        if isinstance(kind, Sandwich):
            middle, df = seen.T @ meat().matrix @ seen, meat().df
        canonical = CanonicalCovariance(np.empty(0), 0.0, df)
        middle *= 1.0 if exists and fitted.df >= 1 else np.nan
        parts = self.data.design, solution.lam, canonical, idle
        tied = self.data.design.penalty.basis.tied_to(sides != 0)
        return DenseCovariance(*parts, loadings=loadings, middle=middle, tied=tied)

    def _whitener(self, lam: float, sides: Ints, idle: csr_array) -> tuple[Floats, bool]:
        """Without the idle directions that no bound blocks."""
        whitener, exists = self._problem.whitener(lam, sides)
        if not idle.shape[1]:
            return whitener, exists
        directions = idle.toarray()
        if directions[sides != 0].any():
            directions = directions @ linalg.null_space(directions[sides != 0])
        if lam == 0 or not directions.size:
            return whitener, whitener.shape[1] + directions.shape[1] == np.sum(sides == 0)
        penalty = self._problem.penalty
        return whitener @ linalg.null_space((penalty @ directions).T @ penalty @ whitener), exists

    def scores(self, solution: Solution, lam: float) -> Scores:
        missed, df = self._missed(solution.shifted), self.fitted(solution).df
        seen = self._problem.columns @ self._problem.whitener(lam, _sides(solution))[0]

        def of(rows: Rotated) -> RowScores:
            counts, rows = rows.block.row_counts, rows.one_copy()
            resid, none = rows.resid + rows.basis @ missed[:, None], np.full(len(counts), False)

            def held_out() -> Floats:
                return divided(resid, 1 - row_squares(rows.basis @ seen)[:, None])

            return RowScores(rows.basis, resid, held_out, none, rows.block.groups, counts)

        def reduce(summarise: Callable[[RowScores], Any], merge: Callable[[Any, Any], Any]) -> Any:
            return self.data.rotated.reduce(lambda rows: summarise(of(rows)), merge)

        def of_columns(at: Ints) -> tuple[Floats, float]:
            loose = solution.shifted * (_sides(solution) == 0)
            fits = canonical_columns(self.data.design, at) * loose[at, None]
            return fits, self.column_edf(solution)[at].sum()

        return Scores(self.data.spectrum.count, df, df, reduce, of_columns)


def _sides(solution: Solution) -> Ints:
    assert solution.statistics.sides is not None
    return solution.statistics.sides
