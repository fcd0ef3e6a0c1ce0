"""What `Device.submit` returns."""

from collections.abc import Generator
from concurrent.futures import Future
from typing import Any

from cascade_broker.reports import Result


class Pending(Future[Result]):
    """A frame's final result: call `result()`, or await it. It always comes, and cannot be cancelled.

    `local` is the device's own answer, available at once. While a worker is being asked, its source is "fallback"
    and its reason "pending". It is never published.
    """

    def __init__(self, local: Result) -> None:
        super().__init__()
        self.local = local
        self.set_running_or_notify_cancel()

    def __await__(self) -> Generator[Any, None, Result]:
        import asyncio  # whoever awaits has loaded it; others start sooner without

        return asyncio.wrap_future(self).__await__()
