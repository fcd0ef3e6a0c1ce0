"""The output folder. It keeps each finished step, so that a run that was stopped goes on where it was."""

import hashlib
import io
import logging
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

from cascade_core.bundle import Bundle
from cascade_core.errors import InputError
from cascade_core.files import write_atomic
from cascade_core.interpreter import Array

log = logging.getLogger(__name__)

FORMAT = 1


class Workspace:
    def __init__(self, folder: Path, experiment: str, inputs: Iterable[Array | str]) -> None:
        """`inputs` are the data and the settings on which the kept steps depend."""
        self.steps = folder / f"{experiment}-steps"
        digest = hashlib.sha256()
        for item in inputs:
            digest.update(item.encode() if isinstance(item, str) else np.ascontiguousarray(item).data)
        stamp = f"{FORMAT} {digest.hexdigest()}\n".encode()
        create_folder(self.steps)
        if self.file("stamp", lambda: stamp).read_bytes() != stamp:
            raise InputError(f"{self.steps} is from a run with other data or options; delete it, or give another -o")

    def file(self, name: str, make: Callable[[], bytes]) -> Path:
        path = self.steps / name
        if not path.exists():
            write_atomic(path, make())
        return path

    def bundle(self, name: str, make: Callable[[], Bundle]) -> Bundle:
        def announced() -> bytes:
            log.info("Building the bundle %r", name)
            return make().to_bytes()

        return Bundle.open(self.file(f"{name}.cascade", announced))

    def arrays(self, name: str, make: Callable[[], Iterable[Array]]) -> list[Array]:
        def packed() -> bytes:
            archive = io.BytesIO()
            np.savez(archive, *make())
            return archive.getvalue()

        with np.load(self.file(f"{name}.npz", packed)) as saved:
            return [saved[key] for key in saved.files]


def create_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot create {folder}: {error.strerror}; give another folder with -o") from None
