import pytest
from hypothesis import given
from hypothesis import strategies as st

from cascade_broker.framing import Framer, frame
from cascade_core.errors import PayloadError


def publish(payload, qos=0):
    body = b"\x00\x01t" + (b"\x00\x07" if qos else b"") + payload
    return 0x30 | qos << 1, body


@given(st.lists(st.tuples(st.integers(0, 400), st.integers(0, 1)), max_size=8), st.integers(1, 4) | st.integers(1, 300))
def test_any_split_gives_whole_packets_with_long_payloads_cut(sizes, step):
    stream = b"".join(frame(*publish(b"x" * size, qos)) for size, qos in sizes)
    framer = Framer(150)
    passed = [packet for start in range(0, len(stream), step) for packet in framer.feed(stream[start : start + step])]
    assert passed == [publish(b"x" * min(size, 151), qos) for size, qos in sizes]


def test_a_huge_message_is_never_held():
    framer = Framer(1000)
    assert framer.feed(b"\x30\x80\x80\x80\x20\x00\x01t" + bytes(2000)) == [publish(bytes(1001))]
    for _ in range(1000):
        assert framer.feed(bytes(1 << 16)) == []
        assert not framer._buffer


@pytest.mark.parametrize("data", [b"\x30\xff\xff\xff\xff\x01", b"\x90\xff\xff\x01"])
def test_a_stream_that_is_not_mqtt_is_refused(data):
    with pytest.raises(PayloadError):
        Framer(1000).feed(data)
