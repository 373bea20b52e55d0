"""Robust covariances of the form bread * meat * bread, and what they read of a fit.

The textbook ones, which are here, read the fit's `Scores`. The adjusted ones, in `adjusted.py` and
`serial.py`, read its `WorkingModel`, which has each row's information too.
"""

import abc
import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from ridgestats.arrays import Floats, Ints, Mask
from ridgestats.core.factorise.factorised import FactorisedDesign
from ridgestats.core.factorise.spectrum import Spectrum
from ridgestats.core.inference.covariance import CanonicalCovariance, Fitted
from ridgestats.core.inference.covariance_types import CovarianceType, Meat
from ridgestats.core.inference.statements import SINGULAR
from ridgestats.core.rows.blocks import Keyed, merged_lazily, stacked
from ridgestats.core.rows.sums import cells_of, pooled_sums, sums_by
from ridgestats.errors import RidgeError


@dataclass(frozen=True, eq=False)
class RowScores:
    """The scores of some rows, for one copy of each. Row i's is `basis[i] * resid[i]`."""

    # The rows in canonical coordinates, (m, M + r).
    basis: Floats
    # Their residuals, (m, 1).
    resid: Floats
    # It gives resid / (1 - h), or the limit of that, (m, 1).
    held_out: Callable[[], Floats]
    # Whether each row has a leverage near one.
    extreme: Mask
    # Each row's group, by role.
    groups: Mapping[str, Ints]
    # The number of copies of each row.
    counts: Floats


@dataclass(frozen=True, eq=False)
class Scores:
    """A fit's scores, as the textbook sandwiches read them."""

    # The number of observations.
    count: int
    df_resid: float
    # The degrees of freedom of tests, unless the covariance has its own.
    df: float
    # `reduce(summarise, merge)` is one pass over the scores, in the rows' order.
    reduce: Callable[[Callable[[RowScores], Any], Callable[[Any, Any], Any]], Any]
    # It takes some columns to each one's part of the fit as a score, and their joint edf.
    of_columns: Callable[[Ints], tuple[Floats, float]]
    # It gives, some clusters at a time, the score whose removal equals leaving each one out.
    deletions: Callable[[], Iterable[Floats]] = tuple
    # By role, the cluster of each penalised column that lies in one, and otherwise -1.
    cluster_of: Mapping[str, Ints] = field(default_factory=dict)
    # The meat that random terms add, if they cross the clusters.
    modelled: Floats | float = 0.0
    # It gives the scores' cross-products by a quicker way than `reduce`, or None if there is none.
    gram: Callable[[], Floats | None] = lambda: None

    @property
    def inflation(self) -> float:
        """n / df_resid, or NaN where too few degrees of freedom are left to correct by."""
        return self.count / self.df_resid if self.df_resid >= 1 else np.nan


@dataclass(frozen=True, eq=False)
class Nesting:
    """What a penalty acts on within clusters, and so takes out of their residuals."""

    # By role, the cluster of each penalised column that lies in one, and otherwise -1.
    cluster_of: dict[str, Ints]
    # The terms that tie their levels to a reference or to each other, which only CR3 allows for.
    tied_terms: list[str]


@dataclass(frozen=True, eq=False)
class WorkingRows:
    """Some rows of a working model, in k canonical coordinates, for one copy of each."""

    # Each row's part of the score, (m, k).
    scores: Floats
    # Each row's part of the information is roots' roots, (m, c, k). A row of classes has c > 1.
    roots: Floats
    # Each row's group, by role.
    groups: Mapping[str, Ints]
    # The number of copies of each row.
    counts: Floats

    def whole(self) -> Self:
        """The same rows, with all the copies of each as one observation."""
        scores = self.scores * self.counts[:, None]
        roots = self.roots * np.sqrt(self.counts)[:, None, None]
        return replace(self, scores=scores, roots=roots, counts=np.ones(len(scores)))

    @property
    def residuals(self) -> Floats:
        """The residuals, (m, c), that the roots turn into the scores, or as nearly as may be."""
        grams = self.roots @ self.roots.swapaxes(1, 2)
        # A row may have no information in some direction, or in any.
        jitter = np.einsum("icc->i", grams) * SINGULAR + np.finfo(float).tiny
        grams += jitter[:, None, None] * np.eye(grams.shape[1])
        residuals = np.linalg.solve(grams, self.roots @ self.scores[:, :, None])
        return np.asarray(residuals[:, :, 0])

    def leverages(self, kept: Floats) -> Floats:
        """Each row's leverage, given the share of each coordinate that the penalty keeps."""
        return np.asarray(np.einsum("ick,ick,k->i", self.roots, self.roots, kept))


