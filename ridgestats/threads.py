"""Work on slices with one thread a core. BLAS shares thin products among its own threads badly."""

import contextlib
import functools
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

T = TypeVar("T")
U = TypeVar("U")


@functools.cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


# While BLAS is held to one thread, how many it had.
_lent: list[int] = []


@contextlib.contextmanager
def sharing_cores() -> Iterator[None]:
    """For many calls of `map_reduce`, between which BLAS's threads would spin on our cores."""
    if _lent or (count := thread_count()) == 1:
        yield
        return
    with _blas().limit(limits=1):
        _lent.append(count)
        try:
            yield
        finally:
            _lent.clear()


def thread_count() -> int:
    """As many as BLAS may use, which joblib and the user limit. Other threads are busy already."""
    if threading.current_thread() is not threading.main_thread():
        return 1
    if _lent:
        return _lent[0]
    return min((library["num_threads"] for library in _blas().info()), default=1) or 1


def map_reduce(
    summarise: Callable[[U], T], merge: Callable[[T, T], T], items: Iterable[U], threaded: bool
) -> T:
    """The summaries are merged in order, so the number of threads cannot change the result."""
    count = thread_count() if threaded else 1
    if count == 1:
        return functools.reduce(merge, map(summarise, items))

    def summaries(pool: ThreadPoolExecutor) -> Iterable[T]:
        pending: deque[Future[T]] = deque()
        for item in items:
            pending.append(pool.submit(summarise, item))
            if len(pending) > 2 * count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

    with sharing_cores(), ThreadPoolExecutor(count) as pool:
        return functools.reduce(merge, summaries(pool))
