"""Response distributions for `ridge_glm`, each with its canonical link."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from ridgestats.arrays import Floats


@dataclass(frozen=True)
class Family:
    """Functions of the response y and the linear predictor eta.

    `escape` gives, for each y, the way that eta can run to infinity while the likelihood rises.
    """

    link: str
    ratio: str
    mean: Callable[[Floats], Floats]
    linear: Callable[[Floats], Floats]
    variance: Callable[[Floats], Floats]
    resid: Callable[[Floats, Floats], Floats]
    deviance: Callable[[Floats, Floats], Floats]
    saturated: Callable[[Floats], Floats]
    escape: Callable[[Floats], Floats]

    def deviance_residuals(self, y: Floats, eta: Floats, weights: Floats) -> Floats:
        return np.sign(self.resid(y, eta)) * np.sqrt(weights * np.maximum(self.deviance(y, eta), 0))


def _binomial_variance(eta: Floats) -> Floats:
    odds = np.exp(-np.abs(eta))
    return np.asarray(odds / (1 + odds) ** 2)


def _binomial_resid(y: Floats, eta: Floats) -> Floats:
    sign = 2 * y - 1
    return np.asarray(sign / (1 + np.exp(np.minimum(sign * eta, 700))))


def _binomial_deviance(y: Floats, eta: Floats) -> Floats:
    against = (1 - 2 * y) * eta
    return np.asarray(2 * (np.maximum(against, 0) + np.log1p(np.exp(-np.abs(against)))))


def _rate(eta: Floats) -> Floats:
    return np.exp(np.minimum(eta, 600))


FAMILIES = {
    "binomial": Family(
        link="logit",
        ratio="odds ratio",
        mean=special.expit,
        linear=special.logit,
        variance=_binomial_variance,
        resid=_binomial_resid,
        deviance=_binomial_deviance,
        saturated=np.zeros_like,
        escape=lambda y: 2 * y - 1,
    ),
    "poisson": Family(
        link="log",
        ratio="rate ratio",
        mean=_rate,
        linear=np.log,
        variance=_rate,
        resid=lambda y, eta: y - _rate(eta),
        deviance=lambda y, eta: 2 * (special.xlogy(y, y) - y * eta - y + _rate(eta)),
        saturated=lambda y: special.xlogy(y, y) - y - special.gammaln(y + 1),
        escape=lambda y: -1.0 * (y == 0),
    ),
}
