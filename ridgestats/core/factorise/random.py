"""The columns of random terms, their penalised cross-products, and what a fit finds of them.

A factor's own cross-products are diagonal. So the `first` term is eliminated, at a cost that is
linear in its levels, and only the `rest` are factorised.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.linalg import lapack
from scipy.sparse import csr_array

from ridgestats.arrays import Floats, Ints, divided

# REML's curvature, in degrees of freedom, that is no more than the error of its differences.
FLAT = 1e-7
Either = Any  # A sparse matrix or an array.


@dataclass(frozen=True, eq=False)
class RandomBlock:
    """A term's effects, of which there are `size`, are its `root` times independent ones."""

    size: int
    root: Floats | None = None

    @property
    def width(self) -> int:
        return self.size if self.root is None else self.root.shape[1]


@dataclass(frozen=True, eq=False)
class Layout:
    """Where the terms' independent coefficients are: the `first` term's, if any, then the rest."""

    blocks: Sequence[RandomBlock]
    first: int | None

    @property
    def order(self) -> list[int]:
        return sorted(range(len(self.blocks)), key=lambda at: at != self.first)

    @property
    def term_of(self) -> Ints:
        return np.repeat(self.order, [self.blocks[at].width for at in self.order])

    def parts(self, random: csr_array) -> list[csr_array]:
        """Each term's columns, one for each effect."""
        ends = np.cumsum([block.size for block in self.blocks])
        return [random[:, end - own.size : end] for own, end in zip(self.blocks, ends, strict=True)]

    def columns(self, random: csr_array) -> "RandomColumns":
        parts = zip(self.parts(random), self.blocks, strict=True)
        each = [part if own.root is None else part @ own.root for part, own in parts]
        first = csr_array((random.shape[0], 0)) if self.first is None else each.pop(self.first)
        return RandomColumns(first, side_by_side([csr_array((random.shape[0], 0)), *each]))

    def effects(self, coefficients: Floats) -> Floats:
        each = ((own.root, coefficients[self.term_of == at]) for at, own in enumerate(self.blocks))
        return np.concatenate([part if root is None else root @ part for root, part in each])


@dataclass(frozen=True, eq=False)
class RandomColumns:
    """The `first` columns are orthogonal: under any weights if they are sparse."""

    first: Either
    rest: Either

    def times(self, right: Floats) -> Floats:
        count = self.first.shape[1]
        return np.asarray(self.first @ right[:count] + self.rest @ right[count:])

    def transposed_times(self, right: Floats) -> Floats:
        return np.concatenate([self.first.T @ right, self.rest.T @ right])

    def take(self, rows: Ints) -> "RandomColumns":
        if sparse.issparse(self.first):
            return RandomColumns(self.first[rows], self.rest[rows])
        return RandomColumns(csr_array((len(rows), 0)), side_by_side([self.first, self.rest])[rows])

    def products(self, weights: Floats) -> "RandomProducts":
        weighted = sparse.dia_array((weights[None], [0]), (len(weights),) * 2) @ self.rest
        diagonal = weights @ (self.first * self.first)
        return RandomProducts(diagonal, self.first.T @ weighted, dense(self.rest.T @ weighted))


@dataclass(frozen=True, eq=False)
class RandomProducts:
    diagonal: Floats
    cross: Either
    rest: Floats

    def eliminated(self, precision: Floats) -> "Eliminated":
        count = len(self.diagonal)
        pivots = self.diagonal + precision[:count]
        links = sparse.dia_array((1 / pivots[None], [0]), (count, count)) @ self.cross
        left = self.rest - dense(self.cross.T @ links)
        left[np.diag_indices_from(left)] += precision[count:]
        links = csr_array(links) if sparse.issparse(links) else links
        return Eliminated(pivots, links, np.linalg.cholesky(left))


@dataclass(frozen=True, eq=False)
class Eliminated:
    """Z'WZ plus its penalty is [[D, D links], [links' D, lower lower' + links' D links]]."""

    pivots: Floats
    links: Either
    lower: Floats

    @property
    def log_det(self) -> float:
        return float(np.log(self.pivots).sum() + 2 * np.log(np.diag(self.lower)).sum())

    def solve(self, right: Floats) -> Floats:
        """Of columns, (q, k)."""
        first, rest = np.split(right, [len(self.pivots)])
        if len(rest) and rest.shape[1]:
            rest = linalg.cho_solve((self.lower, True), rest - self.links.T @ first, False, False)
        return np.vstack([first / self.pivots[:, None] - self.links @ rest, rest])

    @cached_property
    def _inverse(self) -> Floats:
        if not len(self.lower):
            return self.lower
        half = lapack.dpotri(self.lower, lower=True)[0]
        return np.asarray(half + np.tril(half, -1).T)

    def traces(self, term_of: Ints) -> Floats:
        """The sum of each term's part of the inverse's diagonal."""
        diagonal = np.append(1 / self.pivots, np.diag(self._inverse))
        diagonal[0] += np.vdot(dense(self.links.T @ self.links), self._inverse)
        return np.bincount(term_of, diagonal).astype(float)

    def variances(self, rows: RandomColumns) -> Floats:
        """z' (Z'WZ + penalty)^-1 z, for each row."""
        rest = rows.rest - rows.first @ self.links
        through = np.sum(dense(rest) * (rest @ self._inverse), axis=1)
        return np.asarray((rows.first * rows.first) @ (1 / self.pivots) + through)


@dataclass(frozen=True, eq=False)
class Spread:
    """The effects' errors: their own, and `links` @ `root` @ the other coefficients'."""

    layout: Layout
    eliminated: Eliminated
    links: Floats
    root: Floats


@dataclass(frozen=True, eq=False)
class RandomFit:
    """The `effects` and their `errors`; and for each term, its variance over REML's `scale`.

    `sizes` has the mean diagonal of each Z K Z'. `hessian` is REML's in the logs of the `ratios`,
    with a free scale profiled out over `df`. Raising one such log adds the squares of its `slopes`,
    (p, k), to the covariance of the shifted coefficients, at a scale of 1.
    """

    effects: Floats
    errors: Floats
    ratios: Floats
    edf: Floats
    sizes: Floats
    scale: float
    df: float
    hessian: Floats
    slopes: Sequence[Floats] = ()
    spread: Spread | None = None
    # The expected Hessian, which stands for the observed one in a likelihood's degrees of freedom.
    information: Floats | None = None
    # The `errors`, allowing for variances that few groups leave vague, if there are any.
    wider_errors: Floats | None = None


def dense(table: Either) -> Floats:
    return np.asarray(table.toarray() if sparse.issparse(table) else table)


def side_by_side(tables: list[Either]) -> Either:
    if all(map(sparse.issparse, tables)):
        return csr_array(sparse.hstack(tables, format="csr"))
    return np.hstack(list(map(dense, tables)))


def inverse_of(hessian: Floats) -> Floats:
    """Without any direction along which REML is flat, as it is at a bound."""
    values, vectors = np.linalg.eigh(hessian)
    return np.asarray(vectors * divided(1.0, values * (values > FLAT)) @ vectors.T)
