"""Sums over Cox's risk sets, in time linear in the rows.

Rows are sorted by stratum, then from the latest time down, with the censored before the events.
So a risk set is all of its stratum's rows up to some position, and every sum is a running one.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from ridgestats.arrays import Floats, Ints, Mask

# Times this close, relative to their size, differ by round-off alone, and tie as they do in R.
TIED = 1.5e-8


def sorted_rows(time: Floats, event: Mask, strata: Ints) -> tuple[Ints, Floats]:
    """The rows' order, and their times in it, with near ties made exact."""
    values, at = np.unique(time, return_inverse=True)
    is_new = np.append(True, np.diff(values) > TIED * values[1:])
    time = values[is_new][np.cumsum(is_new) - 1][at]
    order = np.lexsort([event, -time, strata])
    return order, time[order]


@dataclass(frozen=True, eq=False)
class RiskSets:
    """The sorted rows, with `strata` numbered from 0. `events` are the positions of the events.

    The events at one time are a tie, which runs from `first` to `last`. Efron's likelihood has a
    term for each of them, whose risk set lacks a `share` of all of them.
    """

    time: Floats
    strata: Ints
    weights: Floats
    events: Ints
    first: Ints
    last: Ints
    tie_of_event: Ints
    tie_of_term: Ints
    share: Floats
    term_weights: Floats

    @classmethod
    def of(
        cls, time: Floats, event: Mask, strata: Ints, weights: Floats, counts: Floats
    ) -> "RiskSets":
        events = np.flatnonzero(event)
        starts = np.diff(time[events], prepend=-1) != 0
        starts |= np.diff(strata[events], prepend=-1) != 0
        tie = np.cumsum(starts) - 1
        sizes = np.bincount(tie, counts[events]).astype(int)
        of_term = np.repeat(np.arange(len(sizes)), sizes)
        share = (np.arange(len(of_term)) - (np.cumsum(sizes) - sizes)[of_term]) / sizes[of_term]
        ends = events[starts], events[np.roll(starts, -1)]
        mean_weights = np.bincount(tie, weights[events]) / sizes
        return cls(time, strata, weights, events, *ends, tie, of_term, share, mean_weights[of_term])

    @cached_property
    def follows(self) -> Mask:
        """Whether each row has the stratum of the one before."""
        return np.asarray(np.diff(self.strata, prepend=-1) == 0)

    def running_max(self, values: Floats) -> Floats:
        lift = self.strata * (np.ptp(values) + 1)
        is_record = values + lift == np.maximum.accumulate(values + lift)
        return np.asarray(values[np.maximum.accumulate(np.arange(len(values)) * is_record)])

    def by_tie(self, of_terms: Floats) -> Floats:
        return np.bincount(self.tie_of_term, of_terms, len(self.last)).astype(float)


