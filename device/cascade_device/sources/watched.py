"""Images that another program saves into a folder."""

import time
from collections import deque
from contextlib import suppress
from pathlib import Path

from cascade_core.samples import list_images
from cascade_device.sources.source import PATIENCE, Feed, Frame

_SETTLE_SECONDS = 0.5


class WatchedFolder(Feed):
    """Gives each image that is added or rewritten from now on, once it has stopped changing.

    It polls, because change notifications do not cross network shares, where cameras often save.
    """

    live = True

    def __init__(self, folder: Path, newest_only: bool) -> None:
        self._folder = folder
        self._ready: deque[Path] = deque(maxlen=1 if newest_only else None)
        self._newest_only = newest_only
        self._last_scan = self._scan()
        self._given = dict(self._last_scan)

    def __next__(self) -> Frame | None:
        if time.monotonic() >= self._next_scan and (self._newest_only or not self._ready):
            self._collect()
        if not self._ready:
            time.sleep(min(PATIENCE, max(0.0, self._next_scan - time.monotonic())))
            return None
        path = self._ready.popleft()
        return Frame(path.relative_to(self._folder).as_posix(), path)

    def _collect(self) -> None:
        if not self._folder.is_dir():
            self.problem = f"the watched folder {self._folder} is gone"
            self._next_scan = time.monotonic() + _SETTLE_SECONDS
            return
        self.problem = None
        scan = self._scan()
        now = time.time_ns()
        settled = {
            path: stamp
            for path, stamp in scan.items()
            if stamp != self._given.get(path)
            # At a slow rate scans are far apart, and waiting for a second one would pass over the newest file.
            and (stamp == self._last_scan.get(path) or (self._newest_only and now - stamp[0] > _SETTLE_SECONDS * 1e9))
        }
        self._ready.extend(sorted(settled, key=lambda path: (settled[path][0], path)))
        self._given = {path: stamp for path, stamp in self._given.items() if path in scan} | settled
        self._last_scan = scan

    def _scan(self) -> dict[Path, tuple[int, int]]:
        """The time of change and the size of each image that is not empty."""
        started = time.monotonic()
        found = {}
        for path in list_images(self._folder):
            with suppress(OSError):
                if (stat := path.stat()).st_size:
                    found[path] = (stat.st_mtime_ns, stat.st_size)
        # However large the folder grows, scanning takes a tenth of the time at most.
        now = time.monotonic()
        self._next_scan = now + max(_SETTLE_SECONDS, 9 * (now - started))
        return found
