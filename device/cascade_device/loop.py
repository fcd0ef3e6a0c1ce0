"""Feeds a source's frames to a device."""

import logging
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from cascade_broker.reports import Result
from cascade_core.errors import InputError
from cascade_device.device import Device
from cascade_device.pending import Pending
from cascade_device.sources.source import Source
from cascade_device.sources.watchdog import Watchdog

log = logging.getLogger(__name__)

MAX_UNSHOWN = 4096  # results that wait behind an earlier frame's


def feed(device: Device, source: Source, show: Callable[[Result], None], *, keep_pace: bool) -> None:
    """Call `show` with each result, in the frames' order and as soon as it is known.

    With `keep_pace`, the next frame does not wait for a worker's reply.
    """

    def finish(pending: Pending) -> None:
        show(pending.result())

    watchdog = Watchdog()
    unshown: deque[Future[None]] = deque()
    with ThreadPoolExecutor(1, "cascade-results") as later:
        for frame in source:
            watchdog.alive()
            device.report_source(source.problem)
            while unshown and (unshown[0].done() or len(unshown) > MAX_UNSHOWN):
                unshown.popleft().result()
            if frame is None:
                continue
            try:
                pending = device.submit(frame.sample, tag=frame.name)
            except InputError as error:
                log.warning("skipped %a: %s", frame.name, repr(str(error))[1:-1])
                continue
            if keep_pace:
                unshown.append(later.submit(finish, pending))
            else:
                finish(pending)
        for shown in unshown:
            shown.result()
