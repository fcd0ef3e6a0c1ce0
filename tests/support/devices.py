"""Devices, workers and an operator on a real broker."""

import contextlib
import json

import numpy as np

from cascade_broker.connection import Connection
from cascade_core.runner import Runner
from cascade_device import Device
from cascade_worker.worker import Worker
from tests.support.brokers import Inbox, until
from tests.support.bundles import toy_bundle, toy_images

BUNDLE = toy_bundle()
IMAGES = toy_images(300)


def full_answer(bundle, image):
    """The class that the uncut network gives."""
    for tier in range(bundle.tiers):
        guesses, image = Runner(bundle, tier).trace(image)
    return guesses[-1].index


_device = Runner(BUNDLE, 0)
CONFIDENCES = np.array([_device.trace(image)[0][0].confidence for image in IMAGES])
SURE, UNSURE = IMAGES[CONFIDENCES.argmax()], IMAGES[CONFIDENCES.argmin()]


class Site(contextlib.ExitStack):
    """Closes all that it started."""

    def __init__(self, broker, folder):
        super().__init__()
        self.broker, self.folder = broker, folder
        self.operator = self.enter_context(Connection(broker.url))
        self.inbox = Inbox(self.operator, "cascade/#")

    def worker(self, bundle=BUNDLE, **options):
        return self.enter_context(Worker(bundle, self.broker.url, threads=1, **options))

    def device(self, name="cam", bundle=BUNDLE, url=None, config=None, **options):
        """It is patient and does not audit, unless `config` says otherwise."""
        config = {"timeout_ms": 20_000, "audit_share": 0, **(config or {})}
        options.setdefault("state_dir", self.folder / name)
        return self.enter_context(Device(bundle, url or self.broker.url, name, config=config, **options))

    def served_device(self, *words, **options):
        self.worker(options.get("bundle", BUNDLE))
        device = self.device(*words, **options)
        assert device.wait_for_worker(20)
        return device

    def retain(self, topic, payload):
        payload = json.dumps(payload) if isinstance(payload, dict) else payload
        assert self.operator.deliver(f"cascade/{topic}", payload, retain=True).result(20)

    def seen(self, leaf, name="cam"):
        return [json.loads(data) for topic, data in self.inbox.messages if topic == f"cascade/devices/{name}/{leaf}"]

    def status(self, condition=lambda status: status["online"], name="cam"):
        """Wait until the latest published status meets the condition."""
        return until(lambda: (seen := self.seen("status", name)) and condition(seen[-1]) and seen[-1])
