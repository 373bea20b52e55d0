"""The linear model that a fit is near, row by row, as the adjusted sandwiches need it."""

import abc
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ridgestats.arrays import Floats, Ints
from ridgestats.core.factorise.spectrum import Spectrum
from ridgestats.core.inference.covariance_types import Meat
from ridgestats.core.inference.sandwich import RowScores, Sandwich, Scores
from ridgestats.core.inference.statements import SINGULAR


@dataclass(frozen=True, eq=False)
class WorkingRows:
    """Some rows, in k canonical coordinates. Each array is of one copy of a row."""

    # Each row's part of the score, (m, k).
    scores: Floats
    # Each row's part of the information is roots' roots, (m, c, k). A row of classes has c > 1.
    roots: Floats
    groups: Mapping[str, Ints]
    counts: Floats

    def whole(self) -> Self:
        """With the copies of a row as one observation."""
        scores = self.scores * self.counts[:, None]
        roots = self.roots * np.sqrt(self.counts)[:, None, None]
        return replace(self, scores=scores, roots=roots, counts=np.ones(len(scores)))

    @property
    def residuals(self) -> Floats:
        """Those that the roots turn into the scores, or as near as may be, (m, c)."""
        grams = self.roots @ self.roots.swapaxes(1, 2)
        sizes = np.einsum("icc->i", grams) * SINGULAR + np.finfo(float).tiny
        grams += sizes[:, None, None] * np.eye(grams.shape[1])
        return np.asarray(np.linalg.solve(grams, self.roots @ self.scores[:, :, None])[:, :, 0])

    def leverages(self, kept: Floats) -> Floats:
        return np.asarray(np.einsum("ick,ick,k->i", self.roots, self.roots, kept))


@dataclass(frozen=True, eq=False)
class WorkingModel:
    """The information of all the rows is the identity, unless random terms cross the clusters."""

    # One pass, as `Rows.reduce`, over `WorkingRows`.
    reduce: Callable[[Callable[[WorkingRows], Any], Callable[[Any, Any], Any]], Any]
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
        """For a model whose scores are its working rows times their residuals."""

        def reduce(summarise: Callable[[WorkingRows], Any], merge: Any) -> Any:
            def of_some(some: RowScores) -> Any:
                own = some.basis * some.resid
                return summarise(WorkingRows(own, some.basis[:, None], some.groups, some.counts))

            return scores.reduce(of_some, merge)

        return cls(reduce, rows, spectrum, lam)

    @property
    def rank(self) -> int:
        return self.spectrum.free_count + self.spectrum.rank

    @property
    def kept(self) -> Floats:
        """The share of each coordinate that the penalty keeps, (k,)."""
        penalised = self.spectrum.kept(np.array([self.lam]))[:, 0]
        return np.pad(penalised, (self.spectrum.free_count, self.nuisances), constant_values=1)

    def whole(self) -> Self:
        """With the copies of a row as one observation."""
        by_copy = self.reduce

        def reduce(summarise: Callable[[WorkingRows], Any], merge: Any) -> Any:
            return by_copy(lambda rows: summarise(rows.whole()), merge)

        return replace(self, reduce=reduce)

    def all_rows(self) -> WorkingRows:
        """In order, and each of them `whole`."""
        parts: list[WorkingRows] = self.reduce(lambda rows: [rows.whole()], operator.add)
        scores = np.concatenate([part.scores for part in parts])
        roots = np.concatenate([part.roots for part in parts])
        roles = parts[0].groups
        groups = {role: np.concatenate([part.groups[role] for part in parts]) for role in roles}
        return WorkingRows(scores, roots, groups, np.ones(len(scores)))


class Adjusted(Sandwich):
    """A sandwich that allows for leverage, and gives each contrast its own degrees of freedom."""

    # The roles in `WorkingRows.groups` whose groups are its clusters.
    roles: tuple[str, ...] = ()

    @abc.abstractmethod
    def meat(self, model: WorkingModel) -> Meat: ...
