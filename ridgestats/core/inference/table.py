"""Every `cov_type`, by name."""

from ridgestats.core.inference.covariance_types import Bayes, CovarianceType, Integrated, Sampling
from ridgestats.core.inference.sandwich import Clustered, Heteroscedastic

_TYPES = [
    Bayes(),
    Integrated(),
    Sampling(),
    Heteroscedastic("HC0", lambda rows, inflation: rows.resid**2),
    Heteroscedastic("HC1", lambda rows, inflation: rows.resid**2 * inflation),
    Heteroscedastic("HC2", lambda rows, inflation: abs(rows.resid * rows.held_out())),
    Heteroscedastic("HC3", lambda rows, inflation: rows.held_out() ** 2),
    Clustered(),
]
COVARIANCE_TYPES: dict[str, CovarianceType] = {kind.name: kind for kind in _TYPES}
