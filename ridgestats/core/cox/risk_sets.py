"""Sums over Cox's risk sets, in time linear in the rows.

Rows are sorted by stratum, then from the latest time down, with the censored before the events.
So a risk set is all of its stratum's rows up to some position, and every sum is a running one.
`Risks` forms those sums. Where rows enter late they also leave the sum, which `Spans` allows for.

A row's risk is its weight times exp(eta). The events at one time in one stratum are a tie. The
partial likelihood has a term for each event, which divides by the total risk of its risk set.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.linalg import lapack
from scipy.sparse.linalg import LinearOperator, aslinearoperator

from ridgestats.arrays import Floats, Ints, Mask

# Times this close, relative to their size, differ by round-off alone, and tie as they do in R.
TIED = 1.5e-8
# A risk of this share of the largest is far from underflow.
LEAST_RELATIVE_RISK = 1e-100


def snapped(times: Floats) -> Floats:
    """The times with near ties made exact: each takes the least value in its run of near ones."""
    distinct, places = np.unique(times, return_inverse=True)
    starts_run = np.append(True, np.diff(distinct) > TIED * np.abs(distinct[1:]))
    run_of = np.cumsum(starts_run) - 1
    least_of_run = distinct[starts_run][run_of]
    return np.asarray(least_of_run[places].reshape(times.shape))


def stops_and_starts(y: Floats) -> tuple[Floats, Floats | None]:
    """Each row's stop, and its start if it has one, with near ties made exact.

    The columns of `y` are a time and a status, and perhaps a start.
    """
    times = snapped(y[:, ::2])
    starts = times[:, 1] if times.shape[1] > 1 else None
    return times[:, 0], starts


def running_sums(carry: Floats, values: Floats, backwards: bool = False) -> Floats:
    """The sums s[j] = values[j] + carry[j] s[j - 1], solved as a bidiagonal system.

    `backwards` solves its transpose: s[j] = values[j] + carry[j + 1] s[j + 1].
    """
    if not values.size:
        return values  # SciPy's wrapper would write out of bounds.
    bands = np.column_stack([np.ones(len(carry)), -np.roll(carry, -1)]).T
    columns = values.reshape(len(carry), -1)
    sums, _ = lapack.dtbtrs(bands, columns, uplo="L", trans="T" if backwards else "N", diag="U")
    return np.asarray(sums.reshape(values.shape))


@dataclass(frozen=True, eq=False)
class Spans:
    """A range of consecutive places for each row, such as the ties at which it is at risk.

    Its operators, (count, rows), add up at each place what the rows that span it hold, times
    their sizes.
    """

    # Each row's first place.
    begin: Ints
    # The place after each row's last.
    end: Ints
    # The number of places.
    count: int

    def running(self, sizes: Floats) -> LinearOperator:
        """The operator that adds each row at its beginning, and takes it off at its end.

        That takes linear time, but it cancels.
        """
        signed_sizes = np.outer(sizes * (self.begin < self.end), [1, -1]).ravel()
        places = np.column_stack([self.begin, self.end]).ravel()
        column_starts = np.arange(0, len(places) + 1, 2)
        steps = sparse.csc_array(
            (signed_sizes, places, column_starts), shape=(self.count + 1, len(sizes))
        )

        def sums(values: Floats) -> Floats:
            changes = steps @ values
            return np.asarray(np.cumsum(changes, axis=0, out=changes)[:-1])

        def transposed(values: Floats) -> Floats:
            later = np.zeros((self.count + 1, *values.shape[1:]))
            np.cumsum(values[::-1], axis=0, out=later[-2::-1])
            return np.asarray(steps.T @ later)

        shape = (self.count, len(sizes))
        return LinearOperator(
            shape, matvec=sums, rmatvec=transposed, matmat=sums, rmatmat=transposed, dtype=float
        )

    def by_tree(self, log_sizes: Floats, top: Floats) -> LinearOperator:
        """The operator that sums through a segment tree, relative to each place's exp(`top`).

        It only ever adds, so the sizes may have any range. Rows are gathered into the tree's
        nodes, each relative to its largest row, and each place then adds the nodes above it.
        """
        rows, nodes = self._rows_and_nodes
        peaks = self._node_maxima(log_sizes)
        into_nodes = sparse.csr_array(
            (np.exp(log_sizes[rows] - peaks[nodes]), (nodes, rows)),
            shape=(len(peaks), len(log_sizes)),
        )
        places, levels = np.indices(self._nodes_above.shape).reshape(2, -1)
        above = self._nodes_above[places, levels]
        into_places = sparse.csr_array(
            (np.exp(peaks[above] - top[places]), (places, above)), shape=(self.count, len(peaks))
        )
        return aslinearoperator(into_places) @ aslinearoperator(into_nodes)

    def greatest(self, values: Floats) -> Floats:
        """The greatest value at each place, among the rows that span it."""
        return np.asarray(self._node_maxima(values)[self._nodes_above].max(axis=1))

    def _node_maxima(self, values: Floats) -> Floats:
        """The greatest value among the rows of each node of the tree."""
        rows, nodes = self._rows_and_nodes
        maxima = np.full(2 * self.count, -np.inf)
        np.maximum.at(maxima, nodes, values[rows])
        return maxima

    @cached_property
    def _nodes_above(self) -> Ints:
        """Each place's leaf and the nodes above it, (count, levels).

        The leaves are numbered from `count`, and the parent of node k is k // 2.
        """
        leaves = self.count + np.arange(self.count)
        return leaves[:, None] >> np.arange((2 * self.count).bit_length())

    @cached_property
    def _rows_and_nodes(self) -> tuple[Ints, Ints]:
        """Pairs of a row and a node of the tree, such that a row's nodes make up its span."""
        rows = np.arange(len(self.end))
        low = self.begin + self.count
        high = self.end + self.count
        pairs = [(rows[:0], rows[:0])]
        while (is_unfinished := low < high).any():
            rows = rows[is_unfinished]
            low = low[is_unfinished]
            high = high[is_unfinished]
            # A node at either end is taken at this level if its sibling lies outside the span.
            takes_first = low % 2 == 1
            takes_last = high % 2 == 1
            pairs.append((rows[takes_first], low[takes_first]))
            pairs.append((rows[takes_last], high[takes_last] - 1))
            low = (low + 1) // 2
            high = high // 2
        paired_rows, nodes = np.hstack(pairs)
        return paired_rows, nodes


