"""Devices and workers following rollouts that go well."""

import itertools
import threading

import pytest

from cascade_cli.link import LinkProxy
from cascade_device import Device
from tests.support.brokers import Inbox, until
from tests.support.bundles import toy_bundle
from tests.support.devices import IMAGES, UNSURE, Site, full_answer
from tests.support.rollouts import NEW, NEWER, OLD, altered, parcel_of, progress, roll_back, roll_out


def arrives(device, bundle):
    return until(lambda: device.bundle.id == bundle.id, 40)


def test_no_frame_is_dropped_or_answered_by_the_other_version(any_broker, tmp_path):
    truth = {bundle.id: [full_answer(bundle, image) for image in IMAGES[:8]] for bundle in (OLD, NEW)}
    assert truth[OLD.id] != truth[NEW.id]
    with Site(any_broker, tmp_path) as site:
        device, results, stop = site.served_device(config={"max_disagreement": 0}), [], threading.Event()

        def classify():
            for number in itertools.takewhile(lambda _: not stop.wait(0.002), itertools.cycle(range(8))):
                results.append((number, device.classify(IMAGES[number])))

        thread = threading.Thread(target=classify)
        thread.start()
        try:
            roll_out(any_broker, NEW)
            until(lambda: results[-1][1].bundle == NEW.id)
            roll_back(any_broker)
            until(lambda: results[-1][1].bundle == OLD.id)
        finally:
            stop.set()
            thread.join()
    assert [result.seq for _, result in results] == list(range(len(results)))
    assert {result.source for _, result in results} == {"remote"}
    assert all(result.index == truth[result.bundle][number] for number, result in results)
    assert [bundle for bundle, _ in itertools.groupby(r.bundle for _, r in results)] == [OLD.id, NEW.id, OLD.id]


def test_a_device_that_comes_later_follows_and_keeps_the_bundle_without_a_network(site):
    site.worker()
    roll_out(site.broker, NEW)
    with site.device() as device:
        arrives(device, NEW)
    with Device(OLD, None, "cam", state_dir=site.folder / "cam") as device:
        assert device.classify(UNSURE).bundle == NEW.id
    with Device(NEWER, None, "cam", state_dir=site.folder / "cam") as device:
        assert device.bundle.id == NEWER.id  # it was installed by hand


def test_a_rollback_reaches_a_device_that_was_offline_and_spares_one_that_missed_the_rollout(site):
    site.worker()
    roll_out(site.broker, NEW)
    with site.device("early") as early, site.device("late") as late:
        arrives(early, NEW)
        arrives(late, NEW)
        early.close()
        roll_out(site.broker, NEWER)
        arrives(late, NEWER)
    roll_back(site.broker)
    for name in ("late", "early"):
        device = site.device(name)
        until(lambda device=device: device.bundle.id == NEW.id and progress(device, "active"))
        assert device.status().bytes.boot < 10_000  # nothing was downloaded


def test_a_device_waits_until_the_last_tier_is_served(site):
    bundle = toy_bundle(cuts=2, seed=5)
    device = site.device()
    roll_out(site.broker, bundle)
    until(lambda: (found := progress(device, "waiting")) and found.detail == "no worker serves it yet")
    site.worker(toy_bundle(cuts=2), tier=1)
    until(lambda: "upstream" in (progress(device, "waiting").detail or ""))
    assert device.bundle.id == OLD.id
    site.worker(toy_bundle(cuts=2), tier=2)
    arrives(device, bundle)
    assert device.classify(UNSURE, threshold=1).source == "remote"


def test_thresholds_for_one_bundle_do_not_follow_to_the_next(site):
    device = site.served_device()
    site.retain("config", {"threshold": [0.123], "bundle": OLD.id})
    until(lambda: device.status().thresholds == (0.123,))
    roll_out(site.broker, NEW)
    arrives(device, NEW)
    assert device.status().thresholds == NEW.default_point.thresholds
    assert device.classify(UNSURE, threshold=[1.0]).source == device.classify(UNSURE).source
    roll_back(site.broker)
    arrives(device, OLD)
    assert device.status().thresholds == (0.123,)


