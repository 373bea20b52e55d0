"""Measures of how nearly the columns, or the rows, of a design repeat each other."""

import numpy as np
from scipy import linalg

from ridgestats.arrays import Floats, Ints, Mask, divided
from ridgestats.core.factorise.copies import equal_rows
from ridgestats.core.factorise.routes import Factorisation, Problem
from ridgestats.core.rows.blocks import SLICE_ROWS

# A mean this small beside the SD is not chance, and allows for centred data saved to few digits.
CENTRED = 1e-3
# Rows of V have length at most 1; a part this small of one is round-off in a near dependency.
INDEPENDENT = 1e-7


def condition_numbers(known: Factorisation, lam: float) -> tuple[float, float]:
    """Of the scaled penalised columns, the free ones projected out: before and after `lam`."""
    spectrum = known.spectrum
    if not spectrum.rank:
        return np.nan, np.nan
    deficient = spectrum.rank < np.count_nonzero(~known.directions.inert)
    largest, least = spectrum.singular[0] ** 2, 0 if deficient else spectrum.singular[-1] ** 2
    before, after = np.sqrt(1 + divided(largest - least, least + np.array([0, lam]), np.inf))
    return float(before), float(after)


def belsley(known: Factorisation) -> tuple[Floats, Floats]:
    """Condition indices, (r,), and variance proportions, (r, p), of unit-length columns."""
    singular = known.spectrum.singular
    parts = (known.directions.right / singular) ** 2
    return singular[0] / singular, divided(parts, parts.sum(axis=1, keepdims=True), np.nan).T


def dependencies(known: Factorisation, most: int) -> list[tuple[int, Ints, Floats]]:
    """Up to `most` exact relations, as (column, the earlier columns it sums, their multipliers)."""
    right, scale = known.directions.right, known.directions.inverse_scale
    basic = _first_independent(right)
    factors = linalg.lu_factor(right[basic].T)
    found = []
    for column in np.flatnonzero(~basic)[:most]:
        shares = linalg.lu_solve(factors, right[column])
        used = np.abs(shares) > INDEPENDENT / 10
        others = np.flatnonzero(basic)[used]
        found.append((int(column), others, shares[used] * divided(scale[others], scale[column])))
    return found


def _first_independent(right: Floats) -> Mask:
    """The columns that earlier ones do not span, so that relations read in formula order."""
    rank = right.shape[1]
    basis, count = np.empty((rank, rank)), 0
    basic = np.zeros(len(right), dtype=bool)
    for column, row in enumerate(right):
        if count == rank:
            break
        for _ in range(2):
            row = row - (basis[:count] @ row) @ basis[:count]
        length = np.linalg.norm(row)
        if length > INDEPENDENT:
            basis[count], basic[column], count = row / length, True, count + 1
    return basic


def repeated_rows(problem: Problem) -> tuple[list[Ints], list[Ints]]:
    """Sets of rows with equal predictors, when the design is wide enough to memorise them.

    First come the sets whose responses are equal too, and then the others.
    """
    spectrum, block = problem.spectrum, problem.rows.held
    rank, width = spectrum.free_count + spectrum.rank, problem.factorisation.directions.width
    if block is None or problem.canonical is None or not spectrum.spare or width <= rank:
        return [], []
    copies: list[Ints] = []
    replicates: list[Ints] = []
    for same in equal_rows(block, with_response=False):
        (replicates if np.ptp(block.target[same]) else copies).append(same)
    distinct = spectrum.count - sum(len(same) - 1 for same in copies)
    return (copies, replicates) if width >= spectrum.count or distinct <= rank else ([], [])


def was_centred(known: Factorisation) -> bool:
    """Whether a model with few rows and no intercept has columns and a response of mean 0."""
    stats, spectrum = known.stats, known.spectrum
    if known.penalty.intercept or 2 * spectrum.rank < spectrum.count or spectrum.count < 3:
        return False
    return bool(np.all(np.abs(stats.mean) <= CENTRED * stats.sd) and stats.sd[-1] > 0)


def isolates_a_row(problem: Problem) -> bool:
    """Whether the cross-products give a row away, as they do the only row of a level.

    Such a row has leverage one, and a factor or a two-valued column shows how to single it out.
    """
    head = problem.rows.head(1)
    if head.sparse is None:
        values = np.hstack([piece[:SLICE_ROWS] for piece in head.pieces])
        extreme = (values == values.min(axis=0)) | (values == values.max(axis=0))
        varies = problem.factorisation.stats.sd[:-1] > 0
        if not np.any(extreme.all(axis=0) & varies):
            return False
    return problem.rotated.reduce(lambda rows: bool(np.any(rows.gap == 0)), max)


def spans_constant(known: Factorisation) -> bool:
    """Whether the columns can fit a constant, which is when statsmodels centres R-squared."""
    if known.penalty.intercept:
        return True
    on_free, scaled = known.directions.split(known.stats.mean[None, :-1])
    on_penalised = scaled @ known.directions.right / known.spectrum.singular
    share = known.stats.weight * (np.sum(on_free**2) + np.sum(on_penalised**2))
    return bool(share > 1 - known.directions.null_share)
