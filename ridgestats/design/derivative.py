"""The slope of an operand in one of its variables, which may be any function of the user's."""

from collections.abc import Callable

import numpy as np

from ridgestats.arrays import EPS, Floats
from ridgestats.errors import RidgeError

# Steps fall by tens from this share of the variable's span, until two in a row agree.
FIRST_STEP, MOST_STEPS = 1e-4, 9
AIMED, ACCEPTED = 1e-8, 1e-4


def derivative(
    function: Callable[[Floats], Floats], x: Floats, span: tuple[float, float], label: str
) -> Floats:
    """Of `function`, (m, k), for each row at the step that suits it. No step leaves the `span`."""
    low, high = span
    if low == high:
        low, high = low - (abs(low) or 1), high + (abs(high) or 1)
    centre = function(x)
    typical = np.ptp(centre, axis=0).max() / (high - low)
    best, doubt, last = np.zeros_like(centre), np.full(len(x), np.inf), None
    for step in (high - low) * FIRST_STEP * 0.1 ** np.arange(MOST_STEPS):
        if step < 16 * EPS * max(abs(low), abs(high)):
            break
        found = _three_points(function, x, centre, step, (low, high))
        if last is not None:
            round_off = EPS * np.abs(centre).max(axis=1) / step
            errors = np.abs(found - last).max(axis=1) + round_off
            better = errors < doubt
            best[better], doubt[better] = found[better], errors[better]
        last = found
        if np.all(doubt <= AIMED * (np.abs(best).max(axis=1) + typical)):
            return best
    flat = ~best.any(axis=1) & ~np.asarray(last).any(axis=-1)
    steep = ~flat & (doubt > ACCEPTED * (np.abs(best).max(axis=1) + typical))
    if steep.any():
        raise RidgeError(
            f"{label} jumps, or has no finite slope, at {x[steep][0]:g}. Name the other variables, "
            "or compare predictions at two values with means(variable, at=..., pairs=True)."
        )
    return best


def _three_points(
    function: Callable[[Floats], Floats],
    x: Floats,
    centre: Floats,
    step: float,
    span: tuple[float, float],
) -> Floats:
    """The slope of a parabola through both neighbours, or through two on one side at an end."""
    at_low, at_high = x - step < span[0], x + step > span[1]
    ahead, behind = x + np.where(at_high, -2 * step, step), x - np.where(at_low, -2 * step, step)
    # A gap that the expression fills has no value to nudge, and so no slope.
    u, v = (np.nan_to_num(to - x, nan=gap)[:, None] for to, gap in [(ahead, 1), (behind, -1)])
    rises = v**2 * (function(ahead) - centre) - u**2 * (function(behind) - centre)
    return np.asarray(rises / (u * v * (v - u)))
