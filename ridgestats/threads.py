"""Work on slices of rows with one thread for each core.

BLAS shares thin products among its own threads badly, so ours take its place during a pass.
"""

import contextlib
import functools
import re
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

T = TypeVar("T")
U = TypeVar("U")

# The folder in which SciPy's wheels keep a BLAS of their own.
_SCIPY_FOLDER = re.compile(r"scipy(\.libs|.\.dylibs)\b")

# While BLAS is held to one thread, this has one item: the number of threads that it had.
_lent_threads: list[int] = []


@functools.cache
def _blas() -> Any:
    """The controller of the BLAS libraries that are loaded."""
    return ThreadpoolController().select(user_api="blas")


@contextlib.contextmanager
def sharing_cores() -> Iterator[None]:
    """Hold BLAS to one thread, and lend its cores to `map_reduce`.

    Put it around a run of such calls, between which BLAS's threads would spin on our cores.
    """
    count = thread_count()
    if _lent_threads or count == 1:
        yield
        return
    with _blas().limit(limits=1):
        _lent_threads.append(count)
        try:
            yield
        finally:
            _lent_threads.clear()


@functools.cache
def _scipy_blas() -> Any:
    """The controller of SciPy's BLAS, if that is not NumPy's too."""
    files = [library["filepath"] for library in _blas().info()]
    return _blas().select(filepath=[file for file in files if _SCIPY_FOLDER.search(file)])


def one_pool() -> contextlib.AbstractContextManager[Any]:
    """Hold SciPy's own BLAS to one thread, and leave the cores to NumPy's.

    The threads of each spin after a call, and so stall the other's next by up to 0.1 s.
    """
    if threading.current_thread() is not threading.main_thread():
        return contextlib.nullcontext()
    limit: contextlib.AbstractContextManager[Any] = _scipy_blas().limit(limits=1)
    return limit


def thread_count() -> int:
    """The number of threads for a pass: as many as BLAS may use, which joblib and the user limit.

    Off the main thread, as in a Dask worker, it is 1, since the other cores are busy already.
    """
    if threading.current_thread() is not threading.main_thread():
        return 1
    if _lent_threads:
        return _lent_threads[0]
    limits = [library["num_threads"] for library in _blas().info()]
    return max(limits, default=1) or 1


def map_reduce(
    summarise: Callable[[U], T], merge: Callable[[T, T], T], items: Iterable[U], threaded: bool
) -> T:
    """Summarise each item, on several threads if `threaded`, and merge the summaries.

    They are merged in order, so the number of threads cannot change the result.
    """
    count = thread_count() if threaded else 1
    if count == 1:
        return functools.reduce(merge, map(summarise, items))

    def summaries(pool: ThreadPoolExecutor) -> Iterable[T]:
        pending: deque[Future[T]] = deque()
        for item in items:
            pending.append(pool.submit(summarise, item))
            # A short queue keeps the threads busy, and bounds the memory.
            if len(pending) > 2 * count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

    with sharing_cores(), ThreadPoolExecutor(count) as pool:
        return functools.reduce(merge, summaries(pool))
