"""Rows of a matrix, each with the code of its group, reduced group by group in linear time."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.sparse import csr_array

from ridgestats.arrays import Floats, Ints
from ridgestats.core.rows.blocks import Keyed


def cells_of(groups: Mapping[str, Ints], roles: Sequence[str]) -> Ints:
    """A code for each combination of these roles' groups."""
    codes = np.zeros(len(groups[roles[0]]), dtype=np.int64)
    for role in roles:
        codes = codes * 2**31 + groups[role]
    return codes


def sums_by(codes: Ints, rows: Floats, multipliers: Floats) -> Keyed:
    """The codes that occur, in order, and the sum of each one's multiplied rows."""
    present, at = np.unique(codes, return_inverse=True)
    return present, csr_array((multipliers, (at, np.arange(len(at))))) @ rows


def pooled_sums(parts: list[Keyed]) -> Keyed:
    codes, sums = (np.concatenate(side) for side in zip(*parts, strict=True))
    return sums_by(codes, sums, np.ones(len(codes)))


def compressed(parts: list[Keyed]) -> Keyed:
    """Sorted by group. One with more rows than columns becomes a triangle of its cross-products."""
    codes, rows = (np.concatenate(side) for side in zip(*parts, strict=True))
    order = np.argsort(codes, kind="stable")
    codes, rows = codes[order], rows[order]
    width = rows.shape[1]
    is_kept = np.full(len(order), True)
    _, starts, sizes = np.unique(codes, return_index=True, return_counts=True)
    for start, size in zip(starts[sizes > width], sizes[sizes > width], strict=True):
        rows[start : start + width] = np.linalg.qr(rows[start : start + size], "r")
        is_kept[start + width : start + size] = False
    return codes[is_kept], rows[is_kept]
