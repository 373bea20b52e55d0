"""Jackknife+ prediction intervals (Barber, Candes, Ramdas and Tibshirani), without refitting."""

import math

import numpy as np

from ridgestats.arrays import Floats
from ridgestats.core.covariance import bread
from ridgestats.core.factorise import Problem
from ridgestats.core.rotated import Rotated, left_out_residuals
from ridgestats.core.rows import Block

# New rows are taken in batches whose tails hold about this many numbers.
MOST_TAIL_CELLS = 2_000_000


def jackknife_plus(problem: Problem, lam: float, new: Block, alpha: float) -> Floats:
    """How far each new row's interval reaches below and above its prediction, (k, 2).

    Deleting row i moves a prediction by -x'A x_i w_i e_i / (1 - h_i). The ends are order statistics
    of the moved prediction minus and plus that row's held-out error, which is rescaled from its
    weight to the new row's if the new rows have weights.
    """
    known, ends = problem.factorisation, []
    tail = max(math.floor(alpha * (known.spectrum.count + 1) + 1e-9), 1)
    for batch in new.slices(max(MOST_TAIL_CELLS // tail, 1)):
        for part, rows in batch.design_slices(known.shift):
            on_free, scaled = known.directions.split(rows)
            reach = np.hstack([on_free, scaled @ known.directions.right]) * bread(known, lam)
            noise = None if part.weights is None else part.weights**-0.5
            ends.append(_ends(problem, lam, reach, noise, alpha, tail))
    return np.hstack(ends).T


def _ends(
    problem: Problem, lam: float, reach: Floats, noise: Floats | None, alpha: float, tail: int
) -> Floats:
    spectrum, lams = problem.spectrum, np.array([lam])

    def largest(values: Floats) -> Floats:
        if values.shape[-1] <= tail:
            return values
        return np.partition(values, -tail, axis=-1)[..., -tail:].copy()

    def summarise(rows: Rotated) -> tuple[Floats, int]:
        usable = ~rows.unpredictable
        held_out = left_out_residuals(rows, spectrum, lams)[usable, 0]
        moved = -(reach @ rows.basis[usable].T) * held_out
        scale = rows.block.row_weights[usable] ** -0.5 if noise is None else noise[:, None]
        error = scale * np.abs(held_out)
        return largest(np.stack([error - moved, error + moved])), len(held_out)

    def merge(left: tuple[Floats, int], right: tuple[Floats, int]) -> tuple[Floats, int]:
        return largest(np.concatenate([left[0], right[0]], axis=-1)), left[1] + right[1]

    tails, count = problem.rotated.reduce(summarise, merge, len(reach))
    rank = math.floor(alpha * (count + 1) + 1e-9)
    if rank == 0:
        return np.full((2, len(reach)), np.inf)
    return np.sort(tails, axis=-1)[..., -rank]
