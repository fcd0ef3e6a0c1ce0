"""What workers say about themselves, as JSON."""

from typing import Annotated, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from cascade_broker.topics import is_name
from cascade_core.errors import PayloadError

_MAX_BYTES = 64 << 10


def _name(text: str) -> str:
    if not is_name(text):
        raise ValueError("not a valid name")
    return text


_Name = Annotated[str, AfterValidator(_name)]
_Count = Annotated[int, Field(ge=0, lt=1 << 63)]
_Amount = Annotated[float, Field(ge=0)]


class _Message(BaseModel):
    # Unknown keys are ignored, so that a later release can add some.
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    @classmethod
    def parse(cls, payload: bytes) -> Self:
        if len(payload) > _MAX_BYTES:
            raise PayloadError(f"a worker's message of more than {_MAX_BYTES:,} bytes")
        try:
            return cls.model_validate_json(payload)
        except ValidationError as error:
            raise PayloadError(f"a malformed message from a worker: {error.errors()[0]['msg']}") from None

    def encode(self) -> bytes:
        return self.model_dump_json(exclude_none=True).encode()


class ServedModel(_Message):
    hash: str = Field(pattern=r"^[0-9a-f]{16}$", description="What requests name: the codec and the remote stages.")
    tier: int = Field(ge=1, le=3)
    stages: tuple[_Count, ...]
    bundle: str = Field(pattern=r"^[0-9a-f]{1,64}$", description="The id of the latest bundle with this hash.")


class WorkerStatus(_Message):
    """Retained while the worker serves. Every device pays for each change, so nothing in it moves."""

    worker: _Name
    route: _Name
    pool: _Name | None = None
    models: tuple[ServedModel, ...]


class WorkerCounters(_Message):
    """Published every ten seconds. Counts run from the worker's start."""

    worker: _Name
    uptime_s: _Amount = 0
    threads: _Count = 0
    queued: _Count = Field(0, description="Requests waiting now.")
    load_ms: _Amount = Field(0, description="How long a new request would spend at this worker.")
    inference_s: _Amount = Field(0, description="Time spent decoding and running, over all threads.")
    requests: _Count = 0
    answered: _Count = 0
    busy: _Count = Field(0, description="Refused because the deadline could not be met, or while draining.")
    expired: _Count = Field(0, description="Dropped from the queue with no time left.")
    refused: _Count = Field(0, description="Malformed, for another bundle, or failed in inference.")
    forwarded: _Count = Field(0, description="Passed on to the next tier by a cloudlet.")
    fallbacks: _Count = Field(0, description="Forwarded, and then answered with the cloudlet's own guess.")
    bytes_sent: _Count = 0
    bytes_received: _Count = 0
