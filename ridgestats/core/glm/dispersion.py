"""The negative binomial's alpha, in its variance mu + alpha mu^2, by maximum likelihood."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import special

from ridgestats.core.glm.families import Family
from ridgestats.core.glm.model import Glm
from ridgestats.core.newton.solver import Fit, NoFitError, maximise

# Below the least, the counts are as good as Poisson.
LEAST_ALPHA, MOST_ALPHA = 1e-6, 1e4
MOST_ROUNDS, PRECISION = 100, 1e-8


def best_alpha(fit: Fit[Glm]) -> float:
    """Given the fit's means."""
    from scipy.optimize import brentq

    y, weights, mean = fit.model.y, fit.model.weights, fit.model.family.link.mean(fit.eta)

    def slope(log_alpha: float) -> float:
        size = np.exp(-log_alpha)
        terms = special.digamma(y + size) - special.digamma(size) - np.log1p(mean / size)
        return -float(weights @ (terms + (mean - y) / (mean + size)))

    low, high = np.log([LEAST_ALPHA, MOST_ALPHA])
    if weights @ ((y - mean) ** 2 - y) <= 0 or slope(low) <= 0:
        return LEAST_ALPHA
    return MOST_ALPHA if slope(high) >= 0 else float(np.exp(brentq(slope, low, high, xtol=1e-12)))


def with_best_alpha(fit: Fit[Glm], family_at: Callable[[float], Family]) -> tuple[Fit[Glm], float]:
    """Take alpha and the coefficients in turn, at the fit's `lam`."""
    alpha = np.inf
    for _ in range(MOST_ROUNDS):
        before, alpha = alpha, best_alpha(fit)
        fit = maximise(replace(fit.model, family=family_at(alpha)), fit.lam, fit.theta)
        if abs(alpha - before) <= PRECISION * (alpha + 1e-2):
            return fit, alpha
    raise NoFitError(
        f"The negative binomial's dispersion did not converge at lam = {fit.lam:g}. Fix it, as "
        "family=sm.families.NegativeBinomial(alpha=1) does."
    )
