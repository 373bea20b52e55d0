"""A progress bar for work that lasts, in a terminal or a notebook."""

import sys
import time
from collections.abc import Iterable, Iterator, Sized
from typing import Any, Self, TypeVar

T = TypeVar("T")

# Seconds of work before a bar appears.
PATIENCE = 2.0


def is_interactive() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


class Progress:
    """Counts `unit`s. The bar is made only when it is due, as importing it can itself warn."""

    def __init__(self, unit: str, total: int | None = None) -> None:
        self._unit, self._total, self._done = unit, total, 0
        self._start = time.monotonic()
        self._bar: Any = None

    def advance(self, count: int = 1) -> None:
        self._done += count
        if self._bar is not None:
            self._bar.update(count)
        elif time.monotonic() - self._start >= PATIENCE and is_interactive():
            from tqdm.auto import tqdm

            options = {"unit": f" {self._unit}", "unit_scale": count > 1, "leave": False}
            self._bar = tqdm(desc="ridgestats", total=self._total, initial=self._done, **options)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._bar is not None:
            self._bar.close()


def tracked(items: Iterable[T], unit: str) -> Iterator[T]:
    with Progress(unit, len(items) if isinstance(items, Sized) else None) as progress:
        for item in items:
            yield item
            progress.advance()
