"""Penalise `ns`, `bs` and `cr` as `s()` is: the line is free, and the bends are shrunk.

Shrinking the basis's own coefficients would draw the curve towards its value at one end, and so
bend a straight effect.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from ridgestats.arrays import Floats
from ridgestats.core.factorise import structure
from ridgestats.design.blueprint import Blueprint
from ridgestats.design.coding import Product

# A wider term, as beside a factor of many levels, would lose its sparse columns.
MOST_COLUMNS = 200
# The variance that the penalty allows a term's bends, beside a number's of 1. It is that of s().
BENDS_VARIANCE = 0.5


@dataclass(frozen=True, eq=False)
class Bends:
    """A term's penalty is |`root` b|^2."""

    root: Floats


def bends_of_terms(blueprint: Blueprint) -> Iterator[tuple[str, Bends]]:
    """For each term that has a spline and no `s()`."""
    has_constant = blueprint.intercept or blueprint.strata is not None
    roots = {}
    for label, expression in blueprint.expressions.items():
        curves = expression.curves(blueprint.widths.get(label, 0))
        if curves is not None and (root := _root(*curves, has_constant)) is not None:
            roots[label] = root
    by_term: dict[str, list[Product]] = {}
    for product in blueprint.products:
        if roots.keys() & dict(product.parts) and not blueprint.of_smooth[product.start]:
            by_term.setdefault(blueprint.column_terms[product.start], []).append(product)
    for term, products in by_term.items():
        if blueprint.column_terms.count(term) <= MOST_COLUMNS:
            each = [_of_product(product, roots, blueprint) for product in products]
            yield term, Bends(linalg.block_diag(*each))


def _root(x: Floats, basis: Floats, has_constant: bool) -> Floats | None:
    """From the `basis` at some rising `x`. It is None if no curve of theirs bends."""
    steps = np.diff(x)
    slopes = np.diff(basis, axis=0) / steps[:, None]
    curvature = np.diff(slopes, axis=0) / np.sqrt(steps[1:] + steps[:-1])[:, None]
    line = np.column_stack([np.ones(len(x)), (x - x.mean()) / x.std()])
    curved = basis - line @ np.linalg.lstsq(line, basis, rcond=None)[0]
    count = np.linalg.matrix_rank(curved, structure.ROUNDED * np.linalg.norm(basis))
    if not count:
        return None
    _, stiffness, directions = np.linalg.svd(curvature, full_matrices=False)
    stiffness, directions = stiffness[:count], directions[:count]
    # The core multiplies the penalty by the sum of the columns' variances.
    scale = basis.var(axis=0).sum()
    allowed = np.sum((curved @ directions.T / stiffness).var(axis=0)) / scale
    root = stiffness[:, None] * directions * np.sqrt(allowed / BENDS_VARIANCE)
    if has_constant and count + 1 < basis.shape[1]:
        # It spans the constant too, which cannot be free twice.
        root = np.vstack([root, basis.mean(axis=0) / np.sqrt(scale * BENDS_VARIANCE)])
    return np.asarray(root)


def _of_product(product: Product, roots: dict[str, Floats], blueprint: Blueprint) -> Floats:
    """Each spline bends at every column of the other parts."""
    identities = {
        label: np.eye(blueprint.widths.get(label, 1) if coding is None else coding.shape[1])
        for label, coding in product.parts
    }
    each = [identities | {label: roots[label]} for label in identities if label in roots]
    return np.vstack([functools.reduce(np.kron, reversed(parts.values())) for parts in each])
