"""Serves the bundles that rollouts name, beside the worker's own. See docs/rollouts.md."""

import logging
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

from cascade_broker.connection import Connection
from cascade_broker.rollouts.fetcher import Fetcher
from cascade_broker.rollouts.orders import WorkerOrder, WorkerReport
from cascade_broker.rollouts.progress import Progress, is_news
from cascade_broker.rollouts.selftest import check_bundle
from cascade_broker.rollouts.store import Store
from cascade_broker.rollouts.task import StalledError, Task
from cascade_broker.rollouts.topics import Branch
from cascade_core.bundle import Bundle
from cascade_core.errors import CascadeError, PayloadError

log = logging.getLogger(__name__)

_NAME = "rollout/"  # so that no order can remove a bundle that the worker was started with


class Host(Protocol):
    id: str
    connection: Connection

    @property
    def bundles(self) -> Mapping[str, Bundle]: ...
    def add(self, source: Bundle, name: str, /) -> None: ...
    def remove(self, name: str, /) -> None: ...


class Updates:
    """With a `folder`, bundles outlive a restart even if the broker has lost them. `tier` is the worker's."""

    def __init__(self, worker: Host, tier: int | None, folder: Path | None) -> None:
        self._worker, self._tier = worker, tier or 1
        self._store, self._task = Store(folder), Task(self._step)
        self._fetcher = Fetcher(worker.connection, "worker", self._store, self._task)
        self._order: WorkerOrder | None = None
        self._failed: dict[str, Progress] = {}
        self._reported: tuple[Progress | None, float] = (None, 0.0)
        worker.connection.subscribe(Branch(worker.connection.topics, "worker").order(), self._on_order)
        if self._store.ids():
            self._task.poke()

    def close(self) -> None:
        self._task.close()

    def _on_order(self, topic: str, payload: bytes) -> None:
        if payload:
            try:
                self._order = WorkerOrder.parse(payload)
            except PayloadError as error:
                log.warning("ignoring the order on %s: %s", topic, error)
            else:
                self._task.poke()  # after a reconnect too, since a report may have been lost

    def _step(self) -> None:
        order = self._order
        number, bundles = (order.number, order.bundles) if order else (0, tuple(self._store.ids()))
        self._reported = None, 0.0
        self._failed = {name: failure for name, failure in self._failed.items() if failure.number == number}
        for name in self._worker.bundles:
            if name.startswith(_NAME) and name.removeprefix(_NAME) not in bundles:
                self._worker.remove(name)
        self._store.keep(bundles)
        stalled = None
        for bundle_id in bundles:
            self._task.pause(0)
            try:
                self._report(self._failed.get(bundle_id) or self._serve(bundle_id, number))
            except StalledError as error:  # one bundle that the broker has lost must not hold up the others
                stalled = error
                self._report(Progress(bundle_id, number, "waiting", detail=str(error)))
            except CascadeError as error:
                self._failed[bundle_id] = Progress(bundle_id, number, "failed", detail=str(error))
                self._report(self._failed[bundle_id])
        if stalled:
            raise stalled

    def _serve(self, bundle_id: str, number: int) -> Progress:
        def downloading(percent: int, waiting: str | None) -> None:
            self._report(Progress(bundle_id, number, "downloading", percent, waiting))

        served = self._worker.bundles
        if _NAME + bundle_id not in served:
            own = [bundle for bundle in served.values() if bundle.id == bundle_id]
            bundle = own[0] if own else self._fetcher.bundle(bundle_id, served.values(), downloading)
            if bundle.tiers > self._tier:
                check_bundle(bundle)
                self._worker.add(bundle, _NAME + bundle_id)
        return Progress(bundle_id, number, "active")

    def _report(self, progress: Progress) -> None:
        (before, then), now = self._reported, time.monotonic()
        if is_news(progress, before, now - then):
            if progress.state in ("waiting", "failed"):
                log.warning("rollout: %s", progress)
            self._reported, connection = (progress, now), self._worker.connection
            topic = connection.topics.worker(self._worker.id, "rollout")
            connection.deliver(topic, WorkerReport(progress=progress).encode())
