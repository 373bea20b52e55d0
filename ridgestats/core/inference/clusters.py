"""Covariances that allow noise to be shared within clusters."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from ridgestats.arrays import Floats, Ints
from ridgestats.core.inference.covariance_types import BIASED, Meat
from ridgestats.core.inference.sandwich import RowScores, Sandwich, Scores
from ridgestats.core.rows.blocks import Block, Rows, merged_lazily
from ridgestats.errors import RidgeError, listing

# Some clusters, and the sum of the scores of each.
_Sums = tuple[Ints, Floats]


class Clustered(Sandwich):
    name, caveat = "cluster", "cluster, ignoring bias"
    note = f"Intervals are cluster-robust. {BIASED}"
    assumes_independence = False
    roles: tuple[str, ...] = ("cluster",)

    def __init__(self, *groups: Any) -> None:
        self.labels = dict(zip(self.roles, groups or [None] * len(self.roles), strict=True))

    def meat(self, scores: Scores) -> Meat:
        return _meats(scores, [self.roles])[0]

    def check_sizes(self, rows: int, groups: Mapping[str, int]) -> None:
        if any(groups.get(role, 0) < 2 for role in self.roles):
            raise RidgeError(
                "rs.Cluster needs at least two clusters. Give a column name or a label per row."
            )

    def untestable(self, rows: Rows, names: list[str]) -> tuple[Ints, tuple[str, ...]]:
        columns = np.unique(np.hstack([_single_cluster_columns(rows, r) for r in self.roles]))
        caution = (
            f"Each of {listing((names[at] for at in columns), 3)} occurs in one cluster only, so "
            "its cluster-robust error is far too small. Do not test these; the other terms' errors "
            "hold."
        )
        return columns, (caution,) if len(columns) else ()


class TwoWay(Clustered):
    """Cameron, Gelbach and Miller's: the meat of each way, less that of their cells."""

    name, caveat = "two-way cluster", "two-way cluster, ignoring bias"
    note = f"Intervals are robust to clusters in two ways. {BIASED}"
    roles = ("cluster", "second cluster")

    def meat(self, scores: Scores) -> Meat:
        first, second, cells = _meats(scores, [self.roles[:1], self.roles[1:], self.roles])
        return Meat(first.matrix + second.matrix - cells.matrix, min(first.df, second.df))


class Jackknife(Clustered):
    name, caveat = "CR3", "cluster jackknife, ignoring bias"
    note = f"Intervals are cluster-robust, by the jackknife (CR3). {BIASED}"
    needs = "deletions"

    def meat(self, scores: Scores) -> Meat:
        parts = [(len(some), some.T @ some) for some in scores.deletions()]
        count = sum(count for count, _ in parts)
        return Meat(
            np.sum([matrix for _, matrix in parts], axis=0) * (count - 1) / count, count - 1
        )


def _meats(scores: Scores, ways: list[tuple[str, ...]]) -> list[Meat]:
    """One pass: for each way, the meat of the clusters that its roles make together."""

    def summarise(rows: RowScores) -> list[list[_Sums]]:
        resid, found = rows.resid[:, 0] * rows.counts, []
        for roles in ways:
            codes = np.zeros(len(resid), dtype=np.int64)
            for role in roles:
                codes = codes * 2**31 + rows.groups[role]
            found.append([_by_cluster(codes, rows.basis, resid)])
        return found

    meats = []
    for parts in scores.reduce(
        summarise, lambda a, b: list(map(partial(merged_lazily, _pooled), a, b))
    ):
        _, sums = _pooled(parts)
        correction = len(sums) / (len(sums) - 1) * (1 - 1 / scores.count) * scores.inflation
        meats.append(Meat(correction * (sums.T @ sums), len(sums) - 1))
    return meats


def _by_cluster(clusters: Ints, rows: Floats, multipliers: Floats) -> _Sums:
    present, at = np.unique(clusters, return_inverse=True)
    return present, csr_array((multipliers, (at, np.arange(len(at))))) @ rows


def _pooled(parts: list[_Sums]) -> _Sums:
    clusters, sums = (np.concatenate(side) for side in zip(*parts, strict=True))
    return _by_cluster(clusters, sums, np.ones(len(clusters)))


def _single_cluster_columns(rows: Rows, role: str) -> Ints:
    """Factor columns that are 0 outside one cluster: no other cluster can show their variance."""
    head = rows.head(1)
    if head.sparse is None:
        return np.arange(0)

    def summarise(block: Block) -> Floats:
        """Each column's largest cluster, and minus its smallest."""
        ends = np.full((2, len(block.sparse_at)), -np.inf)
        row, column = csr_array(block.sparse).nonzero()
        for side, sign in zip(ends, (1.0, -1.0), strict=True):
            np.maximum.at(side, column, sign * block.groups[role][row])
        return ends

    ends: Floats = rows.reduce(summarise, lambda left, right: np.maximum(left, right))
    return head.sparse_at[np.flatnonzero(ends.sum(axis=0) == 0)]