class Risks:
    """The risk sets at one eta. Each running sum is relative to its largest term, `top`.

    For each tie, `whole` is the sum of the risks up to its end, and `before` that up to its start.
    """

    def __init__(self, sets: RiskSets, eta: Floats) -> None:
        self.sets, self._eta, logs = sets, eta, eta + np.log(sets.weights)
        self.top = sets.running_max(logs)
        self._carry = np.exp(np.where(sets.follows, np.roll(self.top, 1) - self.top, -np.inf))
        self._risks = np.exp(logs - self.top)
        self._sums = _running(self._carry, self._risks)
        fall = np.minimum(self.top[sets.first - 1] - self.top[sets.last], 0)
        self._rescale = np.exp(fall) * sets.follows[sets.first]
        self.whole, self.before = self._sums[sets.last], self._sums[sets.first - 1] * self._rescale
        share, tie = sets.share, sets.tie_of_term
        self._totals = (1 - share) * self.whole[tie] + share * self.before[tie]

    @property
    def deviance(self) -> float:
        sets = self.sets
        of_events = self._eta[sets.events] - self.top[sets.last][sets.tie_of_event]
        return -2 * float(
            sets.weights[sets.events] @ of_events - sets.term_weights @ np.log(self._totals)
        )

    @property
    def log_hazards(self) -> Floats:
        """The baseline's step at each tie."""
        steps = self.sets.by_tie(self.sets.term_weights / self._totals)
        return np.asarray(np.log(steps) - self.top[self.sets.last])

    @cached_property
    def _exposure(self) -> Floats:
        """The hazard that each row has been through, which times its risk is its expected count."""
        sets, steps = self.sets, np.zeros(len(self._eta))
        hazards = sets.term_weights / self._totals
        steps[sets.last] = sets.by_tie(hazards * (1 - sets.share))
        steps[sets.first - 1] += sets.by_tie(hazards * sets.share) * self._rescale
        return _running(self._carry, steps, backwards=True)

    @property
    def residuals(self) -> Floats:
        """The martingale residuals, times the weights."""
        residuals = -self._risks * self._exposure
        residuals[self.sets.events] += self.sets.weights[self.sets.events]
        return residuals

    @cached_property
    def _kept(self) -> Floats:
        """The share of each running sum that the earlier rows make."""
        return np.asarray(self._carry * np.roll(self._sums, 1) / self._sums)

    def _means(self, rows: Floats) -> Floats:
        return _running(self._kept, rows * (self._risks / self._sums)[:, None])

    def root(self, rows: Floats) -> Floats:
        """A matrix whose cross-products are the information, free of cancellation.

        As in Welford's method, each row adds its distance from the mean of those before it.
        """
        sets, means, count = self.sets, self._means(rows), len(rows)
        mixed = sets.by_tie(sets.term_weights * sets.share * (1 - sets.share) / self._totals**2)
        ties = np.flatnonzero(mixed * self.before)
        root = np.empty((count - 1 + len(ties), rows.shape[1]), order="F")
        np.subtract(rows[1:], means[:-1], out=root[: count - 1])
        root[count - 1 :] = means[sets.last[ties]] - means[sets.first[ties] - 1]
        of_rows, of_ties = (
            self._exposure * self._risks * self._kept,
            mixed * self.before * self.whole,
        )
        root *= np.sqrt(np.append(of_rows[1:], of_ties[ties]))[:, None]
        return root

    def scores(self, rows: Floats) -> Floats:
        """Each row's score residuals, times its weight."""
        sets, means, tie = self.sets, self._means(rows), self.sets.tie_of_term
        ends = np.append(sets.last[tie], (sets.first[tie] - 1) % len(rows))

        def of_terms(at_end: Floats, at_start: Floats) -> sparse.csr_array:
            places = np.tile(np.arange(len(tie)), 2), ends
            return sparse.csr_array((np.append(at_end, at_start), places), (len(tie), len(rows)))

        rest, share = (1 - sets.share) / self._totals, sets.share / self._totals
        mixes = of_terms(rest * self.whole[tie], share * self.before[tie])
        hazards = of_terms(rest * sets.term_weights, share * sets.term_weights * self._rescale[tie])
        met = _running(self._carry, (hazards.T @ mixes) @ means, backwards=True)
        scores = self.residuals[:, None] * rows + self._risks[:, None] * met
        average = sparse.csr_array((1 / np.bincount(tie)[tie], (tie, np.arange(len(tie)))))
        of_ties = (average @ mixes) @ means
        scores[sets.events] -= sets.weights[sets.events, None] * of_ties[sets.tie_of_event]
        return np.asarray(scores)


def _running(carry: Floats, values: Floats, backwards: bool = False) -> Floats:
    """s[j] = values[j] + carry[j] s[j - 1], or its transpose: a bidiagonal system."""
    bands = np.column_stack([np.ones(len(carry)), -np.roll(carry, -1)]).T
    solved, _ = lapack.dtbtrs(bands, values.reshape(len(carry), -1), "L", "NT"[backwards], "U")
    return np.asarray(solved.reshape(values.shape))
