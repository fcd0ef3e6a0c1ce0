"""Keeps only a camera's newest picture, and reopens a camera that fails or stalls."""

import logging
import threading
import time
from collections.abc import Callable, Generator
from contextlib import closing
from typing import Any

from numpy.typing import NDArray

from cascade_core.errors import CascadeError
from cascade_device.sources.source import PATIENCE, Feed, Frame

log = logging.getLogger(__name__)

# Calling a picture gives its RGB array. Most are overwritten unseen, and so never pay for the conversion.
Picture = Callable[[], NDArray[Any]]
Pictures = Generator[Picture, None, None]

STALL_SECONDS = 10.0
_FRESH_SECONDS = 1.0
_MAX_STUCK_READERS = 3


class Camera(Feed):
    """Drains `read()` on a thread of its own, because drivers and sockets queue whatever is not taken."""

    live = True

    def __init__(self, name: str, read: Callable[[], Pictures], stall: float = STALL_SECONDS) -> None:
        self._name = name
        self._read = read
        self._stall = stall
        self._changed = threading.Condition()
        self._newest: Picture | None = None
        self._count = 0
        self._readers: list[threading.Thread] = []
        self._start_reader()

    def __next__(self) -> Frame | None:
        with self._changed:
            if time.monotonic() - self._heard > _FRESH_SECONDS:
                self._newest = None
            self._changed.wait_for(lambda: self._newest, PATIENCE)
            picture, self._newest = self._newest, None
            name = f"{self._name}#{self._count}"
        if picture is not None:
            return Frame(name, picture())
        # A reader's own time-outs get the first chance, since they close the camera properly.
        if time.monotonic() - self._heard > 2.5 * self._stall:
            self._report("it stalled")
            self._retired.set()
            self._start_reader()
        return None

    def close(self) -> None:
        self._retired.set()
        self._readers[-1].join(1)

    def _start_reader(self) -> None:
        self._readers = [reader for reader in self._readers if reader.is_alive()]
        if len(self._readers) >= _MAX_STUCK_READERS:
            # Only the end of the process frees a camera whose driver never returns. systemd starts it again.
            raise CascadeError(f"the driver of {self._name} hangs; check the camera's cable and power")
        self._heard = time.monotonic()
        self._retired = threading.Event()
        self._readers.append(threading.Thread(target=self._drain, args=[self._retired], name="camera", daemon=True))
        self._readers[-1].start()

    def _drain(self, retired: threading.Event) -> None:
        pause = self._stall / 40
        while not retired.is_set():
            cause = "the stream ended"
            try:
                with closing(self._read()) as pictures:
                    for picture in pictures:
                        if retired.is_set():
                            return
                        self._keep(picture)
                        pause = self._stall / 40
            except Exception as error:  # Camera libraries raise anything, and a reopening cures most of it.
                cause = str(error) or type(error).__name__
            if not retired.is_set():
                self._report(cause)
                retired.wait(pause)
                pause = min(2 * pause, self._stall)
                self._heard = time.monotonic()

    def _keep(self, picture: Picture) -> None:
        if self.problem:
            log.info("%s delivers frames again", self._name)
            self.problem = None
        with self._changed:
            self._newest = picture
            self._count += 1
            self._heard = time.monotonic()
            self._changed.notify()

    def _report(self, cause: str) -> None:
        self._newest = None
        problem = f"no frames from {self._name}: {cause}"
        if problem != self.problem:
            log.warning("%s; reopening it", problem)
        self.problem = problem