@dataclass(frozen=True, eq=False)
class RiskSets:
    """The sorted rows' ties, and the terms of the partial likelihood that each tie has.

    A tie of d events has d terms. In Efron's (1977) likelihood, the risk set of term k lacks
    k / d of each of those events. In Breslow's (1974) it lacks nothing.
    """

    # Each row's stop.
    time: Floats
    # Each row's stratum, numbered from 0.
    strata: Ints
    weights: Floats
    # The positions of the rows that end in an event.
    events: Ints
    # The position of each tie's first event.
    first: Ints
    # The position of each tie's last event.
    last: Ints
    tie_of_event: Ints
    # A counted row has a term for each of its copies.
    tie_of_term: Ints
    # The share of its tie's events that each term's risk set lacks.
    removed_share: Floats
    # For each term, the mean weight of its tie's events.
    term_weights: Floats
    # The time after which each row is at risk, or None if all are from the start.
    entry: Floats | None

    @classmethod
    def of(
        cls,
        time: Floats,
        event: Mask,
        strata: Ints,
        weights: Floats,
        counts: Floats,
        entry: Floats | None,
        ties: str,
    ) -> "RiskSets":
        """The risk sets of sorted rows. `ties` is "efron" or "breslow"."""
        events = np.flatnonzero(event)
        starts_tie = np.diff(time[events], prepend=-1) != 0
        starts_tie |= np.diff(strata[events], prepend=-1) != 0
        tie_of_event = np.cumsum(starts_tie) - 1
        tie_sizes = np.bincount(tie_of_event, counts[events]).astype(int)
        tie_of_term = np.repeat(np.arange(len(tie_sizes)), tie_sizes)
        if ties == "efron":
            first_terms = np.cumsum(tie_sizes) - tie_sizes
            place_in_tie = np.arange(len(tie_of_term)) - first_terms[tie_of_term]
            removed_share = place_in_tie / tie_sizes[tie_of_term]
        else:
            removed_share = np.zeros(len(tie_of_term))
        mean_weights = np.bincount(tie_of_event, weights[events]) / tie_sizes
        return cls(
            time=time,
            strata=strata,
            weights=weights,
            events=events,
            first=events[starts_tie],
            last=events[np.roll(starts_tie, -1)],
            tie_of_event=tie_of_event,
            tie_of_term=tie_of_term,
            removed_share=removed_share,
            term_weights=mean_weights[tie_of_term],
            entry=entry,
        )

    @cached_property
    def continues_stratum(self) -> Mask:
        """Whether each row has the stratum of the one before."""
        return np.asarray(np.diff(self.strata, prepend=-1) == 0)

    @cached_property
    def spans(self) -> Spans:
        """The ties that each row lives through. An event's own is not among them."""
        event_times = np.unique(self.time[self.last])

        def sort_keys(time: Floats) -> Ints:
            """Integers that rise as the rows are sorted: by stratum, and then as time falls."""
            passed = np.searchsorted(event_times, time, "right")
            return self.strata * (len(event_times) + 1) - passed

        entry = np.full(len(self.time), -np.inf) if self.entry is None else self.entry
        stop_keys = sort_keys(self.time)
        tie_keys = stop_keys[self.last]
        begin, end = np.searchsorted(tie_keys, [stop_keys, sort_keys(entry)])
        begin[self.events] += 1
        return Spans(begin, end, len(self.last))

    def running_max(self, values: Floats) -> Floats:
        """The greatest of the `values` up to each row, within its stratum."""
        # Each stratum is lifted above all those before it, so that one pass serves them all.
        lifted = values + self.strata * (np.ptp(values) + 1)
        is_record = lifted == np.maximum.accumulate(lifted)
        latest_record = np.maximum.accumulate(np.arange(len(values)) * is_record)
        return np.asarray(values[latest_record])

    def greatest_at_risk(self, values: Floats) -> Floats:
        """The greatest of the `values` in each tie's risk set."""
        if self.entry is None:
            return self.running_max(values)[self.last]
        greatest = self.spans.greatest(values)
        np.maximum.at(greatest, self.tie_of_event, values[self.events])
        return greatest

    def deviance(self, eta: Floats, top: Floats, totals: Floats) -> float:
        """Minus twice the log of the partial likelihood.

        `totals` has each term's total risk, relative to its tie's exp(`top`).
        """
        numerators = self.weights[self.events] @ (eta[self.events] - top[self.tie_of_event])
        denominators = self.term_weights @ np.log(totals)
        return -2 * float(numerators - denominators)

    def by_tie(self, of_terms: Floats) -> Floats:
        """The sum over each tie's terms of a value for each term."""
        return np.bincount(self.tie_of_term, of_terms, len(self.last)).astype(float)


