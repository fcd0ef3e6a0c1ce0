"""A live picture of the fleet, kept from the broker's retained and passing messages."""

import logging
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from cascade_broker.connection import Connection
from cascade_broker.topics import is_name
from cascade_core.errors import CascadeError, PayloadError
from cascade_fleet.state import Fleet, Target

log = logging.getLogger(__name__)

T = TypeVar("T")

_QUIET = 0.15  # seconds
_RECHECK = 0.02  # seconds; a condition may read every device, so it must not run for every message


class FleetView:
    """Follows devices, workers and config on `connection`, and the devices' ladders if asked. Thread-safe."""

    def __init__(self, connection: Connection, *, ladders: bool = False) -> None:
        self.connection = connection
        self.unreadable = 0
        """How many messages were malformed."""
        self._fleet = fleet = Fleet()
        self._lock = threading.Lock()
        self._synced = 0  # the session whose retained messages have all come
        self._named: set[Target] = set()
        self._warned: set[str] = set()
        topics = connection.topics
        connection.on_change(self._check_link)
        self.follow_config(Target())
        self._follow(topics.config(group="+"), lambda name, data: fleet.take_config(Target("group", name), data))
        self._follow(topics.config(device="+"), lambda name, data: fleet.take_config(Target("device", name), data))
        self._follow(topics.worker_status("+"), fleet.take_worker)
        self._follow(topics.worker_counters("+"), fleet.take_counters)
        self._follow(topics.device_status("+"), self._take_status)
        if ladders:
            self._follow(topics.device("+", "ladder"), fleet.take_ladder)

    def follow_config(self, target: Target) -> None:
        """Subscribe to one level by name, before `sync`: some brokers send a wildcard no retained message."""

        def take(_: str, payload: bytes) -> None:
            with self._lock:
                self._fleet.take_config(target, payload)

        if target not in self._named:
            self._named.add(target)
            self._synced = 0
            self.connection.subscribe(target.topic(self.connection.topics), take)

    def snapshot(self) -> Fleet:
        with self._lock:
            return self._fleet.copy()

    def sync(self, timeout: float = 20.0) -> Fleet:
        """The fleet once the retained messages have come. Raises CascadeError if the broker cannot be reached."""
        connection = self.connection
        connection.require()
        if (session := connection.connects) == self._synced:
            return self.snapshot()
        # MQTT does not mark the last retained message. Most brokers answer a later subscription only after it,
        # and the others are given until no new name has appeared for a moment.
        barrier = connection.topics.join("barrier")
        settled = connection.wait_connected(timeout)
        connection.subscribe(barrier, lambda *_: None)
        settled = settled and connection.wait_connected(timeout)
        connection.unsubscribe(barrier)
        before, deadline = -1, time.monotonic() + timeout
        while settled and (size := self._size()) != before and time.monotonic() < deadline:
            before = size
            time.sleep(_QUIET)
        fleet = self.snapshot()
        if not settled or not connection.connected:
            raise CascadeError(
                connection.error
                or f"{connection.settings} did not send the whole fleet in {timeout:g} s; "
                "check the link, and set Mosquitto's max_queued_messages above three times the number of devices"
            )
        self._synced = session
        return fleet

    def wait(self, condition: Callable[[Fleet], T], timeout: float) -> T:
        """Return `condition(fleet)` as soon as it is true, or its last value after `timeout` seconds."""
        deadline = time.monotonic() + timeout
        while not (value := condition(self.snapshot())) and time.monotonic() < deadline:
            time.sleep(_RECHECK)
        return value

    def _size(self) -> int:
        with self._lock:
            return len(self._fleet.devices) + len(self._fleet.workers) + len(self._fleet.configs)

    def _follow(self, topic_filter: str, take: Callable[[str, bytes], None]) -> None:
        def handle(topic: str, payload: bytes) -> None:
            if not is_name(name := self.connection.topics.name_in(topic)):
                return
            try:
                with self._lock:
                    take(name, payload)
            except PayloadError as error:
                self.unreadable += 1
                if topic not in self._warned and len(self._warned) < 100:
                    self._warned.add(topic)
                    log.warning("ignoring %s: %s", topic, error)

        self.connection.subscribe(topic_filter, handle)

    def _take_status(self, name: str, payload: bytes) -> None:
        self._fleet.take_status(name, payload)

    def _check_link(self) -> None:
        if not self.connection.connected:
            with self._lock:
                self._fleet.lose_touch()
