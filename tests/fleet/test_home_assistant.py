import json
import re

import jinja2
import jsonschema
from hypothesis import given
from hypothesis import strategies as st

from cascade_broker.topics import Topics
from cascade_fleet.home_assistant import bridge
from cascade_fleet.home_assistant.discovery import Discovery
from tests.support.brokers import Inbox, until
from tests.support.devices import SURE
from tests.support.operators import status_of

# The keys that we use, with the types and limits in Home Assistant's pages on its MQTT entities.
TEXT = {"type": "string"}


def record(required, **properties):
    return {"type": "object", "required": required, "properties": properties, "additionalProperties": False}


def entity(required, **own):
    return record(
        [*required, "unique_id", "device"],
        name=TEXT,
        unique_id=TEXT,
        icon={"pattern": "^mdi:"},
        entity_category={"enum": ["config", "diagnostic"]},
        device=record(["identifiers"], identifiers={"items": TEXT}, name=TEXT, model=TEXT, sw_version=TEXT),
        origin=record(["name"], name=TEXT),
        availability={"type": "array", "items": record(["topic"], topic=TEXT)},
        availability_mode={"enum": ["all", "any", "latest"]},
        **own,
    )


STATE = {"state_topic": TEXT, "value_template": TEXT}
NUMBER = {"type": "number"}
SCHEMAS = {
    "sensor": entity(["state_topic"], unit_of_measurement=TEXT, state_class={"const": "measurement"}, **STATE),
    "binary_sensor": entity(["state_topic"], device_class={"const": "problem"}, **STATE),
    "number": entity(["command_topic"], command_topic=TEXT, min=NUMBER, max=NUMBER, step={"minimum": 0.001}, **STATE),
    "button": entity(["command_topic"], command_topic=TEXT, payload_press=TEXT),
}


@given(st.sets(st.from_regex(r"a[d._-]{0,3}", fullmatch=True), min_size=2, max_size=4))
def test_discovery_messages_fit_the_documented_schema_and_never_collide(names):
    discovery = Discovery(Topics("acme/cascade"))
    messages = {topic: json.loads(data) for name in names for topic, data in discovery.entities(name, "ab").items()}
    assert len({message["unique_id"] for message in messages.values()}) == 5 * len(names)
    for topic, message in messages.items():
        component = re.fullmatch(r"homeassistant/(\w+)/[a-zA-Z0-9_-]+/[a-zA-Z0-9_-]+/config", topic)[1]
        jsonschema.Draft202012Validator(SCHEMAS[component]).validate(message)


def test_home_assistant_sees_a_device_and_sets_its_threshold(office, connect, monkeypatch):
    monkeypatch.setattr(bridge, "ROUND", 0.05)
    office.retain("devices/cam/config", {"timeout_ms": 70})
    home = connect(office.broker)
    announced, device = Inbox(home, "homeassistant/+/+/+/config"), office.device()
    office.enter_context(bridge.Bridge(office.live()))
    until(lambda: len(announced.messages) == 5)
    entities = {topic.split("/")[3]: json.loads(payload) for topic, payload in announced.messages}

    def shown(key):
        latest, entity = dict(office.inbox.messages), entities[key]
        if any(latest.get(source["topic"]) != b"online" for source in entity["availability"]):
            return "unavailable"
        return jinja2.Template(entity["value_template"]).render(value_json=json.loads(latest[entity["state_topic"]]))

    result = device.classify(SURE)
    until(lambda: (shown("label"), shown("threshold"), shown("drift")) == (result.label, "0.9", "OFF"))
    assert abs(float(shown("confidence")) - 100 * result.confidence) < 0.1
    for payload in ("7", '0.5,"daily_bytes":1', "0.25"):
        home.publish(entities["threshold"]["command_topic"], payload)
    until(lambda: shown("threshold") == "0.25")
    assert office.retained_config("devices/cam/config") == [{"timeout_ms": 70, "threshold": 0.25}]
    home.publish(entities["reset"]["command_topic"], entities["reset"]["payload_press"])
    until(lambda: shown("threshold") == "0.9")

    home.publish("homeassistant/status", "online")
    until(lambda: announced.messages[5:] == announced.messages[:5])
    device.close()
    until(lambda: shown("label") == "unavailable")


def test_a_device_forgotten_while_the_bridge_was_down_is_removed(office, monkeypatch):
    monkeypatch.setattr(bridge, "ROUND", 0.05)
    announced = Inbox(office.operator, "homeassistant/+/+/+/config")
    office.announce(status_of(online=False))
    with bridge.Bridge(office.live()):
        until(lambda: len(announced.messages) == 5)
    until(lambda: office.inbox.messages[-1] == ("cascade/home-assistant/bridge", b"offline"))
    office.retain("devices/cam/status", b"")
    with bridge.Bridge(office.live()):
        until(lambda: announced.payloads[5:] == [b""] * 5)
