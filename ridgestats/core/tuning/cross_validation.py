"""The K-fold choice of `lam`, for any model that can give each fold's loss."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.polynomial import Chebyshev

from ridgestats.arrays import Floats
from ridgestats.core.rows.splits import Splits
from ridgestats.core.tuning import search
from ridgestats.core.tuning.choice import Choice, best_on_grid, skipped_note
from ridgestats.errors import RidgeError
from ridgestats.notes import Note

FEW_NODES = 5


class FoldErrors(Protocol):
    @property
    def counts(self) -> Floats:
        """The number of rows scored in each fold, (K,)."""

    @property
    def errors(self) -> Callable[[Floats], Floats]:
        """From `lams` to each fold's total loss, (K, L)."""


@dataclass(frozen=True, eq=False)
class KFold:
    """`repeats` are ways to split the rows, and `held_out` counts the test rows of one.

    `grid` is the user's list of candidates.
    """

    repeats: Sequence[Splits]
    held_out: int
    grid: Floats | None = None
    one_se: bool = False
    label: str | None = None
    notes: tuple[Note, ...] = ()

    def choose(
        self, folds: Sequence[FoldErrors], scan: Floats, loss: str, refine: search.Refine | None
    ) -> Choice:
        """The best of the user's grid, or of `scan`, refined unless `refine` is None."""
        lams = scan if self.grid is None else self.grid
        curve = np.vstack([lams, *_mean_and_se(folds, lams)])
        lam_min = float(lams[best_on_grid(curve[1])])
        refine = refine if self.grid is None else None
        if refine:
            best = search.minimise(lambda at: _mean_and_se(folds, at)[0], lams, refine, curve[1])
            lam_min = best.lam
            if lam_min not in lams:
                point = np.ravel([[lam_min], *_mean_and_se(folds, np.array([lam_min]))])
                curve = np.insert(curve, np.searchsorted(lams, lam_min), point, axis=1)
        lams, scores, se = curve
        level = float((scores + se)[lams == lam_min][0])
        last = int(np.flatnonzero(scores <= level)[-1])
        lam_one_se = float(lams[last])
        if refine and lam_one_se < np.inf:
            nodes = FEW_NODES if refine == "steps" else search.NODES
            lam_one_se = _crossing(folds, level, lams[last], lams[last + 1], nodes)
        return Choice(
            lam_one_se if self.one_se else lam_min,
            (self.label or f"{self.repeats[0].count}-fold CV")
            + (", one SE" if self.one_se else ""),
            lams,
            scores,
            se,
            score_name=f"Cross-validated {loss}",
            grid=self.grid,
            lam_min=lam_min,
            lam_one_se=lam_one_se,
            notes=self.notes + skipped_note(self.held_out - int(folds[0].counts.sum())),
        )


def _mean_and_se(repeats: Sequence[FoldErrors], lams: Floats) -> Floats:
    """Averaged over the repeats. They share their rows, so more of them make no smaller error."""
    return np.asarray(np.mean([_of_one_repeat(folds, lams) for folds in repeats], axis=0))


def _of_one_repeat(folds: FoldErrors, lams: Floats) -> tuple[Floats, Floats]:
    """The mean loss per held-out row, and its standard error from the spread of the folds."""
    scored = folds.counts > 0
    if not scored.any():
        raise RidgeError(
            "No held-out row can be predicted: each needs an unpenalised column that its training "
            "rows lack. Penalise that term, or choose folds that share its levels."
        )
    errors, counts = folds.errors(lams)[scored], folds.counts[scored]
    mean = errors.sum(axis=0) / counts.sum()
    with np.errstate(invalid="ignore"):
        spread = counts @ (errors / counts[:, None] - mean) ** 2 / counts.sum()
    return mean, np.sqrt(spread / max(len(counts) - 1, 1))


def _crossing(
    folds: Sequence[FoldErrors], level: float, low: float, high: float, nodes: int
) -> float:
    if low == 0 or high == np.inf:
        return float(low)
    # Within one step of the scan, a polynomial stands in for the costly curve.
    stand_in = Chebyshev.interpolate(
        lambda logs: _mean_and_se(folds, np.exp(logs))[0], nodes - 1, np.log([low, high])
    )
    return search.crossing(lambda lams: stand_in(np.log(lams)), level, low, high)
