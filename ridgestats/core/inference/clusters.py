"""Covariances that allow noise to be shared within clusters."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ridgestats.arrays import Ints
from ridgestats.core.inference.covariance_types import CovarianceType, Meat
from ridgestats.core.inference.sandwich import RowScores, Scores, Textbook
from ridgestats.core.rows.blocks import Keyed, merged_lazily
from ridgestats.core.rows.keyed import cells_of, pooled_sums, sums_by
from ridgestats.errors import RidgeError


@dataclass(frozen=True, eq=False)
class Nesting:
    """What a penalty acts on within clusters, and so takes out of their residuals.

    By role, `homes` has the cluster of each penalised column that lies in one, and otherwise -1.
    The `pinned` terms tie their levels to a reference or to each other, which only CR3 allows for.
    """

    homes: dict[str, Ints]
    pinned: list[str]


class ByCluster(CovarianceType):
    """What the kinds share that take a label for each row, in each of their `roles`."""

    name = "cluster"
    assumes_independence = False
    roles: tuple[str, ...] = ("cluster",)

    def __init__(self, *groups: Any) -> None:
        self.labels = dict(zip(self.roles, groups or [None] * len(self.roles), strict=True))

    def check_sizes(self, rows: int, groups: Mapping[str, int]) -> None:
        if any(groups.get(role, 0) < 2 for role in self.labels):
            raise RidgeError(
                "rs.Cluster needs at least two clusters. Give a column name or a label per row."
            )


class Clustered(ByCluster, Textbook):
    instead = "rs.Cluster(groups)"

    def meat(self, scores: Scores) -> Meat:
        return _meats(scores, [self.roles])[0]

    def units(self, count: float, df: float) -> tuple[float, str]:
        return df + 1, "clusters"


class TwoWay(Clustered):
    """Cameron, Gelbach and Miller's: the meat of each way, less that of their cells."""

    name = "two-way cluster"
    roles = "cluster", "second cluster"

    def meat(self, scores: Scores) -> Meat:
        first, second, cells = _meats(scores, [self.roles[:1], self.roles[1:], self.roles])
        return Meat(first.matrix + second.matrix - cells.matrix, min(first.df, second.df))


class Jackknife(Clustered):
    name = "CR3"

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

    def summarise(rows: RowScores) -> list[list[Keyed]]:
        resid = rows.resid[:, 0] * rows.counts
        return [[sums_by(cells_of(rows.groups, roles), rows.basis, resid)] for roles in ways]

    found = scores.reduce(
        summarise, lambda a, b: list(map(partial(merged_lazily, pooled_sums), a, b))
    )
    if scores.homes:
        within = np.flatnonzero(np.max(list(scores.homes.values()), axis=0) >= 0)
        fits, edf = scores.of_columns(within)
        scores = replace(scores, df_resid=scores.df_resid + edf)
        for parts, roles in zip(found, ways, strict=True):
            nested = np.min([scores.homes[role][within] for role in roles], axis=0) >= 0
            parts.append((cells_of(scores.homes, roles)[within][nested], fits[nested]))
    meats = []
    for _, sums in map(pooled_sums, found):
        correction = len(sums) / (len(sums) - 1) * (1 - 1 / scores.count) * scores.inflation
        meats.append(Meat(correction * (sums.T @ sums) + scores.modelled, len(sums) - 1))
    return meats
