"""The layout of random terms' coefficients, and what a fit finds of them.

Z holds the random terms' columns, in coordinates in which their coefficients are independent.
Terms that are correlated, such as an intercept and a slope, make a `bundle`. A `turn` takes as many
independent `components` to them. Any other term is its own component.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from ridgestats.arrays import Floats, Ints, as_slice, divided
from ridgestats.core.factorise.elimination import (
    Eliminated,
    RandomColumns,
    SparseOrDense,
    dense,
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
    root: SparseOrDense | None = None
    # How many unrelated copies of a kinship K has. Each has a run of the root's columns.
    copies: int = 1
    # Whether it is in one bundle with the term before it, whose groups it then shares.
    is_correlated: bool = False

    @property
    def width(self) -> int:
        """The number of its independent coefficients."""
        return self.size if self.root is None else self.root.shape[1]

    @property
    def variances(self) -> Floats:
        """The diagonal of K."""
        if self.root is None:
            return np.ones(self.size)
        return np.asarray((self.root * self.root).sum(axis=1))


def by_term(blocks: Sequence[RandomBlock], random: csr_array) -> list[csr_array]:
    """Each term's part of the `random` columns, of which there is one for each effect."""
    ends = np.cumsum([block.size for block in blocks])
    return [random[:, end - block.size : end] for block, end in zip(blocks, ends, strict=True)]


def bundles_of(blocks: Sequence[RandomBlock]) -> list[Ints]:
    """The terms of each bundle. One that is correlated with no other is a bundle by itself."""
    starts = np.flatnonzero([not block.is_correlated for block in blocks])
    return np.split(np.arange(len(blocks)), starts[1:])


def mixing(turn: Floats, term_of: Ints) -> csr_array:
    """The matrix that applies a `turn` to each group's coefficients."""
    rows = []
    columns = []
    entries = []
    for term, component in np.argwhere(turn):
        rows.append(np.flatnonzero(term_of == term))
        columns.append(np.flatnonzero(term_of == component))
        entries.append(np.full(len(rows[-1]), turn[term, component]))
    places = np.concatenate(rows), np.concatenate(columns)
    return csr_array((np.concatenate(entries), places), shape=(len(term_of), len(term_of)))


def turned_columns(columns: RandomColumns, turn: Floats, term_of: Ints) -> RandomColumns:
    """The columns of the components that a `turn` takes to these columns' coefficients."""
    if np.array_equal(turn, np.eye(len(turn))):
        return columns
    matrix = mixing(turn, term_of)
    count = columns.first.shape[1]
    first = columns.first @ matrix[:count, :count]
    return replace(columns, first=first, rest=columns.rest @ matrix[count:, count:])


def by_parameter(slopes: Floats, ratios: Floats, pairs: Ints) -> Floats:
    """Slopes in each component's log ratio and in each shear, from those in their covariance.

    Each of the `pairs` has the component whose axis a shear moves, and that of the axis it adds.
    """
    moved, added = pairs.T
    return np.append(ratios * np.diag(slopes), 2 * ratios[moved] * slopes[moved, added])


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
    # From the components to the terms, or None if each term is its own.
    turn: Floats | None = None

    @cached_property
    def _rest(self) -> Ints:
        """The numbers of the other coefficients."""
        is_first = np.full(sum(block.width for block in self.blocks), False)
        is_first[self.first] = True
        return np.flatnonzero(~is_first)

    @cached_property
    def _order(self) -> Ints:
        """The numbers of all the coefficients, in the layout's order."""
        return np.append(self.first, self._rest)

    @cached_property
    def term_of(self) -> Ints:
        """The index of the term that each independent coefficient belongs to."""
        widths = [block.width for block in self.blocks]
        return self.in_place(np.repeat(np.arange(len(widths)), widths))

    def in_place(self, by_number: Ints) -> Ints:
        """A value for each coefficient, moved from the order of their numbers to the layout's."""
        return np.asarray(by_number[self._order])

    def columns(self, random: csr_array) -> RandomColumns:
        """The columns Z of the independent coefficients, from those of the effects."""
        rotated = self.term_of[0] if len(self.first) else None
        terms = []
        for term, part in enumerate(by_term(self.blocks, random)):
            root = self.blocks[term].root
            if root is None:
                terms.append(part)
            else:
                terms.append(part @ root if term == rotated else dense(part @ root))
        is_rotated = rotated is not None and self.blocks[rotated].root is not None
        rest = self._picked(terms, self._rest)
        if not rest.shape[1]:
            rest = rest.toarray()  # Even an empty sparse matrix is slow to multiply.
        columns = RandomColumns(self._picked(terms, self.first), rest, is_rotated)
        return columns if self.turn is None else turned_columns(columns, self.turn, self.term_of)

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
        if self.turn is not None:
            coefficients = mixing(self.turn, self.term_of) @ coefficients
        by_number = np.empty(len(coefficients))
        by_number[self._order] = coefficients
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
class Curvature:
    """How well REML knows the variances, from which their intervals come."""

    # The components' ratios at which it was taken.
    ratios: Floats
    # The slope of REML's determinant in each parameter.
    edf: Floats
    # REML's Hessian in them, with a free scale profiled out.
    hessian: Floats
    # In a balanced design, the covariance of a group's own estimates over the number of groups.
    # Of a lone component, it is its ratio over its edf.
    mean_squares: Floats


