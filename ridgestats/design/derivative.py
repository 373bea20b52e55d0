"""The slope of an operand in one of its variables, which may be any function of the user's."""

from collections.abc import Callable

import numpy as np

from ridgestats.arrays import EPS, Floats
from ridgestats.errors import RidgeError

# Steps fall by tens from this share of a scale, until two in a row agree.
FIRST_STEP, MOST_STEPS = 1e-3, 9
AIMED, ACCEPTED = 1e-8, 1e-4
# A smooth function's error falls a hundredfold with each step. It falls by more than this only
# when the step has passed a jump; and if that is so for this share of the rows, they are rounding.
ABRUPT, ROUNDED = 1e-5, 0.25
# What a term does within this share of a value is rounding, and not its shape.
FINEST = 1e-7


def derivative(
    function: Callable[[Floats], Floats], x: Floats, span: tuple[float, float], label: str
) -> Floats:
    """Of `function`, (m, k), for each row at the step that suits it. No step leaves the `span`."""
    low, high = span
    if low == high:
        low, high = low - (abs(low) or 1), high + (abs(high) or 1)
    centre, magnitude = function(x), np.abs(np.nan_to_num(x))
    typical = np.ptp(centre, axis=0).max() / (high - low)
    best, doubt, abrupt = np.zeros_like(centre), np.full(len(x), np.inf), np.full(len(x), False)
    round_off = 1000 * EPS * np.maximum(np.abs(centre).max(axis=1), 1)
    # A variable that spans decades needs steps that are relative to each value.
    value_scale = np.minimum(np.where(magnitude > 0, magnitude, 1), high - low)
    for scale in np.full(len(x), high - low), value_scale:
        last, last_gap = np.full_like(centre, np.nan), np.full(len(x), np.nan)
        for share in FIRST_STEP * 0.1 ** np.arange(MOST_STEPS):
            sizes = np.abs(best).max(axis=1) + typical
            if not (unsettled := doubt > AIMED * sizes).any():
                break
            step = np.maximum(share * scale, 16 * EPS * magnitude)
            found = _three_points(function, x, centre, step, (low, high))
            gap = np.abs(found - last).max(axis=1)
            # What is flat at two steps has no round-off to doubt.
            errors = gap + EPS * np.abs(centre).max(axis=1) / step * found.any(axis=1)
            better = unsettled & (errors < doubt) & (step == share * scale)
            moved = np.abs(found - best).max(axis=1)
            is_fine = (moved * step < round_off) | (step < FINEST * magnitude)
            # Finer steps can agree on a wrong slope, often 0, where they meet rounding.
            better &= ~(is_fine & (moved > 10 * doubt))
            best[better], doubt[better] = found[better], errors[better]
            abrupt |= better & (gap < ABRUPT * last_gap) & (last_gap > ACCEPTED * sizes)
            last, last_gap = found, gap
    steep = doubt > ACCEPTED * (np.abs(best).max(axis=1) + typical)
    if steep.any() or abrupt.mean() > ROUNDED:
        raise RidgeError(
            f"{label} jumps, is rounded, or has no finite slope, at {x[steep | abrupt][0]:g}; or "
            "it varies too little to measure. Name the other variables, or compare predictions at "
            "two values with means(variable, at=..., pairs=True)."
        )
    return best


def _three_points(
    function: Callable[[Floats], Floats],
    x: Floats,
    centre: Floats,
    step: Floats,
    span: tuple[float, float],
) -> Floats:
    """The slope of a parabola through both neighbours, or through two on one side at an end."""
    at_low, at_high = x - step < span[0], x + step > span[1]
    ahead, behind = x + np.where(at_high, -2 * step, step), x - np.where(at_low, -2 * step, step)
    # A gap that the expression fills has no value to nudge, and so no slope.
    u, v = (np.nan_to_num(to - x, nan=gap)[:, None] for to, gap in [(ahead, 1), (behind, -1)])
    rises = v**2 * (function(ahead) - centre) - u**2 * (function(behind) - centre)
    return np.asarray(rises / (u * v * (v - u)))
