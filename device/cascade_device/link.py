"""All of a device that needs a broker, wired together."""

import time
from dataclasses import replace
from functools import partial

from cascade_broker import reports
from cascade_broker.config import Level
from cascade_broker.connection import Connection, Will
from cascade_broker.reports import DeviceStatus, Usage
from cascade_broker.settings import BrokerSettings
from cascade_broker.uplink import Uplink
from cascade_device.auditor import Auditor
from cascade_device.budget import DataBudget
from cascade_device.ledger import Ledger
from cascade_device.offload import Offloader
from cascade_device.reporter import USAGE_FILE, Reporter
from cascade_device.spool import Spool
from cascade_device.state import State
from cascade_device.status import Describer
from cascade_device.steering import Steering


class Link:
    """Connects in the background from `start` until `close`."""

    def __init__(
        self, settings: BrokerSettings, describer: Describer, steering: Steering, state: State, spool_bytes: int
    ) -> None:
        self._describer, self._steering, self._state = describer, steering, state
        device, group, topics = describer.device, describer.group, settings.topics
        self.connection = Connection(settings, client_id=f"device-{device}", claim=topics.device(device, "claim"))
        # Before the uplink subscribes, so that a device that knows of a worker has its config too.
        self.connection.subscribe(topics.config(), partial(self._on_config, "fleet"))
        if group is not None:
            self.connection.subscribe(topics.config(group=group), partial(self._on_config, "group"))
        self.connection.subscribe(topics.config(device=device), partial(self._on_config, "device"))
        ledger = state.load(USAGE_FILE, Ledger)
        state.save(USAGE_FILE, ledger)  # a disk that refuses this may have refused the last boot's count too
        self.budget = DataBudget(ledger, trusted=not state.amnesia)
        self.uplink = Uplink(self.connection, device, allow=self.budget.spend)
        self.offloader = Offloader(self.uplink, self.budget)
        self.auditor = Auditor(self.uplink, self.budget, steering)
        self._spool = Spool(state, spool_bytes)
        self.reporter = Reporter(
            self.connection, device, state, self._spool, self.budget, steering, self.status, self._headline
        )
        self.connection.on_change(self.reporter.wake)

    def start(self) -> None:
        self.follow_bundle()
        self.reporter.start()
        self.connection.start()

    def follow_bundle(self) -> None:
        """Look for workers that serve the bundle now in use, and name it in the will."""
        topic = self.connection.topics.device_status(self._describer.device)
        self.connection.will = Will(topic, reports.encode(self._describer.will()))
        if model := self._steering.plan.engine.model:
            self.uplink.expect(model)
        self.reporter.wake()

    def settle(self, timeout: float) -> None:
        started = time.monotonic()
        while not self.connection.wait_connected(0.01):
            if self.connection.error or self.budget.offline or time.monotonic() >= started + timeout:
                return
        # Retained config and the workers' statuses are one round trip behind, and connecting took three.
        patience = max(0.2, time.monotonic() - started)
        if model := self._steering.plan.engine.model:
            self.uplink.wait_for_worker(model, patience)
        else:
            time.sleep(patience / 3)

    def close(self) -> None:
        self.auditor.close()
        self.uplink.close()
        self.reporter.close()

    def status(self, online: bool) -> DeviceStatus:
        status = self._describer.whole(online, time.time(), self.uplink.rtt, len(self._spool), self._spool.overflowed)
        return replace(status, bytes=Usage(*self.budget.usage), problems=self._problems())

    def _headline(self) -> DeviceStatus:
        return replace(self._describer.headline(online=True), problems=self._problems())

    def _problems(self) -> dict[str, str]:
        found = {
            "disk": self._state.problem,
            "duplicate_id": self.connection.duplicate and "another device has this id; give each its own",
            "data_cap": self.budget.strained and "control messages are using up the reserve; raise the cap",
        }
        return {name: text for name, text in found.items() if text}

    def _on_config(self, level: Level, _topic: str, payload: bytes) -> None:
        self._steering.receive(level, payload)
        self.reporter.count_bytes()  # a new cap binds from the next frame
        self.reporter.wake()
