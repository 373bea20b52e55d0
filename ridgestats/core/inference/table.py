"""Every `cov_type`, by name."""

from ridgestats.core.inference.clusters import Clustered, Jackknife, TwoWay
from ridgestats.core.inference.covariance_types import Bayes, CovarianceType, Integrated, Sampling
from ridgestats.core.inference.sandwich import Heteroscedastic
from ridgestats.core.inference.serial import NeweyWest

_TYPES = [
    Bayes(),
    Integrated(),
    Sampling(),
    Heteroscedastic("HC0", lambda rows, inflation: rows.resid**2),
    Heteroscedastic("HC1", lambda rows, inflation: rows.resid**2 * inflation),
    Heteroscedastic("HC2", lambda rows, inflation: abs(rows.resid * rows.held_out()), "leverages"),
    Heteroscedastic("HC3", lambda rows, inflation: rows.held_out() ** 2, "leverages"),
    Clustered(),
    TwoWay(),
    Jackknife(),
    NeweyWest(),
]
COVARIANCE_TYPES: dict[str, CovarianceType] = {kind.name: kind for kind in _TYPES}
