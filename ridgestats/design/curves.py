"""The combinations of a spline's or a smooth's coefficients that make it bend."""

import functools

import numpy as np
from scipy import linalg

from ridgestats.arrays import Floats, thin_svd
from ridgestats.design.blueprint import Blueprint

# A bend that is this small beside the whole basis is round-off.
ROUND_OFF = 1e-8


def bends_of_curves(blueprint: Blueprint) -> dict[str, Floats]:
    """For each term that has one curve, rows of weights that are all 0 just if that is straight.

    In an interaction, the curve must be straight at every column of the other parts.
    """
    of_operands = {}
    for label in blueprint.expressions:
        bends = _bends_of_operand(blueprint, label)
        if bends is not None and len(bends):
            of_operands[label] = bends
    blocks_by_term: dict[str, list[Floats]] = {}
    for product in blueprint.products:
        if sum(label in of_operands for label in product.labels) == 1:
            blocks = blocks_by_term.setdefault(blueprint.column_terms[product.start], [])
            parts = [
                of_operands.get(
                    label, np.eye(blueprint.widths[label] if coding is None else coding.shape[1])
                )
                for label, coding in product.parts
            ]
            # The first part's columns run fastest.
            blocks.append(functools.reduce(np.kron, parts[::-1]))
    return {term: linalg.block_diag(*blocks) for term, blocks in blocks_by_term.items()}


def _bends_of_operand(blueprint: Blueprint, label: str) -> Floats | None:
    """The bends of one operand, or None if it is no spline or smooth."""
    width = blueprint.widths.get(label, 0)
    if label in blueprint.smooths:
        return np.eye(width)[1:]  # Its first column is the line.
    curves = blueprint.expressions[label].curves(width)
    if curves is None:
        return None
    x, basis = curves
    line = np.column_stack([np.ones(len(x)), (x - x.mean()) / x.std()])
    curved = basis - line @ np.linalg.lstsq(line, basis, rcond=None)[0]
    _, sizes, directions = thin_svd(curved)
    return np.asarray(directions[sizes > ROUND_OFF * np.linalg.norm(basis)])
