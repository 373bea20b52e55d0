"""REML for the variances of random terms, exact in a linear model and otherwise Laplace's.

The exact criterion is that of Patterson and Thompson (1971), and the approximation that of Wood
(2011). There is a ratio for each random term: its variance over the scale. A last one, 1 / `lam`,
is that of the penalised fixed columns.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ridgestats.arrays import Floats, Ints, divided, row_squares
from ridgestats.core.glm.criteria import LEAST_ALPHA, MOST_ALPHA, log_likelihood
from ridgestats.core.glm.families import Family
from ridgestats.core.mixed.likelihood import HELD, Joint, Mixed, Mode
from ridgestats.core.newton.reml import Reml
from ridgestats.core.tuning.reml import RemlPoint, minimise_reml
from ridgestats.core.tuning.search import NoFitError

# The step in eta by which the slope of the log determinant is taken.
ETA_STEP = 1e-4
# The step in a log ratio by which REML's curvature is taken.
LOG_STEP = 1e-5
# How closely a negative binomial's log(alpha) is found.
ALPHA_PRECISION = 1e-5


@dataclass(frozen=True, eq=False)
class Point(RemlPoint):
    """The fit at some ratios of the variances, and REML there."""

    likelihood: Mixed[Any]
    # It gives the part of the criterion that is not a determinant.
    reml: Reml
    # Each random term's, and then the penalised fixed columns'.
    ratios: Floats
    # The coefficients that are best at those ratios.
    mode: Mode

    @classmethod
    def at(cls, likelihood: Mixed[Any], reml: Reml, ratios: Floats, start: Floats) -> "Point":
        """The point at these ratios, whose mode is sought from the theta `start`."""
        mode = likelihood.mode(_precision(likelihood, ratios), start)
        return cls(likelihood, reml, ratios, mode)

    def moved(self, ratios: Floats) -> "Point":
        """The point at other ratios, whose mode is sought from this one's."""
        return Point.at(self.likelihood, self.reml, ratios, self.mode.theta)

    def reweighted(self, ratios: Floats) -> "Point":
        """The point with the information of other ratios, but with this one's coefficients."""
        mode = replace(self.mode, precision=_precision(self.likelihood, ratios))
        return Point(self.likelihood, self.reml, ratios, mode)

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
        """REML's criterion: minus twice the log of the restricted likelihood, up to a constant.

        It is the misfit + log det(G + P) - log pdet(P), for the information G and the penalty P of
        all the coefficients.
        """
        precision = self.mode.precision
        prior_log_det = float(np.log(precision[precision > 0]).sum())
        lack_of_fit, _ = self._fit_and_scale
        return lack_of_fit + self.joint.log_det - prior_log_det

    @cached_property
    def edf(self) -> Floats:
        """The effective degrees of freedom of the columns that each ratio acts on.

        Each ratio's number of columns, less the trace of their penalty times their variance.
        """
        joint = self.joint
        likelihood = self.likelihood
        term_of = likelihood.term_of
        fixed_precision, random_precision = np.split(self.mode.precision, [likelihood.width])
        # A random coefficient has a variance of its own, and one from the fixed ones' errors.
        traces = np.array([joint.random.trace(places, places) for places in likelihood.places])
        traces += np.bincount(term_of, row_squares(joint.links @ joint.whitener))
        widths = np.bincount(term_of)
        term_lams = np.bincount(term_of, random_precision) / widths
        random_edf = widths - term_lams * traces
        penalised_count = np.sum(likelihood.fixed.precision > 0)
        fixed_edf = penalised_count - fixed_precision @ row_squares(joint.whitener)
        return np.append(random_edf, fixed_edf).clip(0)

    @cached_property
    def _penalty_slopes(self) -> Floats:
        """The slope in theta of each ratio's part of half the penalty, (theta, ratios)."""
        count = len(self.ratios)
        ratio_of = np.append(np.full(self.likelihood.width, count - 1), self.likelihood.term_of)
        slopes = self.mode.precision * self.mode.theta
        return slopes[:, None] * np.equal.outer(ratio_of, np.arange(count))

    @cached_property
    def _theta_slopes(self) -> Floats:
        """The slope of the mode's theta in each log ratio, (theta, ratios)."""
        return self.joint.solve(self._penalty_slopes)

    @property
    def penalties(self) -> Floats:
        """Each ratio's part of the penalty, sum(precision * theta^2), over the scale."""
        return self.mode.theta @ self._penalty_slopes / self.scale

    def gradient(self, at: Ints) -> Floats:
        """The slope of REML's criterion in the logs of these ratios.

        Unless the model is linear, a ratio moves the fit, which moves the working weights in the
        determinant.
        """
        gradient = super().gradient(at)
        if self.likelihood.is_linear:
            return gradient
        through_weights = [self._log_det_slope(self._theta_slopes[:, place]) for place in at]
        return gradient + through_weights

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
            return likelihood.information(eta).factorised(mode.precision).log_det

        difference = log_det_after(ETA_STEP) - log_det_after(-ETA_STEP)
        return float(difference * size / (2 * ETA_STEP))

    @property
    def average_information(self) -> Floats:
        """The mean of REML's observed and expected Hessians in the log ratios, at fixed weights.

        The traces cancel in that mean, so it needs only the slopes of the mode. Profiling out a
        free scale takes off the outer product of the `penalties`, over objective / scale. That
        divisor is `null_df`, or near it for a gamma, and is kept to at least 1 since an exact fit's
        objective is 0.
        """
        penalties = self.penalties
        scale = self.scale
        average = np.diag(penalties) - self._penalty_slopes.T @ self._theta_slopes / scale
        if self.free_scale:
            average -= np.outer(penalties, penalties) * scale / max(self.mode.objective, scale)
        return np.asarray(average)

    def hessian(self, at: Ints) -> Floats:
        """The observed Hessian of the `value` in the logs of these ratios, by differences."""
        # A likelihood's gradient is itself found by differences, so it takes a longer step.
        step = LOG_STEP if self.likelihood.is_linear else LOG_STEP**0.5
        gradient = self.gradient(at)
        slopes = []
        for multipliers in np.exp(step * np.eye(len(self.ratios)))[at]:
            moved_gradient = self.moved(self.ratios * multipliers).gradient(at)
            slopes.append((moved_gradient - gradient) / step)
        symmetric = np.add(slopes, np.transpose(slopes)) / 2
        return np.reshape(symmetric, (len(at), len(at)))

    def expected_hessian(self) -> Floats:
        """The expected Hessian of the `value`, in the random terms' log ratios.

        Let V_i be term i's part of the response's covariance, and R the matrix of REML's quadratic
        form y'Ry. The expected Hessian is tr(R V_i R V_j). Term i's edf is tr(R V_i), and its slope
        in log ratio j is minus that trace, plus the edf itself if i = j. So the Hessian is
        diag(edf) less those slopes. They are taken by differences, with the coefficients held at
        this fit's so that the working weights do not move. Profiling out a free scale takes off edf
        edf' / `null_df`.
        """
        edf = self.edf[:-1]
        count = len(self.ratios) - 1
        steps = np.exp(LOG_STEP * np.eye(count, count + 1))
        changes = np.array([self.reweighted(self.ratios * step).edf[:-1] - edf for step in steps])
        hessian = np.diag(edf) - (changes + changes.T) / (2 * LOG_STEP)
        if self.free_scale:
            hessian -= np.outer(edf, edf) / self.null_df
        return np.asarray(hessian)


