"""A `Server` on a broker: it announces itself, watches its threads and folders, and leaves in good order."""

import logging
import os
import re
import secrets
import socket
import threading
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self

from cascade_broker.connection import Connection, Will
from cascade_broker.secured.acl import ROLES
from cascade_broker.settings import BrokerSettings
from cascade_broker.topics import ALL, check_name, is_name
from cascade_broker.uplink import Uplink
from cascade_broker.workers import WorkerCounters, WorkerStatus
from cascade_core.bundle import Bundle
from cascade_core.errors import CascadeError, InputError
from cascade_worker.backlog import Job
from cascade_worker.catalog import Catalog
from cascade_worker.cores import usable_cores
from cascade_worker.folder import Folder
from cascade_worker.pool import PoolCheck, shared
from cascade_worker.presence import Presence
from cascade_worker.server import Server
from cascade_worker.updates import Updates

log = logging.getLogger(__name__)

Broker = str | Sequence[str] | BrokerSettings
BundleSource = Bundle | str | os.PathLike[str]

_TICK = 0.25
_SCAN_INTERVAL = 1.0
_COUNTERS_INTERVAL = 10.0
_NOTICE = 0.25
"""Seconds for devices to hear that the worker is leaving, during which it still takes requests."""
_LONGEST_DRAIN = 8.0
"""Docker kills a container ten seconds after SIGTERM."""


