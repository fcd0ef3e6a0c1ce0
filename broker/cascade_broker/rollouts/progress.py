"""How far a device or a worker has come with a rollout."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

Stage = Literal["downloading", "testing", "waiting", "active", "failed"]


@dataclass(frozen=True, slots=True)
class Progress:
    bundle: Annotated[str, Field(description="the bundle that was ordered")]
    number: Annotated[int, Field(description="of the rollout that ordered it; 0 for a return to the installed bundle")]
    state: Stage
    percent: Annotated[int, Field(ge=0, le=100, description="of the bytes to download")] = 0
    detail: Annotated[str | None, Field(description="what it waits for, or why it failed")] = None

    def __str__(self) -> str:
        percent = f" {self.percent}%" if self.state == "downloading" else ""
        return f"{self.bundle[:8]} {self.state}{percent}" + (f": {self.detail}" if self.detail else "")


def is_news(new: Progress | None, old: Progress | None, seconds: float) -> bool:
    """Whether `new` is worth a message, so many seconds after `old`. A download takes about twenty at most."""
    if new and old and (new.number, new.bundle) == (old.number, old.bundle) and new.state == old.state == "downloading":
        return bool(new.detail and not old.detail) or (new.percent >= old.percent + 10 and seconds >= 2)
    return new != old
