"""What a `cov_type` is, and those that come from the model alone."""

import abc
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Any

import numpy as np

from ridgestats.arrays import Floats, divided, row_squares
from ridgestats.core.factorise.svd import triangle_of
from ridgestats.core.inference.covariance import NEGATIVE, CanonicalCovariance, Fitted
from ridgestats.core.tuning.posterior import nodes_of
from ridgestats.notes import LAM, SIGMA

ROUGH = (
    "They hold only roughly, and on average over the coefficients; a large one is covered less "
    "often."
)
BIASED = "They ignore the bias from shrinkage, so they can cover far less often than stated."


@dataclass(frozen=True, eq=False)
class Meat:
    """The estimated covariance of the response's canonical coordinates, with its tests' df.

    It is `matrix` plus the outer products of `spikes`, the scores of rows of leverage near one.
    """

    matrix: Floats
    df: float
    spikes: Floats | None = None

    def without_negatives(self) -> "Meat":
        """Two-way clusters subtract one meat from others, and can leave negative variances."""
        values, vectors = np.linalg.eigh(self.matrix)
        if values.min(initial=0) >= -NEGATIVE * values.max(initial=0):
            return self
        return replace(self, matrix=(vectors * np.maximum(values, 0)) @ vectors.T)

    def variances(self, weights: Floats) -> Floats:
        """Of each column of `weights` times the response's canonical coordinates."""
        variances = np.einsum("il,il->l", weights, self.matrix @ weights)
        if self.spikes is not None:
            variances += row_squares(weights.T @ self.spikes.T)
        return np.asarray(variances)


class CovarianceType(abc.ABC):
    """`note` goes under a summary, and `caveat` under a comparison.

    `labels` maps each role, by which `Block.groups` will hold the codes, to a column name or a
    label for each row. `settings` are stored, and make it again.
    """

    name: str
    note: str
    caveat: str
    labels: Mapping[str, Any] = MappingProxyType({})
    settings: Mapping[str, Any] = MappingProxyType({})
    averages_lam = False
    assumes_independence = True

    @abc.abstractmethod
    def estimate(self, fitted: Fitted, meat: Callable[[], Meat]) -> CanonicalCovariance:
        """Only a `Sandwich` may ask for the `meat`."""

    def check_sizes(self, rows: int, groups: Mapping[str, int]) -> None:
        """Refuse too few rows, or too few groups in some role."""
        return None


class Bayes(CovarianceType):
    """scale * A."""

    name, caveat = "bayes", "Bayesian, valid only on average"
    note = f"Intervals are Bayesian and take {LAM} as known. {ROUGH}"

    def estimate(self, fitted: Fitted, meat: Callable[[], Meat]) -> CanonicalCovariance:
        spectrum, lam, scale = fitted.design.spectrum, fitted.lam, fitted.scale
        seen = np.append(np.ones(spectrum.free_count), 1 / (spectrum.singular**2 + lam))
        return CanonicalCovariance(scale * seen, scale / lam if lam else 0.0, fitted.df)


class Sampling(CovarianceType):
    """scale * A G A."""

    name, caveat = "sampling", "sampling, ignoring bias"
    note = f"Intervals use the sampling covariance. {BIASED}"

    def estimate(self, fitted: Fitted, meat: Callable[[], Meat]) -> CanonicalCovariance:
        return CanonicalCovariance(fitted.scale * fitted.bread**2, 0.0, fitted.df)


class Integrated(CovarianceType):
    """The posterior mean of (b - params)(b - params)', over the unknown `lam` and sigma."""

    name, caveat = "integrated", f"Bayesian over {LAM}, valid only on average"
    note = f"Intervals are Bayesian, and allow for not knowing {LAM} or {SIGMA}. {ROUGH}"
    averages_lam = True

    def estimate(self, fitted: Fitted, meat: Callable[[], Meat]) -> CanonicalCovariance:
        assert fitted.response is not None
        spectrum, (lams, per_df, mass) = fitted.response.distinct, nodes_of(fitted.response)
        variances, inverse = per_df * spectrum.penalised_rss(lams), 1 / (spectrum.squares + lams)
        noise, free = float(variances.sum()), spectrum.free_count
        moves = (spectrum.gains(lams) - spectrum.gains(np.array([fitted.lam]))) * np.sqrt(mass)
        spikes = np.pad(triangle_of(moves.T), [(0, 0), (free, 0)])
        # (RSS + b'Pb) / lam, in a form that has a limit at 0.
        prior = float(per_df @ (divided(spectrum.ols_rss, lams) + spectrum.scores**2 @ inverse))
        seen = np.append(np.full(free, noise), inverse @ variances)
        return CanonicalCovariance(seen, prior, spectrum.null_df, True, spikes, noise)
