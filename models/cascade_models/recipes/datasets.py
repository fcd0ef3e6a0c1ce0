"""Small labelled image sets, split so that nothing is ever tuned on the test images."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cascade_core.errors import CascadeError, InputError
from cascade_core.interpreter import Array
from cascade_core.manifest import InputSpec
from cascade_core.samples import read_npz
from cascade_models.dataset import Samples
from cascade_models.split import Parts

CLASSES = 10
VALIDATION = 5000  # training images that only choose thresholds
MIN_IMAGES = 100

Pixels = NDArray[np.uint8]
Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Split:
    """Images (count, height, width, channels) and their class numbers."""

    x: Pixels
    y: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows: slice | NDArray[np.int64]) -> "Split":
        return Split(self.x[rows], self.y[rows])


@dataclass(frozen=True)
class Dataset:
    train: Split
    validation: Split
    test: Split

    @property
    def arrays(self) -> list[Array]:
        return [array for split in (self.train, self.validation, self.test) for array in (split.x, split.y)]

    def parts(self, spec: InputSpec) -> Parts:
        """The samples as `build` takes them. It never sees the test images."""
        tuning = len(self.validation) * 3 // 10
        splits = self.train, self.validation[:tuning], self.validation[tuning:]
        return Parts(*(Samples.of(spec, split.x, split.y) for split in splits))


def unit(pixels: Pixels) -> Floats:
    """Map pixels to 0..1, which is what the recipes' networks take."""
    return pixels.astype(np.float32) / np.float32(255)


def load(name: str, shape: tuple[int, int, int], folder: Path | None) -> Dataset:
    """Read `NAME-train.npz` and `NAME-test.npz` from `folder`, or use Keras's loader when there is none."""
    if folder is None:
        train, test = (_checked(x, y, shape, name) for x, y in _download(name))
    else:
        paths = (folder / f"{name}-{part}.npz" for part in ("train", "test"))
        train, test = (_checked(*read_npz(path), shape, str(path)) for path in paths)
    train = train[np.random.default_rng(0).permutation(len(train))]
    held_out = min(VALIDATION, len(train) // 5)
    return Dataset(train[held_out:], train[:held_out], test)


def _download(name: str) -> Any:
    from cascade_models.framework import keras

    try:
        return getattr(keras.datasets, name).load_data()
    except Exception as error:  # Keras raises a bare Exception when a download fails
        remedy = f"give --data a folder with {name}-train.npz and {name}-test.npz"
        raise CascadeError(f"Keras cannot download {name} ({' '.join(str(error).split())}); {remedy}") from None


def _checked(x: Array, y: Array | None, shape: tuple[int, int, int], source: str) -> Split:
    if x.dtype != np.uint8 or shape not in (x.shape[1:], (*x.shape[1:], 1)):
        raise InputError(f"{source} holds {x.dtype} images of shape {x.shape[1:]}; give uint8 pixels of shape {shape}")
    if y is None or y.size != len(x) or not np.isin(y, range(CLASSES)).all():
        raise InputError(f"{source} lacks labels; give it an array `y` with one number from 0 to 9 for each image")
    if len(x) < MIN_IMAGES:
        raise InputError(f"{source} has only {len(x)} images; give at least {MIN_IMAGES}")
    return Split(x.reshape(-1, *shape), y.astype(np.int64).ravel())
