import contextlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cascade_core.entropy import LIMIT, BandCoder
from cascade_core.errors import PayloadError

bands = st.lists(
    st.tuples(st.integers(1, 300), st.sampled_from([0, 0.05, 0.3, 1, 5, 200, 1e5])), min_size=1, max_size=6
)


def draw(bands, seed):
    rng = np.random.default_rng(seed)
    values = np.concatenate([rng.laplace(0, spread, length) for length, spread in bands])
    return BandCoder([length for length, _ in bands]), values.round().clip(-LIMIT, LIMIT).astype(np.int32)


@given(bands, st.integers(0, 1000))
def test_decoding_gives_back_the_values(bands, seed):
    coder, values = draw(bands, seed)
    assert np.array_equal(coder.decode(coder.encode(values)), values)


@given(bands, st.integers(0, 1000), st.data())
def test_a_damaged_payload_is_refused_or_gives_values_of_the_right_size(bands, seed, data):
    coder, values = draw(bands, seed)
    payload = bytearray(coder.encode(values))
    payload[data.draw(st.integers(0, len(payload) - 1))] ^= data.draw(st.integers(1, 255))
    with contextlib.suppress(PayloadError):
        assert coder.decode(bytes(payload)).shape == values.shape


@pytest.mark.parametrize("change", [lambda p: p[:-1], lambda p: p + b"\0", lambda p: b"", lambda p: p * 1000])
def test_a_payload_of_the_wrong_length_is_refused(change):
    coder, values = draw([(100, 3), (200, 0.3)], 0)
    with pytest.raises(PayloadError):
        coder.decode(change(coder.encode(values)))


@pytest.mark.parametrize("spread", [0.15, 0.4, 1, 4, 50])
def test_the_size_is_near_the_entropy(spread):
    coder, values = draw([(20_000, spread)], 0)
    shares = np.unique(values, return_counts=True)[1] / len(values)
    assert 8 * len(coder.encode(values)) < 1.12 * len(values) * -(shares * np.log2(shares)).sum()
