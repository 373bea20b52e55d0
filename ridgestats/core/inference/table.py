"""The table of every `cov_type`, and of what each needs of a path."""

from ridgestats.arrays import Floats
from ridgestats.core.inference.adjusted import (
    ClusterJackknife,
    Robust,
    SeriesJackknife,
    TwoWayJackknife,
)
from ridgestats.core.inference.covariance_types import (
    Bayes,
    CovarianceType,
    Integrated,
    Nonrobust,
    Sampling,
)
from ridgestats.core.inference.path import HasErrors
from ridgestats.core.inference.sandwich import (
    Clustered,
    Heteroscedastic,
    Jackknife,
    RowScores,
    TwoWay,
    WithoutLeverages,
)
from ridgestats.core.inference.serial import Cosines, NeweyWest
from ridgestats.core.tuning.path import Feature, HasSpectrum, Need


def _hc2(rows: RowScores, inflation: float) -> Floats:
    """Each row's variance under HC2 of MacKinnon and White (1985): e^2 / (1 - h)."""
    return abs(rows.resid * rows.held_out())


def _hc3(rows: RowScores, inflation: float) -> Floats:
    """Each row's variance under HC3, after MacKinnon and White (1985): e^2 / (1 - h)^2."""
    return rows.held_out() ** 2


# Each kind of errors, and what it needs of a path.
_TYPES: dict[CovarianceType, Need] = {
    Nonrobust(): HasErrors,
    Bayes(): HasErrors,
    Integrated(): HasSpectrum,
    Sampling(): HasErrors,
    WithoutLeverages("HC0", inflates=False): HasErrors,
    WithoutLeverages("HC1", inflates=True): HasErrors,
    Heteroscedastic("HC2", _hc2): Feature.LEVERAGES,
    Heteroscedastic("HC3", _hc3): Feature.LEVERAGES,
    Robust(): HasErrors,
    ClusterJackknife(): HasErrors,
    TwoWayJackknife(): HasErrors,
    SeriesJackknife(): HasErrors,
    Cosines(): HasErrors,
    Clustered(): HasErrors,
    TwoWay(): HasErrors,
    Jackknife(): Feature.DELETIONS,
    NeweyWest(): HasErrors,
}
# Each kind, by its key.
COVARIANCE_TYPES = {kind.key: kind for kind in _TYPES}
# What each kind needs of a path, by its key.
NEEDS = {kind.key: needs for kind, needs in _TYPES.items()}
