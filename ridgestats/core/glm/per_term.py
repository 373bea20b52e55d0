"""A GLM's `lam` for each group of columns, by Laplace's approximation to REML (Wood, 2011)."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg

from ridgestats.arrays import Floats, Ints, row_squares, thin_svd
from ridgestats.core.glm.likelihood import Glm
from ridgestats.core.newton.reml import Reml
from ridgestats.core.newton.solver import Fit, maximise
from ridgestats.core.tuning.reml import MOST_GROWTH, RemlPoint, minimise_reml

# The step in eta by which the slope of the working weights is taken.
STEP = 1e-3


@dataclass(frozen=True, eq=False)
class GlmReml(RemlPoint):
    """A GLM's REML at one ratio for each group.

    The likelihood is rotated until the prior at those ratios is diagonal, and is fitted there.
    """

    # The criterion, as a function of a fit.
    reml: Reml
    likelihood: Glm
    # The scaled penalised columns in canonical coordinates, (r, q).
    root: Floats
    # Each of those columns' group.
    groups: Ints
    # Each group's 1 / lam.
    ratios: Floats
    # The canonical coefficients that the fit starts from.
    start: Floats

    def moved(self, ratios: Floats) -> "GlmReml":
        """The point at other ratios, whose fit starts from this one's coefficients."""
        return replace(self, ratios=ratios, start=self._rotation @ self._fit.theta)

    @property
    def null_df(self) -> float:
        """The observations, less the unpenalised columns."""
        return self.reml.null_df

    @property
    def free_scale(self) -> bool:
        """Whether the family's scale is estimated, and so profiled out."""
        return self.likelihood.free_scale

    @property
    def _members(self) -> Floats:
        """A row for each group, with 1 at its columns."""
        return np.equal.outer(np.arange(len(self.ratios)), self.groups).astype(float)

    @cached_property
    def _svd(self) -> tuple[Floats, Floats, Floats]:
        """The SVD of the columns, each times its prior SD."""
        prior_sds = np.sqrt(self.ratios)[self.groups]
        return thin_svd(self.root * prior_sds)

    @cached_property
    def _rotation(self) -> Floats:
        """The matrix that takes the rotated coefficients to the canonical ones."""
        left, _, _ = self._svd
        return np.asarray(linalg.block_diag(np.eye(self.reml.free_count), left))

    @cached_property
    def _fit(self) -> Fit[Glm]:
        """The optimum under this prior, in the rotated coefficients."""
        _, singular, _ = self._svd
        precision = np.append(np.zeros(self.reml.free_count), singular**-2.0)
        rotated = self.likelihood.rotated(self._rotation, precision)
        return maximise(rotated, 1.0, self.start @ self._rotation)

    @cached_property
    def _scale(self) -> float:
        _, scale = self.reml.misfit_and_scale(self._fit)
        return scale

    @cached_property
    def _effects(self) -> Floats:
        """Each group's coefficients, in units of their own prior SD: a row for each group."""
        _, singular, right = self._svd
        coefficients = self._fit.theta[self.reml.free_count :] / singular @ right
        return np.asarray(self._members * coefficients)

    @cached_property
    def _posterior_root(self) -> Floats:
        """A root of the `_effects`' posterior covariance, in the directions that the rows span."""
        _, singular, right = self._svd
        whitener = self._fit.whitener[self.reml.free_count :]
        return np.asarray(right.T @ (whitener / singular[:, None]))

    @cached_property
    def value(self) -> float:
        """Laplace's approximation to -2 log(restricted likelihood), up to a constant."""
        return self.reml(self._fit)

    @cached_property
    def edf(self) -> Floats:
        """The effective degrees of freedom of each group's columns."""
        _, _, right = self._svd
        # A column's edf is the share of its prior variance that the rows take away.
        return self._members @ (row_squares(right.T) - row_squares(self._posterior_root))

    @cached_property
    def penalties(self) -> Floats:
        """Each group's part of the penalty, over the scale."""
        return row_squares(self._effects) / self._scale

    @property
    def average_information(self) -> Floats:
        """The mean of REML's observed and expected Hessians in the log ratios, at fixed weights."""
        _, _, right = self._svd
        prior = self._effects @ right.T
        posterior = self._effects @ self._posterior_root
        average = (prior @ prior.T - posterior @ posterior.T) / self._scale
        if self.free_scale:
            average -= np.outer(self.penalties, self.penalties) / self.null_df
        return np.asarray(average)

    def gradient(self, at: Ints) -> Floats:
        """The slope of the `value` in the logs of the ratios at these places.

        A ratio also moves the fit, which moves the working weights in the determinant.
        """
        fit = self._fit
        glm = fit.likelihood
        unit = glm.family.unit(glm.y, fit.eta) if glm.family.unit else 1
        step = STEP * unit
        weight_slopes = glm.working_weights(fit.eta + step) - glm.working_weights(fit.eta - step)
        weight_slopes /= 2 * step
        eta_variances = glm.coordinates.squared_lengths(fit.whitener)
        # The slope of log det(G + P) in the rotated coefficients.
        log_det_slope = glm.coordinates.transposed_times(weight_slopes * eta_variances)
        through_weights = self._effects @ self._posterior_root @ (log_det_slope @ fit.whitener)
        return np.asarray(super().gradient(at) + through_weights[at])


def group_penalties(reml: Reml, start: Fit[Glm], root: Floats, groups: Ints) -> tuple[Floats, bool]:
    """Each group's `lam` from the fit at a common one, and whether the search converged.

    `root`, (r, q), has the scaled penalised columns in canonical coordinates.
    """
    ratios = np.full(groups.max() + 1, 1 / start.lam)
    point = GlmReml(reml, start.likelihood, root, groups, ratios, start.theta)
    best = minimise_reml(point, chosen=np.arange(len(ratios)), typical=ratios)
    # Under separation a ratio grows until the search stops it.
    is_endless = best.point.ratios > MOST_GROWTH * ratios
    lams = np.where(best.is_dropped, np.inf, 1 / best.point.ratios)
    return lams, best.converged and not is_endless.any()