@dataclass(frozen=True, eq=False)
class WorkingModel:
    """The linear model that a fit is near, row by row, as the adjusted sandwiches read it.

    The information of all the rows is the identity, unless random terms cross the clusters.
    """

    # One pass, as `Rows.reduce`, over `WorkingRows`.
    reduce: Callable[[Callable[[WorkingRows], Any], Callable[[Any, Any], Any]], Any]
    # The number of rows.
    rows: int
    spectrum: Spectrum
    lam: float
    # The rows have this many more coordinates than the spectrum, for a baseline hazard.
    nuisances: int = 0
    # The meat that random terms add, if they cross the clusters.
    modelled: Floats | float = 0.0
    # Whether a few residuals may hold most of the variance, as those of counts do.
    has_long_tails: bool = False

    @classmethod
    def of_scores(cls, scores: Scores, rows: int, spectrum: Spectrum, lam: float) -> Self:
        """The working model of a fit whose scores are its working rows times their residuals."""

        def reduce(summarise: Callable[[WorkingRows], Any], merge: Any) -> Any:
            def summarise_scores(part: RowScores) -> Any:
                working_rows = WorkingRows(
                    scores=part.basis * part.resid,
                    roots=part.basis[:, None],
                    groups=part.groups,
                    counts=part.counts,
                )
                return summarise(working_rows)

            return scores.reduce(summarise_scores, merge)

        return cls(reduce, rows, spectrum, lam)

    @property
    def rank(self) -> int:
        """The number of the fit's own coordinates, M + r, which come before any nuisance."""
        return self.spectrum.free_count + self.spectrum.rank

    @property
    def kept(self) -> Floats:
        """The share of each coordinate that the penalty keeps, (k,)."""
        penalised = self.spectrum.kept(np.array([self.lam]))[:, 0]
        return np.pad(penalised, (self.spectrum.free_count, self.nuisances), constant_values=1)

    def whole(self) -> Self:
        """The same model, with all the copies of each row as one observation."""
        reduce_by_copy = self.reduce

        def reduce(summarise: Callable[[WorkingRows], Any], merge: Any) -> Any:
            return reduce_by_copy(lambda rows: summarise(rows.whole()), merge)

        return replace(self, reduce=reduce)

    def all_rows(self) -> WorkingRows:
        """All the rows in order, with the copies of each as one observation."""
        parts: list[WorkingRows] = self.reduce(lambda rows: [rows.whole()], operator.add)
        scores = np.concatenate([part.scores for part in parts])
        roots = np.concatenate([part.roots for part in parts])
        groups = {}
        for role in parts[0].groups:
            groups[role] = np.concatenate([part.groups[role] for part in parts])
        return WorkingRows(scores, roots, groups, counts=np.ones(len(scores)))


def canonical_columns(design: FactorisedDesign, at: Ints) -> Floats:
    """The columns at these places, without their shift, in canonical coordinates, (k, M + r)."""
    root = design.map.root(design.spectrum.singular)
    return np.asarray(root[:, at].T + np.outer(design.map.shift[at], root[:, 0]))


class Sandwich(CovarianceType):
    """A covariance whose meat comes from the residuals. It is NaN with under one residual df."""

    def estimate(self, fitted: Fitted, meat: Callable[[], Meat]) -> CanonicalCovariance:
        """The covariance in canonical coordinates: the `meat` between two of the fit's breads."""
        estimated = meat()
        bread = fitted.bread
        matrix = estimated.matrix * np.outer(bread, bread)
        if not fitted.df >= 1:
            matrix *= np.nan
        return CanonicalCovariance(
            informed=matrix,
            uninformed=0.0,
            df=estimated.df,
            added_root=None
            if estimated.extreme_scores is None
            else estimated.extreme_scores * bread,
            df_models=estimated.df_models,
            coefficient_dfs=estimated.coefficient_dfs,
        )


class Adjusted(Sandwich):
    """A sandwich that allows for leverage, and gives each contrast its own degrees of freedom."""

    # The roles in `WorkingRows.groups` whose groups are its clusters.
    roles: tuple[str, ...] = ()

    @abc.abstractmethod
    def meat(self, model: WorkingModel) -> Meat:
        """The meat, with the models of its degrees of freedom."""


class Textbook(Sandwich):
    """A sandwich for large samples, as other packages have it."""

    # The `cov_type` to advise where the sample is too small for this one.
    instead = "'robust'"

    def units(self, count: float, df: float) -> tuple[float, str]:
        """How many independent parts the meat sums, and what they are called.

        `count` is the fit's number of observations, and `df` are those of its tests.
        """
        return count, "observations"

    @abc.abstractmethod
    def meat(self, scores: Scores) -> Meat:
        """The meat, from one pass over the scores."""


class Heteroscedastic(Textbook):
    """The sandwich of White (1980) and its variants, for independent rows of uneven noise.

    `variance` gives each row's variance, from its scores and from n / df_resid.
    """

    def __init__(self, name: str, variance: Callable[[RowScores, float], Floats]) -> None:
        self.name = name
        self._variance = variance

    def meat(self, scores: Scores) -> Meat:
        variance = self._variance
        inflation = scores.inflation

        def summarise(rows: RowScores) -> tuple[Floats, Floats]:
            scaled = rows.basis * np.sqrt(variance(rows, inflation) * rows.counts[:, None])
            # A row of leverage near one would drown the others in a sum.
            extreme = scaled[rows.extreme]
            scaled[rows.extreme] = 0
            return scaled.T @ scaled, extreme

        def merge(left: tuple[Floats, Floats], right: tuple[Floats, Floats]) -> tuple[Floats, ...]:
            return left[0] + right[0], stacked(left[1], right[1])

        matrix, extreme_scores = scores.reduce(summarise, merge)
        return Meat(
            matrix, scores.df, extreme_scores=extreme_scores if len(extreme_scores) else None
        )


