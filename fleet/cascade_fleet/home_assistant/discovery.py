"""The retained messages that make one device appear in Home Assistant. No I/O."""

import json
from dataclasses import dataclass
from typing import Any

from cascade_broker.reports import DeviceStatus, LastFrame
from cascade_broker.topics import Topics

_MAX_STATE = 255  # Home Assistant's limit on the length of a state
_ESCAPES = str.maketrans({"_": "__", ".": "_d", "/": "_s"})  # a node id has only letters, digits, _ and -

_ENTITIES: dict[tuple[str, str], dict[str, Any]] = {
    ("sensor", "label"): {"name": "Label", "icon": "mdi:tag"},
    ("sensor", "confidence"): {"name": "Confidence", "unit_of_measurement": "%", "state_class": "measurement"},
    ("binary_sensor", "drift"): {"name": "Drift", "device_class": "problem", "entity_category": "diagnostic"},
    ("number", "threshold"): {"name": "Threshold", "min": 0, "max": 1, "step": 0.001, "entity_category": "config"},
    ("button", "reset"): {"name": "Clear threshold", "payload_press": "reset", "entity_category": "config"},
}


@dataclass(frozen=True)
class Discovery:
    """Home Assistant reads and writes only under `root` and its own prefix, so its login needs no other right."""

    topics: Topics
    prefix: str = "homeassistant"

    @property
    def root(self) -> str:
        return self.topics.join("home-assistant")

    @property
    def bridge(self) -> str:
        return f"{self.root}/bridge"

    def topic(self, device: str, leaf: str) -> str:
        return f"{self.root}/{device}/{leaf}"

    def device_in(self, topic: str) -> str:
        return topic.split("/")[-2]

    def entities(self, device: str, bundle: str) -> dict[str, str]:
        """Payloads by topic."""
        node = f"{self.topics.prefix}/{device}".translate(_ESCAPES)
        shared = {
            "device": {"identifiers": [node], "name": device, "model": "Cascade device", "sw_version": bundle[:16]},
            "origin": {"name": "cascade-mqtt"},
            "availability": [{"topic": self.bridge}, {"topic": self.topic(device, "availability")}],
            "availability_mode": "all",
        }
        messages = {}
        for (component, key), own in _ENTITIES.items():
            entity = {"unique_id": f"{node}-{key}", **own, **shared}
            if component != "button":
                entity |= {"state_topic": self.topic(device, "state"), "value_template": f"{{{{ value_json.{key} }}}}"}
            if component in ("number", "button"):
                entity["command_topic"] = self.topic(device, "threshold")
            messages[f"{self.prefix}/{component}/{node}/{key}/config"] = json.dumps(entity)
        return messages

    def states(self, status: DeviceStatus, last: LastFrame | None) -> dict[str, str]:
        state = {
            "label": last and last.label[:_MAX_STATE],
            "confidence": last and round(100 * last.confidence, 1),
            "threshold": status.thresholds[0] if status.thresholds else None,
            "drift": "ON" if status.drift_alarm else "OFF",
        }
        return {
            self.topic(status.device, "state"): json.dumps(state),
            self.topic(status.device, "availability"): "online" if status.online else "offline",
        }

    def removal(self, device: str) -> dict[str, str]:
        """An empty message deletes an entity."""
        topics = [*self.entities(device, ""), self.topic(device, "availability"), self.topic(device, "state")]
        return dict.fromkeys(topics, "")
