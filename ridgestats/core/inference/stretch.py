"""How much larger than its estimate a linear predictor may be, when outcomes show only its order.

A class or a rank depends on eta / sqrt(N + var(eta)), where N is the variance of a latent noise.
So the mean square of eta under the working weights saturates at N, and the linear model that a fit
is near holds for that ratio, not for eta. If the fit's error could raise the mean square by a share
q of N, the true eta may be 1 / sqrt(1 - q) times what the linear model allows. From q = 1 the data
set no limit, as when a wide design separates the classes.
"""

import numpy as np

from ridgestats.arrays import Floats
from ridgestats.core.inference.covariance import CanonicalCovariance, Fitted

# The prior of new rows already overstates a weak fit's error, so the error counts in full only
# once the fit has this share of N. It then has this weight. Both come from simulation.
FULL_FROM, ERROR_WEIGHT = 0.1, 1.8
# N times the largest working weight of a binary outcome is about this under each link.
CAPACITY_OF_A_ROW = 0.8


def stretch_of(fitted: Fitted, covariance: CanonicalCovariance, capacity: float) -> float:
    """`capacity` is N times the sum of the working weights."""
    spectrum = fitted.design.spectrum
    eta = spectrum.singular * fitted.gains
    along = np.pad(spectrum.singular * eta, (spectrum.free_count, 0))
    squares = np.pad(spectrum.singular**2, (spectrum.free_count, 0))
    seen = covariance.seen
    # The variance of eta'e, and the mean of e'e, for the error e of the fit in the working model.
    cross = along @ seen @ along if seen.ndim == 2 else along**2 @ seen
    square = squares @ (np.diag(seen) if seen.ndim == 2 else seen)
    if covariance.spikes is not None:
        cross += np.sum((covariance.spikes @ along) ** 2)
        square += np.sum(covariance.spikes**2 @ squares)
    share = min(1.0, float(eta @ eta) / (FULL_FROM * capacity))
    growth = 2 * np.sqrt(max(float(cross), 0.0)) + ERROR_WEIGHT * share * square
    return np.inf if growth >= capacity else float((1 - growth / capacity) ** -0.5)


def stretched(ends: Floats, stretch: float) -> Floats:
    """Intervals, (m, 2), with each end that points away from 0 multiplied by the `stretch`."""
    points_away = ends * [-1, 1] > 0
    return np.asarray(ends * np.where(points_away, stretch, 1.0))
