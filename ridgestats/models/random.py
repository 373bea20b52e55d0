"""Checks of random terms and their kinships."""

from collections.abc import Iterator

import numpy as np

from ridgestats.arrays import Floats, divided, row_squares
from ridgestats.core.cox.model import CoxModel
from ridgestats.core.factorise.random import bundles_of, by_term
from ridgestats.core.mixed.ordering import kinship_to_rotate, layout_of
from ridgestats.core.mixed.path import MixedPath
from ridgestats.core.rows.blocks import Block
from ridgestats.core.tuning.path import Method
from ridgestats.design import limits
from ridgestats.errors import RidgeError
from ridgestats.models.design import Design
from ridgestats.notes import Caveat, Note

# Columns span a vector if least squares leaves under this share of its length.
SPANNED = 1e-7
# A random coefficient's column needs more than this share of its length to be its own.
DEPENDENT = 1e-10
# Least squares may take this many steps to show that.
MOST_STEPS = 1000
# A kinship is not centred if its levels correlate by more than this, on average.
UNCENTRED = 0.25


def check_random_terms(design: Design, method: Method, is_penalised: bool) -> None:
    """Refuse random terms whose variances cannot be estimated, or that are too large to fit."""
    if not design.blueprint.random:
        if method.offers(MixedPath):
            raise RidgeError("The formula takes away its only random term. Leave it out instead.")
        return
    _check_not_noise(design, method)
    if method.model.is_linear:
        _check_rows_to_spare(design)
    _check_size(design, method)
    _check_independent(design)
    _check_not_spanned(design, is_penalised)


def _check_not_noise(design: Design, method: Method) -> None:
    """Refuse a group for every row, in a linear or a binary model. Counts may have one."""
    rows = design.rows.head(1)
    if not (method.model.is_linear or np.isin(rows.y, (0, 1)).all()):
        return
    for term, block in zip(design.blueprint.random, design.penalty.random, strict=True):
        if block.root is None and len(term.cells) >= rows.row_counts.sum():
            raise RidgeError(
                f"{term.label} has a group for every row, so its variance cannot be told from the "
                "noise. Leave it out, or relate its levels with gr(g, cov=K)."
            )


def _check_rows_to_spare(design: Design) -> None:
    """Refuse correlated terms that can pass through all of each group's rows, as of two visits."""
    blocks = design.penalty.random
    rows = design.rows.head(1)
    assert rows.random is not None
    parts = by_term(blocks, rows.random)
    for bundle in bundles_of(blocks):
        first = bundle[0]
        if len(bundle) == 1 or blocks[first].root is not None:
            continue
        group_sizes = np.bincount(parts[first].indices, rows.row_counts, blocks[first].size)
        coefficients = sum(abs(parts[term]).sum(axis=0) > 0 for term in bundle)
        if np.all(group_sizes <= coefficients):
            raise RidgeError(
                f"{design.blueprint.random[first].bracket} has no more rows in any group than "
                "coefficients, so their variances cannot be told from the noise. Leave out a slope."
            )


def _check_size(design: Design, method: Method) -> None:
    """Refuse more random effects than can be factorised, or more cells than can be held."""
    blocks = design.penalty.random
    is_cox = method.model is CoxModel
    widths = [block.width for block in blocks]
    rows = design.rows.head(1)
    assert rows.random is not None
    rotated = kinship_to_rotate(blocks) if method.model.is_linear else None
    if is_cox or sum(widths) <= limits.SHORTER_SIDE:
        eliminated = 0
    elif rotated is None:
        eliminated = len(layout_of(blocks, rows.random).first)
    else:
        eliminated = widths[rotated]

    names = " + ".join(term.label for term in design.blueprint.random)
    what = "random effects"
    if eliminated:
        what += " that are each linked to many others"
    most = limits.COX_EFFECTS if is_cox else limits.SHORTER_SIDE
    remedy = "Leave out a term, or pool its groups."
    limits.check(sum(widths) - eliminated, most, what, names, remedy)

    has_kinship = any(block.root is not None for block in blocks)
    dense_effects = sum(widths) if is_cox or has_kinship else 0
    if rotated is not None:
        dense_effects -= widths[rotated] - widths[rotated] // blocks[rotated].copies
    cells = len(rows) * (min(len(rows), rows.width) + dense_effects)
    limits.check(cells, limits.CELLS, "cells", names, "Use fewer rows or groups.")


