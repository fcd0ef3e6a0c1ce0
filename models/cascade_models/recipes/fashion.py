"""The demo's model and samples: `python -m cascade_models.recipes.fashion IDX_FOLDER OUTPUT_FOLDER`."""

import gzip
import logging
import sys
import tempfile
from pathlib import Path

import numpy as np

from cascade_models.convert import convert_keras
from cascade_models.recipes.augment import mirror_and_shift
from cascade_models.recipes.datasets import Dataset, Split
from cascade_models.recipes.networks import Convolution, Dense
from cascade_models.recipes.training import Recipe, error, train

LABELS = ("t-shirt", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "ankle boot")
BUILD_SAMPLES = 5000
STREAM_SAMPLES = 2000

FASHION = Recipe(
    name="fashion",
    shape=(28, 28, 1),
    hidden=(
        Convolution(16, 3),
        Convolution(24, 3, pool=None),
        Convolution(32, 3),
        Convolution(48, 3, pool=None),
        Convolution(64, 3, pool="valid"),
        Dense(64),
    ),
    augment=lambda images, rng: mirror_and_shift(images, rng, reach=0),
    epochs=3,
    batch=125,
    rate=0.05,
    weight_decay=1e-3,
)


def make_assets(source: Path, output: Path) -> float:
    """Train on Fashion-MNIST's four IDX files in `source`, fill `output`, and return the error on the test set."""
    known = _read(source, "train")
    data = Dataset(train=known[BUILD_SAMPLES:], validation=known[:BUILD_SAMPLES], test=_read(source, "t10k"))
    with tempfile.TemporaryDirectory() as scratch:
        model = train(FASHION, data, Path(scratch, "checkpoint.npz"))
    output.mkdir(parents=True, exist_ok=True)
    (output / "fashion.tflite").write_bytes(convert_keras(model))
    (output / "fashion.labels.txt").write_text("\n".join(LABELS) + "\n")
    for name, split in (("build", data.validation), ("stream", data.test[:STREAM_SAMPLES])):
        np.savez_compressed(output / f"fashion-{name}.npz", x=split.x[..., 0], y=split.y.astype(np.uint8))
    return error(model, data.test)


def _read(source: Path, part: str) -> Split:
    images = gzip.decompress((source / f"{part}-images-idx3-ubyte.gz").read_bytes())
    labels = gzip.decompress((source / f"{part}-labels-idx1-ubyte.gz").read_bytes())
    return Split(
        np.frombuffer(images, np.uint8, offset=16).reshape(-1, *FASHION.shape),
        np.frombuffer(labels, np.uint8, offset=8).astype(np.int64),
    )


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO)
    print(f"test error {make_assets(Path(sys.argv[1]), Path(sys.argv[2])):.2%}")
