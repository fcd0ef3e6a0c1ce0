"""A user's samples: a folder of images or an `.npz`, with or without labels."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path
from typing import Self

import numpy as np

from cascade_core.errors import InputError
from cascade_core.interpreter import Array
from cascade_core.manifest import InputSpec
from cascade_core.samples import list_images, prepare, read_npz
from cascade_models.labels import LabelIndex
from cascade_models.parallel import Workshop

CACHE_BYTES = 1_000_000_000  # images beyond this are decoded again when they are needed


@dataclass(frozen=True)
class Samples:
    spec: InputSpec
    sources: Sequence[Array | Path]
    labels: Array | None = None  # class numbers
    unreadable: tuple[str, ...] = ()  # why each file that was left out could not be read
    drawn_from: int = 0  # how many there were, if too many to take all

    @classmethod
    def of(cls, spec: InputSpec, x: Array, y: Array | None = None) -> Self:
        return cls(spec, [prepare(row, spec) for row in x], y)

    def __len__(self) -> int:
        return len(self.sources)

    def __getitem__(self, index: int) -> Array:
        return prepare(self.sources[index], self.spec)

    def __iter__(self) -> Iterator[Array]:
        return (prepare(source, self.spec) for source in self.sources)

    def take(self, indices: Sequence[int] | Array) -> Self:
        labels = None if self.labels is None else self.labels[np.asarray(indices, int)]
        return replace(self, sources=[self.sources[i] for i in indices], labels=labels)

    def __str__(self) -> str:
        kind = "unlabelled" if self.labels is None else "labelled"
        drawn = f", drawn at random from {self.drawn_from:,}" * bool(self.drawn_from)
        skipped = f"; {len(self.unreadable):,} unreadable:" * bool(self.unreadable)
        return "\n  ".join([f"{len(self):,} {kind} samples{drawn}{skipped}", *self.unreadable])

    def head(self, count: int) -> Self:
        return self.take(range(min(count, len(self))))


def load_samples(
    path: Path, spec: InputSpec, labels: Sequence[str], most: int | None = None, dropped: Collection[str] = ()
) -> Samples:
    """Read at most `most` samples, in their order. Folders named for the `dropped` classes are passed over."""
    if not path.exists():
        raise InputError(f"there are no samples at {path}; give a folder of images or an .npz file")
    if not path.is_dir():
        x, y = read_npz(path)
        found = Samples(spec, list(x), None if y is None else _class_numbers(y, labels, path))
    elif not spec.is_image:
        raise InputError(f"{path} is a folder, and this model takes arrays (`--normalize none`); give an .npz file")
    elif files := list_images(path):
        found = _label_files(
            Samples(spec, files), [file.relative_to(path).parts[:-1] for file in files], labels, dropped
        )
    else:
        raise InputError(f"{path} holds no images; give a folder of JPEG or PNG files, or an .npz file")
    if most and len(found) > most:
        drawn = np.sort(np.random.default_rng(0).choice(len(found), most, replace=False))
        found = replace(found.take(drawn), drawn_from=len(found))
    return _read(found, path)


def _read(found: Samples, path: Path) -> Samples:
    cached = CACHE_BYTES // (prod(found.spec.tensor.shape) * np.dtype(found.spec.tensor.dtype).itemsize)

    def read(_: None, index: int) -> Array | Path | InputError:
        try:
            sample = found[index]
        except InputError as error:
            if not path.is_dir():
                raise InputError(f"cannot use the samples in {path}: {error}") from None
            return error
        return sample.copy() if index < cached else found.sources[index]  # a view would keep the whole .npz alive

    indices = range(len(found))
    results = list(Workshop(lambda: None).map(read, indices)) if path.is_dir() else [read(None, i) for i in indices]
    errors = tuple(str(result) for result in results if isinstance(result, InputError))
    if len(errors) == len(results):
        raise InputError(f"none of the {len(errors)} images in {path} can be read: {errors[0]}")
    readable = found.take([i for i in indices if not isinstance(results[i], InputError)])
    return replace(readable, sources=[r for r in results if not isinstance(r, InputError)], unreadable=errors)


def _label_files(
    found: Samples, folders: list[tuple[str, ...]], labels: Sequence[str], dropped: Collection[str]
) -> Samples:
    """Label each file by the innermost of its folders that is named for a class."""
    kept, others = LabelIndex(labels), LabelIndex(list(dropped))

    def number(parts: tuple[str, ...]) -> int | None:
        for name in reversed(parts):
            if (index := kept.find(name)) is not None:
                return index
            if others.find(name) is not None:
                return -1
        return None

    numbers = {parts: number(parts) for parts in dict.fromkeys(folders)}
    unknown = [parts for parts, index in numbers.items() if index is None]
    if len(unknown) == len(numbers):
        return found
    if unknown:
        where = f"the folder {'/'.join(unknown[0])!r}" if unknown[0] else "the top folder, which holds images too,"
        raise InputError(f"{where} is not named after a label, unlike the others; rename it or move its images away")
    classes = np.array([numbers[parts] for parts in folders])
    if classes.max() < 0:
        raise InputError("every folder is named after a class that `--classes` leaves out; give samples of the others")
    return replace(found, labels=classes).take(np.flatnonzero(classes >= 0))


def _class_numbers(y: Array, labels: Sequence[str], path: Path) -> Array:
    """`y` holds class numbers, names, or one-hot rows."""
    y = y.reshape(len(y), -1)
    if y.dtype.kind in "US" and y.shape[1] == 1:
        index = LabelIndex(labels)
        names, positions = np.unique(y[:, 0].astype(str), return_inverse=True)
        return np.array([index.require(str(name), "the class") for name in names])[positions]
    if y.shape[1] == len(labels) and y.dtype.kind in "biuf":
        hot: Array = y.argmax(axis=1)
        return hot
    if y.shape[1] != 1 or y.dtype.kind not in "biuf" or not np.isin(y, np.arange(len(labels))).all():
        raise InputError(f"`y` in {path} does not fit the model; give class numbers from 0 to {len(labels) - 1}")
    return y[:, 0].astype(int)
