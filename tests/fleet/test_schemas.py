import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from cascade_broker.config import Config
from cascade_core.errors import InputError
from cascade_fleet.schemas import schemas
from tests.support.brokers import until
from tests.support.devices import SURE, UNSURE

SCHEMAS = schemas()
VALIDATORS = {name: Draft202012Validator(schema) for name, schema in SCHEMAS.items()}
VALUES = [None, True, 0.5, 7, -1, "5MB", "1,000", "change", "0123abcd", [0.5], [{"above_ms": 1, "threshold": 0.5}]]


@pytest.mark.parametrize("name", SCHEMAS)
def test_the_published_schemas_are_valid_and_current(name):
    Draft202012Validator.check_schema(SCHEMAS[name])
    published = json.loads((Path(__file__).parents[2] / "docs" / "schemas" / f"{name}.schema.json").read_text())
    assert published == SCHEMAS[name], "run `python -m cascade_fleet.schemas docs/schemas`"


def test_real_messages_fit_their_schemas(office):
    device = office.served_device(config={"audit_share": 1})
    device.classify(SURE), device.classify(UNSURE), device.classify(UNSURE, timeout=0)
    until(lambda: len(office.seen("result")) == 3)
    office.retain("config", {"publish": "summary"})
    office.status(lambda status: "publish" in status["config"])
    device.classify(SURE)
    device.close()
    until(lambda: office.seen("summary"))
    checked = set()
    for topic, payload in office.inbox.messages:
        name = ("worker-" if "/workers/" in topic else "") + topic.rpartition("/")[2]
        if name in VALIDATORS:
            VALIDATORS[name].validate(json.loads(payload))
            checked.add(name)
    assert checked == set(SCHEMAS)


def agree(keys):
    try:
        Config.of(keys)
    except InputError:
        return not VALIDATORS["config"].is_valid(keys)
    return VALIDATORS["config"].is_valid(keys)


def test_the_config_schema_judges_each_key_as_a_device_does():
    assert not [(key, value) for key in [*Config.model_fields, "x"] for value in VALUES if not agree({key: value})]


@given(
    st.fixed_dictionaries(
        {},
        optional={
            "threshold": st.sampled_from([None, 0.5, [0.5]]),
            "max_disagreement": st.sampled_from([None, 0.5]),
            "bundle": st.sampled_from([None, "0123abcd"]),
        },
    )
)
def test_the_config_schema_judges_an_operating_point_as_a_device_does(keys):
    assert agree(keys)
