import zlib
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cascade_broker.rollouts import chunks
from cascade_broker.rollouts.pace import MAX_BATCH, Pace
from cascade_broker.rollouts.store import Store
from cascade_core.errors import PayloadError
from tests.support.rollouts import NEW, OLD


def noise(size, seed=0):
    return np.random.default_rng(seed).bytes(size)


def unwrap(parcel):
    listing = b"".join(chunks.unpack(parcel.listing[ref.digest]) for ref in chunks.read_head(parcel.head))
    return b"".join(chunks.unpack(parcel.body[ref.digest]) for ref in chunks.read_index(listing))


runs = st.one_of(
    st.builds(noise, st.integers(1, 90_000), st.integers(0, 3)),
    st.builds(bytes.__mul__, st.binary(min_size=1, max_size=5), st.integers(1, 30_000)),
)


@given(st.lists(runs, min_size=1, max_size=5).map(b"".join))
def test_any_file_survives_the_trip_in_small_messages(data):
    parcel = chunks.wrap(data)
    assert unwrap(parcel) == data
    assert max(map(len, parcel.body.values())) < 25_000
    assert all(chunks.MIN_BYTES <= len(chunk) <= chunks.MAX_BYTES for chunk in [*chunks.split(data)][:-1])


def test_chunks_are_shared_after_the_content_has_moved():
    data = noise(2_000_000)
    held = chunks.chunks_of([data])
    moved = chunks.wrap(b"abc" + data[:1_000_000] + noise(777, 1) + data[1_000_000:])
    assert 0 < sum(len(payload) for name, payload in moved.body.items() if name not in held) < 100_000


def test_float_weights_shrink_by_an_eighth_at_any_alignment():
    weights = np.random.default_rng(0).normal(size=5000).astype("<f4").tobytes()
    for offset in range(4):
        packed = chunks.pack(weights[offset:])
        assert len(packed) < 0.875 * len(weights)
        assert chunks.unpack(packed) == weights[offset:]


@given(st.binary(max_size=200))
def test_rubbish_is_refused_only_with_payload_errors(data):
    for read in (chunks.unpack, chunks.read_head, chunks.read_index):
        with suppress(PayloadError):
            assert read(data)


@pytest.mark.parametrize("payload", [b"\0" + zlib.compress(bytes(10**7)), chunks.pack(noise(5000))[:-1], b""])
def test_an_oversized_or_short_chunk_is_refused(payload):
    with pytest.raises(PayloadError):
        chunks.unpack(payload)


def test_a_journal_torn_anywhere_keeps_its_whole_chunks_and_can_grow(tmp_path):
    first, second, third = (noise(20, seed) for seed in range(3))
    store = Store(tmp_path)
    store.add_chunk(first, chunks.pack(first))
    (path,) = (tmp_path / "bundles").iterdir()
    boundary = path.stat().st_size
    store.add_chunk(second, chunks.pack(second))
    whole = path.read_bytes()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        Store(tmp_path).add_chunk(third, chunks.pack(third))
        assert set(Store(tmp_path).chunks.values()) == ({first, third} if length >= boundary else {third})


def test_a_file_under_the_wrong_id_is_not_loaded(tmp_path):
    Store(tmp_path).save(NEW)
    assert Store(tmp_path).load(NEW.id).id == NEW.id
    OLD.save(tmp_path / "bundles" / f"{NEW.id}.cascade")
    assert Store(tmp_path).load(NEW.id) is None


@pytest.mark.parametrize(
    ("delay", "each", "batch"), [(0.001, 0.0001, MAX_BATCH), (0.6, 0.001, MAX_BATCH), (0.1, 0.4, 1)]
)
def test_batches_grow_on_a_far_link_and_not_on_a_narrow_one(delay, each, batch):
    pace = Pace()
    pace.rest_after(1, delay)
    for _ in range(10):
        count = pace.batch
        assert pace.rest_after(count, delay + count * each) == pytest.approx(count * each)
    assert pace.batch == batch
