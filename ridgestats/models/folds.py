"""Choose `lam` by an `rs.CV`."""

from collections.abc import Iterator
from functools import partial

from ridgestats.core.rows.moments import FoldOf
from ridgestats.core.rows.splits import Listed, Partition, Splits
from ridgestats.core.tuning.cross_validation import KFold
from ridgestats.core.tuning.path import HasFolds, HasSpectrum, Path
from ridgestats.core.tuning.refits import fold_errors
from ridgestats.core.tuning.rules import NAMED_RULES, Rule, by_folds
from ridgestats.models.design import Design
from ridgestats.models.options import CV, read_grid
from ridgestats.models.splits import SplitRows, fold_labels, is_a_number, label_of, splits_of
from ridgestats.models.tuner import Tuned, Tuner
from ridgestats.notes import Note
from ridgestats.progress import tracked

# Up to these sizes, the factorising pass keeps each fold's sums apart and so serves both.
MOST_FUSED_FOLDS, MOST_FUSED_COLUMNS = 20, 3000


class FoldTuner(Tuner):
    def __init__(self, option: CV) -> None:
        super().__init__(NAMED_RULES["cv"])
        self._option = option
        self._repeats: list[Splits] = []
        labels = fold_labels(option)
        self.labels = {} if labels is None else {"folds": labels}

    def fold_of(self, design: Design) -> FoldOf | None:
        # Rows in chunks cannot be dealt into folds until a pass has counted them.
        if design.source.chunked and not self.labels and is_a_number(self._option):
            return None
        splits = self._splits(design)[0]
        few = splits.count <= MOST_FUSED_FOLDS and len(design.penalty.names) <= MOST_FUSED_COLUMNS
        return splits.fold_of if few and isinstance(splits, Partition) else None

    def tune(self, path: Path, design: Design) -> Tuned:
        return Tuned(path, Rule("cv", HasFolds, partial(by_folds, self._plan(path, design)))(path))

    def tune_each(self, whole: HasSpectrum, design: Design) -> Iterator[Tuned]:
        plan = self._plan(whole, design)
        each = [fold_errors(whole.data, splits) for splits in plan.repeats if whole.penalises]
        for path in tracked(whole.each_response(), "responses"):
            choose = partial(by_folds, plan, errors=list(map(next, each)))
            yield Tuned(path, Rule("cv", HasFolds, choose)(path))

    def _splits(self, design: Design) -> list[Splits]:
        if not self._repeats:
            source, groups = design.source, len(design.learnt.groups.get("folds", ()))
            used = SplitRows(
                design.rows, source.tally.used, source.first.keep, groups, design.is_survival
            )
            self._repeats = splits_of(self._option, used)
        return self._repeats

    def _plan(self, path: Path, design: Design) -> KFold:
        option, repeats, stats = self._option, self._splits(design), path.data.design.stats
        held_out = stats.count
        if isinstance(repeats[0], Listed):
            counts = design.rows.head(1).row_counts
            held_out = int(sum(counts[test].sum() for _, test in repeats[0].listed))
        grid = None if option.grid is None else read_grid("grid", option.grid)
        dealt = stats.count > stats.rows and is_a_number(option) and option.groups is None
        notes = (Note("The folds keep all the copies of a row together."),) if dealt else ()
        label = label_of(option, repeats[0])
        return KFold(repeats, held_out, grid, bool(option.one_se), label, notes)
