"""What operators retain for devices and workers, and which bundle that makes a device run. No I/O."""

import hashlib
from collections.abc import Collection
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from cascade_broker.rollouts.progress import Progress
from cascade_core.errors import PayloadError

MAX_MESSAGE_BYTES = 120_000  # under the 128 KB of the strictest hosted brokers

BundleId = Annotated[str, Field(pattern=r"^[0-9a-f]{16}$")]
Number = Annotated[int, Field(gt=0, lt=1 << 53)]


class Message(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    version: Literal[1] = 1

    @classmethod
    def parse(cls, payload: bytes) -> Self:
        if len(payload) > MAX_MESSAGE_BYTES:
            raise PayloadError(f"it is larger than {MAX_MESSAGE_BYTES:,} bytes")
        try:
            return cls.model_validate_json(payload)
        except ValidationError as error:
            first = error.errors()[0]
            raise PayloadError(f"{'.'.join(map(str, first['loc']))[:80]!a}: {first['msg']}") from None

    def encode(self) -> bytes:
        return self.model_dump_json().encode()


class Entry(BaseModel):
    """One rollout, as a device sees it."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    number: Number
    bundle: BundleId
    share: Annotated[float, Field(ge=0, le=1, description="it is for devices whose rank is below this")] = 1.0


class Order(Message):
    """The rollouts of the fleet, a group or a device. `undone` takes wider levels' rollouts back for this level."""

    rollouts: tuple[Entry, ...]
    undone: tuple[Number, ...] = ()


class WorkerOrder(Message):
    """The bundles that workers serve beside their own, the most urgent first."""

    number: Number
    bundles: tuple[BundleId, ...]


def rank(device: str) -> float:
    """A device's fixed place in [0, 1). A wider share includes a narrower one, so the same devices always go first."""
    return int.from_bytes(hashlib.sha256(device.encode()).digest()[:6]) / (1 << 48)


def wanted(orders: Collection[Order], device: str) -> Entry | None:
    """The latest rollout that reaches a device at any of its levels. None means the bundle it was installed with."""
    undone, place = {number for order in orders for number in order.undone}, rank(device)
    entries = [entry for order in orders for entry in order.rollouts]
    reaching = [entry for entry in entries if place < entry.share and entry.number not in undone]
    return max(reaching, key=lambda entry: entry.number, default=None)


class WorkerReport(Message):
    """A worker's word on one bundle of its order. Devices pay for a worker's status, so this goes elsewhere."""

    progress: Progress