class WithoutLeverages(Heteroscedastic):
    """White's (1980) HC0, or if it `inflates` HC1, whose meats need no leverages."""

    def __init__(self, name: str, inflates: bool) -> None:
        def variance(rows: RowScores, inflation: float) -> Floats:
            return rows.resid**2 * inflation if inflates else rows.resid**2

        super().__init__(name, variance)
        self._inflates = inflates

    def meat(self, scores: Scores) -> Meat:
        gram = scores.gram()
        if gram is None:
            return super().meat(scores)
        return Meat(gram * scores.inflation if self._inflates else gram, scores.df)


class ByCluster(CovarianceType):
    """A kind of errors that takes a cluster's label for each row, in each of its `roles`."""

    name = "cluster"
    assumes_independence = False
    roles: tuple[str, ...] = ("cluster",)

    def __init__(self, *groups: Any) -> None:
        if groups:
            self.labels = dict(zip(self.roles, groups, strict=True))
        else:
            self.labels = dict.fromkeys(self.roles)

    def check_sizes(self, rows: int, groups: Mapping[str, int]) -> None:
        """Refuse fewer than two clusters in any role that takes labels."""
        if any(groups.get(role, 0) < 2 for role in self.labels):
            raise RidgeError(
                "rs.Cluster needs at least two clusters. Give a column name or a label per row."
            )


class Clustered(ByCluster, Textbook):
    """CR1: the sandwich of Liang and Zeger (1986), with statsmodels' correction."""

    instead = "rs.Cluster(groups)"

    def meat(self, scores: Scores) -> Meat:
        (meat,) = _cluster_meats(scores, [self.roles])
        return meat

    def units(self, count: float, df: float) -> tuple[float, str]:
        return df + 1, "clusters"


class TwoWay(Clustered):
    """Two-way CR1, of Cameron, Gelbach and Miller (2011): each way's meat, less their cells'."""

    name = "two-way cluster"
    roles = "cluster", "second cluster"

    def meat(self, scores: Scores) -> Meat:
        ways = [self.roles[:1], self.roles[1:], self.roles]
        first, second, cells = _cluster_meats(scores, ways)
        return Meat(first.matrix + second.matrix - cells.matrix, min(first.df, second.df))


class Jackknife(Clustered):
    """CR3: the jackknife that leaves out each cluster in turn, at the same `lam` and scales."""

    name = "CR3"

    def meat(self, scores: Scores) -> Meat:
        clusters = 0
        grams = []
        for deletions in scores.deletions():
            clusters += len(deletions)
            grams.append(deletions.T @ deletions)
        return Meat(np.sum(grams, axis=0) * (clusters - 1) / clusters, df=clusters - 1)


def _cluster_meats(scores: Scores, ways: list[tuple[str, ...]]) -> list[Meat]:
    """CR1's meat for each way of clustering, in one pass. A way's clusters are its roles' cells.

    A penalised column within a cluster has its part of the fit put back among the residuals. For
    the other columns that is the same as joining its penalty to the cluster's score.
    """

    def summarise(rows: RowScores) -> list[list[Keyed]]:
        resid = rows.resid[:, 0] * rows.counts
        return [[sums_by(cells_of(rows.groups, roles), rows.basis, resid)] for roles in ways]

    def merge(left: list[list[Keyed]], right: list[list[Keyed]]) -> list[list[Keyed]]:
        pairs = zip(left, right, strict=True)
        return [merged_lazily(pooled_sums, earlier, later) for earlier, later in pairs]

    parts_by_way = scores.reduce(summarise, merge)
    if scores.cluster_of:
        nested_columns = np.flatnonzero(np.max(list(scores.cluster_of.values()), axis=0) >= 0)
        fits, edf = scores.of_columns(nested_columns)
        # These columns spend none of the correction's degrees of freedom.
        scores = replace(scores, df_resid=scores.df_resid + edf)
        for parts, roles in zip(parts_by_way, ways, strict=True):
            clusters_by_role = [scores.cluster_of[role][nested_columns] for role in roles]
            is_in_one_cell = np.min(clusters_by_role, axis=0) >= 0
            cells = cells_of(scores.cluster_of, roles)[nested_columns]
            parts.append((cells[is_in_one_cell], fits[is_in_one_cell]))
    meats = []
    for parts in parts_by_way:
        _, sums = pooled_sums(parts)
        clusters = len(sums)
        correction = clusters / (clusters - 1) * (1 - 1 / scores.count) * scores.inflation
        meats.append(Meat(correction * (sums.T @ sums) + scores.modelled, df=clusters - 1))
    return meats
