"""Feeds a source's frames to a device."""

import logging
from collections import deque
from collections.abc import Iterator

from cascade_broker.reports import Result
from cascade_core.errors import InputError
from cascade_device.device import Device
from cascade_device.pending import Pending
from cascade_device.sources.source import Source
from cascade_device.sources.watchdog import Watchdog

log = logging.getLogger(__name__)

MAX_UNDER_WAY = 4096  # results that wait behind an earlier frame's


def results_of(device: Device, source: Source, *, keep_pace: bool) -> Iterator[Result]:
    """Yield the results in the frames' order. With `keep_pace`, the next frame does not wait for a worker's reply."""
    watchdog = Watchdog()
    under_way: deque[Pending] = deque()
    for frame in source:
        watchdog.alive()
        device.report_source(source.problem)
        if frame is not None:
            try:
                under_way.append(device.submit(frame.sample, tag=frame.name))
            except InputError as error:
                log.warning("skipped %a: %s", frame.name, repr(str(error))[1:-1])
        while under_way and (under_way[0].done() or not keep_pace or len(under_way) > MAX_UNDER_WAY):
            yield under_way.popleft().result()
    for pending in under_way:
        yield pending.result()
