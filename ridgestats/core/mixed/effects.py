"""How far each random effect may be from its estimate."""

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array

from ridgestats.arrays import Floats, divided, row_squares
from ridgestats.core.factorise.random import Layout, inverse_of
from ridgestats.core.mixed.reml import Point
from ridgestats.core.rows.blocks import slice_rows, slices

# A variance with fewer degrees of freedom than this cannot be taken as known. It is raised by this
# many of its own errors, at which normal intervals cover in the calibration benchmark.
LEAST_DF, RAISED_BY = 10, 1.5


def raised(point: Point, inside: Point, hessian: Floats) -> Point | None:
    """With its vague variances raised, if it has any. `inside` has no variance of 0."""
    is_vague = (point.ratios[:-1] == 0) | (np.diag(inverse_of(hessian)) > 1 / LEAST_DF)
    if not is_vague.any():
        return None
    errors = inside.ratios[:-1] * np.sqrt(divided(2.0, np.abs(np.diag(inside.expected_hessian()))))
    return point.reweighted(point.ratios + np.append(RAISED_BY * errors * is_vague, 0))


def effect_variances(point: Point, layout: Layout) -> Floats:
    """At a scale of 1, with the terms' variances taken as known."""
    joint, count = point.joint, sum(block.size for block in layout.blocks)
    through = joint.links @ joint.whitener
    units, found = csr_array(sparse.identity(count)), []
    for some in slices(count, slice_rows(len(joint.random.lower) + len(joint.whitener))):
        rows = layout.columns(units[some])
        found.append(joint.random.variances(rows) + row_squares(rows.times(through)))
    return np.concatenate(found)
