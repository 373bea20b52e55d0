"""Robust covariances: bread, and a meat from one pass over the rows' scores."""

import abc
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from ridgestats.arrays import Floats, Ints, Mask
from ridgestats.core.inference.covariance import CanonicalCovariance, Fitted
from ridgestats.core.inference.covariance_types import BIASED, CovarianceType, Meat
from ridgestats.core.rows.blocks import Block, Rows, stacked
from ridgestats.errors import RidgeError, listing


@dataclass(frozen=True, eq=False)
class RowScores:
    """Row i's score is `basis[i] * resid[i]`. `held_out` gives resid / (1 - h), or its limit.

    Those two are (m, 1). The `extreme` rows have a leverage near one.
    """

    basis: Floats
    resid: Floats
    held_out: Callable[[], Floats]
    extreme: Mask
    groups: Mapping[str, Ints]


@dataclass(frozen=True, eq=False)
class Scores:
    """A fit's scores. `reduce(summarise, merge)` is one pass over them, in the rows' order."""

    count: int
    df_resid: float
    reduce: Callable[[Callable[[RowScores], Any], Callable[[Any, Any], Any]], Any]


class Sandwich(CovarianceType):
    needs = "scores"

    @abc.abstractmethod
    def meat(self, scores: Scores) -> Meat: ...

    def estimate(self, fitted: Fitted, meat: Callable[[], Meat]) -> CanonicalCovariance:
        filling, bread = meat(), fitted.bread
        seen = filling.matrix * np.outer(bread, bread) * (1.0 if fitted.df >= 1 else np.nan)
        spikes = None if filling.spikes is None else filling.spikes * bread
        return CanonicalCovariance(seen, 0.0, filling.df, spikes=spikes)


class Heteroscedastic(Sandwich):
    """`variance` gives each row's from its scores and from n / df_resid."""

    def __init__(self, name: str, variance: Callable[[RowScores, float], Floats]) -> None:
        self.name, self.caveat, self._variance = name, f"{name}, ignoring bias", variance
        self.note = f"Intervals are heteroscedasticity-robust ({name}). {BIASED}"

    def meat(self, scores: Scores) -> Meat:
        variance, inflation = self._variance, scores.count / max(scores.df_resid, 1)

        def summarise(rows: RowScores) -> tuple[Floats, Floats]:
            scaled = rows.basis * np.sqrt(variance(rows, inflation))
            spikes = scaled[rows.extreme]
            scaled[rows.extreme] = 0
            return scaled.T @ scaled, spikes

        matrix, spikes = scores.reduce(summarise, lambda a, b: (a[0] + b[0], stacked(a[1], b[1])))
        return Meat(matrix, scores.df_resid, spikes if len(spikes) else None)


# Some clusters, and the sum of the scores of each.
_Sums = tuple[Ints, Floats]


class Clustered(Sandwich):
    name, caveat = "cluster", "cluster, ignoring bias"
    note = f"Intervals are cluster-robust. {BIASED}"

    def __init__(self, groups: Any = None) -> None:
        self.labels = {"cluster": groups}

    def meat(self, scores: Scores) -> Meat:
        def summarise(rows: RowScores) -> list[_Sums]:
            return [_by_cluster(rows.groups["cluster"], rows.basis, rows.resid[:, 0])]

        _, sums = _pooled(scores.reduce(summarise, _merged))
        correction = len(sums) / (len(sums) - 1) * (scores.count - 1) / max(scores.df_resid, 1)
        return Meat(correction * (sums.T @ sums), len(sums) - 1)

    def check_groups(self, counts: Mapping[str, int]) -> None:
        if counts.get("cluster", 0) < 2:
            raise RidgeError(
                "rs.Cluster needs at least two clusters. Give a column name or a label per row."
            )

    def untestable(self, rows: Rows, names: list[str]) -> tuple[Ints, tuple[str, ...]]:
        columns = _single_cluster_columns(rows)
        caution = (
            f"Each of {listing((names[at] for at in columns), 3)} occurs in one cluster only, so "
            "its cluster-robust error is far too small. Do not test these; the other terms' errors "
            "hold."
        )
        return columns, (caution,) if len(columns) else ()


def _by_cluster(clusters: Ints, rows: Floats, multipliers: Floats) -> _Sums:
    present, at = np.unique(clusters, return_inverse=True)
    return present, csr_array((multipliers, (at, np.arange(len(at))))) @ rows


def _pooled(parts: list[_Sums]) -> _Sums:
    clusters, sums = (np.concatenate(side) for side in zip(*parts, strict=True))
    return _by_cluster(clusters, sums, np.ones(len(clusters)))


def _merged(left: list[_Sums], right: list[_Sums]) -> list[_Sums]:
    # Pooling only when the backlog has doubled keeps both time and memory linear.
    parts = left + right
    backlog = sum(len(clusters) for clusters, _ in parts[1:])
    return [_pooled(parts)] if backlog > len(parts[0][0]) else parts


def _single_cluster_columns(rows: Rows) -> Ints:
    """Factor columns that are 0 outside one cluster: no other cluster can show their variance."""
    head = rows.head(1)
    if head.sparse is None:
        return np.arange(0)

    def summarise(block: Block) -> Floats:
        """Each column's largest cluster, and minus its smallest."""
        ends = np.full((2, len(block.sparse_at)), -np.inf)
        row, column = csr_array(block.sparse).nonzero()
        for side, sign in zip(ends, (1.0, -1.0), strict=True):
            np.maximum.at(side, column, sign * block.groups["cluster"][row])
        return ends

    ends: Floats = rows.reduce(summarise, lambda left, right: np.maximum(left, right))
    return head.sparse_at[np.flatnonzero(ends.sum(axis=0) == 0)]
