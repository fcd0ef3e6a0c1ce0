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
