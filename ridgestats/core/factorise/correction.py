"""An accurate square root of cross-products, from a second look at their weak directions.

Cross-products hold the strong eigenvectors well and the weak ones badly. One more pass multiplies
the rows by the weak ones alone and takes a blockwise QR of the result, which is as accurate as a
QR of the whole design and costs in proportion to the number of weak directions.
"""

import numpy as np

from ridgestats.arrays import Floats, divided
from ridgestats.core.factorise.svd import TRUSTED_CONDITION, quick_triangle_of, triangle_of
from ridgestats.core.rows.blocks import Block, Rows, slice_rows, sweep

# Cross-products of columns with up to this condition number lose nothing that matters to a QR.
NEARLY_ORTHOGONAL = 100


def corrected_root(gram: Floats, rows: Rows, shift: Floats, rank: int) -> tuple[Floats, float]:
    """R with R'R = `gram`, and its round-off beyond a QR's, relative to each column's length.

    `rank` bounds the rank of [X, Y]; directions that it shows to be null need no pass.
    """
    lengths = np.sqrt(np.diag(gram))
    unit = divided(1.0, lengths)
    values, vectors = np.linalg.eigh(gram * np.outer(unit, unit))
    strong = values * TRUSTED_CONDITION > values[-1]
    roots, strong_vectors, weak = np.sqrt(values[strong]), vectors[:, strong], vectors[:, ~strong]
    root = roots[:, None] * strong_vectors.T
    if strong.sum() >= min(rank, np.count_nonzero(lengths)):
        return root * lengths, 0.0

    probes = unit[:, None] * weak

    def summarise(block: Block) -> tuple[Floats, Floats]:
        matrix = block.weighted(shift)
        probed = matrix.times(probes)
        return matrix.transposed_times(probed), quick_triangle_of(probed, NEARLY_ORTHOGONAL)

    def merge(left: tuple[Floats, Floats], right: tuple[Floats, Floats]) -> tuple[Floats, Floats]:
        return left[0] + right[0], triangle_of(np.vstack([left[1], right[1]]))

    products, weak_root = sweep(rows, summarise, merge, slice_rows(weak.shape[1]))
    overlap = strong_vectors.T @ (unit[:, None] * products) / roots[:, None]
    root = np.vstack([root + overlap @ weak.T, weak_root @ weak.T])
    # The overlap is counted in both parts, so a null direction shows at that size.
    return root * lengths, 4 * float(np.linalg.norm(overlap))
