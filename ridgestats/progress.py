"""Progress bars for work that lasts, and a clock for work that has no steps to count."""

import contextlib
import threading
import time
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from typing import Any, TypeVar

from tqdm import tqdm

from ridgestats.threads import one_pool

T = TypeVar("T")

# Seconds of work before a bar appears.
PATIENCE = 2.0
# Work on fewer cells than this is too quick to be worth a clock's thread.
LEAST_CELLS = 20_000

_is_working = ContextVar("is_working", default=False)


class _Line(tqdm):  # type: ignore[misc]
    """A line on stderr that is drawn over. The variable TQDM_DISABLE=1 silences it."""

    # tqdm would otherwise start a thread, and make a lock that is shared between processes.
    monitor_interval = 0
    _lock = threading.RLock()


class Progress(_Line):
    """A bar that counts `unit`s."""

    # When any bar was last drawn.
    last_drawn = 0.0

    def __init__(self, unit: str, items: Iterable[Any] | None = None, **options: Any) -> None:
        super().__init__(
            items, desc="ridgestats", unit=f" {unit}", delay=PATIENCE, leave=False, **options
        )

    def display(self, *arguments: Any, **options: Any) -> Any:
        Progress.last_drawn = time.monotonic()
        return super().display(*arguments, **options)


def tracked(items: Iterable[T], unit: str) -> Iterator[T]:
    """The items, under a bar that counts them."""
    yield from Progress(unit, items)


@contextlib.contextmanager
def working(doing: str, cells: float) -> Iterator[None]:
    """The context of work on a design of so many `cells`: one pool of BLAS threads, and a clock.

    The clock says what is being done whenever no bar has moved for a while. One call of LAPACK can
    take minutes, so it has a thread, which ends with the work.
    """
    if cells < LEAST_CELLS or _is_working.get():
        yield
        return
    is_done = threading.Event()
    clock = threading.Thread(target=_run_clock, args=(doing, is_done))
    token = _is_working.set(True)
    clock.start()
    try:
        with one_pool():
            yield
    finally:
        is_done.set()
        clock.join()
        _is_working.reset(token)


def _run_clock(doing: str, is_done: threading.Event) -> None:
    """Draw the seconds that have passed, until the work `is_done`."""
    start = time.monotonic()
    if is_done.wait(PATIENCE):
        return
    with _Line(bar_format="{desc}", position=0, leave=False) as line:
        while not is_done.is_set():
            now = time.monotonic()
            if now - Progress.last_drawn >= PATIENCE:
                line.set_description_str(f"ridgestats: {doing}, {now - start:.0f} s")
            is_done.wait(PATIENCE / 2)
