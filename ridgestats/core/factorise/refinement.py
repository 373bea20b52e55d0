"""Refine ridge coefficients to the last digit, where the route calls for it."""

from dataclasses import replace

import numpy as np

from ridgestats.arrays import EPS, Floats
from ridgestats.core.factorise import doubled
from ridgestats.core.factorise.doubled import Pair
from ridgestats.core.factorise.factorised import FactorisedData, FactorisedDesign
from ridgestats.core.factorise.solution import Solution
from ridgestats.core.factorise.svd import TRUSTED_CONDITION
from ridgestats.core.rows.blocks import Block, sweep

MOST_REFINEMENTS = 5


def refined(data: FactorisedData, start: Solution) -> Solution:
    """Iterate b += A (X'W(y - Xb) - Pb), with the bracket formed in doubled precision."""
    design, lam = data.design, start.lam
    if not data.refinable or lam == np.inf or not data.spectrum.scores.any():
        return start
    if data.canonical is None and lam > 0 and _is_accurate(data, lam):
        return start  # Refining tall data costs many passes' worth of time.
    coefficients = (start.shifted, np.zeros_like(start.shifted))
    previous = np.inf
    for _ in range(MOST_REFINEMENTS):
        step, size = _step(design, _gradient(data, coefficients), coefficients[0], lam)
        if not size < previous / 2:
            break
        coefficients, previous = doubled.add(coefficients, (step, np.zeros_like(step))), size
        if np.all(np.abs(step) * design.map.error <= EPS**1.5 * np.abs(coefficients[0])):
            break
    return replace(start, params=_unshifted(data, coefficients), shifted=coefficients[0])


def _is_accurate(data: FactorisedData, lam: float) -> bool:
    """Whether it has as many digits as the fits from cross-products that are never refined.

    A QR loses digits by the condition number, and by its square in so far as there is a residual.
    """
    design, mapping, spectrum = data.design, data.design.map, data.spectrum
    squares, lams = spectrum.singular**2, np.array([lam])
    largest = squares[0] + np.sum((mapping.coupling * mapping.inverse_scale) ** 2)
    condition = np.sqrt(largest / (squares[-1] + lam))
    unexplained = np.sqrt(spectrum.rss(lams)[0] / largest) / np.linalg.norm(spectrum.gains(lams))
    if condition * (1 + condition * min(unexplained, 1)) > TRUSTED_CONDITION:
        return False
    stats, free = design.stats, mapping.free
    lengths = np.hypot(stats.mean - mapping.shift, stats.sd)[free] * np.sqrt(stats.weight)
    return bool(np.sum((lengths[:, None] * mapping.free_basis) ** 2) <= TRUSTED_CONDITION)


def _gradient(data: FactorisedData, coefficients: Pair) -> Floats:
    """X'W(y - Xb) for the shifted columns."""
    shift = data.shift
    signed = (np.append(-coefficients[0], 1), np.append(-coefficients[1], 0))

    def summarise(block: Block) -> Pair:
        high, low = doubled.two_sum(block.shifted(np.zeros_like(shift)).toarray(), -shift)
        resid = doubled.dot((high, low), signed)
        weighted, error = doubled.two_product(resid[0], block.row_weights)
        return doubled.dot((high.T, low.T), (weighted, error + resid[1] * block.row_weights))

    return sweep(data.rows, summarise, doubled.add, max(16, 30_000 // len(shift)))[0][:-1]


def _step(
    design: FactorisedDesign, gradient: Floats, coefficients: Floats, lam: float
) -> tuple[Floats, float]:
    """The Newton step within the span of the data, and its length in the norm of G + P."""
    mapping = design.map
    on_free, on_scaled = mapping.split(gradient[None, :])
    scaled = mapping.scaled(coefficients)
    gradient = (on_scaled[0] - lam * scaled) @ mapping.right
    gains = gradient / (design.spectrum.singular**2 + lam)
    step = mapping.coefficients(on_free.T, (mapping.right @ gains)[:, None])[:, 0]
    return step, float(np.sqrt(np.sum(on_free**2) + gradient @ gains))


def _unshifted(data: FactorisedData, coefficients: Pair) -> Floats:
    params = coefficients[0].copy()
    if data.design.penalty.intercept:
        row = np.concatenate([[1], -data.shift[1:-1], data.shift[-1:]])[None, :]
        vector = (np.append(coefficients[0], 1), np.append(coefficients[1], 0))
        params[0] = doubled.dot((row, np.zeros_like(row)), vector)[0][0]
    return params
