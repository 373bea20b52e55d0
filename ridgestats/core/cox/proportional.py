"""The test of proportional hazards, of Grambsch and Therneau (1994).

It asks whether a coefficient drifts along a transform g of time, as b + d g(t). It is the score
test of d = 0, which is that of a new column: the old one times g(t).
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from ridgestats.arrays import Floats, divided, thin_svd
from ridgestats.core.cox.curves import kaplan_meier
from ridgestats.core.cox.likelihood import PartialLikelihood, Spells
from ridgestats.core.factorise.spectrum import Spectrum
from ridgestats.core.inference.covariance_types import Meat
from ridgestats.core.inference.sandwich import WorkingModel
from ridgestats.core.inference.statements import WaldTest, hotelling, wald
from ridgestats.core.newton.model import reduce_working_rows, whitener_of
from ridgestats.core.newton.solver import Fit
from ridgestats.core.rows.blocks import Block, Rows

# A combination with less than this share of its information left for the drift has none.
UNINFORMED = 1e-10


def _ranks(likelihood: PartialLikelihood) -> Floats:
    """The rank of each row's time. Equal times share the mean of their ranks."""
    _, places = np.unique(likelihood.time, return_inverse=True)
    counts = np.bincount(places, likelihood.counts)
    mean_ranks = np.cumsum(counts) - (counts - 1) / 2
    return np.asarray(mean_ranks[places])


def _share_failed(likelihood: PartialLikelihood) -> Floats:
    """One less the Kaplan-Meier curve, just before each row's time."""
    times, survival = kaplan_meier(
        likelihood.time, likelihood.entry, likelihood.event, likelihood.counts
    )
    just_before = np.searchsorted(times[1:], likelihood.time)
    return np.asarray(1 - survival[just_before])


# The transforms of time, by name. Each gives a value for each of the likelihood's rows.
TRANSFORMS: dict[str, Callable[[PartialLikelihood], Floats]] = {
    "km": _share_failed,
    "rank": _ranks,
    "identity": lambda likelihood: likelihood.time,
    "log": lambda likelihood: np.log(likelihood.time),
}


@dataclass(frozen=True, eq=False)
class Drift:
    """The score for a drift in each canonical coefficient, its variance, and tests from those.

    Both are of what is left once the fitted coefficients have taken up all that they can.
    """

    fit: Fit[PartialLikelihood]
    # Each row's transformed time.
    transformed_times: Floats

    @cached_property
    def _spells(self) -> Spells:
        return Spells(self.fit.likelihood.sets, self.fit.eta)

    @cached_property
    def _centred_times(self) -> Floats:
        """Each tie's transformed time, less the events' mean.

        Uncentred, it would take up what the penalty left of the plain score.
        """
        sets = self.fit.likelihood.sets
        mean = np.average(self.transformed_times[sets.events], weights=sets.weights[sets.events])
        return np.asarray(self.transformed_times[sets.last] - mean)

    @cached_property
    def _explained(self) -> Floats:
        """The drift's covariance with the coefficients' whitened score."""
        fit = self.fit
        # No emphasis may be negative, so the times are measured from the least, which is put back.
        least = self._centred_times.min()
        from_least = self._spells.gram(fit.likelihood.rows, self._centred_times - least)
        covariance = from_least + least * fit.gram
        return np.asarray(covariance @ fit.whitener)

    @cached_property
    def _score(self) -> Floats:
        """The drift's score: the sum of the Schoenfeld residuals, each times its time."""
        fit = self.fit
        sets = fit.likelihood.sets
        weights = sets.weights[sets.events] * self._centred_times[sets.tie_of_event]
        drift_score = weights @ self._spells.schoenfeld(fit.likelihood.rows)
        # A reference fit is not at the likelihood's maximum, so its own score is taken out.
        fit_score = (fit.score - fit.likelihood.ridge(fit.lam) * fit.theta) @ fit.whitener
        return np.asarray(drift_score - self._explained @ fit_score)

    @cached_property
    def _variance_and_round_off(self) -> tuple[Floats, float]:
        """The score's variance under the model, and the size of the round-off in that."""
        gross = self._spells.gram(self.fit.likelihood.rows, self._centred_times**2)
        round_off = UNINFORMED * np.diag(gross).max(initial=0)
        return gross - self._explained @ self._explained.T, round_off

    def _whitened(self, span: Floats) -> Floats:
        """Combinations of these orthonormal columns whose scores have a model variance of 1."""
        variance, round_off = self._variance_and_round_off
        values, vectors = np.linalg.eigh(span.T @ variance @ span)
        is_informed = values > round_off
        return np.asarray(span @ vectors[:, is_informed] / np.sqrt(values[is_informed]))

    @cached_property
    def _whitener(self) -> Floats:
        """The combinations that whiten the whole score."""
        return self._whitened(np.eye(len(self._score)))

    def working_model(self, rows: Rows) -> WorkingModel:
        """Each of these `rows`' part of the whitened score, for its robust variance."""
        scores = self._row_scores()
        roots = self._row_roots()
        # Less what a step to the fitted drift would take, or a true drift would hide itself.
        scores -= roots * (roots @ scores.sum(axis=0))[:, None]
        data_order = np.argsort(self.fit.likelihood.order)
        scores = scores[data_order]
        roots = roots[data_order, None]

        def of_part(part: Block) -> tuple[Floats, Floats]:
            return scores[part.span], roots[part.span]

        # Every coordinate of the drift is unpenalised.
        spectrum = Spectrum(len(scores), scores.shape[1], np.empty(0))
        return WorkingModel(
            partial(reduce_working_rows, rows, of_part), len(scores), spectrum, lam=0.0
        )

    def _row_scores(self) -> Floats:
        """Each row's part of the whitened score, in the likelihood's order."""
        rows = self.fit.likelihood.rows
        least = self._centred_times.min()
        fit_scores = self._spells.scores(rows)
        scores = self._spells.scores(rows, self._centred_times - least) + least * fit_scores
        unexplained = scores - fit_scores @ self.fit.whitener @ self._explained.T
        return np.asarray(unexplained @ self._whitener)

    def _row_roots(self) -> Floats:
        """A root of each row's part of the information, from a Poisson model of the events."""
        likelihood = self.fit.likelihood
        expected = self._spells.expected(self._centred_times**2)
        roots = likelihood.poisson_columns(likelihood.rows @ self._whitener, expected)[:, :-1]
        roots *= np.sqrt(expected)[:, None]
        return np.asarray(roots @ whitener_of(roots.T @ roots, nuisances=0))

    def test(self, columns: Floats, meat: Meat | None) -> WaldTest:
        """The test that these columns, (r, k) in canonical coordinates, have no drift.

        Given the `meat` of the `working_model`, it is Hotelling's test on that robust variance.
        """
        unit_columns = divided(columns, np.linalg.norm(columns, axis=0))
        left, singular, _ = thin_svd(unit_columns)
        tested = self._whitened(left[:, singular > UNINFORMED**0.5])
        scores = self._score @ tested
        count = tested.shape[1]
        if not count or meat is None:
            return WaldTest(float(divided(scores @ scores, count, np.nan)), count, np.inf)
        variance, _ = self._variance_and_round_off
        # The tested combinations, in the coordinates of the working model.
        weights = self._whitener.T @ variance @ tested
        wishart_df = np.min([model.joint_df(weights) for model in meat.df_models])
        df, factor = hotelling(wishart_df, count)
        return WaldTest(factor * wald(scores, weights.T @ meat.matrix @ weights), count, df)