@dataclass(frozen=True, eq=False)
class RandomFit:
    """What a fit finds of its random terms.

    Their `parameters` are the components' log ratios, and then a shear for each of the `pairs`.
    """

    # The predicted effects of all the terms.
    effects: Floats
    # The standard error of each effect.
    errors: Floats
    # Each component's variance over the `scale`.
    ratios: Floats
    # From the components to the terms.
    turn: Floats
    # From the components to each term's part of a row's effect. Those parts add up in variance.
    row_turn: Floats
    # The two components of each shear, as in `by_parameter`.
    pairs: Ints
    # The slope of REML's determinant in each parameter. A component's is its effective df.
    edf: Floats
    # REML's estimate of the variance of the noise.
    scale: float
    # The degrees of freedom over which a free scale was profiled out; infinite for a fixed scale.
    df: float
    # REML's Hessian in the parameters, with a free scale profiled out.
    hessian: Floats
    # A (p, k) matrix S for each component. Raising the log of its ratio adds SS' to the covariance
    # of the shifted coefficients, at a scale of 1. Each shear then has one to add and one to take.
    slopes: Sequence[Floats] = ()
    # What the errors of predictions need, unless a stored fit withholds it.
    spread: EffectErrors | None = None
    # The expected Hessian, which stands for the observed one in a likelihood's degrees of freedom.
    information: Floats | None = None
    # The `errors`, allowing for variances that few groups leave vague, if there are any.
    wider_errors: Floats | None = None
    # Beside correlated terms, the expected curvature. It is taken just inside any correlation of 1,
    # which is no better known than one near it.
    inside: Curvature | None = None

    @property
    def covariance(self) -> Floats:
        """The covariance of one group's effects in all the terms, over the `scale`."""
        return np.asarray(self.turn * self.ratios @ self.turn.T)

    @property
    def term_ratios(self) -> Floats:
        """Each term's variance over the `scale`."""
        return np.asarray(self.turn**2 @ self.ratios)

    @property
    def row_ratios(self) -> Floats:
        """The variance that each term adds to an average row, over the `scale`."""
        return np.asarray(self.row_turn**2 @ self.ratios)

    @property
    def component_edf(self) -> Floats:
        """Each component's effective degrees of freedom."""
        return self.edf[: len(self.ratios)]

    @property
    def curvature(self) -> Curvature:
        """The curvature that gives the intervals of the variances."""
        if self.inside is not None:
            return self.inside
        return Curvature(
            self.ratios, self.edf, self.hessian, np.diag(divided(self.ratios, self.edf))
        )

    def log_slopes(self, turn: Floats) -> Floats:
        """The slope in each parameter of the log variance of each row of a `turn`."""
        ratios = self.curvature.ratios
        slopes = [by_parameter(np.outer(row, row), ratios, self.pairs) for row in turn]
        return divided(np.array(slopes), (turn**2 @ self.ratios)[:, None])

    def own_edf(self, turn: Floats) -> Floats:
        """The effective df that each row of a `turn` would have, with no help from the others."""
        mean_squares = np.sum(turn @ self.curvature.mean_squares * turn, axis=1)
        return divided(turn**2 @ self.ratios, mean_squares)


def inverse_hessian(hessian: Floats) -> Floats:
    """The inverse of REML's Hessian, without any direction that is flat, as one is at a bound."""
    values, vectors = np.linalg.eigh(hessian)
    inverse_values = divided(1.0, values * (values > FLAT))
    return np.asarray(vectors * inverse_values @ vectors.T)
