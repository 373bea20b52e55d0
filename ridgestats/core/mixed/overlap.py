"""How far the random terms of the same groups overlap, as an intercept and a slope in years do."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from ridgestats.arrays import Floats, places_of_equals, row_squares
from ridgestats.core.factorise.random import RandomBlock, bundles_of, by_term

# An eigenvalue of a group's cross-products is round-off below this share of the largest.
SINGULAR = 1e-12
# A leverage this near to one is one.
NEAR_ONE = 1e-3


def row_root(blocks: Sequence[RandomBlock], random: csr_array, counts: Floats) -> Floats:
    """The triangle that takes each bundle's terms to orthonormal columns, of an average row.

    A kinship's diagonal counts in a row's size.
    """
    values = []
    for columns, block in zip(by_term(blocks, random), blocks, strict=True):
        values.append(columns @ np.sqrt(block.variances) * np.sqrt(counts / counts.sum()))
    root = np.zeros((len(blocks), len(blocks)))
    for terms in bundles_of(blocks):
        bundle_values = np.column_stack([values[term] for term in terms])
        root[np.ix_(terms, terms)] = np.linalg.qr(bundle_values, "r")
    return root


def inflation_factors(blocks: Sequence[RandomBlock], random: csr_array) -> Floats:
    """Each lone term's variance inflation factor among the terms of its groups; 1 in a bundle."""
    parts = by_term(blocks, random)
    factors = np.ones(len(blocks))
    for terms in _of_same_groups(parts):
        values = np.column_stack([parts[term].data for term in terms])
        triangle = np.linalg.qr(values / np.linalg.norm(values, axis=0), "r")
        factors[terms] = row_squares(np.linalg.pinv(triangle))
    for bundle in bundles_of(blocks):
        if len(bundle) > 1:
            factors[bundle] = 1
    return factors


def singles_out_a_row(blocks: Sequence[RandomBlock], random: csr_array) -> bool:
    """Whether some group's sums over its terms would give a row away, as a group of one row's do.

    They would if the row has a leverage of one there, as either of two rows has beside a slope.
    """
    parts = by_term(blocks, random)
    for terms in _of_same_groups(parts):
        group_of = parts[terms[0]].indices
        values, _ = np.linalg.qr(np.column_stack([parts[term].data for term in terms]))
        membership = csr_array((np.ones(len(values)), (group_of, np.arange(len(values)))))
        grams = np.stack([membership @ (values * column[:, None]) for column in values.T], axis=1)
        inverses = np.linalg.pinv(grams, SINGULAR, hermitian=True)
        leverages = np.zeros(len(values))
        for at, column in enumerate(values.T):
            leverages += column * np.sum(inverses[group_of, at] * values, axis=1)
        if leverages.max() > 1 - NEAR_ONE:
            return True
    return False


def _of_same_groups(parts: Sequence[csr_array]) -> list[list[int]]:
    """The terms that share each way of grouping the rows, from their columns."""
    return places_of_equals(part.indices.tobytes() for part in parts)
