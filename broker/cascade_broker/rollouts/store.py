"""Downloaded bundles and chunks. What the disk will not take stays in memory, so a full disk stops no rollout."""

import logging
import struct
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from cascade_broker.rollouts.chunks import digest, unpack
from cascade_core.bundle import Bundle
from cascade_core.errors import BundleError, PayloadError
from cascade_core.files import write_atomic

log = logging.getLogger(__name__)

_JOURNAL = "download-1.chunks"  # the number is the format's version
_LENGTH = struct.Struct("!H")


class Store:
    """Keeps its files in `parent`/bundles. Trouble with the disk is never raised."""

    def __init__(self, parent: Path | None) -> None:
        self._folder = parent and parent / "bundles"
        self._unsaved: dict[str, Bundle] = {}
        self._chunks: dict[bytes, bytes] | None = None

    def ids(self) -> list[str]:
        return [*self._unsaved, *(path.stem for path in self._files() if path.suffix == ".cascade")]

    def is_saved(self, bundle_id: str) -> bool:
        return bundle_id not in self._unsaved

    def load(self, bundle_id: str) -> Bundle | None:
        """The bundle, if it is here and every hash is right."""
        if bundle_id in self._unsaved or not self._folder or bundle_id not in self.ids():
            return self._unsaved.get(bundle_id)
        path = self._folder / f"{bundle_id}.cascade"
        with suppress(BundleError):
            if (bundle := Bundle.open(path)).id == bundle_id:
                return bundle
        log.warning("%s is damaged; it will be downloaded again if it is wanted", path)
        self._delete(path)
        return None

    def save(self, bundle: Bundle) -> None:
        """Take the bundle that the chunks so far have made."""
        self._unsaved[bundle.id] = bundle
        if self._folder:
            try:
                self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                write_atomic(self._folder / f"{bundle.id}.cascade", bundle.to_bytes(), 0o600)
                del self._unsaved[bundle.id]
            except OSError as error:
                log.warning("cannot save bundle %s in %s (%s)", bundle.id, self._folder, error.strerror)
        self.drop_chunks()

    def keep(self, bundle_ids: Collection[str | None]) -> None:
        """Delete every other bundle, and whatever a crash left half written."""
        self._unsaved = {name: bundle for name, bundle in self._unsaved.items() if name in bundle_ids}
        for path in self._files():
            if path.name.startswith(".") or (path.suffix == ".cascade" and path.stem not in bundle_ids):
                self._delete(path)

    @property
    def chunks(self) -> dict[bytes, bytes]:
        """Those of unfinished downloads, by digest."""
        if self._chunks is None:
            self._chunks = {}
            if self._folder:
                with suppress(OSError):
                    self._replay(self._folder / _JOURNAL, self._chunks)
        return self._chunks

    def add_chunk(self, chunk: bytes, payload: bytes) -> None:
        """Not synced, which spares an SD card: a chunk that a power cut loses is fetched again."""
        self.chunks[digest(chunk)] = chunk
        if self._folder:
            with suppress(OSError):
                self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                with (self._folder / _JOURNAL).open("ab") as file:
                    file.write(_LENGTH.pack(len(payload)) + payload)

    def drop_chunks(self) -> None:
        self._chunks = None
        if self._folder:
            self._delete(self._folder / _JOURNAL)

    @staticmethod
    def _replay(path: Path, chunks: dict[bytes, bytes]) -> None:
        with path.open("r+b") as file:
            good = 0
            with suppress(struct.error, PayloadError):
                while True:
                    chunk = unpack(file.read(*_LENGTH.unpack(file.read(_LENGTH.size))))
                    chunks[digest(chunk)], good = chunk, file.tell()
            file.truncate(good)  # a torn record would hide all that is added after it

    def _files(self) -> list[Path]:
        try:
            return sorted(self._folder.iterdir()) if self._folder else []
        except OSError:
            return []

    @staticmethod
    def _delete(path: Path) -> None:
        with suppress(OSError):
            path.unlink()
