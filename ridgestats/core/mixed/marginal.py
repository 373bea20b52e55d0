"""The marginal likelihood of a fit with random terms, at the variances that make it greatest.

Only the random effects are integrated out, and not the fixed coefficients as in REML. So models
with other fixed terms can be compared. Unless the model is linear, the integral is Laplace's.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ridgestats.arrays import Floats
from ridgestats.core.glm.criteria import log_likelihood
from ridgestats.core.mixed.likelihood import Joint, Mixed, MixedGlm, Mode
from ridgestats.core.mixed.reml import ETA_STEP, Point, precision_at
from ridgestats.core.newton.fits import adjusted_score_root
from ridgestats.core.newton.reml import Reml


@dataclass(frozen=True, eq=False)
class MarginalPoint(Point):
    """A point whose criterion is the marginal deviance, plus the fixed columns' penalty."""

    @classmethod
    def at(cls, likelihood: Mixed[Any], reml: Reml, ratios: Floats, start: Floats) -> Self:
        """The point at these ratios. A Cox fit keeps the joint mode, as coxme does."""
        mode = likelihood.mode(precision_at(likelihood, ratios), start)
        if isinstance(likelihood, MixedGlm) and not likelihood.is_linear:
            mode = _laplace_mode(likelihood, mode, reml)
        return cls(likelihood, reml, ratios, mode)

    def _log_det(self, joint: Joint) -> float:
        """Log det(G + P) - log det(P), for the random coefficients alone."""
        random_precision = self.mode.precision[self.likelihood.width :]
        return joint.random.log_det - float(np.log(random_precision).sum())

    @property
    def _from_fixed(self) -> Floats:
        """No columns, since the fixed coefficients are not integrated out."""
        return self.joint.links[:, :0]

    @property
    def _mode_slopes(self) -> Floats:
        """The slopes of the random coefficients, with a GLM's fixed ones held at their optimum."""
        if not isinstance(self.likelihood, MixedGlm):
            return self._theta_slopes
        width = self.likelihood.width
        slopes = self.joint.random.solve(self._penalty_slopes[width:])
        return np.pad(slopes, [(width, 0), (0, 0)])

    @property
    def llf(self) -> float:
        """The log of the marginal likelihood, at its best scale. It has no ridge penalty in it."""
        precision = self.mode.precision.copy()
        precision[: self.likelihood.width] = 0
        mode = replace(self.mode, precision=precision)
        _, scale = self.reml.misfit_and_scale(mode)
        is_glm = isinstance(self.likelihood, MixedGlm)
        given_effects = log_likelihood(mode, scale) if is_glm else -mode.deviance / 2
        return given_effects - (mode.penalty / scale + self._log_det(self.joint)) / 2


def _laplace_mode(likelihood: MixedGlm, start: Mode, reml: Reml) -> Mode:
    """The mode whose fixed coefficients are best for the determinant too, as glmer's are.

    They move the working weights, and each weight moves the determinant by its row's variance.
    """
    glm = likelihood.fixed
    precision = start.precision

    def mode_at(theta: Floats) -> Mode:
        return replace(start, theta=theta, eta=likelihood.linear(theta))

    def score_and_step(theta: Floats) -> tuple[Floats, Floats]:
        mode = mode_at(theta)
        eta = mode.eta
        joint = likelihood.information(eta).factorised(precision)
        steps = ETA_STEP * (np.abs(eta) if glm.family.restricted else 1)
        weight_slopes = (glm.working_weights(eta + steps) - glm.working_weights(eta - steps)) / (
            2 * steps
        )
        slopes = weight_slopes * joint.random.variances(likelihood.random)
        # The random coefficients follow the fixed ones.
        of_fixed = glm.coordinates.transposed_times(slopes)
        of_fixed -= likelihood.random.transposed_times(slopes) @ joint.links
        _, scale = reml.misfit_and_scale(mode)
        score = likelihood.score(eta) - precision * theta
        score[: likelihood.width] -= scale * of_fixed / 2
        return score / scale, joint.solve(score[:, None])[:, 0]

    return mode_at(adjusted_score_root(score_and_step, likelihood.step_size, start.theta))
