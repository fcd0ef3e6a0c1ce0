"""Running interpreters on every core. They release the GIL, and none may be shared between threads."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Generic, TypeVar

Tool = TypeVar("Tool")
Item = TypeVar("Item")
Result = TypeVar("Result")

_CHUNK = 128  # bounds the results that wait to be read, and the work that an interrupt waits for


class Workshop(Generic[Tool]):
    """Threads that each own a tool, made on first use."""

    def __init__(self, make: Callable[[], Tool]) -> None:
        self._make = make
        self._local = threading.local()
        self._pool = ThreadPoolExecutor(min(8, os.cpu_count() or 1))

    def map(self, job: Callable[[Tool, Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        def run(item: Item) -> Result:
            if not hasattr(self._local, "tool"):
                self._local.tool = self._make()
            return job(self._local.tool, item)

        remaining = iter(items)
        while chunk := list(islice(remaining, _CHUNK)):
            yield from self._pool.map(run, chunk)
