"""A bare client of workers, with none of a device's policy."""

import itertools

from cascade_broker.uplink import Uplink
from cascade_core.runner import Runner
from tests.support.bundles import toy_bundle, toy_images

_NUMBERS = itertools.count()


class Client:
    def __init__(self, connection, bundle, name=None):
        self.bundle, self.model = bundle, bundle.model_hash(1)
        self.name = name or f"client-{next(_NUMBERS)}"
        self.uplink = Uplink(connection, self.name)
        self._runner = Runner(bundle, 0)

    def payload(self, image, level=0):
        return self._runner.encode(self._runner.trace(image)[1], level)

    def ask(self, image=None, thresholds=(), timeout=30):
        payload = self.payload(toy_images(1)[0] if image is None else image)
        return self.uplink.ask(self.model, 1, payload, 0, timeout, thresholds)

    def wait(self):
        assert self.uplink.wait_for_worker(self.model, 60)
        return self


def guesses_of(image, **options):
    """What each exit of a toy bundle says, with no network or codec between the tiers."""
    bundle, guesses, tensor = toy_bundle(**options), [], image
    for tier in range(bundle.tiers):
        more, tensor = Runner(bundle, tier).trace(tensor)
        guesses += more
    return guesses
