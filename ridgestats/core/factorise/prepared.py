"""What every path holds of its data, whether it factorises them or not."""

from dataclasses import dataclass

from ridgestats.core.factorise.penalty import Penalty
from ridgestats.core.rows.blocks import Rows
from ridgestats.core.rows.moments import ColumnStats
from ridgestats.errors import RidgeError


class NotStoredError(RidgeError):
    """A stored fit lacks what this needs."""


@dataclass(frozen=True, eq=False)
class PenalisedDesign:
    """The penalty, and the statistics of the columns that give it its scale."""

    penalty: Penalty
    stats: ColumnStats

    @property
    def data_stats(self) -> ColumnStats:
        """Of the data's own columns, which the penalty's basis may have rotated."""
        original = self.penalty.basis.stats
        return self.stats if original is None else original.of(slice(len(self.penalty.names)))


@dataclass(frozen=True, eq=False)
class PathData:
    """A design, and its rows if they are at hand."""

    design: PenalisedDesign
    held_rows: Rows | None = None

    @property
    def has_map(self) -> bool:
        return False

    @property
    def rows(self) -> Rows:
        return self.require_rows("This")

    def require_rows(self, need: str) -> Rows:
        if self.held_rows is None:
            raise NotStoredError(
                f"{need} needs the training rows, which this stored fit does not hold. Refit, or "
                "store a fit of data in memory with pickle, which keeps its rows."
            )
        return self.held_rows
