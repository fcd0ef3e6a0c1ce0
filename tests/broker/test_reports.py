import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cascade_broker.reports import DeviceStatus, Result, decode, encode
from cascade_core.errors import PayloadError


def result(text="cat"):
    return Result("cam", "boot", 7, 1.5, text, text, 2, 0.75, ((text, 0.75),), "local", None, 0, 2.5, "b")


@given(st.text())
def test_a_result_is_one_line_that_reads_back(text):
    data = encode(result(text))
    assert b"\n" not in data and decode(Result, data) == result(text)


def test_a_result_has_the_contracts_keys_even_when_they_are_null():
    keys = "device boot seq time input label index confidence top source reason exit latency_ms bundle"
    assert list(json.loads(encode(result()))) == keys.split()


def test_fields_of_a_later_release_are_ignored():
    assert decode(Result, encode(result())[:-1] + b',"new":1}') == result()


@pytest.mark.parametrize("data", [b"", b"[]", b'{"online": true}', b"\xff", b"[" * 60_000, b" " * 70_000], ids=len)
def test_malformed_reports_are_refused(data):
    with pytest.raises(PayloadError):
        decode(DeviceStatus, data)
