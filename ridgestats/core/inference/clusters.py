"""Covariances that allow noise to be shared within clusters."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from ridgestats.arrays import Floats, Ints
from ridgestats.core.inference.covariance_types import Meat
from ridgestats.core.inference.sandwich import RowScores, Sandwich, Scores
from ridgestats.core.rows.blocks import merged_lazily
from ridgestats.errors import RidgeError

# Some clusters, and the sum of the scores of each.
_Sums = tuple[Ints, Floats]


@dataclass(frozen=True, eq=False)
class Nesting:
    """What a penalty acts on within clusters, and so takes out of their residuals.

    By role, `homes` has the cluster of each penalised column that lies in one, and otherwise -1.
    The `pinned` terms tie their levels to a reference or to each other, which only CR3 allows for.
    """

    homes: dict[str, Ints]
    pinned: list[str]


class Clustered(Sandwich):
    name = "cluster"
    assumes_independence = False
    roles: tuple[str, ...] = ("cluster",)
    safer = "Use rs.Cluster(groups, 'CR3')."

    def __init__(self, *groups: Any) -> None:
        self.labels = dict(zip(self.roles, groups or [None] * len(self.roles), strict=True))

    def meat(self, scores: Scores) -> Meat:
        return _meats(scores, [self.roles])[0]

    def units(self, count: float, df: float) -> tuple[float, str]:
        return df + 1, "clusters"

    def check_sizes(self, rows: int, groups: Mapping[str, int]) -> None:
        if any(groups.get(role, 0) < 2 for role in self.roles):
            raise RidgeError(
                "rs.Cluster needs at least two clusters. Give a column name or a label per row."
            )


class TwoWay(Clustered):
    """Cameron, Gelbach and Miller's: the meat of each way, less that of their cells."""

    name = "two-way cluster"
    roles, safer = ("cluster", "second cluster"), ""

    def meat(self, scores: Scores) -> Meat:
        first, second, cells = _meats(scores, [self.roles[:1], self.roles[1:], self.roles])
        return Meat(first.matrix + second.matrix - cells.matrix, min(first.df, second.df))


class Jackknife(Clustered):
    name = "CR3"
    deletes = True

    def meat(self, scores: Scores) -> Meat:
        parts = [(len(some), some.T @ some) for some in scores.deletions()]
        count = sum(count for count, _ in parts)
        return Meat(
            np.sum([matrix for _, matrix in parts], axis=0) * (count - 1) / count, count - 1
        )


def _meats(scores: Scores, ways: list[tuple[str, ...]]) -> list[Meat]:
    """One pass: for each way, the meat of the clusters that its roles make together.

    A penalised column within a cluster has its part of the fit put back among the residuals. For
    the other columns that is the same as joining its penalty to the cluster's score.
    """

    def summarise(rows: RowScores) -> list[list[_Sums]]:
        resid = rows.resid[:, 0] * rows.counts
        return [[_by_cluster(_cells(rows.groups, roles), rows.basis, resid)] for roles in ways]

    found = scores.reduce(summarise, lambda a, b: list(map(partial(merged_lazily, _pooled), a, b)))
    if scores.homes:
        within = np.flatnonzero(np.max(list(scores.homes.values()), axis=0) >= 0)
        fits, edf = scores.of_columns(within)
        scores = replace(scores, df_resid=scores.df_resid + edf)
        for parts, roles in zip(found, ways, strict=True):
            nested = np.min([scores.homes[role][within] for role in roles], axis=0) >= 0
            parts.append((_cells(scores.homes, roles)[within][nested], fits[nested]))
    meats = []
    for _, sums in map(_pooled, found):
        correction = len(sums) / (len(sums) - 1) * (1 - 1 / scores.count) * scores.inflation
        meats.append(Meat(correction * (sums.T @ sums) + scores.modelled, len(sums) - 1))
    return meats


def _cells(clusters: Mapping[str, Ints], roles: tuple[str, ...]) -> Ints:
    codes = np.zeros(len(clusters[roles[0]]), dtype=np.int64)
    for role in roles:
        codes = codes * 2**31 + clusters[role]
    return codes


def _by_cluster(clusters: Ints, rows: Floats, multipliers: Floats) -> _Sums:
    present, at = np.unique(clusters, return_inverse=True)
    return present, csr_array((multipliers, (at, np.arange(len(at))))) @ rows


def _pooled(parts: list[_Sums]) -> _Sums:
    clusters, sums = (np.concatenate(side) for side in zip(*parts, strict=True))
    return _by_cluster(clusters, sums, np.ones(len(clusters)))
