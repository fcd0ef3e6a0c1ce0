"""Reads an ImageNet-style folder: `train/` and `val/` or `test/`, with one subfolder for each class."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cascade_core.errors import InputError
from cascade_core.manifest import InputSpec
from cascade_core.samples import list_images, prepare
from cascade_models.labels import LabelIndex
from cascade_models.recipes.datasets import MIN_IMAGES, Dataset, Split

# The WordNet ids that name Imagenette's folders, and their places among ImageNet's 1,000 classes.
_IMAGENETTE = {
    "n01440764": 0,
    "n02102040": 217,
    "n02979186": 482,
    "n03000684": 491,
    "n03028079": 497,
    "n03394916": 566,
    "n03417042": 569,
    "n03425413": 571,
    "n03445777": 574,
    "n03888257": 701,
}


def find_splits(folder: Path) -> tuple[Path, Path]:
    """Return the folders of the training and the test photos."""
    for name in ("val", "test"):  # ImageNet's own `test` has no labels.
        if (folder / "train").is_dir() and (folder / name).is_dir():
            return folder / "train", folder / name
    raise InputError(f"{folder} lacks `train` and `val` or `test`; give a folder with those, each with class folders")


def load(folder: Path, labels: Sequence[str], spec: InputSpec, limit: int) -> Dataset:
    """Draw up to `limit` test photos, and a quarter more training photos, of which three fifths are for validation."""
    train, test = find_splits(folder)
    known = _read(train, labels, spec, limit * 5 // 4)
    held_out = len(known) * 3 // 5
    return Dataset(known[held_out:], known[:held_out], _read(test, labels, spec, limit))


def _read(folder: Path, labels: Sequence[str], spec: InputSpec, limit: int) -> Split:
    paths = [path for path in list_images(folder) if path.parent != folder]
    if len(paths) < MIN_IMAGES:
        raise InputError(f"{folder} has {len(paths)} photos in class folders; give at least {MIN_IMAGES}")
    names = [path.relative_to(folder).parts[0] for path in paths]
    classes = _classes(sorted(set(names)), labels)
    rows = np.random.default_rng(0).permutation(len(paths))[:limit]
    return Split(np.stack([prepare(paths[row], spec) for row in rows]), np.array([classes[names[row]] for row in rows]))


def _classes(names: list[str], labels: Sequence[str]) -> dict[str, int]:
    if len(names) == len(labels) and all(name[0] == "n" and name[1:].isdigit() for name in names):
        return {name: index for index, name in enumerate(names)}  # ImageNet numbers its classes by WordNet id.
    index = LabelIndex(labels)
    classes = {}
    for name in names:
        if (number := _IMAGENETTE.get(name, index.find(name))) is None:
            raise InputError(f"the folder {name!r} is not one of ImageNet's classes; name it as in imagenet.labels.txt")
        classes[name] = number
    return classes
