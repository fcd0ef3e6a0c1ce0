import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cascade_broker import messages
from cascade_broker.messages import Answer, Hello, Offer, Refusal, Request, Why
from cascade_broker.topics import Topics, check_name
from cascade_broker.workers import WorkerStatus
from cascade_core.errors import InputError, PayloadError

IDS, MS = st.integers(0, 2**32 - 1), st.integers(0, 65535)
MODELS, SHARES = st.binary(min_size=8, max_size=8), st.floats(0, 1, width=32)
BYTE = st.integers(0, 255)
REQUESTS = st.builds(
    Request, IDS, MODELS, st.integers(1, 3), BYTE, MS, st.binary(), st.lists(SHARES).map(tuple), st.booleans()
)
TOPS = st.lists(st.tuples(MS, SHARES), min_size=1, max_size=5).map(tuple)
REPLIES = (
    st.builds(Answer, IDS, MS, MS, BYTE, st.booleans(), TOPS, st.booleans())
    | st.builds(Offer, IDS, MS, st.from_regex(r"[a-z0-9][a-z0-9_.-]{0,63}", fullmatch=True))
    | st.builds(Refusal, IDS, MS, st.sampled_from(Why))
)


@given(REQUESTS | st.builds(Hello, IDS, MODELS))
def test_requests_round_trip(request):
    data = messages.encode(request)
    assert messages.decode_request(data) == request
    assert messages.request_id(data) == request.id
    if isinstance(request, Request):
        assert len(data) == messages.request_size(len(request.payload), len(request.thresholds))


@given(REPLIES)
def test_replies_round_trip(reply):
    assert messages.decode_reply(messages.encode(reply)) == reply


@given(st.integers(0x20, 0x3F), st.binary(max_size=40))
def test_whatever_is_accepted_is_the_one_encoding_of_its_message(first, rest):
    data = bytes([first]) + rest
    for decode in (messages.decode_request, messages.decode_reply):
        with contextlib.suppress(PayloadError):
            assert messages.encode(decode(data)) == data


def test_the_bytes_are_those_in_the_manual():
    request = Request(7, bytes.fromhex("0123456789abcdef"), 1, 2, 1000, b"\xaa", (0.5,))
    assert messages.encode(request).hex(" ") == "25 00 00 00 07 01 23 45 67 89 ab cd ef 02 03 e8 01 3f 00 00 00 aa"
    answer = Answer(7, 3, 4, 1, True, ((9, 0.75),))
    assert messages.encode(answer).hex(" ") == "24 00 00 00 07 00 03 00 04 01 00 09 3f 40 00 00"


@pytest.mark.parametrize("share", [float("nan"), -0.1, 1.5])
def test_impossible_probabilities_are_refused(share):
    with pytest.raises(PayloadError):
        messages.decode_request(messages.encode(Request(1, bytes(8), 1, 0, 9, b"", (share,))))
    with pytest.raises(PayloadError):
        messages.decode_reply(messages.encode(Answer(1, 0, 0, 1, True, ((0, share),))))


def test_another_version_is_refused():
    with pytest.raises(PayloadError, match="version"):
        messages.decode_request(b"\x41" + bytes(20))


def test_a_worker_status_may_gain_keys_but_not_name_a_wildcard():
    assert WorkerStatus.parse(b'{"worker": "a", "route": "a", "models": [], "new": 1}').route == "a"
    with pytest.raises(PayloadError):
        WorkerStatus.parse(b'{"worker": "a", "route": "#", "models": []}')


@pytest.mark.parametrize("name", ["", "a/b", "+", "#", "$SYS", "a b", "a\n", "..", "é", "x" * 65])
def test_a_name_cannot_leave_its_topic_level(name):
    with pytest.raises(InputError):
        check_name(name)


def test_topics_follow_the_prefix():
    topics = Topics("acme/site-1")
    assert topics.request("w", "cam") == "acme/site-1/requests/w/cam"
    assert topics.name_in(topics.reply("cam")) == "cam"
    with pytest.raises(InputError):
        Topics("acme/#")
