import asyncio
import io
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

import cascade_device
from cascade_broker.messages import decode_request
from cascade_cli.link import LinkProxy
from cascade_core.errors import CascadeError, InputError
from cascade_core.manifest import Attempt
from cascade_device import Device
from tests.support.brokers import until
from tests.support.bundles import LABELS, toy_bundle
from tests.support.devices import BUNDLE, CONFIDENCES, IMAGES, SURE, UNSURE, full_answer


def test_public_names():
    assert cascade_device.__all__ == ["Device", "Pending", "Result"]


def test_without_a_network_only_confident_answers_are_local():
    with Device(BUNDLE) as device:
        results = [device.classify(image) for image in IMAGES]
        assert not device.wait_for_worker(20)
    assert [result.source == "local" for result in results] == list(CONFIDENCES >= 0.9)
    assert {(result.source, result.reason) for result in results} == {("local", None), ("fallback", "no_broker")}
    assert [result.seq for result in results] == list(range(len(IMAGES)))


def test_threshold_0_always_answers_and_1_never_does():
    with Device(BUNDLE) as device:
        assert device.classify(UNSURE, threshold=0).source == "local"
        assert device.classify(SURE, threshold=1).source == "fallback"


def test_a_bundle_without_a_cut_always_answers_locally():
    bundle = toy_bundle(cuts=0, device_exits=2)
    with Device(bundle) as device:
        result = device.classify(UNSURE, threshold=1)
        assert (result.source, result.exit, result.index) == ("local", 2, full_answer(bundle, UNSURE))
        assert device.classify(UNSURE, threshold=[1, 0]).exit == 1


def test_every_form_of_an_image_gives_one_answer(tmp_path, bundle_path):
    Image.fromarray(SURE).save(path := tmp_path / "sure.png")
    with Device(bundle_path) as device:
        forms = [SURE, path, str(path), path.read_bytes(), Image.open(io.BytesIO(path.read_bytes()))]
        results = [device.classify(form) for form in forms]
    assert len({result.top for result in results}) == 1
    assert [result.input for result in results] == [None, "sure.png", "sure.png", None, None]


@pytest.mark.parametrize(
    "options",
    [{"threshold": value} for value in (7, -0.1, float("nan"), "0.5", True, [0.5, 0.5], [])]
    + [{"timeout": value} for value in (-1, float("inf"), float("nan"), "1")],
)
def test_bad_arguments_are_refused_and_use_no_number(options):
    with Device(BUNDLE) as device:
        with pytest.raises(InputError, match="cannot be"):
            device.classify(SURE, **options)
        with pytest.raises(InputError, match="known image format"):
            device.classify(b"not a photo")
        assert device.classify(SURE).seq == 0
        assert device.status().counters.unreadable == 1


@pytest.mark.parametrize(
    "options",
    [{"device_id": "a/b"}, {"group": "#"}, {"threads": 0}, {"config": {"treshold": 1}}, {"delegate": "none.so"}],
)
def test_bad_options_are_refused(options):
    with pytest.raises(InputError):
        Device(BUNDLE, **options)


def test_a_closed_device_says_so():
    (device := Device(BUNDLE)).close()
    with pytest.raises(CascadeError, match="closed"):
        device.classify(SURE)


def test_unsure_frames_get_the_full_models_answer_and_all_are_published(any_site):
    device = any_site.served_device()
    results = [device.classify(image, tag=f"frame {number}") for number, image in enumerate(IMAGES[:40])]
    assert {result.source for result in results} == {"local", "remote"}
    for image, result in zip(IMAGES, results, strict=False):
        if result.source == "remote":
            assert (result.label, result.exit) == (LABELS[full_answer(BUNDLE, image)], 1)
    device.close()
    status = any_site.status(lambda status: not status["online"])
    published = [(seen["seq"], seen["input"], seen["label"], seen["source"]) for seen in any_site.seen("result")]
    assert sorted(set(published)) == [(result.seq, result.input, result.label, result.source) for result in results]
    assert status["counters"]["remote"] == sum(result.source == "remote" for result in results)


def test_an_unsure_reply_to_a_coarse_request_is_followed_by_a_finer_one(site):
    device = site.served_device(bundle=toy_bundle(attempts=(Attempt(1, accept=0.8), Attempt(2))))
    results = [device.classify(image, threshold=1) for image in IMAGES[:30]]
    device.close()
    site.status(lambda status: not status["online"])
    requests = [decode_request(data) for topic, data in site.inbox.messages if "/requests/" in topic]
    levels = [request.level for request in requests if hasattr(request, "level")]
    assert levels.count(1) == 30 and 0 < levels.count(2) < 30
    assert sum(result.sent_bytes for result in results) == sum(len(getattr(r, "payload", b"")) for r in requests)
    assert {result.source for result in results} == {"remote"}