class Worker:
    """Serves bundles, and folders of them, from `start` until `close`. Network trouble never raises or blocks.

    Without a `tier` it runs every stage after the device's. With tier 1 and a bundle of two cuts it is a cloudlet,
    which asks tier 2 on the `upstream` broker, or else on its own. `threads` defaults to the number of cores.
    If one request runs for `hang_timeout` seconds, the worker goes offline and sets `failure`.
    With `updates` it also serves the bundles that rollouts name, and `state_dir` keeps those over a restart.
    """

    def __init__(
        self,
        bundles: BundleSource | Iterable[BundleSource],
        broker: Broker,
        worker_id: str | None = None,
        *,
        threads: int | None = None,
        pool: str | None = None,
        tier: int | None = None,
        upstream: Broker | None = None,
        hang_timeout: float = 30.0,
        updates: bool = True,
        state_dir: str | os.PathLike[str] | None = None,
    ) -> None:
        settings = BrokerSettings.parse(broker)
        self.id = check_name(_default_id() if worker_id is None else worker_id, "worker id")
        self.route = self.id if pool is None else check_name(pool, "pool name")
        self.threads = usable_cores() if threads is None else threads
        self.failure: CascadeError | None = None
        """Why the worker has gone offline for good."""
        tier = 1 if upstream and tier is None else tier
        if ALL in (self.id, self.route):
            raise InputError(f"the name {ALL!r} is kept for the route to every worker; choose another")
        if not 1 <= self.threads <= 1024 or not hang_timeout > 0:
            raise InputError("threads must be from 1 to 1024, and the hang timeout more than 0 seconds")
        if tier not in (None, 1, 2) or (upstream and tier == 2):
            raise InputError("the tier is 1 (a cloudlet, which may have an upstream broker) or 2 (the cloud behind it)")
        self._pool, self._hang_timeout = pool, hang_timeout
        self._stopping = threading.Event()
        self._started = time.monotonic()

        topics = settings.topics
        # A random id has no twin, and its claim would stay on the broker after a crash.
        claim = topics.worker(self.id, "claim") if worker_id else None
        self.connection = Connection(settings, f"worker-{self.id}", Will(topics.worker_status(self.id), b""), claim)
        self._connections, self._uplink = [self.connection], None
        if tier == 1:
            onward = BrokerSettings.parse(upstream or settings)
            self._connections.append(Connection(onward, f"cloudlet-{self.id}"))
            # A device's credential lets it ask under that user name alone. The workers' own allows any other name.
            user = onward.addresses[0].username or ""
            self._uplink = Uplink(self._connections[1], user if is_name(user) and user not in ROLES else self.id)
        self._catalog = Catalog(tier, self.threads)
        self._server = Server(self._catalog, self.route, self.threads, self._send, self._uplink)
        self.connection.leisure = self._server.leisure
        requests = topics.request(self.route, "+")
        self._requests = shared(pool, requests) if pool else requests
        self.connection.subscribe(self._requests, self._on_request)
        self.connection.subscribe(topics.request(ALL, "+"), lambda topic, data: self._on_request(topic, data, False))
        self._presence = Presence(self.connection, topics.worker_status(self.id), self._status)
        self._pool_check = PoolCheck(self.connection, pool, self.id, self._presence.update) if pool else None

        self._folders: list[Folder] = []
        try:
            for source in [bundles] if isinstance(bundles, Bundle | str | os.PathLike) else bundles:
                if not isinstance(source, Bundle) and Path(source).is_dir():
                    self._folders.append(Folder(Path(source), self.add, self.remove))
                else:
                    self.add(source)
            self._updates = Updates(self, tier, Path(state_dir) if state_dir else None) if updates else None
        except BaseException:
            self._disconnect()
            raise

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def start(self) -> None:
        self._server.start()
        for connection in self._connections:
            connection.start()
        threading.Thread(target=self._watch, name="cascade-watchdog", daemon=True).start()
        if self._folders:
            threading.Thread(target=self._scan, name="cascade-folders", daemon=True).start()

    def close(self) -> None:
        """Tell devices to go elsewhere, answer what was already asked, and disconnect."""
        if self._stopping.is_set():
            return
        self._stopping.set()
        if self._updates:
            self._updates.close()
        if self._pool:
            self.connection.unsubscribe(self._requests)
        # To delete the status now would make devices give up on the answers that are still to come.
        self._presence.update()
        if self.connection.connected and not self.failure:
            time.sleep(_NOTICE)
        self._server.close(0 if self.failure else _LONGEST_DRAIN)
        self._publish_counters()
        self.connection.deliver(self.connection.topics.worker_status(self.id), b"", retain=True)
        self._disconnect()

    def wait_ready(self, timeout: float | None = 5.0) -> bool:
        """Wait up to `timeout` seconds until devices can find this worker."""
        return self._presence.visible.wait(timeout)

    @property
    def bundles(self) -> dict[str, Bundle]:
        """What is served, by name, the latest last."""
        return dict(self._catalog.bundles)

    def add(self, source: BundleSource, name: str | None = None) -> None:
        """Load a bundle, try it, and serve it under `name` (by default its id) in place of any other of that name.

        Blocks while loading, so do not call it from a message handler. Raises `BundleError`, and changes nothing,
        if the bundle cannot be served.
        """
        bundle = source if isinstance(source, Bundle) else Bundle.open(source)
        bundle.require(bundle.tiers - 1)
        self._catalog.add(name or bundle.id, bundle)
        log.info("loaded bundle %s", bundle.id)
        self._announce()

    def remove(self, name: str) -> None:
        """Stop serving the bundle of this name, if there is one."""
        self._catalog.remove(name)
        self._announce()

    def counters(self) -> WorkerCounters:
        return WorkerCounters(
            worker=self.id,
            uptime_s=round(time.monotonic() - self._started, 1),
            threads=self.threads,
            load_ms=round(self._server.load() * 1000, 2),
            inference_s=round(self._server.inference_s, 3),
            bytes_sent=sum(connection.bytes_sent for connection in self._connections),
            bytes_received=sum(connection.bytes_received for connection in self._connections),
            **self._server.counts(),
        )

    def _announce(self) -> None:
        if self._uplink:
            self._uplink.expect(*[s.next_model for s in self._catalog.services.values() if s.next_model])
        self._presence.update()

    def _status(self) -> bytes:
        if self.failure or not self._server.accepting or (self._pool_check and not self._pool_check.passed):
            return b""
        models = () if self._stopping.is_set() else self._catalog.models
        return WorkerStatus(worker=self.id, route=self.route, pool=self._pool, models=models).encode()

    def _on_request(self, topic: str, data: bytes, direct: bool = True) -> None:
        # The sender is whoever the broker's access rules let publish on this topic.
        device = topic.rpartition("/")[2]
        if is_name(device):
            self._server.receive(device, data, direct)

    def _send(self, device: str, data: bytes) -> None:
        self.connection.publish(self.connection.topics.reply(device), data)

    def _publish_counters(self) -> None:
        self.connection.publish(self.connection.topics.worker_counters(self.id), self.counters().encode())

    def _watch(self) -> None:
        # Ticks are counted, not seconds, so that a process that was paused does not take itself for hung.
        ticks: Counter[Job] = Counter()
        counters_due = 0.0
        try:
            while not self._stopping.wait(_TICK):
                ticks = Counter({job: ticks[job] + 1 for job in self._server.running if job})
                if (max(ticks.values(), default=0) - 1) * _TICK >= self._hang_timeout:
                    raise CascadeError(
                        f"inference has hung for {self._hang_timeout:g} s, so the worker went offline; "
                        "restart it, and raise --hang-timeout if the model is that slow"
                    )
                if self._pool_check:
                    self._pool_check.tick()
                self._presence.tick()
                if self.connection.connected and time.monotonic() >= counters_due:
                    counters_due = time.monotonic() + _COUNTERS_INTERVAL
                    self._publish_counters()
        except CascadeError as error:
            self.failure = error
            self._server.accepting = False
            self.connection.unsubscribe(self._requests)
            self._presence.update()

    def _scan(self) -> None:
        while not self._stopping.wait(_SCAN_INTERVAL):
            for folder in self._folders:
                folder.scan()

    def _disconnect(self) -> None:
        if self._uplink:
            self._uplink.close()
        for connection in self._connections:
            connection.close()


def _default_id() -> str:
    """Short, since it is in the topic of every request, and random, so that replicas differ."""
    host = re.sub(r"[^A-Za-z0-9]", "", socket.gethostname().partition(".")[0])[:10]
    return f"{host or 'worker'}-{secrets.token_hex(3)}"
