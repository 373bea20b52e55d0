"""What Newton's method needs of a model, and what a fit's errors need of it."""

import abc
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from ridgestats.arrays import Floats, Ints, divided, row_squares
from ridgestats.core.factorise.factorised import FactorisedData, FactorisedDesign
from ridgestats.core.factorise.solution import Solution, Statistics
from ridgestats.core.factorise.svd import TRUSTED_CONDITION, revealing_svd
from ridgestats.core.inference.path import HasErrors
from ridgestats.core.inference.sandwich import (
    RowScores,
    Scores,
    WorkingModel,
    WorkingRows,
    canonical_columns,
)
from ridgestats.core.newton.fits import WarmFits, bias_reduced
from ridgestats.core.newton.reml import Reml, group_penalties
from ridgestats.core.newton.solver import Fit, Likelihood
from ridgestats.core.rows.blocks import SLICE_ROWS, Block, Rows, sweep
from ridgestats.core.tuning import search
from ridgestats.core.tuning.path import Model
from ridgestats.notes import Note

# A number that describes a fit, such as its AIC.
Measure = Callable[[Fit[Any]], float]


def information_root(fit: Fit[Any]) -> Floats:
    """The square upper triangle R with R'R = the fit's `gram`.

    It is Cholesky's, or where that would lose too many digits, from a QR of the rows.
    """
    size = len(fit.theta)
    try:
        root = np.linalg.cholesky(fit.gram).T
        if np.all(np.diag(root) ** 2 * TRUSTED_CONDITION > np.diag(fit.gram).max(initial=0)):
            return np.asarray(root)
    except np.linalg.LinAlgError:
        pass
    root = fit.likelihood.root(fit.eta, np.full(size, True))
    return np.pad(root, [(0, size - len(root)), (0, 0)])


def reweighted(design: FactorisedDesign, root: Floats) -> FactorisedDesign:
    """The design whose cross-products are root'root in the canonical coordinates of this one."""
    mapping = design.map
    free = design.spectrum.free_count
    singular = design.spectrum.singular
    # The root is an upper triangle, so these three blocks are all of it.
    free_block = root[:free, :free]
    cross_block = root[:free, free:]
    penalised_block = root[free:, free:]
    round_off = mapping.null_share * np.abs(root).max(initial=0)
    svd = revealing_svd(penalised_block * singular, round_off * singular, len(singular))
    coupling = mapping.unscaled_slopes(cross_block * singular @ mapping.right.T)
    right = mapping.right @ svd.right
    # A column that the likelihood ignores, as strata absorb one, must not keep its round-off.
    squares_before = row_squares(mapping.right * singular)
    squares_after = row_squares(right * svd.singular)
    right[squares_after <= round_off**2 * squares_before] = 0
    rotated = replace(
        mapping,
        free_basis=mapping.free_basis @ np.linalg.inv(free_block),
        coupling=free_block @ mapping.coupling + coupling,
        held_right=right,
        error=max(mapping.error, svd.error),
    )
    spectrum = replace(design.spectrum, singular=svd.singular)
    return replace(design, spectrum=spectrum, held_map=rotated)


def scores_of(
    rows: Rows,
    count: int,
    edf: float,
    of_part: Callable[[Block], Floats],
    of_columns: Callable[[Ints], tuple[Floats, float]],
) -> Scores:
    """The `Scores` of a likelihood, without leverages and at a known scale.

    `of_part` gives the scores of some of the rows, each for all its copies. `of_columns` is as in
    `Scores`.
    """

    def row_scores(part: Block) -> RowScores:
        ones = np.ones((len(part), 1))
        counts = part.row_counts
        # The whole score stands for the basis, so each residual is 1.
        basis = of_part(part) / counts[:, None]
        extreme = np.full(len(part), False)
        return RowScores(basis, ones, ones.copy, extreme, part.groups, counts)

    def reduce(summarise: Callable[[RowScores], Any], merge: Callable[[Any, Any], Any]) -> Any:
        return sweep(rows, lambda part: summarise(row_scores(part)), merge, SLICE_ROWS)

    return Scores(count, count - edf, np.inf, reduce, of_columns)


def scores_of_rows(path: HasErrors, solution: Solution, scores: Floats, edf: float) -> Scores:
    """The `Scores` of an array of rows' scores, in the coordinates of the working design."""

    def of_columns(at: Ints) -> tuple[Floats, float]:
        fits = canonical_columns(path.design_at(solution), at) * solution.shifted[at, None]
        return fits, path.column_edf(solution)[at].sum()

    count = path.data.design.stats.count
    return scores_of(path.data.rows, count, edf, lambda part: scores[part.span], of_columns)


def reduce_working_rows(
    rows: Rows,
    of_part: Callable[[Block], tuple[Floats, Floats]],
    summarise: Callable[[WorkingRows], Any],
    merge: Callable[[Any, Any], Any],
) -> Any:
    """One pass over the rows of a `WorkingModel`, which serves as its `reduce`.

    `of_part` gives some rows' scores and the roots of their information, each for all its copies.
    """

    def working_rows(part: Block) -> WorkingRows:
        scores, roots = of_part(part)
        counts = part.row_counts[:, None]
        roots = roots / np.sqrt(counts)[:, :, None]
        return WorkingRows(scores / counts, roots, part.groups, part.row_counts)

    return sweep(rows, lambda part: summarise(working_rows(part)), merge, SLICE_ROWS)


