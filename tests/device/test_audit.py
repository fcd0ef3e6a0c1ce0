"""Audits: through a real broker and worker, and step by step."""

import itertools
from dataclasses import replace

import pytest

from cascade_broker.config import Config
from cascade_broker.messages import Answer
from cascade_cli.link import LinkProxy
from cascade_core.bundle import Bundle
from cascade_core.manifest import Level
from cascade_core.runner import Guess
from cascade_device.audit import Case, examine
from cascade_device.policy import Policy
from tests.support.brokers import until
from tests.support.bundles import toy_bundle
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


@pytest.mark.parametrize("exits", [1, 3])
def test_right_answers_raise_nothing(site, exits):
    device = site.served_device(bundle=toy_bundle(device_exits=exits), config=AUDIT_ALL)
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


LEVELS = [Level("lossless", bytes=9000)] + [
    Level("jpeg", bytes=size, disagreement=share) for size, share in ((10, 0.2), (30, 0.05), (300, 0.004), (900, 0.001))
]


@pytest.mark.parametrize(
    ("replies", "thorough", "asked", "finding"),
    [
        ({2: (0, 0.99)}, False, [2], (False, False, 0.001, None, True)),
        ({2: (1, 0.99), 3: (0, 0.9)}, False, [2, 3], (False, False, 0.001, None, True)),
        ({2: (0, 0.6), 3: (1, 0.9)}, False, [2, 3], (True, True, 0.001, None, True)),
        ({2: (0, 0.99), 4: (1, 0.9)}, True, [2, 4], (True, True, 0.001, True, True)),
        ({2: (0, 0.5), 3: (0, 0.5), 4: (0, 0.5), 0: (1, 0.5)}, False, [2, 3, 4, 0], (True, True, 0, None, True)),
        ({2: (1, 0.99)}, False, [2, 3], (True, True, 0.001, None, True)),
        ({}, False, [2], None),
    ],
    ids=["confirmed", "codec's mistake", "device's mistake", "hidden mistake", "a tie", "lost later", "lost"],
)
def test_an_audit_climbs_the_codec_only_as_far_as_it_must(replies, thorough, asked, finding):
    cut = replace(BUNDLE.manifest.cuts[0], levels=tuple(LEVELS))
    bundle, levels = Bundle.create(replace(BUNDLE.manifest, cuts=(cut,)), BUNDLE.parts), []

    def ask(question):
        levels.append(question[0])
        if reply := replies.get(question[0]):
            return Answer(0, 0, 0, 1, True, (reply, (2, 1 - reply[1])))
        return None

    policy, guesses = Policy.of(bundle, Config()), [Guess(0, 0, 0.95, None)]
    assert examine(bundle, policy, Case(0, {}), guesses, ask, thorough=thorough) == finding
    assert levels == asked
