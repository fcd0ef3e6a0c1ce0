"""How long a bundle's steps take, and what a frame then costs in bytes or seconds."""

import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median

import numpy as np

from cascade_core.bundle import Bundle
from cascade_core.interpreter import Array, Model
from cascade_core.runner import Runner
from cascade_models.dataset import Samples
from cascade_models.options import Link
from cascade_models.trial import Outcomes

# What a request costs besides its own bytes: MQTT and TCP headers, the reply and the acknowledgements.
_WIRE_BYTES = 200
_MESSAGING_SECONDS = 0.0007  # the broker's, and the clients' threads'
_SECONDS, _MOST_RUNS = 0.5, 200


@dataclass(frozen=True)
class Timing:
    """Seconds on one core of this machine."""

    exits: Array  # from the start of its machine's work (the device's, or the first worker's) to each exit
    device: float  # all of the device's stages
    encode: Array  # at each level of the first cut
    decode: Array


def measure(bundle: Bundle, samples: Samples) -> Timing:
    """Take medians of CPU time, which other work on the machine disturbs least."""
    runners, cuts = [Runner(bundle, tier) for tier in range(bundle.tiers)], bundle.manifest.cuts
    levels = range(len(cuts[0].levels) if cuts else 0)
    seen: dict[object, list[float]] = defaultdict(list)
    clock = time.thread_time
    began = clock()
    for run in range(_MOST_RUNS):
        live = {"sample": samples[run % len(samples)]}
        start = clock()
        for tier, runner in enumerate(runners):
            for guess in runner.guesses(live):
                seen[guess.exit].append(clock() - start)
            if tier:
                continue
            seen["device"].append(clock() - start)
            for level in levels:
                start = clock()
                payload = runner.encode(live[cuts[0].sends], level)
                middle = clock()
                runners[1].decode(payload, level)
                seen["decode", level].append(clock() - middle)
                seen["encode", level].append(middle - start)
            start = clock()
        if run >= 6 and clock() - began > _SECONDS:
            break
    return Timing(
        np.array([median(seen[number]) for number in range(bundle.early_exits + 1)]),
        median(seen["device"]),
        *(np.array([median(seen[step, level]) for level in levels]) for step in ("encode", "decode")),
    )


def seconds_of(content: bytes) -> float:
    """Time a TFLite model on one core."""
    model = Model(content)
    inputs = model.blank_inputs()
    return steady_seconds(lambda: model(inputs), _SECONDS / 5, time.thread_time)


def steady_seconds(job: Callable[[], object], duration: float, clock: Callable[[], float] = time.perf_counter) -> float:
    """Repeat a job for `duration`, and return the median time of the later half of the runs."""
    marks = [clock()]
    while len(marks) < 8 or marks[-1] - marks[0] < duration:
        job()
        marks.append(clock())
    return float(np.median(np.diff(marks[len(marks) // 2 :])))


@dataclass(frozen=True)
class Prices:
    """What each resource adds to the quantity that is minimised."""

    byte: float = 0
    request: float = 0
    device_second: float = 0
    worker_second: float = 0

    @classmethod
    def of_latency(cls, link: Link, slowdown: float) -> "Prices":
        byte = 8 / link.bits_per_second
        return cls(byte, link.round_trip + _MESSAGING_SECONDS + _WIRE_BYTES / 2 * byte, slowdown, 1)

    def of_request(self, timing: Timing, level: int, size: Array) -> Array:
        """The cost of an attempt, up to the point where the worker's first stage starts."""
        coding = timing.encode[level] * self.device_second + timing.decode[level] * self.worker_second
        cost: Array = self.request + size * self.byte + coding
        return cost

    def of_frames(self, timing: Timing, outcomes: Outcomes) -> Array:
        costs: Array = np.where(outcomes.local, timing.exits[outcomes.exit], timing.device) * self.device_second
        for level, rows, sizes, exits in outcomes.requests:
            costs[rows] += self.of_request(timing, level, sizes) + timing.exits[exits] * self.worker_second
        return costs


BYTES = Prices(byte=1, request=_WIRE_BYTES)
WORKER_TIME = Prices(worker_second=1)