def test_submit_gives_the_local_answer_before_any_reply(site):
    proxy = site.enter_context(LinkProxy(site.broker.port))
    device = site.served_device(url=proxy.url)
    proxy.black_hole = True
    frame = UNSURE.copy()
    pending = device.submit(frame)
    frame[:] = 0  # as a camera reuses its buffer
    assert (pending.local.reason, pending.done(), pending.cancel()) == ("pending", False, False)
    assert device.submit(SURE).result(0).source == "local"
    proxy.black_hole = False
    assert (pending.result(20).source, pending.result().index) == ("remote", full_answer(BUNDLE, UNSURE))


def test_submit_can_be_awaited(site):
    device = site.served_device()

    async def both():
        return await asyncio.gather(device.submit(SURE), device.submit(UNSURE))

    assert [result.source for result in asyncio.run(both())] == ["local", "remote"]


def test_a_silent_link_gives_the_local_guess_at_the_timeout(site):
    proxy = site.enter_context(LinkProxy(site.broker.port))
    device = site.served_device(url=proxy.url)
    proxy.black_hole = True
    pending = device.submit(UNSURE, timeout=0.5)
    result = pending.result(15)  # sooner than the configured timeout
    proxy.black_hole = False
    assert (result.source, result.reason, result.top) == ("fallback", "timeout", pending.local.top)


def test_threads_get_their_own_answers(site):
    device = site.served_device()
    expected = [device.classify(image).top for image in IMAGES[:100]]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(device.classify, IMAGES[:100]))
    assert [result.top for result in results] == expected
    assert sorted(result.seq for result in results) == list(range(100, 200))


def test_closing_publishes_every_frame_that_another_thread_got_in(site):
    device, results = site.served_device(), []

    def work():
        with pytest.raises(CascadeError, match="closed"):
            while True:
                results.append(device.classify(UNSURE))

    with ThreadPoolExecutor(3) as pool:
        jobs = [pool.submit(work) for _ in range(3)]
        until(lambda: len(results) > 30)
        device.close()
    for job in jobs:
        job.result()
    site.status(lambda status: not status["online"])
    assert {result.source for result in results} == {"remote"}
    assert {seen["seq"] for seen in site.seen("result")} == set(range(len(results)))


def test_switching_bundles_drops_no_frame_and_mixes_no_versions(site):
    other = toy_bundle(seed=1)
    site.worker(other)
    device = site.served_device()
    before = [device.submit(image, threshold=1) for image in IMAGES[:20]]
    device.switch_bundle(other)
    assert device.wait_for_worker(20)
    after = [device.submit(image, threshold=1) for image in IMAGES[:20]]
    for bundle, frames in ((BUNDLE, before), (other, after)):
        got = [(pending.result().source, pending.result().bundle, pending.result().index) for pending in frames]
        assert got == [("remote", bundle.id, full_answer(bundle, image)) for image in IMAGES[:20]]
    site.status(lambda status: status["bundle"] == other.id)


def test_a_metered_link_carries_only_the_least_confident_frames(site):
    device = site.served_device(config={"metered": True, "metered_threshold": 0.6})
    reasons = [device.classify(image).reason for image in IMAGES[:60]]
    assert reasons == list(np.where((CONFIDENCES >= 0.6) & (CONFIDENCES < 0.9), "metered", None)[:60])


def test_a_slow_link_lowers_the_threshold(site):
    proxy = site.enter_context(LinkProxy(site.broker.port, delay_ms=20))
    device = site.served_device(url=proxy.url, config={"rtt_thresholds": [{"above_ms": 30, "threshold": 0.6}]})
    assert device.classify(UNSURE).source == "remote"
    result = device.classify(SURE, threshold=1)
    assert (result.source, result.reason) == ("fallback", "slow_link")


def test_two_devices_with_one_id_are_reported(site):
    twins = site.device(), site.device()
    until(lambda: any("duplicate_id" in status.get("problems", {}) for status in site.seen("status")), 40)
    assert all(twin.classify(SURE).source == "local" for twin in twins)


def test_any_tag_stays_text(site):
    site.device().classify(SURE, tag='"},\n\udcff' + "x" * 1000)
    [result] = until(lambda: site.seen("result"))
    assert json.dumps(result["input"]) == json.dumps('"},\n?' + "x" * 251)


def test_the_ladder_lets_an_operator_predict_without_the_bundle(site):
    site.device()
    [ladder] = until(lambda: site.seen("ladder"))
    assert [point["thresholds"] for point in ladder["points"]] == [[1], [0.99], [0.9], [0.7]]
    assert ladder["curve"] == [list(row) for row in BUNDLE.manifest.curve] != []
