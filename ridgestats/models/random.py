"""What is refused in random terms, and what is warned of."""

from collections.abc import Iterator

import numpy as np

from ridgestats.arrays import row_squares
from ridgestats.core.cox.path import HazardPath
from ridgestats.core.mixed.path import MixedPath
from ridgestats.core.tuning.path import LinearPath, Path
from ridgestats.design import limits
from ridgestats.errors import RidgeError
from ridgestats.models.design import Design
from ridgestats.notes import Caveat, Note

# A kinship is not centred if its levels correlate by more than this, on average.
UNCENTRED = 0.25


def check_random_terms(design: Design, path: type[Path]) -> None:
    terms, blocks = design.blueprint.random, design.penalty.random
    if not terms:
        if issubclass(path, MixedPath):
            raise RidgeError("The formula takes away its only random term. Leave it out instead.")
        return
    rows, is_linear = design.rows.head(1), issubclass(path, LinearPath)
    has_own_noise = is_linear or np.isin(rows.y, (0, 1)).all()
    for term, block in zip(terms, blocks, strict=True):
        if has_own_noise and block.root is None and len(term.cells) >= rows.row_counts.sum():
            raise RidgeError(
                f"{term.label} has a group for every row, so its variance cannot be told from the "
                "noise. Leave it out, or relate its levels with gr(g, cov=K)."
            )
    is_cox, plain = issubclass(path, HazardPath), [b.width for b in blocks if b.root is None]
    eliminated = 0 if is_cox else max([b.width for b in blocks] if is_linear else plain, default=0)
    total, names = sum(block.width for block in blocks), " + ".join(term.label for term in terms)
    what = "random effects" + " besides the largest term's" * bool(eliminated)
    most = limits.COX_EFFECTS if is_cox else limits.SHORTER_SIDE
    limits.check(total - eliminated, most, what, names, "Leave out a term, or pool its groups.")
    dense = total if is_cox or len(plain) < len(blocks) else 0
    cells = len(rows) * (min(len(rows), rows.width) + dense)
    limits.check(cells, limits.CELLS, "cells", names, "Use fewer rows or groups.")


def uncentred_kinships(design: Design) -> Iterator[Note]:
    for kinship in design.inputs.kinships.values():
        count, own = len(kinship.root), row_squares(kinship.root).sum()
        between = np.sum(kinship.root.sum(axis=0) ** 2) - own
        if between > UNCENTRED * own * (count - 1):
            yield Caveat(
                f"All the levels of cov={kinship.name} share much of their variance. The intercept "
                "takes that part, but a share or a heritability counts it, and so can be too high.",
                "Make the matrix from centred markers.",
            )