def test_a_recalibrated_bundle_costs_little_and_needs_no_worker(site):
    device, bundle = site.device(), altered(OLD, default_point=1)
    until(lambda: device.status().online)
    roll_out(site.broker, bundle)
    arrives(device, bundle)
    whole = sum(map(len, parcel_of(bundle).body.values()))
    assert device._link.connection.bytes_received < whole / 2


def test_a_capped_download_keeps_to_the_cap_and_resumes_after_a_restart(site):
    site.worker()
    roll_out(site.broker, NEW)
    whole = sum(map(len, parcel_of(NEW).body.values()))
    with LinkProxy(site.broker.port) as link:
        with site.device(url=link.url, config={"monthly_bytes": 14 * whole}) as device:
            until(lambda: (found := progress(device, "downloading")) and "data cap" in (found.detail or ""))
            assert device.bundle.id == OLD.id
        assert whole / 4 < link.bytes_up + link.bytes_down < 1.4 * whole  # a tenth of the cap is free at once
        arrives(site.device(url=link.url), NEW)
        assert whole < link.bytes_down < whole + 5000  # no chunk came twice


def test_groups_and_devices_have_rollouts_of_their_own(site):
    site.worker()
    north, pinned, other = site.device("a", group="north"), site.device("b", group="north"), site.device("c")
    deaf = site.device("d", group="north", updates=False)
    roll_out(site.broker, NEW, group="north")
    roll_out(site.broker, NEWER, device="b")
    arrives(north, NEW)
    arrives(pinned, NEWER)
    roll_back(site.broker, device="a")
    arrives(north, OLD)
    assert [device.bundle.id for device in (pinned, other, deaf)] == [NEWER.id, OLD.id, OLD.id]


@pytest.mark.parametrize("disk", ["none", "unwritable"])
def test_a_device_without_a_disk_follows_in_memory(site, disk):
    (site.folder / "file").touch()
    device = site.served_device(state_dir=site.folder / "file" / "state" if disk == "unwritable" else False)
    roll_out(site.broker, NEW)
    assert "could not be saved" in until(lambda: progress(device, "active")).detail
    assert device.bundle.id == NEW.id


def test_old_bundles_leave_the_broker_the_workers_and_the_device(site, connect):
    worker, device = site.worker(), site.device()
    bundles = [NEW, *(altered(NEW, device_share=share) for share in (0.1, 0.2, 0.3, 0.4))]
    for bundle in bundles:
        roll_out(site.broker, bundle)
        arrives(device, bundle)
    kept = [parcel_of(bundle) for bundle in bundles[1:]]
    inbox = Inbox(connection := connect(site.broker), "cascade/rollouts/device/chunks/+")
    assert connection.deliver("barrier", b"").result(20) and connection.deliver("barrier", b"").result(20)
    names = {bytes.fromhex(topic.rpartition("/")[2]) for topic, _ in inbox.messages}
    assert names == {name for parcel in kept for name in parcel.listing | parcel.body}
    until(lambda: {bundle.id for bundle in worker.bundles.values()} == {bundle.id for bundle in [OLD, *bundles[1:]]})
    assert {path.stem for path in (site.folder / "cam" / "bundles").iterdir()} == {b.id for b in bundles[-2:]}


def test_a_broker_that_loses_everything_moves_nobody_and_takes_the_next_rollout(site):
    device = site.device()
    worker = site.worker(state_dir=site.folder / "worker")
    roll_out(site.broker, NEW)
    arrives(device, NEW)
    worker.close()
    site.broker.stop()
    site.broker.start()
    site.worker(state_dir=site.folder / "worker")
    until(lambda: device.classify(UNSURE, threshold=1).source == "remote")
    assert device.bundle.id == NEW.id
    roll_out(site.broker, NEWER)
    arrives(device, NEWER)
