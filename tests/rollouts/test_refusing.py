"""Bundles that must never run, or not for long."""

from dataclasses import replace
from functools import partial

import pytest
from PIL import Image

from cascade_broker.rollouts import chunks, fetcher
from cascade_broker.rollouts.topics import Branch
from cascade_core.errors import BundleError, CascadeError, InputError
from cascade_device import Device
from cascade_device.engine import Engine
from cascade_device.state import State
from cascade_device.updates.slots import FILE, MAX_DEATHS, Slots
from tests.support.brokers import until
from tests.support.bundles import toy_bundle
from tests.support.devices import SURE, UNSURE
from tests.support.rollouts import NEW, NEWER, OLD, altered, parcel_of, plant, progress, roll_back, roll_out

ALONE = toy_bundle(cuts=0, seed=3)


def flipped(data, place):
    return data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :]


@pytest.mark.parametrize(("payload", "cause"), [(chunks.pack(b"other"), "damaged"), (b"", "lacks")])
def test_a_bad_chunk_holds_the_device_back_until_the_rollout_is_repeated(site, monkeypatch, payload, cause):
    site.worker()
    roll_out(site.broker, NEW)
    topic = Branch(site.operator.topics, "device").chunk([*parcel_of(NEW).body][1])
    site.retain(topic.removeprefix("cascade/"), payload)
    monkeypatch.setattr(fetcher, "PATIENCE", 0.3)
    monkeypatch.setattr(fetcher, "_SLOWEST", 10**9)
    device = site.device()
    until(lambda: (found := progress(device, "waiting")) and cause in (found.detail or ""))
    assert device.bundle.id == OLD.id
    monkeypatch.undo()
    roll_out(site.broker, NEW)
    until(lambda: device.bundle.id == NEW.id)


@pytest.mark.parametrize(
    "content", [flipped(NEW.device_copy().to_bytes(), 20_000), NEWER.to_bytes()], ids=["bit", "id"]
)
def test_sound_chunks_of_the_wrong_file_are_refused(site, content):
    site.worker()
    roll_out(site.broker, NEW)
    plant(site.operator, NEW.id, chunks.wrap(content))
    device = site.device()
    assert "hashes" in until(lambda: progress(device, "failed")).detail
    assert device.classify(SURE).bundle == OLD.id


@pytest.mark.parametrize(
    "bundle",
    [altered(ALONE, {"stage1.tflite": b"no model"}), altered(ALONE, labels=("one", "two"))],
    ids=["unloadable", "labels"],
)
def test_a_bundle_that_fails_its_self_test_is_not_tried_again_after_a_restart(site, bundle):
    roll_out(site.broker, bundle)
    with site.device() as device:
        assert "self-test" in until(lambda: progress(device, "failed")).detail
    device = site.device()
    assert progress(device, "failed")
    assert device.classify(SURE).bundle == OLD.id
    roll_back(site.broker)
    until(lambda: device.status().rollout is None)
    assert device.status().bytes.boot < 10_000


def test_no_device_hears_of_a_bundle_that_a_worker_refuses(site):
    worker = site.worker(worker_id="cloud")
    assert worker.wait_ready(20)
    with pytest.raises(CascadeError, match=r"worker cloud cannot serve.*no device was told"):
        roll_out(site.broker, altered(NEW, {"stage1.tflite": b"no model"}))
    assert not [topic for topic, _ in site.inbox.messages if topic == "cascade/rollouts/device/fleet"]
    assert list(worker.bundles) == [OLD.id]
    until(lambda: not any(payload for topic, payload in dict(site.inbox.messages).items() if "/chunks/" in topic))


def test_a_bundle_that_fails_on_a_real_frame_is_reverted_and_the_frame_is_answered(site):
    arrays_only = altered(ALONE, input=replace(ALONE.manifest.input, normalize="none"))
    with site.device() as device:
        roll_out(site.broker, arrays_only)
        until(lambda: device.bundle.id == arrays_only.id)
        with pytest.raises(InputError):
            device.classify(b"no image for either bundle")
        assert device.bundle.id == arrays_only.id
        assert device.classify(Image.fromarray(SURE)).bundle == OLD.id
        failed = site.status(lambda status: status.get("rollout", {}).get("state") == "failed")
        assert "reverted" in failed["rollout"]["detail"]
    device = site.device()
    assert device.bundle.id == OLD.id and progress(device, "failed")


def test_a_bundle_damaged_on_the_disk_gives_way_to_the_one_before_and_is_fetched_again(site):
    with site.served_device() as device:
        for bundle in (NEW, NEWER):
            roll_out(site.broker, bundle)
            until(lambda bundle=bundle: device.bundle.id == bundle.id)
    path = site.folder / "cam" / "bundles" / f"{NEWER.id}.cascade"
    path.write_bytes(flipped(path.read_bytes(), 20_000))
    with Device(OLD, None, "cam", state_dir=site.folder / "cam") as device:
        assert device.classify(UNSURE).bundle == NEW.id
    device = site.device()
    until(lambda: device.bundle.id == NEWER.id)


def test_a_bundle_that_keeps_killing_the_process_is_given_up(tmp_path):
    left_by_crash = []

    def load(bundle):
        left_by_crash.append((tmp_path / FILE).read_bytes())
        return Engine(bundle, 1, None)

    state = State(tmp_path)
    boot = partial(Slots, OLD, None, state, load)
    for _ in range(MAX_DEATHS):
        boot().test(NEW)
        (tmp_path / FILE).write_bytes(left_by_crash[-1])
    with pytest.raises(BundleError, match="died 5 times"):
        boot().test(NEW)
    assert len(left_by_crash) == MAX_DEATHS
    state.close()
