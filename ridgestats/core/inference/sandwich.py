"""Robust covariances: bread, and a meat from one pass over the rows' scores."""

import abc
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ridgestats.arrays import Floats, Ints, Mask
from ridgestats.core.factorise.factorised import FactorisedDesign
from ridgestats.core.inference.covariance import CanonicalCovariance, Fitted
from ridgestats.core.inference.covariance_types import CovarianceType, Meat
from ridgestats.core.rows.blocks import stacked


@dataclass(frozen=True, eq=False)
class RowScores:
    """Row i's score is `basis[i] * resid[i]`. `held_out` gives resid / (1 - h), or its limit.

    Those two are (m, 1). The `extreme` rows have a leverage near one. Each has `counts` copies.
    """

    basis: Floats
    resid: Floats
    held_out: Callable[[], Floats]
    extreme: Mask
    groups: Mapping[str, Ints]
    counts: Floats


@dataclass(frozen=True, eq=False)
class Scores:
    """A fit's scores. `reduce(summarise, merge)` is one pass over them, in the rows' order.

    Tests have `df` degrees of freedom, unless the covariance has its own.
    `deletions()` gives, some clusters at a time, the score whose removal equals leaving each out.
    `of_columns(at)` gives each of these columns' part of the fit as a score, and their joint edf.
    `homes` are those of a `Nesting`. Random terms that cross the clusters add a `modelled` meat.
    """

    count: int
    df_resid: float
    df: float
    reduce: Callable[[Callable[[RowScores], Any], Callable[[Any, Any], Any]], Any]
    of_columns: Callable[[Ints], tuple[Floats, float]]
    deletions: Callable[[], Iterable[Floats]] = tuple
    homes: Mapping[str, Ints] = field(default_factory=dict)
    modelled: Floats | float = 0.0

    @property
    def inflation(self) -> float:
        """n / df_resid, or NaN where too few degrees of freedom are left to correct by."""
        return self.count / self.df_resid if self.df_resid >= 1 else np.nan


def canonical_columns(design: FactorisedDesign, at: Ints) -> Floats:
    """These columns, without their shift, in canonical coordinates, (k, M + r)."""
    root = design.map.root(design.spectrum.singular)
    return np.asarray(root[:, at].T + np.outer(design.map.shift[at], root[:, 0]))


class Sandwich(CovarianceType):
    def estimate(self, fitted: Fitted, meat: Callable[[], Meat]) -> CanonicalCovariance:
        filling, bread = meat(), fitted.bread
        return CanonicalCovariance(
            filling.matrix * np.outer(bread, bread) * (1.0 if fitted.df >= 1 else np.nan),
            0.0,
            filling.df,
            spikes=None if filling.spikes is None else filling.spikes * bread,
            df_models=filling.df_models,
            coefficient_dfs=filling.coefficient_dfs,
        )


class Textbook(Sandwich):
    """A sandwich for large samples, as other packages have it. `instead` names one that holds."""

    instead = "'robust'"

    def units(self, count: float, df: float) -> tuple[float, str]:
        """How many independent parts the meat sums, from the fit's count and its tests' df."""
        return count, "observations"

    @abc.abstractmethod
    def meat(self, scores: Scores) -> Meat: ...


class Heteroscedastic(Textbook):
    """`variance` gives each row's from its scores and from n / df_resid."""

    def __init__(self, name: str, variance: Callable[[RowScores, float], Floats]) -> None:
        self.name = name
        self._variance = variance

    def meat(self, scores: Scores) -> Meat:
        variance, inflation = self._variance, scores.inflation

        def summarise(rows: RowScores) -> tuple[Floats, Floats]:
            scaled = rows.basis * np.sqrt(variance(rows, inflation) * rows.counts[:, None])
            spikes = scaled[rows.extreme]
            scaled[rows.extreme] = 0
            return scaled.T @ scaled, spikes

        matrix, spikes = scores.reduce(summarise, lambda a, b: (a[0] + b[0], stacked(a[1], b[1])))
        return Meat(matrix, scores.df, spikes if len(spikes) else None)