def whitener_of(gram: Floats, nuisances: int) -> Floats:
    """The least change of the columns that makes this information the identity.

    The last few, the `nuisances`, are first projected out of the others.
    """
    change = np.eye(len(gram))
    rank = len(gram) - nuisances
    change[rank:, :rank] = -np.linalg.solve(gram[rank:, rank:], gram[rank:, :rank])
    values, vectors = np.linalg.eigh(change.T @ gram @ change)
    return np.asarray(change @ (vectors * divided(1.0, np.sqrt(values.clip(0)))) @ vectors.T)


class NewtonModel(Model, abc.ABC):
    """A model whose `likelihood` is maximised in the canonical coordinates of its design."""

    data: FactorisedData
    # Whether the distribution has a shape to estimate, as a negative binomial's dispersion.
    estimates_shape = False
    # Whether the response is of classes, which the columns may separate.
    has_classes = False
    # Whether the outcomes may vary more than the distribution allows.
    may_be_overdispersed = False

    @property
    def block(self) -> Block:
        """All the rows, which must be in memory."""
        block = self.data.require_rows("This model at another lam").held
        assert block is not None
        return block

    @property
    @abc.abstractmethod
    def likelihood(self) -> Likelihood:
        """The deviance of the rows, and its derivatives."""

    @abc.abstractmethod
    def noise(self, null: Fit[Any]) -> Callable[[float], float]:
        """The variance that the prior of `lam` sets against the signal's, given the scale."""

    @abc.abstractmethod
    def completed(self, solution: Solution, fit: Fit[Any]) -> Solution:
        """The solution with what its errors need, such as the design under its final weights."""

    @abc.abstractmethod
    def scores(self, path: HasErrors, solution: Solution, lam: float) -> Scores:
        """Each row's score, for the textbook sandwiches."""

    @abc.abstractmethod
    def working_model(self, path: HasErrors, solution: Solution, lam: float) -> WorkingModel:
        """Each row's score and information, for the adjusted sandwiches."""

    def fits(self, fits_of: Callable[[Any], WarmFits[Any]]) -> WarmFits[Any]:
        """The model's fits along `lam`, which a solver makes of a likelihood by `fits_of`."""
        return fits_of(self.likelihood)

    def can_separate(self, likelihood: Any) -> bool:
        """Whether some outcomes could be predicted perfectly, by infinite coefficients."""
        return True

    def statistics_at(self, fit: Fit[Any], edf: float) -> Statistics:
        """The statistics of any solver's fit, given its effective degrees of freedom."""
        return Statistics(edf=edf, deviance=fit.deviance)

    def statistics(self, fit: Fit[Any]) -> Statistics:
        """The statistics of a fit that changes smoothly with the data, and so may have more."""
        return self.statistics_at(fit, fit.edf)

    def stored_statistics(self, solution: Solution, may_reveal: bool) -> Statistics:
        """The statistics, with any that a stored fit would need the rows for."""
        return solution.statistics

    def reference(
        self, fits: WarmFits[Any], lam: float, unit: float
    ) -> tuple[Fit[Any], Statistics, Floats]:
        """The fit that statements come from, its statistics, and the directions of separation."""
        fit, separated = bias_reduced(fits, lam, unit)
        return fit, self.statistics_at(fit, fit.edf), separated

    def score_scale(self, solution: Solution) -> float:
        """The variance of a score over its information."""
        return solution.statistics.scale

    @cached_property
    def reml(self) -> Reml:
        """Laplace's approximation to the model's marginal likelihood."""
        return Reml.of(self.data)

    def measures(self) -> dict[str, Measure]:
        """The scores that `Path.score` can give, by name."""
        return {
            "edf": lambda fit: fit.edf,
            "deviance": lambda fit: fit.deviance,
            "aic": lambda fit: fit.deviance + 2 * fit.edf,
            "reml": lambda fit: self.reml(fit),
        }

    def require_likelihood(self, label: str) -> None:
        """Refuse the rule of this `label` if the model has only a quasi-likelihood."""
        return None

    def leave_one_out_notes(self, null: Fit[Any]) -> tuple[Note, ...]:
        """Notes on the rows that leave-one-out cannot score."""
        return ()

    def with_best_shape(self, fit: Fit[Any]) -> tuple[Fit[Any], float | None]:
        """The fit at the same `lam` with its shape estimated too, and that shape, if it has one."""
        return fit, None

    def reshaped(self, fit: Fit[Any]) -> Likelihood:
        """The fit's likelihood, with the shape that is best given the fit's means."""
        likelihood: Likelihood = fit.likelihood
        return likelihood

    def group_penalties(self, fits: WarmFits[Any], groups: Ints) -> tuple[Floats, bool]:
        """Each group's `lam`, and whether the search converged."""
        design = self.data.design
        root = design.map.right * design.spectrum.singular
        return group_penalties(fits.null, root, groups)

    def conversion(self, package: str, has_offset: bool) -> tuple[float, bool]:
        """The factor from `lam` to a package's parameter, and whether it inverts (EQUIVALENTS)."""
        raise NotImplementedError

    def influence(self, solution: Solution, by_trial: bool) -> Floats:
        """The INFLUENCE_COLUMNS of each row (INFLUENCE)."""
        raise NotImplementedError


def reml_lam_of(fits: WarmFits[Any], reml: Reml) -> float:
    """The `lam` at which REML is least, found roughly."""
    curve = partial(fits.along, measure=reml)
    return search.minimise(curve, fits.scan(), "steps").lam
