"""Frames that are already on disk."""

from collections.abc import Callable, Generator
from itertools import chain, islice
from pathlib import Path

from cascade_core import samples
from cascade_core.errors import InputError
from cascade_device.sources.source import Feed, Frame

Frames = Generator[Frame, None, None]


class Stored(Feed):
    """Plays `read()` once, or over and over. An unreadable file is refused here and not at the first frame."""

    def __init__(self, read: Callable[[], Frames], loop: bool) -> None:
        self._passes = self._play(read, loop)
        self._frames = chain(list(islice(self._passes, 1)), self._passes)

    @staticmethod
    def _play(read: Callable[[], Frames], loop: bool) -> Frames:
        yield from read()
        while loop:
            yield from read()

    def __next__(self) -> Frame:
        return next(self._frames)

    def close(self) -> None:
        self._passes.close()


def image_file(path: Path) -> Frames:
    yield Frame(path.name, path)


def image_folder(folder: Path) -> Frames:
    paths = samples.list_images(folder)
    if not paths:
        raise InputError(f"{folder} holds no images; to wait for some, give watch:{folder}")
    for path in paths:
        yield Frame(path.relative_to(folder).as_posix(), path)


def npz_rows(path: Path) -> Frames:
    rows, _ = samples.read_npz(path)
    for number, row in enumerate(rows):
        yield Frame(f"{path.name}[{number}]", row)
