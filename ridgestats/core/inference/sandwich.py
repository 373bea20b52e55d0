"""Robust covariances: the meat, from one pass over the rows."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from ridgestats.arrays import Floats, Ints, row_squares
from ridgestats.core.factorise.rotated import NEAR_ONE, Rotated, left_out_residuals, residuals
from ridgestats.core.factorise.routes import Factorisation, Problem
from ridgestats.core.inference.covariance import Middle, bread
from ridgestats.core.rows.blocks import Block, Rows, stacked


@dataclass(frozen=True, eq=False)
class Meat:
    """The estimated covariance of the response's canonical coordinates, with its tests' df.

    It is `matrix` plus the outer products of `spikes`, the scores of rows of leverage near one.
    """

    matrix: Floats
    df: float
    spikes: Floats | None = None

    def sandwich(self, known: Factorisation, lam: float) -> Middle:
        slices = bread(known, lam)
        defined = 1.0 if known.spectrum.df_resid(np.array([lam]))[0] >= 1 else np.nan
        spikes = None if self.spikes is None else self.spikes * slices
        return Middle(defined * self.matrix * np.outer(slices, slices), 0.0, self.df, spikes=spikes)

    def variances(self, weights: Floats) -> Floats:
        """Of each column of `weights` times the response's canonical coordinates."""
        variances = np.einsum("il,il->l", weights, self.matrix @ weights)
        return np.asarray(
            variances + (0 if self.spikes is None else row_squares(weights.T @ self.spikes.T))
        )


# Each gives a row's variance from its residual, its held-out residual, and n / df_resid.
ROW_VARIANCES: dict[str, Callable[[Floats, Floats, float], Floats]] = {
    "HC0": lambda resid, held_out, inflation: resid**2,
    "HC1": lambda resid, held_out, inflation: resid**2 * inflation,
    "HC2": lambda resid, held_out, inflation: np.abs(resid * held_out),
    "HC3": lambda resid, held_out, inflation: held_out**2,
}


def robust_meat(problem: Problem, lam: float, kind: str) -> Meat:
    """One pass for `kind`: a key of ROW_VARIANCES, or "cluster"."""
    if kind == "cluster":
        return _cluster_meat(problem, lam)
    spectrum, lams, row_variances = problem.spectrum, np.array([lam]), ROW_VARIANCES[kind]
    df = float(spectrum.df_resid(lams)[0])

    def summarise(rows: Rotated) -> tuple[Floats, Floats]:
        resid, held_out = (
            residuals(rows, spectrum, lams)[0],
            left_out_residuals(rows, spectrum, lams),
        )
        scaled = rows.basis * np.sqrt(row_variances(resid, held_out, spectrum.count / max(df, 1)))
        apart = (rows.gap < NEAR_ONE) & (rows.gap > 0)
        spikes, scaled[apart] = scaled[apart], 0
        return scaled.T @ scaled, spikes

    matrix, spikes = problem.rotated.reduce(
        summarise, lambda a, b: (a[0] + b[0], stacked(a[1], b[1]))
    )
    return Meat(matrix, df, spikes if len(spikes) else None)


def _cluster_meat(problem: Problem, lam: float) -> Meat:
    spectrum, lams = problem.spectrum, np.array([lam])

    def by_cluster(clusters: Ints, rows: Floats, factors: Floats) -> tuple[Ints, Floats]:
        present, at = np.unique(clusters, return_inverse=True)
        return present, csr_array((factors, (at, np.arange(len(at))))) @ rows

    def summarise(rows: Rotated) -> list[tuple[Ints, Floats]]:
        resid = residuals(rows, spectrum, lams)[0][:, 0]
        return [by_cluster(rows.block.groups["cluster"], rows.basis, resid)]

    def pooled(parts: list[tuple[Ints, Floats]]) -> tuple[Ints, Floats]:
        clusters, sums = (np.concatenate(side) for side in zip(*parts, strict=True))
        return by_cluster(clusters, sums, np.ones(len(clusters)))

    def merge(
        left: list[tuple[Ints, Floats]], right: list[tuple[Ints, Floats]]
    ) -> list[tuple[Ints, Floats]]:
        # Pooling only when the backlog has doubled keeps both time and memory linear.
        parts = left + right
        backlog = sum(len(clusters) for clusters, _ in parts[1:])
        return [pooled(parts)] if backlog > len(parts[0][0]) else parts

    _, sums = pooled(problem.rotated.reduce(summarise, merge))
    clusters, df = len(sums), max(float(spectrum.df_resid(lams)[0]), 1)
    correction = clusters / (clusters - 1) * (spectrum.count - 1) / df
    return Meat(correction * (sums.T @ sums), clusters - 1)


def single_cluster_columns(rows: Rows) -> Ints:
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
