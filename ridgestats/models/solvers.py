"""Which solver solver="auto" takes. It goes by the design's shape, so every machine agrees."""

from dataclasses import replace

from ridgestats.design import limits
from ridgestats.errors import warn
from ridgestats.models.design import Design

# By kind of model: an exact fit's work, as a multiple of the cube of the design's shorter side.
_CUBES = {"ridge": 1, "glm": 8}
# An exact fit of this much work takes a few seconds.
LONG_WORK = 8e9
# One of this much takes minutes.
SLOW_WORK = 3e11
# A tuned iterative fit's work for each entry of the design, in those units, with a margin of three.
WORK_PER_ENTRY = 3e4


def must_iterate(design: Design) -> bool:
    """Whether the design is past the exact solver's limits. One that is not sparse is refused."""
    block = design.rows.head(1)
    rows = len(block)
    if design.size.can_be_factorised(rows):
        return False
    dense_columns = len(block.dense_at)
    if 2 * dense_columns > block.width or rows * dense_columns > limits.CELLS:
        replace(design.size, may_iterate=False).check(rows, rows)
    return True


def is_quicker_to_iterate(design: Design, kind: str) -> bool:
    """Whether an exact fit would be long, and an iterative one much shorter."""
    entries = design.rows.head(1).entries
    return _exact_work(design, kind) > max(LONG_WORK, WORK_PER_ENTRY * entries)


def warn_if_slow(design: Design, kind: str) -> None:
    """Warn of an exact fit that can take minutes."""
    if _exact_work(design, kind) > SLOW_WORK:
        warn(
            f"An exact fit of {design.row_count:,} rows and {design.size.columns:,} columns can "
            "take minutes. solver='iterative' is quicker, but has fewer rules, errors and tests; "
            "solver='exact' goes on without this warning."
        )


def _exact_work(design: Design, kind: str) -> float:
    shorter_side = min(design.row_count, design.size.columns)
    return _CUBES[kind] * float(shorter_side) ** 3
