"""Grambsch and Therneau's test that a coefficient does not drift along a transform of time."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ridgestats.arrays import Floats, divided
from ridgestats.core.cox.curves import kaplan_meier
from ridgestats.core.cox.likelihood import PartialLikelihood
from ridgestats.core.cox.spells import Spells
from ridgestats.core.newton.solver import Fit

# A combination with less than this share of its information left for the drift has none.
UNINFORMED = 1e-10


def _ranks(model: PartialLikelihood) -> Floats:
    at = np.unique(model.time, return_inverse=True)[1]
    counts = np.bincount(at, model.counts)
    return np.asarray((np.cumsum(counts) - (counts - 1) / 2)[at])


def _share_failed(model: PartialLikelihood) -> Floats:
    """Just before each row's time."""
    times, survival = kaplan_meier(model.time, model.entry, model.event, model.counts)
    return np.asarray(1 - survival[np.searchsorted(times[1:], model.time)])


TRANSFORMS: dict[str, Callable[[PartialLikelihood], Floats]] = {
    "km": _share_failed,
    "rank": _ranks,
    "identity": lambda model: model.time,
    "log": lambda model: np.log(model.time),
}


@dataclass(frozen=True, eq=False)
class Drift:
    """The score for a drift in each canonical coefficient, and its variance.

    `gross` is what that variance would be if the coefficients themselves were known.
    """

    score: Floats
    variance: Floats
    gross: Floats

    @classmethod
    def of(cls, fit: Fit[PartialLikelihood], along: Floats) -> "Drift":
        """`along` has each row's transformed time."""
        model, sets = fit.model, fit.model.sets
        spells, weights = Spells(sets, fit.eta), sets.weights[sets.events]
        # Unless it is centred, the transform takes up what the penalty left of the plain score.
        along = along[sets.last] - np.average(along[sets.events], weights=weights)
        score = weights * along[sets.tie_of_event] @ spells.schoenfeld(model.rows)
        link = spells.gram(model.rows, along - along.min()) + along.min() * fit.gram
        gross, explained = spells.gram(model.rows, along**2), link @ fit.whitener
        # A reference fit is not at the likelihood's maximum, so its own score is taken out.
        score -= explained @ ((fit.score - model.ridge(fit.lam) * fit.theta) @ fit.whitener)
        return cls(score, gross - explained @ explained.T, gross)

    def test(self, columns: Floats) -> tuple[float, int]:
        """The statistic and its df, for these columns in canonical coordinates, (r, k)."""
        left, singular, _ = np.linalg.svd(divided(columns, np.linalg.norm(columns, axis=0)), False)
        span = left[:, singular > UNINFORMED**0.5]
        values, vectors = np.linalg.eigh(span.T @ self.variance @ span)
        informed = values > UNINFORMED * np.diag(self.gross).max(initial=0)
        statistic = np.sum((self.score @ span @ vectors[:, informed]) ** 2 / values[informed])
        return float(statistic) if informed.any() else np.nan, int(informed.sum())
