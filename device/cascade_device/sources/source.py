"""A stream of named frames at a set rate."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from numpy.typing import NDArray

# Seconds for which a source may keep its caller waiting, so that signals and the watchdog get their turn.
PATIENCE = 0.25


@dataclass(frozen=True)
class Frame:
    """`sample` is an image file, an RGB array or a row of an .npz, as `Device.classify` takes them."""

    name: str
    sample: Path | NDArray[Any]


class Feed:
    """One kind of source, without the pacing."""

    live = False
    problem: str | None = None

    def __next__(self) -> Frame | None:
        """The next frame, or None if none came within `PATIENCE`."""
        raise NotImplementedError

    def close(self) -> None:
        """Release the camera or file."""


class Source:
    """Iterate for frames. None comes between them during a wait, so that the caller's loop keeps turning."""

    def __init__(self, feed: Feed, fps: float | None) -> None:
        self._feed = feed
        self._period = 1 / fps if fps else 0.0
        self._stopped = False

    @property
    def live(self) -> bool:
        """Whether frames keep coming until `stop`, as from a camera."""
        return self._feed.live

    @property
    def problem(self) -> str | None:
        """Why no frames are coming, or None while all is well. It holds no secret."""
        return self._feed.problem

    def stop(self) -> None:
        """End the iteration. Safe in a signal handler and from other threads."""
        self._stopped = True

    def __iter__(self) -> Iterator[Frame | None]:
        due = time.monotonic()
        while not self._stopped:
            wait = due - time.monotonic()
            if wait > 0:
                time.sleep(min(wait, PATIENCE))
                if wait > PATIENCE:
                    yield None
                continue
            try:
                frame = next(self._feed)
            except StopIteration:
                return
            if frame is not None:
                # Small delays are made up for, to hold the rate. A long one must not be followed by a burst.
                now = time.monotonic()
                due = (due if now - due < self._period else now) + self._period
            yield frame

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._feed.close()
