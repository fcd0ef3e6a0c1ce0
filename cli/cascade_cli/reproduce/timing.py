"""Times bundles that have no cut, one sample at a time through `Device.classify`."""

import time
from collections.abc import Iterable
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np

from cascade_cli.reproduce.intervals import Mean
from cascade_cli.reproduce.traces import Thresholds
from cascade_core.bundle import Bundle
from cascade_core.interpreter import Array
from cascade_device import Device

_ROUNDS = 10


class Setting(NamedTuple):
    bundle: Bundle
    thresholds: Thresholds


def spread(count: int, among: int) -> Array:
    """Return the middles of up to `count` equal parts of `range(among)`."""
    count = min(count, among)
    return (2 * np.arange(count) + 1) * among // (2 * count)


def time_settings(settings: Iterable[Setting], samples: Array) -> dict[Setting, Mean]:
    """Return the milliseconds a sample of each setting.

    The settings take turns, so that all meet the same changes in the machine's speed. A turn is a run of samples
    rather than one, as a device has the processor's cache to itself.
    """
    turns: dict[Setting, list[float]] = {setting: [] for setting in settings}
    rounds = min(_ROUNDS, len(samples))
    with ExitStack() as stack:
        devices = {bundle: stack.enter_context(Device(bundle)) for bundle in {setting.bundle for setting in turns}}
        for first in range(rounds):
            block = list(samples[first::rounds])
            for (bundle, thresholds), means in turns.items():
                classify, threshold = devices[bundle].classify, thresholds or None
                classify(block[0], threshold=threshold)
                started = time.perf_counter()
                for sample in block:
                    classify(sample, threshold=threshold)
                means.append((time.perf_counter() - started) * 1000 / len(block))
    return {setting: Mean.of(means) for setting, means in turns.items()}