class Risks:
    """The sums over the risk sets at one eta, if no row has an entry.

    Each running sum is relative to the largest risk in it, so that none overflows.
    """

    def __init__(self, sets: RiskSets, eta: Floats) -> None:
        self.sets = sets
        self._eta = eta
        log_risks = eta + np.log(sets.weights)
        # The log of the unit of each row's running sum.
        self._top = sets.running_max(log_risks)
        # What takes the sum before each row into that row's unit. It is 0 where a stratum starts.
        self._carry = np.exp(
            np.where(sets.continues_stratum, np.roll(self._top, 1) - self._top, -np.inf)
        )
        self._risks = np.exp(log_risks - self._top)
        self._sums = running_sums(self._carry, self._risks)
        # What takes the sum before each tie into the unit of its last row.
        log_carry = np.minimum(self._top[sets.first - 1] - self._top[sets.last], 0)
        self._tie_carry = np.exp(log_carry) * sets.continues_stratum[sets.first]
        # Each tie's total risk, with its events and without them.
        self._with_tie = self._sums[sets.last]
        self._without_tie = self._sums[sets.first - 1] * self._tie_carry
        # Each term's total risk lies between those two.
        removed = sets.removed_share
        tie = sets.tie_of_term
        self._totals = (1 - removed) * self._with_tie[tie] + removed * self._without_tie[tie]

    @property
    def deviance(self) -> float:
        """Minus twice the log of the partial likelihood."""
        return self.sets.deviance(self._eta, self._top[self.sets.last], self._totals)

    @cached_property
    def _exposure(self) -> Floats:
        """The hazard that each row has been through, which times its risk is its expected count."""
        sets = self.sets
        steps = np.zeros(len(self._eta))
        hazards = sets.term_weights / self._totals
        steps[sets.last] = sets.by_tie(hazards * (1 - sets.removed_share))
        steps[sets.first - 1] += sets.by_tie(hazards * sets.removed_share) * self._tie_carry
        return running_sums(self._carry, steps, backwards=True)

    @property
    def residuals(self) -> Floats:
        """The martingale residuals, times the weights."""
        residuals = -self._risks * self._exposure
        residuals[self.sets.events] += self.sets.weights[self.sets.events]
        return residuals

    @cached_property
    def _earlier_share(self) -> Floats:
        """The share of each running sum that the earlier rows make."""
        return np.asarray(self._carry * np.roll(self._sums, 1) / self._sums)

    def _running_means(self, rows: Floats) -> Floats:
        """The mean of the `rows` up to each one, weighted by their risks."""
        relative_risks = self._risks * np.exp(self._top - self._top.max())
        if self.sets.strata[-1] == 0 and relative_risks[0] > LEAST_RELATIVE_RISK:
            # One unit then serves every sum, and a plain running sum is quicker.
            sums = rows * relative_risks[:, None]
            np.cumsum(sums, axis=0, out=sums)
            sums /= np.cumsum(relative_risks)[:, None]
            return np.asarray(sums)
        row_shares = self._risks / self._sums
        return running_sums(self._earlier_share, rows * row_shares[:, None])

    def root(self, rows: Floats) -> Floats:
        """A matrix whose cross-products are the information, free of cancellation.

        As in Welford (1962), each row adds its distance from the mean of those before it. Efron's
        terms mix the risk sets with and without a tie, which adds the distance between their means.
        """
        sets = self.sets
        means = self._running_means(rows)
        count = len(rows)
        removed = sets.removed_share
        mixing = sets.by_tie(sets.term_weights * removed * (1 - removed) / self._totals**2)
        mixed_ties = np.flatnonzero(mixing * self._without_tie)
        root = np.empty((count - 1 + len(mixed_ties), rows.shape[1]), order="F")
        np.subtract(rows[1:], means[:-1], out=root[: count - 1])
        root[count - 1 :] = means[sets.last[mixed_ties]] - means[sets.first[mixed_ties] - 1]
        row_weights = self._exposure * self._risks * self._earlier_share
        tie_weights = mixing * self._without_tie * self._with_tie
        root *= np.sqrt(np.append(row_weights[1:], tie_weights[mixed_ties]))[:, None]
        return root

    def gram(self, rows: Floats) -> Floats:
        """The observed information of the columns of these `rows`."""
        root = self.root(rows)
        return root.T @ root