def _check_independent(design: Design) -> None:
    """Refuse a random coefficient whose column is 0, or a sum of those it is correlated with."""
    blocks = design.penalty.random
    random = design.rows.head(1).random
    assert random is not None
    parts = by_term(blocks, random)
    for bundle in bundles_of(blocks):
        values = np.column_stack([parts[term].data for term in bundle])
        unexplained = np.zeros(len(bundle))
        unexplained[: len(values)] = np.abs(np.diag(np.linalg.qr(values, "r")))
        is_spanned = unexplained <= DEPENDENT * np.linalg.norm(values, axis=0)
        if is_spanned.any():
            term = design.blueprint.random[bundle[is_spanned.argmax()]]
            raise RidgeError(
                f"In {term.bracket}, {term.name} is constant in the rows used, or a sum of the "
                "other columns, so its variance cannot be estimated. Leave it out."
            )


def _check_not_spanned(design: Design, is_penalised: bool) -> None:
    """Refuse a random term whose columns the fixed terms span.

    Penalised numbers, such as markers, may span it. So may any penalised factor, beside a kinship.
    """
    blueprint = design.blueprint
    penalty = design.penalty
    rows = design.rows.head(1)
    is_free = ~penalty.shrunk if is_penalised else np.full(len(penalty.factors), True)
    ends = np.cumsum([term.size for term in blueprint.random])
    for term, block, end in zip(blueprint.random, penalty.random, ends, strict=True):
        is_rival = is_free
        if block.root is None:
            is_rival = is_free | blueprint.of_factor | np.isin(blueprint.column_terms, term.slopes)
        rivals = np.flatnonzero(is_rival)
        if term.group_count > len(rivals) + 1 or rows.random is None:
            continue
        # Columns that span one random combination of the term's almost surely span them all.
        effects = np.random.default_rng(0).normal(size=term.size)
        combination = rows.random[:, end - term.size : end] @ effects
        if _spans(rows.of_columns(rivals), combination):
            raise RidgeError(
                f"The other terms already give each group of {term.label} its own value, so its "
                "variance cannot be estimated. Keep the groups as a fixed term or as a random one, "
                "and not as both."
            )


def _spans(block: Block, values: Floats) -> bool:
    """Whether the columns, with a constant, can fit the `values`.

    It takes the LSQR of Paige and Saunders (1982), which leaves sparse columns sparse.
    """
    from scipy.sparse.linalg import LinearOperator, lsqr

    matrix = block.shifted(block.means()[: block.width])
    inverse_lengths = divided(1.0, np.sqrt(matrix.column_squares()))

    def times(slopes: Floats) -> Floats:
        fitted = matrix.times((slopes * inverse_lengths)[:, None])[:, 0]
        return np.asarray(fitted - fitted.mean())

    def transposed_times(right: Floats) -> Floats:
        return matrix.transposed_times(right - right.mean()) * inverse_lengths

    centred = values - values.mean()
    operator = LinearOperator((len(block), block.width), times, transposed_times, dtype=float)
    residual_norm = lsqr(operator, centred, atol=1e-12, btol=1e-12, iter_lim=MOST_STEPS)[3]
    return bool(residual_norm < SPANNED * np.linalg.norm(centred))


def kinship_notes(design: Design) -> Iterator[Note]:
    """Notes on each kinship that had negative eigenvalues, or is not centred."""
    for kinship in design.inputs.kinships.values():
        if kinship.clipped:
            yield Note(
                f"cov={kinship.name} has negative eigenvalues, down to {kinship.clipped:.2g}, as "
                "missing calls can cause. They were set to 0."
            )
        levels = len(kinship.root)
        diagonal_sum = row_squares(kinship.root).sum()
        off_diagonal_sum = np.sum(kinship.root.sum(axis=0) ** 2) - diagonal_sum
        if off_diagonal_sum > UNCENTRED * diagonal_sum * (levels - 1):
            yield Caveat(
                f"All the levels of cov={kinship.name} share much of their variance. The intercept "
                "takes that part, but a share or a heritability counts it, and so can be too high.",
                "Make the matrix from centred markers.",
            )
