"""Silence warnings on one thread. `warnings.catch_warnings` swaps state that all threads share."""

import contextlib
import threading
import warnings
from collections.abc import Iterator
from typing import Any


class _OneThread:
    """Stands in a filter for the pattern of messages, and matches all of those from one thread."""

    def __init__(self) -> None:
        self.thread: int | None = threading.get_ident()

    def match(self, message: str) -> bool:
        return threading.get_ident() == self.thread


@contextlib.contextmanager
def muted(category: type[Warning]) -> Iterator[None]:
    pattern = _OneThread()
    entry = ("ignore", pattern, category, None, 0)
    module: Any = warnings
    filters = module.filters
    filters.insert(0, entry)
    try:
        yield
    finally:
        # Meanwhile another thread may have copied the list.
        pattern.thread = None
        for holder in (filters, module.filters):
            with contextlib.suppress(ValueError):
                holder.remove(entry)
