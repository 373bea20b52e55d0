"""Response distributions for `ridge_glm`, and those whose tails need care of their own."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from ridgestats.arrays import WHOLE_COUNT, Floats, Mask
from ridgestats.core.link import IDENTITY, LOG, LOGIT, Link

OfRows = Callable[[Floats, Floats], Floats]


@dataclass(frozen=True)
class Range:
    """The responses that a family takes, in `words` too, with what to do about others."""

    holds: Callable[[Floats], Mask]
    words: str
    remedy: str


@dataclass(frozen=True)
class Family:
    """Functions of the response y and the linear predictor eta, for a row of weight 1.

    `score` is minus half the slope of the `deviance` in eta, and `information`, which takes eta
    alone, is the expected slope of minus the score. `curvature` is the observed one, if it differs.
    `escape` gives, for each y, the way that eta can run to infinity while the likelihood rises.
    `saturated(y, precision, scale)` is the log-likelihood of a perfect fit, if there is one.
    `unit` is the size against which a change in eta counts, where that is not 1. Beyond the
    `limits` of eta there is no mean. `ratio` names exp(coef), if it means anything.
    """

    link: Link
    ratio: str | None
    score: OfRows
    information: Callable[[Floats], Floats]
    deviance: OfRows
    saturated: Callable[[Floats, Floats, float], Floats] | None
    escape: Callable[[Floats], Floats]
    range: Range
    curvature: OfRows | None = None
    unit: OfRows | None = None
    limits: tuple[float, float] = (-np.inf, np.inf)
    free_scale: bool = False
    is_binomial: bool = False
    # The family to use when this one's responses are overdispersed.
    wider: str | None = None
    # For rows of several trials, if the functions above take only 0 and 1.
    of_proportions: "Family | None" = None
    shape: float | None = None

    @property
    def restricted(self) -> bool:
        return bool(np.isfinite(self.limits).any())

    def is_impossible(self, eta: Floats) -> Mask:
        return (eta <= self.limits[0]) | (eta >= self.limits[1])

    def deviance_residuals(self, y: Floats, eta: Floats, weights: Floats) -> Floats:
        deviance = (self.of_proportions or self).deviance(y, eta)
        return np.asarray(np.sign(y - self.link.mean(eta)) * np.sqrt(weights * deviance.clip(0)))


def _trial_score(y: Floats, eta: Floats) -> Floats:
    sign = 2 * y - 1
    return np.asarray(sign / (1 + np.exp(np.minimum(sign * eta, 700))))


def _trial_deviance(y: Floats, eta: Floats) -> Floats:
    against = (1 - 2 * y) * eta
    return np.asarray(2 * (np.maximum(against, 0) + np.log1p(np.exp(-np.abs(against)))))


def _proportion_deviance(y: Floats, eta: Floats) -> Floats:
    losses = y * np.logaddexp(0, -eta) + (1 - y) * np.logaddexp(0, eta)
    return np.asarray(2 * (losses - special.entr(y) - special.entr(1 - y)))


def is_count(y: Floats) -> Mask:
    return np.asarray((y >= 0) & (np.abs(y - np.round(y)) <= WHOLE_COUNT * y))


TRIALS = Range(
    lambda y: np.asarray((y == 0) | (y == 1)),
    "bool, 0/1 or text with two levels",
    "Recode it, as I(y == 'yes') does. For groups of trials write cbind(successes, failures), and "
    "for other proportions use family='quasibinomial'.",
)
PROPORTIONS = Range(lambda y: (y >= 0) & (y <= 1), "from 0 to 1", "Divide a percentage by 100.")
COUNTS = Range(
    is_count,
    "whole counts that are not negative",
    "For a rate, model the count and add offset(log(exposure)), or use family='quasipoisson'.",
)
AMOUNTS = Range(lambda y: y >= 0, "0 or more", "Remove or correct those rows.")
POSITIVE = Range(
    lambda y: y > 0,
    "above 0",
    "With zeros, use family='quasipoisson', or a Tweedie of power below 2.",
)
ANY = Range(np.isfinite, "finite", "")

QUASI_BINOMIAL = Family(
    link=LOGIT,
    ratio="odds ratio",
    score=lambda y, eta: y * special.expit(-eta) - (1 - y) * special.expit(eta),
    information=LOGIT.slope,
    deviance=_proportion_deviance,
    saturated=None,
    escape=lambda y: 1.0 * (y == 1) - (y == 0),
    range=PROPORTIONS,
    free_scale=True,
    is_binomial=True,
)
BINOMIAL = replace(
    QUASI_BINOMIAL,
    score=_trial_score,
    deviance=_trial_deviance,
    saturated=lambda y, precision, scale: np.zeros_like(y),
    range=TRIALS,
    free_scale=False,
    wider="quasibinomial",
    of_proportions=QUASI_BINOMIAL,
)
POISSON = Family(
    link=LOG,
    ratio="rate ratio",
    score=lambda y, eta: y - LOG.mean(eta),
    information=LOG.slope,
    deviance=lambda y, eta: 2 * (special.xlogy(y, y) - y * eta - y + LOG.mean(eta)),
    saturated=lambda y, precision, _: (
        precision * (special.xlogy(y, y) - y - special.gammaln(y + 1))
    ),
    escape=lambda y: -1.0 * (y == 0),
    range=COUNTS,
    wider="quasipoisson",
)
QUASI_POISSON = replace(POISSON, saturated=None, range=AMOUNTS, free_scale=True, wider=None)
GAUSSIAN = Family(
    IDENTITY,
    None,
    np.subtract,
    np.ones_like,
    lambda y, eta: (y - eta) ** 2,
    None,
    np.zeros_like,
    ANY,
    unit=lambda y, eta: np.asarray(np.abs(y).max() or 1.0),
    free_scale=True,
)
