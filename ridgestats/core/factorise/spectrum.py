"""The factorised problem, on which every `lam` is a diagonal operation.

With rows multiplied by sqrt(w), free columns U and penalised columns Z:

    U @ free_basis = Q                                   orthonormal, (n, M)
    (Z - Q @ coupling) * inverse_scale = F diag(d) V'    F orthonormal, (n, r)
    y = Q @ free_scores + F @ scores + e                 |e|^2 = ols_rss

[Q, F] are the *canonical coordinates* of the rows. The scaled coefficients, whose length is the
`norm`, are V g with g = d * scores / (d^2 + lam). A factor's scaled columns are also whitened, as
levels.py shows.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from ridgestats.arrays import Floats, Ints, row_squares


@dataclass(frozen=True, eq=False)
class Spectrum:
    """What the design alone says of every `lam`. Methods map (L,) to (L,) or (r, L)."""

    count: int
    free_count: int
    singular: Floats

    @property
    def rank(self) -> int:
        return len(self.singular)

    @property
    def null_df(self) -> int:
        """m: the residual degrees of freedom of the free columns alone."""
        return self.count - self.free_count

    @property
    def ols_df(self) -> int:
        """The residual degrees of freedom of least squares."""
        return self.null_df - self.rank

    @property
    def squares(self) -> Floats:
        return self.singular[:, None] ** 2

    def kept(self, lams: Floats) -> Floats:
        """d^2 / (d^2 + lam)."""
        return self.squares / (self.squares + lams)

    def shrunk(self, lams: Floats) -> Floats:
        """lam / (d^2 + lam), formed directly: 1 - kept loses everything as `lam` falls."""
        with np.errstate(divide="ignore", over="ignore"):
            return 1 / (1 + self.squares / lams)

    def relative(self, lams: Floats) -> Floats:
        """`shrunk` divided by its largest entry, which has a limit at 0 as well as at infinity."""
        least = self.squares.min(initial=np.inf)
        ratio: Floats = 1 / (1 + (self.squares - least) / (least + lams))
        return ratio

    def edf(self, lams: Floats) -> Floats:
        return np.asarray(self.free_count + self.kept(lams).sum(axis=0))

    def released(self, lams: Floats) -> Floats:
        """The degrees of freedom that the penalty gives back."""
        return np.asarray(self.shrunk(lams).sum(axis=0))

    def df_resid(self, lams: Floats) -> Floats:
        return self.ols_df + self.released(lams)

    def bread(self, lam: float) -> Floats:
        """How the fit along Q, and g, respond to a response's canonical coordinates, (M + r,)."""
        return np.append(np.ones(self.free_count), self.singular / (self.singular**2 + lam))

    def with_response(self, free_scores: Floats, scores: Floats, ols_rss: float) -> "Projection":
        return Projection(self.count, self.free_count, self.singular, free_scores, scores, ols_rss)

    def with_responses(self, free: Floats, scores: Floats, ols_rss: Floats) -> list["Projection"]:
        """From a column for each."""
        return list(map(self.with_response, free.T.copy(), scores.T.copy(), ols_rss.tolist()))


@dataclass(frozen=True, eq=False)
class Projection(Spectrum):
    """A spectrum with one response's canonical coordinates: all that its statistics need.

    `copies` counts the rows that repeat others exactly, where that would mislead; see copies.py.
    """

    free_scores: Floats
    scores: Floats
    ols_rss: float
    copies: int = 0

    @property
    def distinct(self) -> "Projection":
        """With each set of copies as one row that has their summed weight."""
        if not self.copies:
            return self
        ols_rss = self.ols_rss if self.ols_df > self.copies else 0.0  # Or else it is round-off.
        return replace(self, count=self.count - self.copies, ols_rss=ols_rss, copies=0)

    def gains(self, lams: Floats) -> Floats:
        """g: the scaled coefficients along V."""
        return np.atleast_2d(self.singular * self.scores).T / (self.squares + lams)

    def weighed(self, factors: Floats) -> Floats:
        """The sum of the squared scores under each column of `factors`, (r, L)."""
        return self.scores**2 @ factors

    def excess(self, lams: Floats) -> Floats:
        """RSS beyond that of least squares."""
        return self.weighed(self.shrunk(lams) ** 2)

    def rss(self, lams: Floats) -> Floats:
        return self.ols_rss + self.excess(lams)

    def penalised_rss(self, lams: Floats) -> Floats:
        """RSS + b'Pb."""
        return self.ols_rss + self.weighed(self.shrunk(lams))

    def norm(self, lams: Floats) -> Floats:
        return np.sqrt(row_squares(self.gains(lams).T))

    def residual_variance(self, lam: float) -> float:
        """RSS / (n - edf), or NaN with under one degree of freedom to estimate it from."""
        df = at_lam(self.df_resid, lam)
        return at_lam(self.rss, lam) / df if df >= 1 else np.nan


_OF_RESPONSE = "free_scores", "scores", "ols_rss"


class Stack(Projection):
    """K responses, a row for each. Its methods take a `lam` for each of them, and give (K,)."""

    @classmethod
    def of(cls, each: Sequence[Projection]) -> "Stack":
        rows = {name: np.array([getattr(one, name) for one in each]) for name in _OF_RESPONSE}
        return cls(**cast(Any, vars(each[0]) | rows))

    def take(self, which: Ints) -> "Stack":
        rows = {name: getattr(self, name)[which] for name in _OF_RESPONSE}
        return replace(self, **rows)

    @property
    def crossed(self) -> Projection:
        """One whose scores are of every response at each of some shared `lams`, (K, L)."""
        return Projection(**cast(Any, vars(self) | {"ols_rss": np.reshape(self.ols_rss, (-1, 1))}))

    def weighed(self, factors: Floats) -> Floats:
        return np.asarray(np.einsum("kr,kr,rk->k", self.scores, self.scores, factors))


def at_lam(curve: Callable[[Floats], Floats], lam: float) -> float:
    return float(curve(np.array([lam]))[0])
