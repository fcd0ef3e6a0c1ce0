"""Runs bundles that have a cut: a `Device` here, and a worker process behind a broker and an emulated link."""

import logging
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from cascade_broker.local import LocalBroker
from cascade_broker.reports import Result
from cascade_cli.link import LinkProxy
from cascade_cli.processes import Command
from cascade_cli.reproduce.intervals import Mean, mixture
from cascade_cli.reproduce.published import HEADLINE_LINK, LINKS, Link
from cascade_cli.reproduce.timing import spread
from cascade_cli.reproduce.traces import Thresholds, place
from cascade_core.bundle import Bundle
from cascade_core.errors import CascadeError
from cascade_core.interpreter import Array
from cascade_device import Device
from cascade_models.recipes.datasets import Split
from cascade_worker import Worker

log = logging.getLogger(__name__)

_TIMEOUT = 300.0  # seconds: a frame must wait for its reply, however slow the link
_TRIES = 4  # a machine that was suspended has to connect again
_HEADLINE_EFFORT = 6  # times as long as on the other links
_MIN_PHOTOS, _MAX_PHOTOS = 2, 64


@dataclass(frozen=True)
class Outcomes:
    """What became of each photo, which does not depend on the link."""

    exit: Array
    rank: Array  # as in `Trace`
    sent_bytes: Array


@dataclass(frozen=True)
class Offloading:
    """A device that has found its worker."""

    device: Device
    proxy: LinkProxy

    @classmethod
    @contextmanager
    def start(cls, broker: LocalBroker, path: Path) -> Iterator[Self]:
        with (
            Command("worker", path, "--broker", broker.url, "--threads", 1) as worker,
            LinkProxy(broker.port) as proxy,
        ):
            worker.wait_for("is ready", _TIMEOUT)
            with Device(path, proxy.url, "paper", state_dir=False) as device:
                device.wait_for_worker(_TIMEOUT)
                yield cls(device, proxy)


def classify_all(bundle: Bundle, photos: Split) -> list[Array]:
    """Return the fields of `Outcomes` at the bundle's default point. Nothing is timed, so it takes every core."""
    with (
        LocalBroker() as broker,
        Worker(bundle, broker.url, updates=False) as worker,
        Device(bundle, broker.url, "paper", state_dir=False) as device,
        ThreadPoolExecutor(worker.threads) as pool,
    ):
        device.wait_for_worker(_TIMEOUT)
        results = list(pool.map(lambda photo: _answer(device, photo, bundle.default_point.thresholds), photos.x))
    truths = [bundle.labels[number] for number in photos.y]
    ranks = [place([name for name, _ in r.top], truth) for r, truth in zip(results, truths, strict=True)]
    return [np.array([r.exit for r in results]), np.array(ranks), np.array([r.sent_bytes for r in results])]


def _answer(device: Device, photo: Array, thresholds: Thresholds) -> Result:
    for _ in range(_TRIES):
        result = device.classify(photo, threshold=thresholds, timeout=_TIMEOUT)
        if result.source != "fallback":
            return result
        device.wait_for_worker(_TIMEOUT)
    raise CascadeError(f"a frame got no answer from the worker ({result.reason}); run the command again")


class _Group(NamedTuple):
    exit: int
    size: int  # the bit length of the bytes sent: 0 if the device answers


class Stopwatch:
    """Estimates a bundle's mean latency on each link from a few photos of each kind.

    One frame takes over six seconds on the slowest link, so photos are grouped by the exit that answers them and by
    the bytes they send, within a factor of two. Each group's mean is weighted by its share of all test photos.
    The device's inference and coding count `slowdown` times.
    """

    def __init__(self, offloading: Offloading, photos: Array, slowdown: float, seconds: float) -> None:
        """`seconds` is how long to go on timing one group on one link."""
        self._offloading, self._photos, self._slowdown, self._seconds = offloading, photos, slowdown, seconds
        self._means: dict[tuple[_Group, Link | None], Mean] = {}
        _answer(offloading.device, photos[0], never(offloading.device.bundle))  # loads the codec and warms the worker

    def latencies(self, thresholds: Thresholds, outcomes: Outcomes) -> list[Mean]:
        """Return the mean milliseconds on each of `LINKS`."""
        groups: dict[_Group, list[int]] = defaultdict(list)
        for row in np.argsort(outcomes.sent_bytes).tolist():
            groups[_Group(int(outcomes.exit[row]), int(outcomes.sent_bytes[row]).bit_length())].append(row)
        count = len(outcomes.exit)
        return [
            mixture([(len(rows) / count, self._mean(group, rows, link, thresholds)) for group, rows in groups.items()])
            for link in LINKS
        ]

    def _mean(self, group: _Group, rows: list[int], link: Link, thresholds: Thresholds) -> Mean:
        key = group, link if group.size else None
        if key not in self._means:
            proxy = self._offloading.proxy
            proxy.kbits, proxy.delay_ms = link.mbits * 1000, link.round_trip_ms / 2
            seconds = self._seconds * (_HEADLINE_EFFORT if key[1] == HEADLINE_LINK else 1)
            self._means[key] = self._time(rows, thresholds, seconds)
        return self._means[key]

    def _time(self, rows: list[int], thresholds: Thresholds, seconds: float) -> Mean:
        """`rows` are in order of bytes sent, so that an even spread over them stands for them all."""

        def latency(row: int) -> float:
            result = _answer(self._offloading.device, self._photos[row], thresholds)
            return result.latency_ms + (self._slowdown - 1) * result.local_ms

        started = time.monotonic()
        first = latency(rows[len(rows) // 2])
        count = min(int(seconds / (time.monotonic() - started)), _MAX_PHOTOS)
        if count < _MIN_PHOTOS or len(rows) < _MIN_PHOTOS:
            return Mean.of([first, latency(rows[len(rows) // 2 - 1])])
        return Mean.of([latency(rows[at]) for at in spread(count, len(rows))])


def never(bundle: Bundle) -> Thresholds:
    """The thresholds under which no early exit answers."""
    return (1.0,) * bundle.early_exits
