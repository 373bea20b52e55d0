"""Which random coefficients a sparse factorisation should eliminate, and in what order.

Groups are linked if they share a row. Each stage eliminates some that are not linked to each other,
which links their neighbours. The stages end when a dense factorisation of the rest is cheaper.
Only the pattern of the rows matters, so the order is the same on every machine.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array

from ridgestats.arrays import Floats, Ints, Mask, as_slice
from ridgestats.core.factorise.elimination import dense, side_by_side
from ridgestats.core.factorise.random import (
    Layout,
    RandomBlock,
    bundles_of,
    by_term,
    coefficients_of,
)

# So few coefficients cost less as a dense matrix than another stage would.
FEW = 100
# An operation on a sparse matrix takes about this many times as long as one on a dense matrix.
SLOWNESS = 100
# No stage follows one that may make more links than this.
MOST_LINKS = 50_000_000


def layout_of(blocks: Sequence[RandomBlock], random: csr_array) -> Layout:
    """The layout that is cheapest under any weights of the rows. It eliminates no kinship."""
    if all(block.root is not None for block in blocks):
        return Layout(blocks, np.arange(0))
    groups = _Groups.of(blocks, random)
    total = sum(block.width for block in blocks)
    coefficients = groups.coefficients[_eliminated(groups, total)]
    return Layout(blocks, coefficients.indices)


def kinship_to_rotate(blocks: Sequence[RandomBlock]) -> int | None:
    """The term that a linear model eliminates by itself: its widest, if that is a lone kinship."""
    widest = max(bundles_of(blocks), key=lambda terms: len(terms) * blocks[terms[0]].width)
    is_lone_kinship = len(widest) == 1 and blocks[widest[0]].root is not None
    return int(widest[0]) if is_lone_kinship else None


def layout_under_weights(
    blocks: Sequence[RandomBlock], random: csr_array, weights: Floats
) -> Layout:
    """The layout of a linear model.

    The weights never change, so a kinship can be rotated until its columns are orthogonal.
    """
    term = kinship_to_rotate(blocks)
    if term is None:
        return layout_of(blocks, random)
    block = blocks[term]
    assert block.root is not None
    columns = by_term(blocks, random)[term]
    level_weights = weights @ (columns * columns)
    # The last copy takes the column of a group that the fit lacks too.
    starts = np.arange(1, block.copies) * ((block.width - 1) // block.copies)
    pieces = []
    for own in np.split(np.arange(block.width), starts):
        root = dense(block.root[:, as_slice(own)])
        weighted_root = root * np.sqrt(level_weights)[:, None]
        _, rotation = np.linalg.eigh(weighted_root.T @ weighted_root)
        pieces.append(root @ rotation if block.copies == 1 else csr_array(root @ rotation))
    rotated = list(blocks)
    rotated[term] = replace(block, root=side_by_side(pieces))
    return Layout(rotated, coefficients_of(blocks)[term])


@dataclass(frozen=True, eq=False)
class _Groups:
    """The groups of all the bundles that have no kinship, with those of the largest first."""

    # Whether each row is in each group, (n, groups).
    members: csr_array
    # Whether each group has each coefficient, (groups, coefficients).
    coefficients: csr_array
    # The place of each group's bundle, in order of size.
    ranks: Ints

    @classmethod
    def of(cls, blocks: Sequence[RandomBlock], random: csr_array) -> "_Groups":
        """The groups of these terms, from their `random` columns."""
        bundles = [terms for terms in bundles_of(blocks) if blocks[terms[0]].root is None]
        bundles.sort(key=lambda terms: -blocks[terms[0]].size)
        parts = by_term(blocks, random)
        members = side_by_side([parts[terms[0]] for terms in bundles])
        # A slope of 0 keeps its entry, so its row is in the group too.
        members.data = np.ones(members.nnz, dtype=bool)
        of_terms = coefficients_of(blocks)
        identity = csr_array(sparse.identity(sum(map(len, of_terms)), dtype=bool))
        of_bundles = [sum(identity[of_terms[term]] for term in terms) for terms in bundles]
        coefficients = csr_array(sparse.vstack(of_bundles, format="csr"))
        ranks = np.repeat(np.arange(len(bundles)), [blocks[terms[0]].size for terms in bundles])
        return cls(members, coefficients, ranks)

    @property
    def sizes(self) -> Floats:
        """The number of each group's coefficients."""
        return np.asarray(np.diff(self.coefficients.indptr), dtype=float)


def _eliminated(groups: _Groups, total: int) -> Ints:
    """The groups to eliminate, in order. There are `total` coefficients, with any kinship's."""
    eliminated = np.flatnonzero(groups.ranks == 0)
    remaining = np.flatnonzero(groups.ranks > 0)
    sizes = groups.sizes
    if sizes[remaining].sum() <= FEW:
        return eliminated
    shared_rows = csr_array(groups.members.T @ groups.members)
    depth = sizes[eliminated].max()
    cost = _cost(shared_rows, sizes, eliminated, remaining, depth, total)
    links = shared_rows[remaining][:, remaining]
    neighbours = shared_rows[eliminated][:, remaining]
    while sizes[remaining].sum() > FEW and _most_links(neighbours) < MOST_LINKS:
        links = csr_array(links + neighbours.T @ neighbours)
        is_chosen = _unlinked(links, groups.ranks[remaining])
        with_stage = np.append(eliminated, remaining[is_chosen])
        depth += sizes[remaining[is_chosen]].max()
        remaining = remaining[~is_chosen]
        cost_with_stage = _cost(shared_rows, sizes, with_stage, remaining, depth, total)
        if cost_with_stage >= cost:
            break
        eliminated = with_stage
        cost = cost_with_stage
        neighbours = links[is_chosen][:, ~is_chosen]
        links = links[~is_chosen][:, ~is_chosen]
    return eliminated


def _most_links(neighbours: csr_array) -> float:
    """A bound on the links that a stage makes, from the `neighbours` of the groups in it."""
    pairs = np.sum(np.diff(neighbours.indptr).astype(float) ** 2)
    return float(min(pairs, neighbours.shape[1] ** 2))


def _unlinked(links: csr_array, ranks: Ints) -> Mask:
    """Whether each group comes before all its neighbours, as in Luby (1986).

    Groups come in order of their bundles' `ranks`, then of how few links they have, then by lot.
    """
    count = len(ranks)
    lots = np.random.default_rng(0).permutation(count)
    places = np.argsort(np.lexsort([lots, np.diff(links.indptr), ranks]))
    with_self = csr_array(links + sparse.identity(count, dtype=bool))
    least_places = np.minimum.reduceat(places[with_self.indices], with_self.indptr[:-1])
    return np.asarray(places == least_places)


def _cost(
    shared_rows: csr_array,
    sizes: Floats,
    eliminated: Ints,
    remaining: Ints,
    depth: float,
    total: int,
) -> float:
    """About how many operations a factorisation takes, if it eliminates these groups.

    They fall into connected sets. A coefficient meets at most `depth` others of its own set, and
    all those of the remaining groups that the set touches.
    """
    from scipy.sparse.csgraph import connected_components

    of_eliminated = shared_rows[eliminated]
    count, set_of = connected_components(of_eliminated[:, eliminated], directed=False)
    membership = csr_array(sparse.identity(count, dtype=bool))[set_of].T
    touched = (membership @ of_eliminated[:, remaining]) @ sizes[remaining]
    set_sizes = np.bincount(set_of, sizes[eliminated])
    met = touched + np.minimum(set_sizes, depth)
    return float(SLOWNESS * set_sizes @ met**2 + (total - set_sizes.sum()) ** 3)
