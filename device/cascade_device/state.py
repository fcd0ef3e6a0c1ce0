"""The folder where a device keeps what must outlive a reboot. Trouble with the disk is reported, never raised."""

import hashlib
import logging
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, TypeVar

from pydantic import BaseModel, ValidationError

from cascade_broker.settings import BrokerSettings
from cascade_core.files import write_atomic

log = logging.getLogger(__name__)

LOCK = "lock"
RETRY_SECONDS = 30.0
"""How long to leave a disk alone after it refused a write."""

Record = TypeVar("Record", bound=BaseModel)


def default_folder(device: str, settings: BrokerSettings) -> Path:
    """One folder for each device and fleet, so that one broker's config and results never reach another."""
    first = settings.addresses[0]
    fleet = hashlib.sha256(f"{first.host}:{first.port}/{settings.topics.config()}".encode()).hexdigest()[:8]
    return Path(
        os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"), "cascade", f"{device}-{fleet}"
    )


class State:
    """With no folder, it reads nothing and every write succeeds."""

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder
        self._failures: dict[str, str] = {}
        self._holder: BinaryIO | None = None
        self.amnesia = False
        """Something that an earlier boot knew may be missing: the folder is unwritable or taken, or a file damaged."""
        self._attempt(LOCK, self._hold)
        self._failures.clear()  # the next write will tell, and unlike the lock it is tried again

    def close(self) -> None:
        if self._holder is not None:
            self._holder.close()

    @property
    def problem(self) -> str | None:
        """Why the latest write of some file failed."""
        return next(iter(list(self._failures.values())), None)

    def read(self, name: str) -> bytes:
        """A file's content, which is empty if it cannot be read."""
        try:
            return (self.folder / name).read_bytes() if self.folder else b""
        except (FileNotFoundError, NotADirectoryError):
            return b""
        except OSError as error:
            log.warning("cannot read %s (%s); starting without it", error.filename, error.strerror)
            self.amnesia = True
            return b""

    def load(self, name: str, kind: type[Record]) -> Record:
        """A saved record, or a new one if there is none that this release can read."""
        if data := self.read(name):
            with suppress(ValidationError):
                return kind.model_validate_json(data)
            log.warning("%s in %s is damaged or from a later release; starting without it", name, self.folder)
            self.amnesia = True
        return kind()

    def save(self, name: str, record: BaseModel) -> bool:
        return self.write(name, record.model_dump_json().encode())

    def write(self, name: str, data: bytes) -> bool:
        """Replace a file durably. Returns whether it worked."""
        return self._attempt(name, lambda path: write_atomic(path, data, 0o600))

    def append(self, name: str, data: bytes) -> bool:
        """Add to a file without syncing: the kernel gathers such writes, which spares an SD card."""

        def add(path: Path) -> None:
            with path.open("ab") as file:
                file.write(data)

        return self._attempt(name, add)

    def _hold(self, path: Path) -> None:
        """Two processes in one folder would overwrite each other's spool and count of bytes."""
        if sys.platform == "win32":
            return
        import fcntl

        self._holder = path.open("ab")
        try:
            fcntl.flock(self._holder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            log.warning("another device is using %s; this one keeps its state in memory only", self.folder)
            self.folder, self.amnesia = None, True

    def _attempt(self, name: str, write: Callable[[Path], None]) -> bool:
        if self.folder is None:
            return True
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            write(self.folder / name)
        except OSError as error:
            if not self._failures:
                log.warning("cannot write to %s (%s); state is kept in memory for now", self.folder, error.strerror)
            self._failures[name] = f"cannot write to the state folder: {error.strerror}"
            self.amnesia = True
            return False
        self._failures.pop(name, None)
        return True
