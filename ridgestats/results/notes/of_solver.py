"""Notes on an iterative fit."""

from collections.abc import Iterator

import numpy as np

from ridgestats.notes import LAM, Alarm, Note
from ridgestats.state.fit import FitState

PROMISED = 1e-6


def accuracy(fit: FitState) -> Iterator[Note]:
    if fit.solution.statistics.solver_errors is None:
        return
    bound, doubt = fit.solution.statistics.solver_errors
    remedy = "Use a larger lam, or solver='exact'."
    if not fit.lam and bound:
        yield Alarm(
            f"At {LAM} = 0 the iterative solver cannot show that its coefficients are accurate, "
            "or that no others fit as well.",
            remedy,
        )
    elif bound > PROMISED:
        yield Alarm(
            f"The iterative solver did not converge: the coefficients may be off by {bound:.1g} "
            "of their length.",
            remedy,
        )
    if doubt == np.inf:
        yield Alarm(
            "The iterative solver did not converge for edf, so it and all that follows from it "
            "are rough.",
            remedy,
        )
    elif doubt:
        yield Note(f"edf comes from random probes, with a Monte Carlo error of {doubt:.2g}.")
