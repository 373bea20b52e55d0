"""The estimate, error and degrees of freedom of any linear function of a fit's coefficients."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from ridgestats.arrays import Floats, Mask
from ridgestats.core.inference.estimates import Estimates

# A correlation matrix whose eigenvalues span more than this is singular to working precision.
SINGULAR = 1e-13


class ContrastCovariance(Protocol):
    """`contrasts` are rows of weights on the coefficients, with each class's in turn."""

    def errors(self, contrasts: Floats) -> tuple[Floats, Floats | float]:
        """The standard error of each contrast, and its degrees of freedom."""

    def joint(self, contrasts: Floats) -> tuple[Floats, float]:
        """The contrasts' covariance, (k, k), and the degrees of freedom of a test of them all."""


class WaldTest(NamedTuple):
    """Wald's statistic divided by the number of `hypotheses`; NaN if they cannot be tested."""

    ratio: float
    hypotheses: int
    df: float


@dataclass(frozen=True, eq=False)
class Inference:
    """What one fit states. Every table of errors, tests or intervals asks this."""

    centre: Floats
    covariance: ContrastCovariance
    # A bound that binds has cut off one side of these coefficients' errors.
    at_bound: Mask

    def singly(self, contrasts: Floats) -> Estimates:
        errors, df = self.covariance.errors(contrasts)
        errors[contrasts[:, np.flatnonzero(self.at_bound)].any(axis=1)] = np.nan
        return Estimates(contrasts @ np.ravel(self.centre.T), errors, df)

    def jointly(
        self, contrasts: Floats, null: Floats | float = 0.0, given: Floats | None = None
    ) -> WaldTest:
        """The test that the `contrasts` equal `null`, taking any that are `given` to be 0."""
        count = len(contrasts)
        if not count:
            return WaldTest(np.nan, 0, self.covariance.joint(contrasts)[1])
        if given is not None and len(given):
            if np.isnan(self.jointly(given).ratio):
                return WaldTest(np.nan, count, np.nan)
            contrasts = self._adjusted(contrasts, given)
        matrix, df = self.covariance.joint(contrasts)
        return WaldTest(wald(contrasts @ np.ravel(self.centre.T) - null, matrix), count, df)

    def _adjusted(self, contrasts: Floats, given: Floats) -> Floats:
        """The contrasts less their regression on the `given` ones."""
        count = len(contrasts)
        matrix = self.covariance.joint(np.vstack([contrasts, given]))[0]
        unit = np.diag(matrix)[count:, None] ** -0.5
        correlations = unit * matrix[count:, count:] * unit.T
        slopes = unit * np.linalg.solve(correlations, unit * matrix[count:, :count])
        return np.asarray(contrasts - slopes.T @ given)


def wald(estimates: Floats, covariance: Floats) -> float:
    """The Wald statistic over the number of estimates; NaN if their covariance is singular."""
    errors = np.sqrt(np.maximum(np.diag(covariance), 0))
    if not np.all(errors > 0):
        return np.nan
    values, vectors = np.linalg.eigh(covariance / np.outer(errors, errors))
    if values[0] <= SINGULAR * values[-1]:
        return np.nan
    return float(np.mean((estimates / errors @ vectors) ** 2 / values))