def _precision(likelihood: Mixed[Any], ratios: Floats) -> Floats:
    """The penalty on each of theta at these ratios. A ratio of 0 holds its coefficients at 0."""
    lams = divided(1.0, ratios, HELD)
    return np.append(likelihood.fixed.precision * lams[-1], lams[likelihood.term_of])


def optimum(point: Point, chosen: Ints, typical: Floats) -> Point:
    """REML's best point over the `chosen` ratios, with exactly 0 for any that it drops.

    At its `typical` ratio, a term keeps about half its degrees of freedom.
    """
    best = minimise_reml(point, chosen, typical)
    if not best.converged:
        raise NoFitError(
            "REML found no variances for the random terms. Look for separation, or for a term that "
            "the data cannot tell from another, or use a larger lam."
        )
    if not best.is_dropped.any():
        return best.point
    ratios = best.point.ratios.copy()
    ratios[chosen[best.is_dropped]] = 0
    return best.point.moved(ratios)


def optimum_with_dispersion(
    point: Point, chosen: Ints, typical: Floats, family_with: Callable[[float], Family]
) -> Point:
    """REML's best point over the `chosen` ratios and a negative binomial's dispersion."""
    from scipy.optimize import minimize_scalar

    def profiled(log_alpha: float) -> float:
        """REML at this dispersion and its best ratios, whose point starts the next search."""
        nonlocal point
        family = family_with(float(np.exp(log_alpha)))
        fixed = replace(point.likelihood.fixed, family=family)
        reshaped = replace(point, likelihood=replace(point.likelihood, fixed=fixed))
        # A ratio that was dropped starts above 0, so that it can come back.
        ratios = point.ratios.copy()
        ratios[chosen] = np.maximum(ratios, typical / 100)[chosen]
        point = optimum(reshaped.moved(ratios), chosen, typical)
        # Deviances at two dispersions cannot be compared, so the log-likelihood takes its place.
        return float(point.value - point.mode.deviance - 2 * log_likelihood(point.mode, 1.0))

    bounds = np.log([LEAST_ALPHA, MOST_ALPHA])
    best = minimize_scalar(profiled, bounds=bounds, options={"xatol": ALPHA_PRECISION})
    profiled(best.x)  # The search may have ended at another value than its best.
    return point
