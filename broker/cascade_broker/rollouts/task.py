"""The thread on which a device or a worker follows its orders."""

import logging
import random
import threading
from collections.abc import Callable

from cascade_core.errors import CascadeError

log = logging.getLogger(__name__)

FIRST_RETRY, LAST_RETRY = 1.0, 1800.0  # seconds


class StalledError(CascadeError):
    """The step cannot go on now, and may later."""


class InterruptedStepError(Exception):
    """The orders have changed, or the task is closing."""


class Task:
    """Runs `step` after each `poke`, and again at ever longer intervals while it stalls, since tries cost bytes.

    The thread exists only while there is work.
    """

    def __init__(self, step: Callable[[], None]) -> None:
        self._step = step
        self._poked, self._lock = threading.Event(), threading.Lock()
        self._thread: threading.Thread | None = None
        self._closed = False
        self._retry = FIRST_RETRY

    @property
    def is_retrying(self) -> bool:
        """The step has stalled, and has got no further since."""
        return self._retry > FIRST_RETRY

    def poke(self) -> None:
        """Abandon the step under way at its next pause, and start afresh."""
        with self._lock:
            self._poked.set()
            if self._thread is None and not self._closed:
                self._thread = threading.Thread(target=self._run, name="cascade-updates", daemon=True)
                self._thread.start()

    def pause(self, seconds: float) -> None:
        """For the step: sleep, or leave by InterruptedStepError."""
        if self._poked.wait(seconds):
            raise InterruptedStepError

    def advanced(self) -> None:
        """For the step: it has got further, so its next stall is a new one."""
        self._retry = FIRST_RETRY

    def close(self) -> None:
        with self._lock:
            self._closed, thread = True, self._thread
            self._poked.set()
        if thread:
            thread.join()

    def _run(self) -> None:
        while True:
            with self._lock:
                if self._closed or not self._poked.is_set():
                    self._thread = None
                    return
                self._poked.clear()
            self.advanced()
            while not self._finishes() and not self._poked.wait(self._retry * random.uniform(0.75, 1.25)):
                self._retry = min(LAST_RETRY, 2 * self._retry)

    def _finishes(self) -> bool:
        try:
            self._step()
        except (StalledError, InterruptedStepError):
            return False
        except Exception:
            log.exception("cannot follow the rollout")
            return False
        return True
