"""REML for the variances of random terms, exact in a linear model and otherwise Laplace's.

The exact criterion is that of Patterson and Thompson (1971), and the approximation that of Wood
(2011). There is a ratio for each random component: its variance over the scale. A last one,
1 / `lam`, is that of the penalised fixed columns.

The components of correlated terms are their principal axes, in order of falling variance. So a
correlation of 1 is just a ratio of 0. A `shear` adds a multiple of one axis to a larger one. The
parameters are the log ratios, and then the shears, each of which is 0 at the point itself.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from ridgestats.arrays import Floats, Ints, divided, row_squares
from ridgestats.core.factorise.random import by_parameter, mixing
from ridgestats.core.mixed.likelihood import HELD, Joint, Mixed, Mode
from ridgestats.core.newton.reml import Reml
from ridgestats.core.tuning.reml import RemlPoint

# The step in eta by which the slope of the log determinant is taken.
ETA_STEP = 1e-4
# The step in a parameter by which REML's curvature is taken.
LOG_STEP = 1e-5


@dataclass(frozen=True, eq=False)
class Point(RemlPoint):
    """The fit at some variances of the random terms, and REML there."""

    likelihood: Mixed[Any]
    # It gives the part of the criterion that is not a determinant.
    reml: Reml
    # Each random component's, and then the penalised fixed columns'.
    ratios: Floats
    # The coefficients that are best at those ratios.
    mode: Mode

    @classmethod
    def at(cls, likelihood: Mixed[Any], reml: Reml, ratios: Floats, start: Floats) -> Self:
        """The point at these ratios, whose mode is sought from the theta `start`."""
        mode = likelihood.mode(precision_at(likelihood, ratios), start)
        return cls(likelihood, reml, ratios, mode)

    def moved(self, ratios: Floats) -> Self:
        """The point at other ratios, whose mode is sought from this one's."""
        return self.at(self.likelihood, self.reml, ratios, self.mode.theta)

    def reweighted(self, ratios: Floats) -> Self:
        """The point with the information of other ratios, but with this one's coefficients."""
        mode = replace(self.mode, precision=precision_at(self.likelihood, ratios))
        return replace(self, ratios=ratios, mode=mode)

    # Correlations.

    @property
    def pairs(self) -> Ints:
        return self.likelihood.pairs

    def stepped(self, ratios: Floats, shears: Floats) -> Self:
        """The point at other ratios and after these shears, on its own principal axes."""
        root = self._sheared_axes(shears) * np.sqrt(ratios[:-1])
        rotation = np.eye(len(root))
        ratios = ratios.copy()
        for bundle in self.likelihood.bundles:
            block = np.ix_(bundle, bundle)
            axes, lengths, _ = np.linalg.svd(root[block])
            rotation[block] = axes * np.copysign(1, np.diag(axes))
            ratios[bundle] = lengths**2
        return self._turned(rotation).moved(ratios)

    def _sheared_axes(self, shears: Floats) -> Floats:
        """The components' axes after these shears, as columns."""
        axes = np.eye(len(self.ratios) - 1)
        larger, smaller = self.pairs.T
        axes[smaller, larger] = shears
        return axes

    def _turned(self, axes: Floats) -> Self:
        """The same coefficients and ratios, with the components along other axes."""
        likelihood = self.likelihood.turned(axes)
        if likelihood is self.likelihood:
            return self
        fixed, random = np.split(self.mode.theta, [likelihood.width])
        theta = np.append(fixed, mixing(np.linalg.inv(axes), likelihood.term_of) @ random)
        return replace(self, likelihood=likelihood, mode=replace(self.mode, theta=theta))

    # The criterion.

    @property
    def null_df(self) -> float:
        """The observations, less the unpenalised fixed columns."""
        return self.reml.null_df

    @property
    def free_scale(self) -> bool:
        """Whether the noise's variance is estimated too, and so profiled out."""
        return bool(self.likelihood.fixed.free_scale)

    @cached_property
    def joint(self) -> Joint:
        """The factorisation of the penalised information at the mode."""
        return self.likelihood.information(self.mode.eta).factorised(self.mode.precision)

    @cached_property
    def _fit_and_scale(self) -> tuple[float, float]:
        return self.reml.misfit_and_scale(self.mode)

    @property
    def scale(self) -> float:
        """The scale at which REML is least, or 1 if the model's is fixed."""
        _, scale = self._fit_and_scale
        return scale

    @cached_property
    def value(self) -> float:
        """REML's criterion: minus twice the log of the restricted likelihood, up to a constant."""
        lack_of_fit, _ = self._fit_and_scale
        return lack_of_fit + self._log_det(self.joint)

    def _log_det(self, joint: Joint) -> float:
        """Log det(G + P) - log pdet(P), for the information G and the penalty P of all theta."""
        precision = self.mode.precision
        return joint.log_det - float(np.log(precision[precision > 0]).sum())

    # Its slopes.

    @property
    def _from_fixed(self) -> Floats:
        """A root of the covariance that the fixed coefficients' errors give the random ones."""
        return np.asarray(self.joint.links @ self.joint.whitener)

    @cached_property
    def covariance_gradient(self) -> Floats:
        """The slope of the log determinant in the components' covariance, at fixed weights.

        With p their precisions and V the coefficients' errors, it is the trace of each block of
        p - p V p. Only those of correlated components are needed.
        """
        likelihood = self.likelihood
        places = likelihood.places
        from_fixed = self._from_fixed
        traces = np.zeros((len(places), len(places)))
        for one, other in [*enumerate(range(len(places))), *self.pairs]:
            trace = self.joint.random.trace(places[one], places[other])
            trace += np.vdot(from_fixed[places[one]], from_fixed[places[other]])
            traces[one, other] = trace
            traces[other, one] = trace
        precisions = divided(1.0, self.ratios[:-1], HELD)
        widths = np.bincount(likelihood.term_of)
        return np.asarray(np.diag(widths * precisions) - traces * np.outer(precisions, precisions))

    @cached_property
    def random_edf(self) -> Floats:
        """The slope of the log determinant in each parameter of the random terms.

        In a log ratio, that is the component's effective degrees of freedom.
        """
        slopes = by_parameter(self.covariance_gradient, self.ratios[:-1], self.pairs)
        count = len(self.ratios) - 1
        return np.append(slopes[:count].clip(0), slopes[count:])

    @cached_property
    def edf(self) -> Floats:
        """The effective degrees of freedom of the columns that each ratio acts on."""
        likelihood = self.likelihood
        fixed_precision = self.mode.precision[: likelihood.width]
        penalised_count = np.sum(likelihood.fixed.precision > 0)
        fixed_edf = penalised_count - fixed_precision @ row_squares(self.joint.whitener)
        return np.append(self.random_edf[: len(self.ratios) - 1], max(fixed_edf, 0))

    @cached_property
    def _penalty_slopes(self) -> Floats:
        """How fast each parameter lowers the slope in theta of half the penalty."""
        likelihood = self.likelihood
        theta = self.mode.theta
        precision = self.mode.precision
        count = len(self.ratios)
        slopes = np.zeros((len(theta), count + len(self.pairs)))
        ratio_of = np.append(np.full(likelihood.width, count - 1), likelihood.term_of)
        slopes[np.arange(len(theta)), ratio_of] = precision * theta
        for shear, pair in enumerate(self.pairs, count):
            larger, smaller = (likelihood.width + likelihood.places[axis] for axis in pair)
            slopes[larger, shear] = precision[smaller] * theta[smaller]
            slopes[smaller, shear] = precision[smaller] * theta[larger]
        return slopes

    @cached_property
    def _theta_slopes(self) -> Floats:
        """The slope of the mode's theta in each parameter, (theta, parameters)."""
        return self.joint.solve(self._penalty_slopes)

    @property
    def penalties(self) -> Floats:
        """How fast each parameter lowers the penalty, over the scale."""
        return self.mode.theta @ self._penalty_slopes / self.scale

    def gradient(self, at: Ints) -> Floats:
        """The slope of REML's criterion in these parameters.

        Unless the model is linear, a parameter moves the fit, which moves the working weights in
        the determinant.
        """
        of_shears = self.random_edf[len(self.ratios) - 1 :]
        gradient = (np.append(self.edf, of_shears) - self.penalties)[at]
        if self.likelihood.is_linear:
            return np.asarray(gradient)
        through_weights = [self._log_det_slope(self._mode_slopes[:, place]) for place in at]
        return np.asarray(gradient + through_weights)

    @property
    def _mode_slopes(self) -> Floats:
        """The `_theta_slopes` of the coefficients that the criterion integrates out."""
        return self._theta_slopes

    def _log_det_slope(self, direction: Floats) -> float:
        """The slope of the log determinant along a direction of theta, by a central difference."""
        likelihood = self.likelihood
        mode = self.mode
        change = likelihood.change(direction)
        size = likelihood.fixed.step_size(mode.eta, change)
        if not size:
            return 0.0

        def log_det_after(step: float) -> float:
            eta = mode.eta + step / size * change
            return self._log_det(likelihood.information(eta).factorised(mode.precision))

        difference = log_det_after(ETA_STEP) - log_det_after(-ETA_STEP)
        return float(difference * size / (2 * ETA_STEP))

    # Its curvature.

    @property
    def average_information(self) -> Floats:
        """The mean of REML's observed and expected Hessians, at fixed weights.

        The traces cancel in that mean, so it needs only the slopes of the mode. Profiling out a
        free scale takes off the outer product of the `penalties`, over objective / scale. That
        divisor is `null_df`, or near it for a gamma, and is kept to at least 1 since an exact fit's
        objective is 0.
        """
        slopes = self._penalty_slopes
        penalties = self.penalties
        scale = self.scale
        without_data = divided(slopes, self.mode.precision[:, None])
        average = slopes.T @ (without_data - self._theta_slopes) / scale
        if self.free_scale:
            average -= np.outer(penalties, penalties) * scale / max(self.mode.objective, scale)
        return np.asarray(average)

    @property
    def random_parameters(self) -> Ints:
        """The places of the random terms' parameters: all but that of `lam`."""
        count = len(self.ratios)
        return np.delete(np.arange(count + len(self.pairs)), count - 1)

    def _nudged(self, place: int, step: float) -> tuple[Self, Floats]:
        """The same coefficients after a step in one parameter, and the axes that they are on."""
        steps = np.zeros(len(self.ratios) + len(self.pairs))
        steps[place] = step
        log_steps, shears = np.split(steps, [len(self.ratios)])
        axes = self._sheared_axes(shears)
        return self._turned(axes).reweighted(self.ratios * np.exp(log_steps)), axes

    def hessian(self, typical: Floats) -> Floats:
        """The observed Hessian in the `random_parameters`, by differences.

        Those of a component that has no variance keep the identity's rows. At its `typical` ratio a
        component keeps half its df.
        """
        # A likelihood's gradient is itself found by differences, so it takes a longer step.
        step = LOG_STEP if self.likelihood.is_linear else LOG_STEP**0.5
        moved, added = self.pairs.T
        # A shear of a large variance soon counts, so it takes a shorter one.
        shear_steps = step / np.sqrt(1 + self.ratios[moved] / typical[added])
        steps = np.append(np.full(len(self.ratios), step), shear_steps)
        variances = np.append(self.ratios[:-1], self.ratios[moved])
        at = self.random_parameters[variances > 0]
        gradient = self.gradient(at)
        slopes = np.empty((len(at), len(at)))
        for row, place in enumerate(at):
            nudged, _ = self._nudged(place, steps[place])
            slopes[row] = (nudged.moved(nudged.ratios).gradient(at) - gradient) / steps[place]
        hessian = np.eye(len(variances))
        hessian[np.ix_(variances > 0, variances > 0)] = (slopes + slopes.T) / 2
        return hessian

    @cached_property
    def expected_hessian(self) -> Floats:
        """The expected Hessian in the `random_parameters`. No ratio may be 0.

        Let V_i be the slope of the response's covariance in parameter i, and R the matrix of REML's
        quadratic form y'Ry. The expected Hessian is tr(R V_i R V_j), which is minus the slope of
        tr(R V_j) if V_j stands still. That is taken by differences, with the coefficients held at
        this fit's so that the working weights do not move. Profiling out a free scale takes off edf
        edf' / `null_df`.
        """
        falls = []
        for place in self.random_parameters:
            nudged, axes = self._nudged(place, LOG_STEP)
            back = np.linalg.inv(axes)
            fall = self.covariance_gradient - back.T @ nudged.covariance_gradient @ back
            falls.append(by_parameter(fall, self.ratios[:-1], self.pairs) / LOG_STEP)
        hessian = np.add(falls, np.transpose(falls)) / 2
        if self.free_scale:
            hessian -= np.outer(self.random_edf, self.random_edf) / self.null_df
        return np.asarray(hessian)


def precision_at(likelihood: Mixed[Any], ratios: Floats) -> Floats:
    """The penalty on each of theta at these ratios. A ratio of 0 holds its coefficients at 0."""
    lams = divided(1.0, ratios, HELD)
    return np.append(likelihood.fixed.precision * lams[-1], lams[likelihood.term_of])
