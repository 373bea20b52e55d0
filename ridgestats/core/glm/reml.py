"""Laplace's approximation to a GLM's marginal likelihood, for one `lam` or one for each group."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from ridgestats.arrays import Floats, Ints, row_squares
from ridgestats.core.factorise.factorised import FactorisedData
from ridgestats.core.glm.irls import GlmFit, fit_glm
from ridgestats.core.rows.blocks import Block
from ridgestats.core.tuning.per_term import DROPPED_EDF
from ridgestats.progress import Progress

# Weights are pooled by their logs to this many decimals, which moves REML by about its square.
WEIGHT_DECIMALS = 3
# How far a group's log(lam) may go from the common one, and the gradient in df that will do.
REACH, ACCEPTED_GRADIENT = 25.0, 1e-2
# The step in eta of the slope of the working weights.
STEP = 1e-3


@dataclass(frozen=True, eq=False)
class Reml:
    """deviance + b'Pb + log det(G + P) - log pdet(P), with a free scale profiled out.

    A gamma's likelihood needs the rows' precision weights: `precisions`, and the count of each.
    """

    null_df: int
    free_count: int
    precisions: tuple[Floats, Floats] | None

    @classmethod
    def of(cls, data: FactorisedData, is_gamma: bool) -> "Reml":
        def pooled(logs: Floats, counts: Floats) -> tuple[Floats, Floats]:
            distinct, at = np.unique(logs.round(WEIGHT_DECIMALS), return_inverse=True)
            return distinct, np.bincount(at, counts).astype(float)

        def summarise(block: Block) -> tuple[Floats, Floats]:
            return pooled(np.log(block.one_copy().row_weights), block.row_counts)

        precisions, spectrum = None, data.design.spectrum
        if is_gamma:
            logs, counts = data.rows.reduce(summarise, lambda a, b: pooled(*np.hstack([a, b])))
            precisions = np.exp(logs), counts
        return cls(spectrum.null_df, spectrum.free_count, precisions)

    def __call__(self, fit: GlmFit) -> float:
        active, restraint = fit.glm.active(fit.lam), fit.glm.restraint(fit.lam)
        if fit.lam == 0 or fit.whitener.shape[1] < active.sum():
            return np.inf
        scaled = fit.whitener * np.where(restraint > 0, np.sqrt(restraint), 1)[:, None]
        return self.fit_and_scale(fit)[0] - 2 * float(np.linalg.slogdet(scaled[active])[1])

    def fit_and_scale(self, fit: GlmFit) -> tuple[float, float]:
        """The part that is not a determinant, and the scale that makes it least."""
        from scipy.optimize import minimize_scalar

        total = fit.deviance + fit.penalty
        if not fit.glm.family.free_scale:
            return total, 1.0
        scale = max(total / self.null_df, 1e-300)
        if self.precisions is None:
            return self.null_df * float(np.log(scale)), scale
        weights, counts = self.precisions

        def value(log_scale: float) -> float:
            shape = weights / np.exp(log_scale)
            saturated = counts @ (special.xlogy(shape, shape) - shape - special.gammaln(shape))
            return float(total / np.exp(log_scale) - 2 * saturated - self.free_count * log_scale)

        best = minimize_scalar(value, np.log(scale) + np.array([-0.5, 0]), tol=1e-10)
        return float(best.fun), float(np.exp(best.x))


def group_penalties(reml: Reml, start: GlmFit, root: Floats, groups: Ints) -> tuple[Floats, bool]:
    """Each group's `lam` from the fit at a common one, and whether the search converged.

    `root`, (r, q), has the scaled penalised columns in canonical coordinates.
    """
    from scipy.optimize import minimize

    members = np.equal.outer(np.arange(groups.max() + 1), groups) * 1.0
    free, theta, edf = reml.free_count, start.theta, np.zeros(len(members))

    def value_and_gradient(logs: Floats) -> tuple[float, Floats]:
        nonlocal theta, edf
        left, singular, right = np.linalg.svd(root * np.exp(-logs / 2)[groups], full_matrices=False)
        turn = np.eye(len(theta))
        turn[free:, free:] = left
        precision = np.append(np.zeros(free), singular**-2.0)
        glm = replace(
            start.glm, coordinates=start.glm.coordinates.turned(turn), precision=precision
        )
        fit = fit_glm(glm, 1.0, theta @ turn)
        theta, whitener = turn @ fit.theta, fit.whitener
        scaled, spread = (
            fit.theta[free:] / singular @ right,
            right.T @ (whitener[free:] / singular[:, None]),
        )
        edf = members @ (row_squares(right.T) - row_squares(spread))
        # A change of lam moves the fit, which moves the working weights in the determinant.
        step = STEP * (glm.family.unit(glm.y, fit.eta) if glm.family.unit else 1)
        slopes = (glm.working_weights(fit.eta + step) - glm.working_weights(fit.eta - step)) / (
            2 * step
        )
        pull = glm.coordinates.transposed_times(slopes * glm.coordinates.squared_lengths(whitener))
        through_weights = members @ (scaled * (spread @ (pull @ whitener)))
        progress.advance()
        return reml(fit), members @ scaled**2 / reml.fit_and_scale(fit)[1] - edf - through_weights

    logs = np.full(len(members), np.log(start.lam))
    bounds, options = (
        [(logs[0] - REACH, logs[0] + REACH)] * len(logs),
        {"ftol": 1e-15, "gtol": 1e-7},
    )
    with Progress("REML steps") as progress:
        found = minimize(value_and_gradient, logs, jac=True, bounds=bounds, options=options)
        gradient = value_and_gradient(found.x)[1]
    lams = np.where(edf < DROPPED_EDF, np.inf, np.exp(found.x))
    return lams, bool(np.abs(gradient).max() < ACCEPTED_GRADIENT)
