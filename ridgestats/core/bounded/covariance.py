"""The covariance of a bounded fit, given which coefficients are at their bounds."""

from dataclasses import dataclass

import numpy as np

from ridgestats.arrays import Floats, Ints, Mask
from ridgestats.core.inference.covariance import Covariance, variances_under

# A loading this small beside its terms is what round-off leaves of a coefficient at its bound.
CANCELLED = 1e-11


@dataclass(frozen=True, eq=False, kw_only=True)
class DenseCovariance(Covariance):
    """Of the shifted theta: `loadings` @ `middle` @ `loadings`.T. `canonical` gives only the df."""

    loadings: Floats
    middle: Floats
    # A penalty holds these to a coefficient at its bound, so their errors would be far too small.
    tied: Mask

    def _loaded(self, functionals: Floats) -> Floats:
        loaded, sizes = functionals @ self.loadings, np.abs(functionals) @ np.abs(self.loadings)
        return np.where(np.abs(loaded) <= CANCELLED * sizes, 0, loaded)

    def variances(self, functionals: Floats) -> Floats:
        return variances_under(self.middle, self._loaded(functionals))

    def contrast_variances(self, contrasts: Floats) -> Floats:
        functionals = self.design.functionals(contrasts)
        estimated = self._loaded(functionals).any(axis=1) & ~functionals[:, self.tied].any(axis=1)
        return np.where(estimated, super().contrast_variances(contrasts), np.nan)

    def coefficient_variances(self) -> Floats:
        return self.contrast_variances(np.eye(self.design.map.width))

    def matrix(self, functionals: Floats) -> Floats:
        loaded = self._loaded(functionals)
        loaded[functionals[:, self.tied].any(axis=1)] = np.nan
        return loaded @ self.middle @ loaded.T

    def fixed_at_zero(self) -> Ints:
        mapping = self.design.map
        return mapping.penalised[~mapping.live | (self.lam == np.inf)]
