"""Starts rollouts and takes them back. Each step can be interrupted, and then repeated."""

import logging
import time

from cascade_broker.rollouts import chunks
from cascade_broker.rollouts.orders import Order
from cascade_broker.rollouts.topics import Branch
from cascade_core.bundle import Bundle
from cascade_core.errors import BundleError, CascadeError, InputError, PayloadError
from cascade_fleet.rollout import depot
from cascade_fleet.rollout.history import History, Rollout, share_for
from cascade_fleet.rollout.staging import Staging
from cascade_fleet.state import Target, targets_of
from cascade_fleet.text import size
from cascade_fleet.view import FleetView

log = logging.getLogger(__name__)

_ABSENT = 0.5  # seconds after the fleet's retained messages; to miss the history would be to overwrite it
_ECHO_TIMEOUT = 10.0


class Operator:
    """Reads the history on construction. Every method raises CascadeError."""

    def __init__(self, view: FleetView) -> None:
        self._view, self._connection = view, view.connection
        self._topic = view.connection.topics.join("rollouts", "history")
        self._retained = b""
        self._connection.subscribe(self._topic, self._on_history)
        self._staging = Staging(view)
        view.sync()
        self._known = view.wait(lambda _: self._retained, _ABSENT)
        try:
            self.history = History.parse(self._known) if self._known else History()
        except PayloadError as error:
            raise CascadeError(
                f"cannot read {self._topic} ({error}); upgrade cascade-mqtt, or delete that retained message"
            ) from None

    def roll_out(self, bundle: Bundle, target: Target, percent: float = 100) -> Rollout:
        """Upload the bundle, wait until the workers serve it, and then tell the devices."""
        self._check(bundle)
        fleet, before = self._view.snapshot(), self.history
        devices = [name for name, status in fleet.devices.items() if target.covers(status)]
        number = max(before.last + 1, int(time.time()))
        rollout = Rollout(number, bundle.id, target, percent, share_for(percent, devices))
        rollouts = before.with_rollout(rollout).rollouts
        needed = before.needed({status.bundle for status in fleet.devices.values()})

        self._save(before.but(last=number, stored=before.stored | {bundle.id: bundle.tiers > 1}))
        sizes = depot.upload(self._connection, bundle)
        log.info("uploaded bundle %s; a device that has none of it downloads %s", bundle.id, size(sizes["device"]))
        wider = list(dict.fromkeys([bundle.id, *needed]))
        self._order_workers(number, wider)
        if bundle.tiers > 1:
            try:
                self._staging.await_workers(number, bundle)
            except CascadeError:
                self._order_workers(number, needed)
                self._clear_all_but(needed)
                raise
        # The history goes first, so that no device follows a rollout that cannot be rolled back.
        self._save(self.history.but(rollouts=rollouts))
        self._order_devices(before, self.history)
        self._clear_all_but(wider)
        return rollouts[-1]

    def roll_back(self, target: Target | None = None) -> Rollout:
        """Take back the latest rollout that reaches the target, there alone. With no target, the latest of all."""
        levels = [Target(), target] if target else None
        device = target.name if target and target.level == "device" else None
        if device is not None:
            if not (status := self._view.snapshot().devices.get(device)):
                raise InputError(f"no device {device} has reported; see `cascade status` for the names")
            levels = targets_of(status)
        if not (rollout := self.history.latest(levels, device)):
            whom = f" for {target}" if target else ""
            raise CascadeError(f"there is no rollout to take back{whom}; check --prefix, and log in as an operator")
        after = self.history.without(rollout, target or rollout.target)
        # The history goes last, so that to repeat an interrupted command does not go back two steps.
        self._order_devices(self.history, after)
        self._save(after)
        return rollout

    def _check(self, bundle: Bundle) -> None:
        if not bundle.holds(bundle.tiers - 1):
            raise BundleError("this copy holds the device's stages only; use the bundle that `cascade build` wrote")
        if len(bundle.to_bytes()) > chunks.MAX_FILE_BYTES:
            raise BundleError(f"a rollout takes at most {chunks.MAX_FILE_BYTES >> 20} MiB; install this one as a file")
        if self._connection.settings.max_message_bytes < 32 << 10:
            raise InputError("a rollout needs messages of 32,768 bytes; raise --max-message-bytes")

    def _order_workers(self, number: int, bundles: list[str]) -> None:
        self._check_alone()
        self._staging.order(number, [bundle for bundle in bundles if self.history.stored.get(bundle)])

    def _order_devices(self, before: History, after: History) -> None:
        self._check_alone()
        old, new, branch = before.orders(), after.orders(), Branch(self._connection.topics, "device")
        # An order is emptied, not deleted, so that the news reaches a device that is offline.
        changed = {target: new.get(target, Order(rollouts=())) for target in new | old}
        messages = [(branch.order(t.level, t.name), o.encode()) for t, o in changed.items() if o != old.get(t)]
        depot.retain(self._connection, messages)

    def _clear_all_but(self, keep: list[str]) -> None:
        if (stored := self.history.stored).keys() - set(keep):
            self._check_alone()
            depot.remove(self._connection, stored, keep)
            self._save(self.history.but(stored={name: stored[name] for name in stored if name in keep}))

    def _check_alone(self) -> None:
        if self._retained != self._known:
            raise CascadeError("another operator changed the rollouts meanwhile; see `cascade rollout`, and try again")

    def _save(self, history: History) -> None:
        self._check_alone()
        payload = history.encode()
        depot.retain(self._connection, [(self._topic, payload)])
        # Under MQTT 3.1.1 a broker acknowledges a message that its access rules drop, so only the echo is proof.
        if not self._view.wait(lambda _: self._retained == payload, _ECHO_TIMEOUT):
            self._check_alone()
            raise CascadeError(f"the broker did not pass on {self._topic}; log in as an operator")
        self.history, self._known = history, payload

    def _on_history(self, _topic: str, payload: bytes) -> None:
        self._retained = payload
