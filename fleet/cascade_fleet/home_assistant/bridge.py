"""Mirrors the fleet to Home Assistant, and takes thresholds from it. Devices pay for none of this traffic."""

import contextlib
import logging
import threading
from typing import Self

from cascade_broker.config import Config
from cascade_broker.connection import Connection, Will
from cascade_broker.topics import Topics, is_name
from cascade_core.errors import CascadeError
from cascade_fleet import assignments, changes
from cascade_fleet.home_assistant.discovery import Discovery
from cascade_fleet.live import LiveFleet
from cascade_fleet.state import Fleet, Target

log = logging.getLogger(__name__)

ROUND = 1.0  # seconds; Home Assistant writes each state to its database, which a fast camera would flood


class Bridge:
    """Runs inside its `with` block. Unless `writable`, thresholds from Home Assistant are ignored."""

    def __init__(self, live: LiveFleet, prefix: str = "homeassistant", *, writable: bool = True) -> None:
        self._live, self._writable = live, writable
        self._discovery = discovery = Discovery(live.connection.topics, Topics(prefix).prefix)
        self._connection = Connection(live.connection.settings, will=Will(discovery.bridge, "offline"))
        self._sent: dict[str, str] = {}
        self._bundles: dict[str, str] = {}  # what each device was announced with
        self._mirrored: dict[str, None] = {}  # by this run or an earlier one
        self._commands: dict[str, bytes] = {}  # the latest for each device
        self._afresh, self._stop = threading.Event(), threading.Event()
        self._connection.on_change(self._afresh.set)
        self._connection.subscribe(f"{prefix}/status", self._take_birth)
        self._connection.subscribe(discovery.topic("+", "availability"), self._take_availability)
        self._connection.subscribe(discovery.topic("+", "threshold"), self._take_command)
        self._thread = threading.Thread(target=self._run, name="cascade-home-assistant", daemon=True)

    def __enter__(self) -> Self:
        self._connection.start()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join()
        self._connection.deliver(self._discovery.bridge, "offline", retain=True)
        self._connection.close()

    def _take_birth(self, _: str, payload: bytes) -> None:
        if payload == b"online":
            self._afresh.set()

    def _take_availability(self, topic: str, payload: bytes) -> None:
        if payload and is_name(device := self._discovery.device_in(topic)):
            self._mirrored[device] = None

    def _take_command(self, topic: str, payload: bytes) -> None:
        if payload and (device := self._discovery.device_in(topic)) in self._bundles:
            self._commands[device] = payload[:100]

    def _run(self) -> None:
        while not self._stop.wait(ROUND):
            if self._connection.connected and self._live.connection.connected:
                # The connection logs its own trouble, and the next round tries again.
                with contextlib.suppress(CascadeError):
                    self._mirror(self._live.sync())
            while self._commands:
                self._obey(*self._commands.popitem())

    def _mirror(self, fleet: Fleet) -> None:
        discovery = self._discovery
        if self._afresh.is_set():
            self._afresh.clear()
            self._sent, self._bundles = {}, {}
        self._send({discovery.bridge: "online"})
        for device in set(self._mirrored) - set(fleet.devices):
            if self._send(removal := discovery.removal(device)):
                self._sent = {topic: payload for topic, payload in self._sent.items() if topic not in removal}
                self._bundles.pop(device, None)
                del self._mirrored[device]
        for device, status in fleet.devices.items():
            if self._bundles.get(device) != status.bundle and self._send(discovery.entities(device, status.bundle)):
                self._bundles[device] = status.bundle
            self._send(discovery.states(status, self._live.lately(status)[1]))

    def _send(self, messages: dict[str, str]) -> bool:
        """Publish those that have changed. False if some must wait for the next round."""
        for topic, payload in messages.items():
            if self._sent.get(topic) != payload:
                if not self._connection.publish(topic, payload, retain=True):
                    return False
                self._sent[topic] = payload
        return True

    def _obey(self, device: str, payload: bytes) -> None:
        try:
            if not self._writable:
                raise CascadeError("the dashboard is read-only")
            word = payload.decode(errors="replace")
            point = Config() if word == "reset" else assignments.parse([f"threshold={word}"])
            changes.set_operating_point(self._live, Target.of(device=device), point)
        except CascadeError as error:
            log.warning("Home Assistant's threshold for %s was not set: %s", device, error)
