"""What every exit of a bundle says about every sample, from which any threshold's outcome follows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from cascade_cli.reproduce.workspace import Workspace
from cascade_core.bundle import Bundle
from cascade_core.interpreter import Array
from cascade_core.manifest import OperatingPoint
from cascade_core.runner import Runner
from cascade_models.parallel import Workshop
from cascade_models.recipes.datasets import Split
from cascade_models.trial import first_confident

TOP = 5
Thresholds = tuple[float, ...]


@dataclass(frozen=True)
class Trace:
    confidence: Array  # (samples, exits)
    rank: Array  # (samples, exits): the place of the true class in the exit's answer, from 0 and at most TOP

    @classmethod
    def of(cls, work: Workspace, name: str, bundle: Bundle, split: Split) -> Self:
        """Run every stage of a bundle that has no cut. `name` tells the splits apart."""

        def one(runner: Runner, row: int) -> tuple[list[float], list[int]]:
            guesses, _ = runner.trace(split.x[row])
            ranks = [place([index for index, _ in guess.top(TOP)], split.y[row]) for guess in guesses]
            return [guess.confidence for guess in guesses], ranks

        def run() -> list[Array]:
            rows = Workshop(lambda: Runner(bundle, 0)).map(one, range(len(split)))
            return [np.array(column) for column in zip(*rows, strict=True)]

        return cls(*work.arrays(f"{name}-{bundle.id}", run))

    @property
    def exits(self) -> int:
        return int(self.rank.shape[1])

    def same(self, threshold: float) -> Thresholds:
        return (threshold,) * (self.exits - 1)

    def only(self, number: int) -> Thresholds:
        """The thresholds under which this exit answers every sample."""
        return tuple(float(early != number) for early in range(self.exits - 1))

    def answering(self, thresholds: Sequence[float]) -> Array:
        """The exit that answers each sample."""
        return first_confident(self.confidence, [*thresholds, 0.0])[0]

    def ranks(self, thresholds: Sequence[float]) -> Array:
        return self.rank[np.arange(len(self.rank)), self.answering(thresholds)]

    def last_exit(self) -> "Trace":
        """The trace of the uncut network, since stages chained without a codec give its output exactly."""
        return Trace(self.confidence[:, -1:], self.rank[:, -1:])

    def affordable(self, path: Sequence[OperatingPoint], budget: float, top: int = 1) -> Sequence[OperatingPoint]:
        """Return the path up to the last point that it `affords`."""
        within = [self.affords(self.ranks(point.thresholds), budget, top) for point in path]
        return path[: max((at + 1 for at, is_within in enumerate(within) if is_within), default=0)]

    def affords(self, ranks: Array, budget: float, top: int) -> bool:
        """Whether the error that these answers add to the last exit's, plus one standard error, is within budget."""
        added = (ranks >= top).astype(int) - (self.rank[:, -1] >= top)
        return bool(added.mean() + added.std() / np.sqrt(len(added)) <= budget)


def place(ranking: Sequence[object], truth: object) -> int:
    return ranking.index(truth) if truth in ranking else TOP
