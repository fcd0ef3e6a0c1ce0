"""Where rollouts lie in the topic tree."""

from dataclasses import dataclass
from typing import Literal

from cascade_broker.config import Level
from cascade_broker.topics import Topics

Side = Literal["device", "worker"]


@dataclass(frozen=True)
class Branch:
    """Devices and workers have a branch each, so that an ACL can keep the remote stages from devices."""

    topics: Topics
    side: Side

    def order(self, level: Level = "fleet", name: str = "") -> str:
        if level == "device":
            return self.topics.device(name, "rollout")
        return self._join("fleet") if level == "fleet" else self._join("groups", name)

    def head(self, bundle: str) -> str:
        return self._join("bundles", bundle)

    def chunk(self, digest: bytes) -> str:
        return self._join("chunks", digest.hex())

    def _join(self, *levels: str) -> str:
        return self.topics.join("rollouts", self.side, *levels)
