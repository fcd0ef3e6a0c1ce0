"""Serves the bundles in a folder, as they come and go."""

import contextlib
import logging
from collections.abc import Callable
from pathlib import Path

from cascade_core.bundle import Bundle
from cascade_core.errors import CascadeError

log = logging.getLogger(__name__)

_Stamp = tuple[int, int, int]


class Folder:
    """Calls `add(bundle, name)` and `remove(name)`. A file that is replaced by a damaged one stays served."""

    def __init__(self, path: Path, add: Callable[[Bundle, str], object], remove: Callable[[str], object]) -> None:
        self._path, self._add, self._remove = path, add, remove
        self._tried: dict[Path, _Stamp] = {}
        self._previous = self._list()
        self.scan()

    def scan(self) -> None:
        try:
            found = self._list()
        except OSError:
            return  # A network mount that is away for a moment has not lost its bundles.
        for path, stamp in found.items():
            # A file that has changed since the last scan may still be being copied.
            if stamp == self._previous.get(path) and stamp != self._tried.get(path):
                self._tried[path] = stamp
                try:
                    self._add(Bundle.open(path), str(path))
                except CascadeError as error:
                    log.warning("skipped %a: %s", path.name, error)
        # A renamed file stays served: its old name goes only once the new one has had its turn.
        for path in self._tried.keys() - found.keys() - self._previous.keys():
            del self._tried[path]
            self._remove(str(path))
        self._previous = found

    def _list(self) -> dict[Path, _Stamp]:
        found = {}
        for path in sorted(self._path.iterdir()):
            if path.suffix.lower() == ".cascade" and not path.name.startswith("."):
                with contextlib.suppress(FileNotFoundError):
                    facts = path.stat()
                    found[path] = facts.st_mtime_ns, facts.st_size, facts.st_ino
        return found
