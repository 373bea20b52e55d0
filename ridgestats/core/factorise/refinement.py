"""The coefficients at one `lam`, refined to the last digit where the route calls for it."""

from dataclasses import dataclass

import numpy as np

from ridgestats.arrays import EPS, Floats, divided
from ridgestats.core.factorise import doubled
from ridgestats.core.factorise.doubled import Pair
from ridgestats.core.factorise.routes import Factorisation, Problem
from ridgestats.core.factorise.spectrum import coefficient_path
from ridgestats.core.rows.blocks import Block, sweep

MOST_REFINEMENTS = 5


@dataclass(frozen=True, eq=False)
class Solution:
    """`params` are the data's own coefficients; `shifted` go with the shifted columns."""

    lam: float
    params: Floats
    shifted: Floats


def solve(known: Factorisation, lam: float) -> Solution:
    shifted = coefficient_path(known.spectrum, known.directions, np.array([lam]))[:, 0]
    return Solution(lam, known.unshifted(shifted), shifted)


def solve_refined(problem: Problem, lam: float) -> Solution:
    """Iterate b += A (X'W(y - Xb) - Pb), with the bracket formed in doubled precision."""
    known = problem.factorisation
    start = solve(known, lam)
    if not problem.refinable or lam == np.inf or not known.spectrum.scores.any():
        return start
    coefficients = (start.shifted, np.zeros_like(start.shifted))
    previous = np.inf
    for _ in range(MOST_REFINEMENTS):
        step, size = _step(known, _gradient(problem, coefficients), coefficients[0], lam)
        if not size < previous / 2:
            break
        coefficients, previous = doubled.add(coefficients, (step, np.zeros_like(step))), size
        if np.all(np.abs(step) * known.directions.error <= EPS**1.5 * np.abs(coefficients[0])):
            break
    return Solution(lam, _unshifted(known, coefficients), coefficients[0])


def _gradient(problem: Problem, coefficients: Pair) -> Floats:
    """X'W(y - Xb) for the shifted columns."""
    shift = problem.factorisation.shift
    signed = (np.append(-coefficients[0], 1), np.append(-coefficients[1], 0))

    def summarise(block: Block) -> Pair:
        high, low = doubled.two_sum(block.shifted(np.zeros_like(shift)).toarray(), -shift)
        resid = doubled.dot((high, low), signed)
        weighted, error = doubled.two_product(resid[0], block.row_weights)
        return doubled.dot((high.T, low.T), (weighted, error + resid[1] * block.row_weights))

    return sweep(problem.rows, summarise, doubled.add, max(16, 30_000 // len(shift)))[0][:-1]


def _step(
    known: Factorisation, gradient: Floats, coefficients: Floats, lam: float
) -> tuple[Floats, float]:
    """The Newton step within the span of the data, and its length in the norm of G + P."""
    directions = known.directions
    on_free, on_scaled = directions.split(gradient[None, :])
    scaled = divided(coefficients[directions.penalised], directions.inverse_scale)
    pull = (on_scaled[0] - lam * scaled) @ directions.right
    gains = pull / (known.spectrum.singular**2 + lam)
    step = directions.coefficients(on_free.T, (directions.right @ gains)[:, None])[:, 0]
    return step, float(np.sqrt(np.sum(on_free**2) + pull @ gains))


def _unshifted(known: Factorisation, coefficients: Pair) -> Floats:
    params = coefficients[0].copy()
    if known.penalty.intercept:
        row = np.concatenate([[1], -known.shift[1:-1], known.shift[-1:]])[None, :]
        vector = (np.append(coefficients[0], 1), np.append(coefficients[1], 0))
        params[0] = doubled.dot((row, np.zeros_like(row)), vector)[0][0]
    return params
