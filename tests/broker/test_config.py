import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cascade_broker.config import Config, merge
from cascade_core.errors import InputError

BUNDLE = "0123456789abcdef"
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.floats(0, 1) | st.text(max_size=8) | st.just("5MB"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["above_ms", "threshold"]), inner),
    max_leaves=4,
)


@pytest.mark.parametrize(
    ("payload", "cause"),
    [
        (b'{"threshold": Infinity}', "threshold cannot be"),
        (b'{"threshold": "0.9"}', "threshold cannot be"),
        (b'{"threshold": true}', "threshold cannot be"),
        (b'{"threshold": [0.9]}', "add its id"),
        (b'{"threshold": 0.9, "max_disagreement": 0.01}', "one setting"),
        (b'{"timeout_ms": 0}', "timeout_ms cannot be"),
        (b'{"daily_bytes": -1}', "daily_bytes cannot be"),
        (b'{"daily_bytes": true}', "daily_bytes cannot be"),
        (b'{"daily_bytes": "1,5MB"}', "daily_bytes cannot be"),
        (b'{"Timeout": 5}', "did you mean timeout_ms"),
        (b"0.9", "not a JSON object"),
        (b"[" * 8000, "not a JSON object"),
        (b" " * 9000, "larger than"),
        ('{"threshold": 0.9}'.encode("utf-16"), "not UTF-8"),
    ],
    ids=lambda value: ascii(value)[:40],
)
def test_invalid_messages_name_the_cause(payload, cause):
    with pytest.raises(InputError, match=cause):
        Config.parse(payload)


def test_a_message_saved_on_windows_reads_the_same():
    assert Config.parse(b'\xef\xbb\xbf{\r\n"threshold": 0.9}\r\n') == Config(threshold=0.9)


@pytest.mark.parametrize(("size", "count"), [("5MB", 5_000_000), ("1.5 gb", 1_500_000_000), ("1KiB", 1024), (5e6, 5e6)])
def test_sizes_take_units(size, count):
    assert Config.of({"daily_bytes": size}).daily_bytes == count


@given(st.dictionaries(st.sampled_from(list(Config.model_fields)), VALUES, max_size=2))
def test_any_keys_are_refused_or_survive_a_round_trip(keys):
    with contextlib.suppress(InputError):
        config = Config.of(keys)
        assert config.given().keys() == keys.keys()
        assert Config.model_validate_json(config.encode()) == config


def test_threshold_and_max_disagreement_replace_each_other():
    first, second = Config(threshold=(0.5,), bundle=BUNDLE, timeout_ms=5), Config(max_disagreement=0.02)
    assert merge([first, second], BUNDLE).given() == {"max_disagreement": 0.02, "timeout_ms": 5}
    assert merge([second, first], BUNDLE) == first
    assert merge([second, first], "f" * 16).given() == {"max_disagreement": 0.02, "timeout_ms": 5}


def test_null_lifts_an_earlier_levels_cap():
    assert merge([Config.of({"daily_bytes": 5}), Config.parse(b'{"daily_bytes": null}')], BUNDLE).daily_bytes is None
