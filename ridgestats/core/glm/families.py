"""Response distributions for `ridge_glm`, each with its canonical link."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from ridgestats.arrays import WHOLE_COUNT, Floats
from ridgestats.core.link import LOG, LOGIT, Link
from ridgestats.errors import RidgeError, listing


@dataclass(frozen=True)
class Family:
    """Functions of the response y and the linear predictor eta, which may be any real number.

    `variance` takes eta; `resid` and `deviance` take y and eta.
    `escape` gives, for each y, the way that eta can run to infinity while the likelihood rises.
    `saturated` is each row's log-likelihood under a perfect fit. `ratio` names exp(coef).
    `check(name, y, levels)` refuses a response outside the family's range, and returns the level
    that is modelled, if any; only a family that `takes_text` is given `levels`.
    """

    link: Link
    ratio: str
    variance: Callable[[Floats], Floats]
    resid: Callable[[Floats, Floats], Floats]
    deviance: Callable[[Floats, Floats], Floats]
    saturated: Callable[[Floats], Floats]
    escape: Callable[[Floats], Floats]
    check: Callable[[str, Floats, list[Any] | None], Any]
    takes_text: bool = False
    may_be_overdispersed: bool = False

    def deviance_residuals(self, y: Floats, eta: Floats, weights: Floats) -> Floats:
        return np.sign(self.resid(y, eta)) * np.sqrt(weights * np.maximum(self.deviance(y, eta), 0))


def _binomial_resid(y: Floats, eta: Floats) -> Floats:
    sign = 2 * y - 1
    return np.asarray(sign / (1 + np.exp(np.minimum(sign * eta, 700))))


def _binomial_deviance(y: Floats, eta: Floats) -> Floats:
    against = (1 - 2 * y) * eta
    return np.asarray(2 * (np.maximum(against, 0) + np.log1p(np.exp(-np.abs(against)))))


def _check_binary(name: str, y: Floats, text_levels: list[Any] | None) -> Any:
    levels = text_levels or np.unique(y).tolist()
    if len(levels) != 2 or (text_levels is None and levels != [0, 1]):
        raise RidgeError(
            f"A binomial response must be bool, 0/1 or text with two levels, both present; {name} "
            f"holds {listing(levels, 3)}. Recode it, as I(y == 'yes') does. For proportions, give "
            "successes and failures a row each, and weights=rs.Counts(...)."
        )
    return levels[1] if text_levels else 1


def _check_counts(name: str, y: Floats, text_levels: list[Any] | None) -> None:
    odd = y[(y < 0) | (np.abs(y - np.round(y)) > WHOLE_COUNT * y)]
    if len(odd):
        raise RidgeError(
            f"A Poisson response must be whole counts that are not negative; {name} holds "
            f"{odd[0]:g}. For a rate, model the count and add offset(log(exposure))."
        )


BINOMIAL = Family(
    link=LOGIT,
    ratio="odds ratio",
    variance=LOGIT.slope,
    resid=_binomial_resid,
    deviance=_binomial_deviance,
    saturated=np.zeros_like,
    escape=lambda y: 2 * y - 1,
    check=_check_binary,
    takes_text=True,
)
POISSON = Family(
    link=LOG,
    ratio="rate ratio",
    variance=LOG.slope,
    resid=lambda y, eta: y - LOG.mean(eta),
    deviance=lambda y, eta: 2 * (special.xlogy(y, y) - y * eta - y + LOG.mean(eta)),
    saturated=lambda y: special.xlogy(y, y) - y - special.gammaln(y + 1),
    escape=lambda y: -1.0 * (y == 0),
    check=_check_counts,
    may_be_overdispersed=True,
)
