"""The layout of random terms' coefficients, and what a fit finds of them.

Z holds the random terms' columns, in coordinates in which their coefficients are independent.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from ridgestats.arrays import Floats, Ints, as_slice, divided
from ridgestats.core.factorise.elimination import (
    Eliminated,
    RandomColumns,
    SparseOrDense,
    side_by_side,
)

# A curvature of REML below this, in degrees of freedom, is only the error of its differences.
FLAT = 1e-7


@dataclass(frozen=True, eq=False)
class RandomBlock:
    """One random term, whose effects are its `root` times independent coefficients."""

    # The number of its effects.
    size: int
    # A root of the effects' relative covariance K, such as a kinship; None for the identity.
    root: Floats | None = None

    @property
    def width(self) -> int:
        """The number of its independent coefficients."""
        return self.size if self.root is None else self.root.shape[1]


def by_term(blocks: Sequence[RandomBlock], random: csr_array) -> list[csr_array]:
    """Each term's part of the `random` columns, of which there is one for each effect."""
    ends = np.cumsum([block.size for block in blocks])
    return [random[:, end - block.size : end] for block, end in zip(blocks, ends, strict=True)]


def coefficients_of(blocks: Sequence[RandomBlock]) -> list[Ints]:
    """The numbers of each term's independent coefficients, which are counted term by term."""
    ends = np.cumsum([block.width for block in blocks])
    return np.split(np.arange(ends[-1]), ends[:-1])


@dataclass(frozen=True, eq=False)
class Layout:
    """Where the terms' independent coefficients are: the eliminated ones first, then the rest."""

    # The terms, in the order of their effects.
    blocks: Sequence[RandomBlock]
    # The numbers of the coefficients that are eliminated, in their order.
    first: Ints

    @cached_property
    def _rest(self) -> Ints:
        """The numbers of the other coefficients."""
        is_first = np.full(sum(block.width for block in self.blocks), False)
        is_first[self.first] = True
        return np.flatnonzero(~is_first)

    @cached_property
    def term_of(self) -> Ints:
        """The index of the term that each independent coefficient belongs to."""
        widths = [block.width for block in self.blocks]
        return self.in_place(np.repeat(np.arange(len(widths)), widths))

    def in_place(self, by_number: Ints) -> Ints:
        """A value for each coefficient, moved from the order of their numbers to the layout's."""
        return np.asarray(by_number[np.append(self.first, self._rest)])

    def columns(self, random: csr_array) -> RandomColumns:
        """The columns Z of the independent coefficients, from those of the effects."""
        terms = []
        for part, block in zip(by_term(self.blocks, random), self.blocks, strict=True):
            terms.append(part if block.root is None else part @ block.root)
        is_rotated = len(self.first) > 0 and self.blocks[self.term_of[0]].root is not None
        rest = self._picked(terms, self._rest)
        if not rest.shape[1]:
            rest = rest.toarray()  # Even an empty sparse matrix is slow to multiply.
        return RandomColumns(self._picked(terms, self.first), rest, is_rotated)

    def _picked(self, terms: list[SparseOrDense], numbers: Ints) -> SparseOrDense:
        """The columns of the coefficients with these `numbers`, from each of the `terms`' own."""
        rising = np.sort(numbers)
        pieces = [csr_array((terms[0].shape[0], 0))]
        for columns, own in zip(terms, coefficients_of(self.blocks), strict=True):
            places = rising[(rising >= own[0]) & (rising <= own[-1])] - own[0]
            if len(places):
                pieces.append(columns[:, as_slice(places)])
        picked = side_by_side(pieces)
        if np.array_equal(rising, numbers):
            return picked
        return picked[:, np.searchsorted(rising, numbers)]

    def effects(self, coefficients: Floats) -> Floats:
        """All the terms' effects, from the independent coefficients."""
        by_number = np.empty(len(coefficients))
        by_number[np.append(self.first, self._rest)] = coefficients
        effects = []
        for block, own in zip(self.blocks, coefficients_of(self.blocks), strict=True):
            effects.append(by_number[own] if block.root is None else block.root @ by_number[own])
        return np.concatenate(effects)


@dataclass(frozen=True, eq=False)
class EffectErrors:
    """What gives the errors of the random coefficients, and so of a prediction that uses them.

    They have errors of their own, and take on `links` @ `root` @ the other coefficients' errors.
    """

    layout: Layout
    # Its inverse is the covariance of their own errors, at a scale of 1.
    eliminated: Eliminated
    # The penalised regression of the canonical columns [Q, F] on Z.
    links: Floats
    # The shifted columns of X in canonical coordinates, (M + r, p).
    root: Floats


@dataclass(frozen=True, eq=False)
class RandomFit:
    """What a fit finds of its random terms."""

    # The predicted effects of all the terms.
    effects: Floats
    # The standard error of each effect.
    errors: Floats
    # Each term's variance over the `scale`.
    ratios: Floats
    # Each term's effective degrees of freedom.
    edf: Floats
    # The mean diagonal of each term's Z K Z', which turns its variance into that of a row.
    sizes: Floats
    # REML's estimate of the variance of the noise.
    scale: float
    # The degrees of freedom over which a free scale was profiled out; infinite for a fixed scale.
    df: float
    # REML's Hessian in the logs of the `ratios`, with a free scale profiled out.
    hessian: Floats
    # A (p, k) matrix S for each term. Raising the log of its ratio adds SS' to the covariance of
    # the shifted coefficients, at a scale of 1.
    slopes: Sequence[Floats] = ()
    # What the errors of predictions need, unless a stored fit withholds it.
    spread: EffectErrors | None = None
    # The expected Hessian, which stands for the observed one in a likelihood's degrees of freedom.
    information: Floats | None = None
    # The `errors`, allowing for variances that few groups leave vague, if there are any.
    wider_errors: Floats | None = None


def inverse_hessian(hessian: Floats) -> Floats:
    """The inverse of REML's Hessian, without any direction that is flat, as one is at a bound."""
    values, vectors = np.linalg.eigh(hessian)
    inverse_values = divided(1.0, values * (values > FLAT))
    return np.asarray(vectors * inverse_values @ vectors.T)
