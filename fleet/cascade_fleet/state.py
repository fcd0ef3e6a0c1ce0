"""What the fleet's messages add up to. No I/O."""

from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Self

from cascade_broker import reports
from cascade_broker.config import Config, Level, revision
from cascade_broker.reports import DeviceStatus, Ladder
from cascade_broker.topics import Topics, check_name
from cascade_broker.workers import WorkerCounters, WorkerStatus
from cascade_core.errors import InputError, PayloadError


@dataclass(frozen=True)
class Target:
    """Where a config message goes: the fleet, one group or one device."""

    level: Level = "fleet"
    name: str = ""

    @classmethod
    def of(cls, group: str | None = None, device: str | None = None) -> Self:
        if device is not None:
            return cls("device", check_name(device))
        return cls() if group is None else cls("group", check_name(group, "group"))

    def topic(self, topics: Topics) -> str:
        return topics.config(**{self.level: self.name}) if self.name else topics.config()

    def covers(self, status: DeviceStatus) -> bool:
        return self in targets_of(status)

    def __str__(self) -> str:
        return f"{self.level} {self.name}".rstrip()


def targets_of(status: DeviceStatus) -> list[Target]:
    """The levels that a device listens to, in the order of merging."""
    return [Target(), *([Target("group", status.group)] if status.group else []), Target("device", status.device)]


@dataclass(frozen=True)
class Retained:
    """One level's message. An invalid one has an `error` and sets no key."""

    revision: str
    config: Config
    error: str | None = None

    @classmethod
    def of(cls, payload: bytes) -> Self:
        try:
            return cls(revision(payload), Config.parse(payload))
        except InputError as error:
            return cls(revision(payload), Config(), str(error))


@lru_cache(maxsize=32)
def _ladder(payload: bytes) -> Ladder:
    """Every device of a bundle sends the same bytes."""
    ladder = reports.decode(Ladder, payload)
    if ladder.default >= len(ladder.points):
        raise PayloadError("a ladder lacks its default point")
    return ladder


@dataclass
class Fleet:
    """Names come from topics, which the broker's access rules guard, and never from payloads.

    An empty payload deletes, as it does at the broker. A malformed one raises PayloadError and changes nothing.
    """

    devices: dict[str, DeviceStatus] = field(default_factory=dict)
    workers: dict[str, WorkerStatus] = field(default_factory=dict)
    counters: dict[str, WorkerCounters] = field(default_factory=dict)
    ladders: dict[str, Ladder] = field(default_factory=dict)
    """By device."""
    configs: dict[Target, Retained] = field(default_factory=dict)

    def copy(self) -> "Fleet":
        """The values are frozen, so this copy is unaffected by later messages."""
        return Fleet(**{name: dict(table) for name, table in vars(self).items()})

    def ladder_of(self, status: DeviceStatus) -> Ladder | None:
        ladder = self.ladders.get(status.device)
        return ladder if ladder and ladder.bundle == status.bundle else None

    def take_status(self, name: str, payload: bytes) -> None:
        if not payload:
            self.devices.pop(name, None)
            return
        status, known = reports.decode(DeviceStatus, payload), self.devices.get(name)
        if not status.online and status.counters is None and known and known.boot == status.boot:
            # A will says nothing but that the device has gone.
            status = replace(known, online=False)
        self.devices[name] = status if status.device == name else replace(status, device=name)

    def take_ladder(self, name: str, payload: bytes) -> None:
        if payload:
            self.ladders[name] = _ladder(payload)
        else:
            self.ladders.pop(name, None)

    def take_worker(self, name: str, payload: bytes) -> None:
        if payload:
            self.workers[name] = WorkerStatus.parse(payload).model_copy(update={"worker": name})
        else:
            self.workers.pop(name, None)
            self.counters.pop(name, None)

    def take_counters(self, name: str, payload: bytes) -> None:
        if payload and name in self.workers:
            self.counters[name] = WorkerCounters.parse(payload).model_copy(update={"worker": name})

    def take_config(self, target: Target, payload: bytes) -> None:
        if payload:
            self.configs[target] = Retained.of(payload)
        else:
            self.configs.pop(target, None)

    def lose_touch(self) -> None:
        """The broker may come back without its retained messages, so nothing counts as present until it is heard."""
        self.devices = {name: replace(status, online=False) for name, status in self.devices.items()}
        self.workers, self.counters, self.configs = {}, {}, {}
