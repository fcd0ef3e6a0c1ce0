"""What an experiment measured, as stored in its JSON file. Errors and shares are fractions, and times are ms."""

import json
import os
import platform
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from pydantic import TypeAdapter

from cascade_cli.reproduce.intervals import Interval, Mean
from cascade_core.files import write_atomic
from cascade_models.recipes.datasets import Dataset

MethodName = Literal["paper", "joint", "ours"]


@dataclass(frozen=True)
class Row:
    error: float
    top5_error: float
    ms: Mean


@dataclass(frozen=True)
class Sweep:
    """A bundle with all its stages on the device."""

    exits: list[Row]  # with each exit answering every sample
    thresholds: dict[float, Row]  # with one threshold for all exits


@dataclass(frozen=True)
class Chosen:
    """A bundle at the thresholds that the validation samples chose."""

    thresholds: tuple[float, ...]
    error: float
    added_error: Interval
    shares: list[float]  # of the samples that each exit answers
    ms: Mean


@dataclass(frozen=True)
class Shares:
    """Which exit answers what. Each list has one entry for each exit."""

    typical: list[list[int | None]]  # for each class, the row of the test sample of median confidence
    by_class: list[list[float]]
    total: list[float]


@dataclass(frozen=True)
class Method:
    sweep: Sweep
    chosen: Chosen
    shares: Shares


@dataclass(frozen=True)
class Setup:
    machine: str
    samples: dict[str, int]

    @classmethod
    def of(cls, data: Dataset) -> Self:
        samples = {"train": len(data.train), "validation": len(data.validation), "test": len(data.test)}
        return cls(f"{os.cpu_count()} {platform.machine()} cores", samples)


@dataclass(frozen=True)
class Small:
    experiment: Literal["mnist", "cifar10"]
    setup: Setup
    epochs: int
    budget: float
    uncut: Row
    methods: dict[MethodName, Method]  # with the paper's five exits
    best: Chosen  # with fewer exits, or other ones
    best_at: list[float]  # the share of the network's multiply-adds that each of those takes to reach and run
    from_scratch: list[float]  # the error of the path to each inner exit, trained alone
    big_little: Sweep | None


@dataclass(frozen=True)
class Offloaded:
    """A way to share the network between a device and a worker."""

    error: float
    top5_error: float
    added_top5_error: Interval
    local_share: float
    bytes_per_frame: float
    ms: list[Mean]  # on each link


@dataclass(frozen=True)
class Distributed:
    experiment: Literal["imagenet"]
    setup: Setup
    broker: str
    classes: int  # that the photos show
    slowdown: float
    cuts: dict[str, str]  # the shape of the tensor that each sends
    chosen_threshold: float  # for the paper's method, on the validation photos
    uncut: Row
    sweeps: dict[MethodName, Sweep]
    offloaded: dict[str, Offloaded]


Results = Small | Distributed
_SCHEMA = TypeAdapter[Results](Results)


def save(results: Results, path: Path) -> None:
    rounded = json.loads(_SCHEMA.dump_json(results), parse_float=lambda text: float(f"{float(text):.6g}"))
    write_atomic(path, json.dumps(rounded, indent=1).encode() + b"\n")


def load(path: Path) -> Results:
    return _SCHEMA.validate_json(path.read_bytes())
