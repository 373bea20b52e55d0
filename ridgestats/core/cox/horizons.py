"""How good predicted survival is at stated times, when some rows are censored before them."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from ridgestats.arrays import Floats, Mask, divided
from ridgestats.core.cox.risk_sets import TIED
from ridgestats.core.inference.held_out_scores import area_under_curve, mean_of


def known_at(time: Floats, event: Mask, weights: Floats, horizons: Floats) -> Iterator[Floats]:
    """For each horizon, the `weights`, (B, n), over each row's chance of staying uncensored.

    A row whose fate by then is unknown gets 0. At one time, events come before censoring.
    """
    times, at = np.unique(time, return_inverse=True)
    by_time = sparse.csr_array((np.ones(len(at)), (np.arange(len(at)), at)))
    censored, leaving = weights * ~event @ by_time, weights @ by_time
    later = np.pad(np.cumsum(leaving[:, :0:-1], axis=1)[:, ::-1], [(0, 0), (0, 1)])
    staying = np.cumprod(divided(later, later + censored, 1.0), axis=1)
    staying = np.pad(staying, [(0, 0), (1, 0)], constant_values=1)
    for passed in np.searchsorted(times, horizons * (1 + TIED), "right"):
        yield divided(weights * (event | (at >= passed)), staying[:, np.minimum(at, passed)])


def scores_at(failed: Mask, risk: Floats, known: Floats, weights: Floats) -> dict[str, Floats]:
    """`known` are the `weights` as `known_at` makes them."""
    # With nobody left past the horizon, the known rows no longer stand for the rest.
    share = np.where(known @ ~failed > 0, 1 / weights.sum(axis=1), np.nan)
    return {
        "brier": known @ (failed - risk) ** 2 * share,
        "auc": area_under_curve(failed * 1.0, risk, known),
        "observed_expected": divided(known @ failed * share, mean_of(risk, weights), np.nan),
    }
