"""The models and data that the build's benchmarks run on. None of them ships with the project."""

import argparse
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cascade_cli.processes import Command
from cascade_core.bundle import Bundle
from cascade_core.interpreter import Array
from cascade_models.alternatives import all_local
from cascade_models.dataset import Samples, load_samples
from cascade_models.loading import ModelFiles, load
from cascade_models.split import split
from cascade_models.trial import Trial


@dataclass(frozen=True)
class Task:
    files: ModelFiles
    train: Path
    test: Path

    def words(self) -> list[object]:
        files = self.files
        classes = ["--classes", ",".join(files.classes)] if files.classes else []
        return [files.path, "--data", self.train, "--labels", files.labels, "--normalize", files.normalize, *classes]

    def build(self, path: Path, *flags: object) -> Bundle:
        """Run `cascade build`, unless an earlier run left the bundle."""
        if not path.exists():
            with Command("build", *self.words(), "-o", path, "--no-report", *flags) as command:
                if command.wait(None):
                    raise RuntimeError(command.log[-1])
        return Bundle.open(path)


class Loaded:
    """A task's network, and its samples as `build` splits them."""

    def __init__(self, name: str, task: Task, work: Path) -> None:
        self.task, self._name, self._work = task, name, work
        self.network, samples = load(task.files, task.train)
        self.parts = split(samples, 0.01)
        self.test = load_samples(task.test, self.network.spec, self.network.labels)

    def path(self, method: str) -> Path:
        return self._work / f"{self._name}-{method}.cascade"

    def samples(self, part: str) -> Samples:
        return self.test if part == "test" else self.parts.certify

    def full(self, part: str) -> Array:
        """The uncut model's probabilities on the "certify" or "test" samples."""
        if not (cache := self._work / f"{self._name}-{part}.npy").exists():
            np.save(cache, Trial(all_local(self.network), self.samples(part)).full)
        return np.load(cache)


def parser_for(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    shared = os.environ.get("CASCADE_SHARED")
    parser.add_argument("--shared", type=Path, default=shared, required=not shared, help="has models/ and data/")
    text = "keeps the bundles, and has cifar10-{train,test}.npz, resnet50.tflite and resnet50.labels.txt"
    parser.add_argument("--work", type=Path, required=True, help=text)
    return parser


def tasks(shared: Path, work: Path) -> dict[str, Task]:
    models, photos = shared / "models", shared / "data/imagenette"
    ten = tuple(sorted(folder.name for folder in (photos / "train").iterdir()))

    def on_photos(model: Path, labels: Path, normalize: str, classes: tuple[str, ...] = ()) -> Task:
        return Task(ModelFiles(model, labels, normalize, classes=classes), photos / "train", photos / "test")

    def on_cifar(name: str) -> Task:
        files = ModelFiles(models / f"{name}.tflite", models / "cifar10.labels.txt", "raw")
        return Task(files, work / "cifar10-train.npz", work / "cifar10-test.npz")

    camera, quantised = models / "mobilenet_v2_imagenette", models / "mobilenet_v2_1.0_224_uint8.tflite"
    return {
        "camera": on_photos(Path(f"{camera}.tflite"), Path(f"{camera}.labels.txt"), "imagenet"),
        "mobilenet_uint8": on_photos(quantised, models / "imagenet_1001.labels.txt", "signed", ten),
        "resnet8_float": on_cifar("mlperf_resnet8_float"),
        "resnet8_int8": on_cifar("mlperf_resnet8_int8"),
        "resnet50": on_photos(work / "resnet50.tflite", work / "resnet50.labels.txt", "imagenet", ten),
    }
