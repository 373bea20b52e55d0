"""From a linear predictor to a mean."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from ridgestats.arrays import Floats


@dataclass(frozen=True)
class Link:
    """`mean` and its first two derivatives take eta, and `linear` is its inverse."""

    name: str
    mean: Callable[[Floats], Floats]
    slope: Callable[[Floats], Floats]
    bend: Callable[[Floats], Floats]
    linear: Callable[[Floats], Floats]


def _logistic_slope(eta: Floats) -> Floats:
    odds = np.exp(-np.abs(eta))
    return np.asarray(odds / (1 + odds) ** 2)


def _logistic_bend(eta: Floats) -> Floats:
    return np.asarray(-np.tanh(eta / 2) * _logistic_slope(eta))


def _rate(eta: Floats) -> Floats:
    return np.exp(np.minimum(eta, 600))


IDENTITY = Link("identity", np.asarray, np.ones_like, np.zeros_like, np.asarray)
LOGIT = Link("logit", special.expit, _logistic_slope, _logistic_bend, special.logit)
LOG = Link("log", _rate, _rate, _rate, np.log)
