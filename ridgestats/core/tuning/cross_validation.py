"""The K-fold choice of `lam`, for any model that can give each fold's loss."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.polynomial import Chebyshev

from ridgestats.arrays import Floats
from ridgestats.core.rows.moments import ColumnStats
from ridgestats.core.rows.splits import Listed, Splits
from ridgestats.core.tuning import search
from ridgestats.core.tuning.choice import Choice, best_on_grid, read_grid, skipped_note
from ridgestats.core.tuning.folds import CV, SplitRows, is_a_number, label_of, splits_of
from ridgestats.core.tuning.path import FoldErrors, HasFolds
from ridgestats.errors import RidgeError
from ridgestats.notes import Note

FEW_NODES = 5


@dataclass(frozen=True, eq=False)
class KFold:
    """An `rs.CV` on the rows that are `used`."""

    option: CV
    used: SplitRows

    @cached_property
    def repeats(self) -> list[Splits]:
        return splits_of(self.option, self.used)

    def choose(self, path: HasFolds, folds: Sequence[FoldErrors] = ()) -> Choice:
        """The best of the user's grid, or of the path's scan. The `folds` may be known already."""
        option, (lams, refine), grid = self.option, path.scan(), None
        if option.grid is not None:
            lams = grid = read_grid("grid", option.grid)
            refine = None
        folds = folds or list(map(path.fold_errors, self.repeats))
        curve = np.vstack([lams, *_mean_and_se(folds, lams)])
        lam_min = float(lams[best_on_grid(curve[1])])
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
            lam_one_se if option.one_se else lam_min,
            label_of(option, self.repeats[0]) + (", one SE" if option.one_se else ""),
            lams,
            scores,
            se,
            score_name=f"Cross-validated {path.loss}",
            grid=grid,
            lam_min=lam_min,
            lam_one_se=lam_one_se,
            notes=self._notes(path.data.design.stats, int(folds[0].counts.sum())),
        )

    def _notes(self, stats: ColumnStats, scored: int) -> tuple[Note, ...]:
        held_out, splits = stats.count, self.repeats[0]
        if isinstance(splits, Listed):
            counts = self.used.rows.head(1).row_counts
            held_out = int(sum(counts[test].sum() for _, test in splits.listed))
        dealt = stats.count > stats.rows and is_a_number(self.option) and not self.used.groups
        together = (Note("The folds keep all the copies of a row together."),) * dealt
        return together + skipped_note(held_out - scored)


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
