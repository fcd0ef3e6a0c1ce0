"""Error and time by exit and by threshold, for a bundle with all its stages on the device."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from cascade_cli.reproduce.intervals import Mean
from cascade_cli.reproduce.results import Row, Sweep
from cascade_cli.reproduce.timing import Setting
from cascade_cli.reproduce.traces import TOP, Thresholds, Trace
from cascade_core.bundle import Bundle

Times = Mapping[Setting, Mean]


@dataclass(frozen=True)
class Traced:
    """A bundle, and what its exits say about the test samples."""

    bundle: Bundle
    trace: Trace

    def settings(self, thresholds: Iterable[float]) -> list[Setting]:
        """What must be timed for `sweep`."""
        every = [*map(self.trace.only, range(self.trace.exits)), *map(self.trace.same, thresholds)]
        return [Setting(self.bundle, each) for each in every]

    def sweep(self, thresholds: Iterable[float], times: Times) -> Sweep:
        exits = [self.row(self.trace.only(number), times) for number in range(self.trace.exits)]
        return Sweep(exits, {threshold: self.row(self.trace.same(threshold), times) for threshold in thresholds})

    def row(self, thresholds: Thresholds, times: Times) -> Row:
        ranks = self.trace.ranks(thresholds)
        return Row(float(np.mean(ranks > 0)), float(np.mean(ranks >= TOP)), times[Setting(self.bundle, thresholds)])
