"""Changes one level's retained config, and finds out what the devices made of it."""

import threading
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Literal

from cascade_broker.config import OPERATING_KEYS, Config, revision
from cascade_broker.reports import DeviceStatus
from cascade_core.errors import CascadeError, InputError
from cascade_fleet.state import Fleet, Retained, Target, targets_of
from cascade_fleet.view import FleetView

_ECHO_TIMEOUT = 5.0
_CLEARED = (revision(b""), revision(b"{}"))
_editing = threading.Lock()

Standing = Literal["applied", "pending", "refused", "unretained"]
"""`unretained`: the device keeps a message that the broker has lost."""


@dataclass(frozen=True)
class Receipts:
    """Each device that a message is for, in exactly one field."""

    applied: list[str] = field(default_factory=list)
    overridden: dict[str, str] = field(default_factory=dict)
    """Accepted, but not in force for the keys named: a later level wins, or the threshold is for another bundle."""
    refused: dict[str, str] = field(default_factory=dict)
    """With the device's reason."""
    silent: list[str] = field(default_factory=list)
    offline: list[str] = field(default_factory=list)


def edited(fleet: Fleet, target: Target, add: Config | None = None, remove: Collection[str] = ()) -> Config:
    """The level's message with some keys set or removed, and its others kept."""
    if unknown := set(remove) - set(Config.model_fields):
        raise InputError(f"unknown config key {min(unknown)[:40]!a}; the keys are {', '.join(Config.model_fields)}")
    dropped = set(remove) | (OPERATING_KEYS if OPERATING_KEYS & set(remove) else set())
    old = fleet.configs[target].config.given() if target in fleet.configs else {}
    return Config.of({key: value for key, value in old.items() if key not in dropped}).updated(add or Config())


def retain(view: FleetView, target: Target, message: Config) -> Retained:
    """Publish a level's message, and return once the broker has sent it back. Raises CascadeError."""
    connection, payload = view.connection, message.encode()
    topic, sent = target.topic(connection.topics), Retained.of(payload)
    receipt = connection.deliver(topic, payload, retain=True)

    def echoed(fleet: Fleet) -> bool:
        return receipt.done() and fleet.configs.get(target) == sent

    # Under MQTT 3.1.1 a broker acknowledges a message that its access rules drop, so only the echo is proof.
    if not view.wait(echoed, _ECHO_TIMEOUT):
        raise CascadeError(
            connection.error or f"the broker did not pass on {topic}; use a login that may write it, such as operator"
        )
    return sent


def set_operating_point(view: FleetView, target: Target, point: Config) -> Retained:
    """Replace a level's threshold, or remove it if `point` is empty. For long-lived views, from any thread."""
    with _editing:
        view.follow_config(target)
        # Just after a reconnect the view lacks the level's other keys, which would be lost.
        return retain(view, target, edited(view.sync(), target, point, OPERATING_KEYS))


def receipts(fleet: Fleet, target: Target, message: Retained) -> Receipts:
    found, wanted, keys = Receipts(), message.revision, message.config.given()
    for name, status in sorted(fleet.devices.items()):
        if not target.covers(status):
            continue
        if not status.online:
            found.offline.append(name)
        elif status.refused.get(target.level) == wanted:
            found.refused[name] = status.config_error or "no reason given"
        elif status.applied.get(target.level) != wanted or target.level in status.refused:
            found.silent.append(name)
        elif beaten := [key for key, value in keys.items() if status.config.get(key) != value]:
            found.overridden[name] = ", ".join(beaten)
        else:
            found.applied.append(name)
    return found


def await_receipts(view: FleetView, target: Target, message: Retained, timeout: float) -> Receipts:
    """Wait up to `timeout` seconds for every device that is online to apply or refuse the message."""
    view.wait(lambda fleet: not receipts(fleet, target, message).silent, timeout)
    return receipts(view.snapshot(), target, message)


def has_lost(fleet: Fleet, status: DeviceStatus, target: Target) -> bool:
    """Whether the device follows a message at that level which the broker no longer retains."""
    return target not in fleet.configs and status.applied.get(target.level) not in (None, *_CLEARED)


def standing(fleet: Fleet, status: DeviceStatus) -> Standing:
    """How the config that a device has applied compares with what the broker retains for it."""
    if status.refused:
        return "refused"
    targets = targets_of(status)
    if any(t in fleet.configs and fleet.configs[t].revision != status.applied.get(t.level) for t in targets):
        return "pending"
    return "unretained" if any(has_lost(fleet, status, target) for target in targets) else "applied"
