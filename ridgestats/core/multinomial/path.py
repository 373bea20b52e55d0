"""The multinomial model along `lam`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from ridgestats.arrays import Floats, Ints, row_squares
from ridgestats.core.factorise.factorised import FactorisedData, FactorisedDesign
from ridgestats.core.factorise.solution import Solution, Statistics
from ridgestats.core.factorise.spectrum import Projection
from ridgestats.core.inference.covariance import CanonicalCovariance, Covariance, Fitted
from ridgestats.core.inference.covariance_types import CovarianceType, Meat
from ridgestats.core.inference.sandwich import Scores, canonical_columns
from ridgestats.core.inference.stretch import CAPACITY_OF_A_ROW, stretch_of
from ridgestats.core.inference.working_model import WorkingModel
from ridgestats.core.multinomial.covariance import ClassCovariance, stacked
from ridgestats.core.multinomial.likelihood import Multinomial, contrasts_of
from ridgestats.core.newton.firth import bias_reduced
from ridgestats.core.newton.fits import WarmFits
from ridgestats.core.newton.likelihood import canonical_rows, precision_of
from ridgestats.core.newton.path import NewtonPath
from ridgestats.core.newton.solver import Fit
from ridgestats.core.newton.working import information_root, reduce_held, reweighted, scores_of
from ridgestats.core.rows.blocks import Block
from ridgestats.core.tuning.path import HasLeaveOneOut, ScoreCurve
from ridgestats.errors import RidgeError

# Each Newton step takes the cube of the unknowns, and the rows' coordinates are held dense.
MOST_UNKNOWNS, MOST_CELLS = 5_000, 500_000_000
# The noise in the prior of `lam`, for three classes or more. It was chosen by held-out error.
NOISE = 20.0


class MultinomialPath(NewtonPath, HasLeaveOneOut):
    name = "multinomial"

    @property
    def predictors(self) -> int:
        return int(self.block.y.max())

    @cached_property
    def fits(self) -> WarmFits[Multinomial]:
        data, block = self.data, self.block
        precision = np.repeat(precision_of(data), self.predictors)
        rank = len(precision) // self.predictors
        if len(precision) > MOST_UNKNOWNS or len(block) * rank > MOST_CELLS:
            raise RidgeError(
                f"{self.predictors + 1} classes and a design of rank {rank:,} make "
                f"{len(precision):,} unknowns and {len(block) * rank:,} cells; the limits are "
                f"{MOST_UNKNOWNS:,} and {MOST_CELLS:,}. Pool classes, or use fewer columns."
            )
        offset = np.zeros((len(block), self.predictors + 1), order="F")
        offset += 0 if block.offset is None else block.offset
        shared = block.row_weights, block.row_counts, offset, precision, data.design.map.null_share
        return WarmFits(Multinomial(*shared, canonical_rows(data, block), block.y.astype(int)))

    def measures(self) -> dict[str, Callable[[Fit[Any]], float]]:
        return super().measures() | {"loo": lambda fit: fit.model.leave_one_out(fit)}

    def noise(self, scale: float) -> float:
        """Two classes are the logistic model."""
        return NOISE if self.predictors > 1 else np.pi**2 / 6

    def separates_classes(self) -> bool:
        return self.fits.separated

    def leave_one_out(self) -> ScoreCurve:
        return self.criterion("loo")

    def solve(self, lam: float) -> Solution:
        fit = self.fits.fit(lam)
        return self._solution(fit, replace(self._statistics(fit), loo=fit.model.leave_one_out(fit)))

    def solve_reference(self, lam: float, unit: float) -> Solution:
        fit, separated = bias_reduced(self.fits, lam, unit)
        statistics = Statistics(edf=fit.edf, deviance=fit.deviance)
        return self._solution(fit, replace(statistics, undetermined=self._undetermined(separated)))

    def events(self) -> float:
        """The mean size of the classes but the largest."""
        sizes = np.bincount(self.block.y.astype(int), self.block.row_counts)
        return float(np.sort(sizes)[:-1].mean())

    def _solution(self, fit: Fit[Multinomial], statistics: Statistics) -> Solution:
        design = self.data.design
        shifted = design.canonical_coefficients(fit.model.by_class(fit.theta))
        statistics = replace(
            statistics,
            information=information_root(fit),
            class_sizes=np.bincount(fit.model.y, fit.model.counts).tolist(),
            gradient=fit.score * np.repeat(self._lengths, self.predictors),
        )
        return Solution.of(fit.lam, design.map, shifted, 0.0, statistics)

    @property
    def _lengths(self) -> Floats:
        """Of the columns of the `stacked` design, for one contrast of the classes."""
        spectrum = self.data.design.spectrum
        return np.append(np.ones(spectrum.free_count), spectrum.singular)

    def _stacked_fit(self, solution: Solution) -> Fitted:
        design = self.data.design
        theta = design.map.root(design.spectrum.singular) @ solution.shifted
        each = theta @ contrasts_of(solution.params.shape[1]) / self._lengths[:, None]
        return replace(self.fitted(solution), design=self._working(solution), shifted=each.ravel())

    def components(self, solution: Solution) -> tuple[Projection, Floats]:
        fitted, right = self._stacked_fit(solution), self.data.design.map.right
        root = fitted.design.map.right * fitted.design.spectrum.singular
        by_column = root.reshape(right.shape[1], self.predictors, root.shape[1])
        return fitted.working_response, np.tensordot(right, by_column, 1)

    def _params(self, theta: Floats) -> Floats:
        """(p, K, L)."""
        columns = np.stack([self.fits.model.by_class(column) for column in theta.T], axis=2)
        params = super()._params(columns.reshape(len(columns), -1))
        return params.reshape(-1, *columns.shape[1:])

    def _working(self, solution: Solution) -> FactorisedDesign:
        design = stacked(self.data.design, solution.params.shape[1] - 1)
        assert solution.statistics.information is not None
        return reweighted(design, solution.statistics.information)

    def column_edf(self, solution: Solution) -> Floats:
        """Of each column, (p,), in all the classes."""
        mapping, working = self.data.design.map, self._working(solution)
        rotation = working.map.right * np.sqrt(working.spectrum.kept(np.array([solution.lam]))).T
        copies = solution.params.shape[1] - 1
        by_column = rotation.reshape(mapping.right.shape[1], copies * rotation.shape[1])
        edf = np.full(mapping.width, float(copies))
        edf[mapping.penalised] = row_squares(mapping.right @ by_column)
        return edf

    def stretch(self, solution: Solution, covariance: CanonicalCovariance) -> float:
        """As a logistic fit's, of the log odds of each pair of classes, at the weight p_k p_l."""
        fitted, design = self._stacked_fit(solution), self.data.design
        capacity = CAPACITY_OF_A_ROW * design.stats.weight
        if design.penalty.intercept:
            constant = np.linalg.pinv(design.map.free_basis)[:, :1]
            intercepts = np.kron(constant, np.eye(solution.params.shape[1] - 1))
            weighted = np.linalg.pinv(fitted.design.map.free_basis) @ intercepts
            capacity = np.pi**2 / 3 * float(np.sum(weighted**2)) / 2
        return stretch_of(fitted, covariance, capacity)

    def covariance(
        self, kind: CovarianceType, solution: Solution, meat: Callable[[], Meat], idle: csr_array
    ) -> ClassCovariance:
        fitted, contrasts = self._stacked_fit(solution), contrasts_of(solution.params.shape[1])
        working, canonical = fitted.design, kind.estimate(fitted, meat)
        width, copies = working.map.width, contrasts.shape[1]
        of_stacked = Covariance(working, solution.lam, canonical)
        return ClassCovariance(
            self.data.design,
            solution.lam,
            canonical,
            idle,
            of_stacked=of_stacked,
            between=of_stacked.matrix(np.eye(width)).reshape((width // copies, copies) * 2),
            contrasts=contrasts,
        )

    def scores(self, solution: Solution, lam: float) -> Scores:
        model, design, working = self.fits.model, self.data.design, self._working(solution)
        spectrum, rotation = design.spectrum, FactorisedData(working).rotation
        lengths = self._lengths
        residuals = model.residuals(solution.linear_predictor(self.block))

        def of_part(part: Block) -> Floats:
            scores = (model.rows[part.span] * lengths)[:, :, None] * residuals[part.span, None]
            return np.asarray(scores.reshape(len(part), -1) @ rotation)

        def of_columns(at: Ints) -> tuple[Floats, float]:
            columns = canonical_columns(design, at) / lengths
            fits = columns[:, :, None] * (solution.shifted[at] @ model.contrasts)[:, None]
            root = working.map.root(working.spectrum.singular)
            edf = self.column_edf(solution)[at].sum()
            return fits.reshape(len(at), root.shape[1]) @ root.T, edf

        edf = solution.statistics.edf
        return scores_of(self.data.rows, spectrum.count, edf, of_part, of_columns)

    def working_model(self, solution: Solution, lam: float, roles: Sequence[str]) -> WorkingModel:
        model, working = self.fits.model, self._working(solution)
        rotation = FactorisedData(working).rotation
        eta = solution.linear_predictor(self.block)
        residuals = model.residuals(eta)

        def of_part(part: Block) -> tuple[Floats, Floats]:
            of_classes = np.hstack(
                [residuals[part.span, None], model.symmetric_roots(eta, part.span)]
            )
            each = np.einsum("ia,ikc->ikac", model.rows[part.span] * self._lengths, of_classes)
            each = np.tensordot(each.reshape(*each.shape[:2], -1), rotation, 1)
            return each[:, 0], each[:, 1:]

        reduce = partial(reduce_held, self.data.rows, of_part)
        return WorkingModel(reduce, len(eta), working.spectrum, lam)
