"""The sparse factorisation of random terms, against the dense inverse."""

import numpy as np
import pytest
from scipy import sparse

from ridgestats.core.factorise.elimination import dense
from ridgestats.core.factorise.random import RandomBlock
from ridgestats.core.mixed.ordering import layout_of
from tests.oracle import close

RNG = np.random.default_rng(0)
ROWS = np.arange(2400)
# Each shape's groups, and the most coefficients that may be left to a dense factorisation.
SHAPES = {
    "slopes": ([ROWS // 6, ROWS // 6], 0),
    "nested": ([ROWS // 16, ROWS // 2, ROWS // 8], 100),
    "blocked": ([ROWS // 4, ROWS // 12 * 2 + ROWS % 2, ROWS % 5], 100),
    "a chain": ([ROWS // 3, ROWS // 4 + RNG.integers(0, 3, 2400)], 200),
    "crossed": ([ROWS // 12, RNG.integers(0, 150, 2400)], 150),
}


def columns_of(groups, rng):
    parts = [
        sparse.csr_array((rng.normal(1, 1, len(at)), (np.arange(len(at)), at))) for at in groups
    ]
    blocks = [RandomBlock(part.shape[1]) for part in parts]
    return blocks, sparse.csr_array(sparse.hstack(parts, format="csr"))


@pytest.mark.parametrize("shape", SHAPES)
def test_against_the_dense_inverse(shape):
    rng = np.random.default_rng(1)
    groups, most_dense = SHAPES[shape]
    blocks, random = columns_of(groups, rng)
    layout = layout_of(blocks, random)
    columns = layout.columns(random)
    assert columns.rest.shape[1] <= most_dense

    z = np.hstack([dense(columns.first), dense(columns.rest)])
    weights = rng.uniform(0.5, 2, len(z))
    precision = rng.uniform(0.1, 3, len(blocks))[layout.term_of]
    matrix = z.T * weights @ z + np.diag(precision)
    inverse = np.linalg.inv(matrix)
    found = columns.products(weights).eliminated(precision)
    right = rng.normal(size=(len(matrix), 2))
    close(found.log_det, np.linalg.slogdet(matrix)[1])
    close(found.solve(right), inverse @ right)
    close(found.variances(columns), np.sum(z @ inverse * z, axis=1))
    close(random @ layout.effects(right[:, 0]), z @ right[:, 0])
    for term in range(len(blocks)):
        places = np.flatnonzero(layout.term_of == term)
        close(found.trace(places, places), np.diag(inverse)[places].sum())


def test_only_what_links_many_groups_is_dense():
    rows = np.arange(200_000)
    groups = [rows // 2, rows // 4, rows // 10 * 2 + rows % 2, rows % 7]
    blocks, random = columns_of(groups, np.random.default_rng(2))
    assert layout_of(blocks, random).columns(random).rest.shape[1] < 200
