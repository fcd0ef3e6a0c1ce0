"""Audits through a real broker and worker."""

import itertools

from cascade_cli.link import LinkProxy
from tests.support.brokers import until
from tests.support.devices import BUNDLE, CONFIDENCES, IMAGES, SURE, full_answer

AUDIT_ALL = {"audit_share": 1}


def confidently_wrong(device, threshold):
    sure = IMAGES[threshold <= CONFIDENCES]
    return [image for image in sure if device.classify(image, threshold=0).index != full_answer(BUNDLE, image)]


def feed_until(device, images, condition):
    frames = itertools.cycle(images)
    until(lambda: device.classify(next(frames)) and condition(device.status()), 60)


def test_confident_mistakes_raise_the_alarm_and_the_thresholds(site):
    device = site.served_device(config={"max_disagreement": 0.05, **AUDIT_ALL})
    mistakes = confidently_wrong(device, 0.7)
    feed_until(device, mistakes, lambda status: status.drift_alarm)
    site.status(lambda status: status["drift_alarm"])
    assert device.status().audit.low > 0.05
    for _ in range(500):
        device.classify(SURE)
    status = device.status()
    assert status.audit.tightened and status.thresholds[0] > 0.85


def test_a_threshold_set_by_hand_only_raises_the_alarm(site):
    device = site.served_device(config={"threshold": 0.7, **AUDIT_ALL})
    feed_until(device, confidently_wrong(device, 0.7), lambda status: status.drift_alarm)
    for _ in range(500):
        device.classify(SURE)
    assert (device.status().drift_alarm, device.status().thresholds) == (True, (0.7,))


def test_right_answers_raise_nothing(site):
    device = site.served_device(config=AUDIT_ALL)
    feed_until(device, [SURE], lambda status: status.audit and status.audit.samples >= 30)
    status = device.status()
    assert (status.drift_alarm, status.audit.estimate, status.counters.offload_bytes) == (False, 0, 0)
    assert status.audit.bytes > 0


def test_no_answer_waits_for_an_audit(site):
    proxy = site.enter_context(LinkProxy(site.broker.port))
    device = site.served_device(url=proxy.url, config=AUDIT_ALL)
    proxy.black_hole = True
    assert all(device.submit(SURE).done() for _ in range(50))
    assert device.status().audit is None
    proxy.black_hole = False
    until(lambda: device.status().audit)


def test_audits_stay_inside_the_cap(site):
    proxy = site.enter_context(LinkProxy(site.broker.port))
    device = site.served_device(url=proxy.url, config={"monthly_bytes": 200_000, "publish": "summary", **AUDIT_ALL})
    frames = itertools.count()
    feed_until(device, [SURE], lambda _: next(frames) > 300)
    assert 0 < device.status().audit.samples < 100
    assert proxy.bytes_up + proxy.bytes_down < 20_000
