"""Decompose wide data from their kernel, reading the columns where they lie."""

from dataclasses import replace

import numpy as np

from ridgestats.arrays import Floats, Ints, row_squares
from ridgestats.core.factorise.decompose import (
    ColumnRoles,
    Decomposition,
    free_part,
    project_out,
    with_targets,
)
from ridgestats.core.factorise.kernel import kernel_svd
from ridgestats.core.factorise.right_vectors import RightVectors, ScaledColumns
from ridgestats.core.factorise.svd import TRUSTED_CONDITION
from ridgestats.core.rows.blocks import Block
from ridgestats.core.rows.slabs import Slabs


def from_kernel(
    block: Block, roles: ColumnRoles, shift: Floats, noise: Floats
) -> Decomposition | None:
    """As `from_root` of the weighted rows, or None if fewer than nine digits are left."""
    free = free_part(_columns(block, roles.free, shift), roles, noise)
    slabs, column_noise = Slabs(block, roles.penalised, shift), noise[roles.penalised]
    coupling, scale = np.empty((len(roles.free), len(roles.penalised))), roles.inverse_scale.copy()
    kernel: Floats = np.zeros((len(block), len(block)))
    for at, slab in slabs:
        squares, along = slab.column_squares(), slab.transposed_times(free.basis)
        left = squares - row_squares(along)
        # Subtraction cannot tell whether the free columns span these, or only nearly do.
        close = np.flatnonzero(left * TRUSTED_CONDITION < squares)
        if len(close):
            columns = _columns(block, roles.penalised[at[close]], shift)
            left[close] = project_out(free.basis, columns)[1]
        coupling[:, at], column_noise[at] = along.T, free.noise_after(along.T, column_noise[at])
        scale[at] *= left > column_noise[at] ** 2
        kernel += slab.scale_columns(scale[at]).kernel()
    whitening = roles.whitening
    matrix = ScaledColumns(slabs, scale, free.basis, whitening)
    kernel = matrix.projected(matrix.projected(kernel).T)
    if len(whitening.mixed):
        after = matrix.columns_at(whitening.mixed)
        before = whitening.of_columns(whitening.mixed).times(after.T, -1).T
        kernel += after @ after.T - before @ before.T
    cancelled = float(np.sum(whitening.times((coupling * scale).T) ** 2))
    scaled_noise = whitening.spread(column_noise * scale)
    svd = kernel_svd(matrix, kernel, scaled_noise, roles.penalised_rank, cancelled)
    if svd is None:
        return None
    found = with_targets(block.weighted_targets(shift), roles, noise, free, coupling, svd)
    return replace(found, map=replace(found.map, held_right=RightVectors(matrix, svd.right)))


def _columns(block: Block, at: Ints, shift: Floats) -> Floats:
    return block.of_columns(at).weighted(shift[at]).toarray()
