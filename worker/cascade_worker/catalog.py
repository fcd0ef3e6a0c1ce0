"""The bundles that a worker serves, loaded and ready to run."""

import threading
import time
from typing import NamedTuple

import numpy as np

from cascade_broker.messages import Request
from cascade_broker.workers import ServedModel
from cascade_core.bundle import Bundle
from cascade_core.codec import Codec
from cascade_core.errors import BundleError
from cascade_core.interpreter import Array
from cascade_core.runner import Guess, Runner


class Onward(NamedTuple):
    """What a cloudlet asks the next tier."""

    payload: bytes
    level: int
    thresholds: tuple[float, ...]


class Service:
    """Runs the tiers `tiers` of a bundle, for up to `threads` callers at once."""

    def __init__(self, bundle: Bundle, tiers: range, threads: int) -> None:
        self.bundle, self.tier = bundle, tiers[0]
        self.next_model = bundle.model_hash(tiers.stop) if tiers.stop < bundle.tiers else None
        self.stages = tuple(stage for tier in tiers for stage in bundle.stages_of(tier))
        self.thresholds = bundle.early_exits - bundle.exits_before(self.tier)
        """How many a request carries, unless it carries none."""
        self._skips = [bundle.exits_before(tier) - bundle.exits_before(self.tier) for tier in (*tiers, tiers.stop)]
        self._idle = [[Runner(bundle, tier) for tier in tiers] for _ in range(threads)]
        self.seconds = 0.0
        """How long a request takes, smoothed."""
        self.measured_at = 0.0
        self._warm_up()

    def decode(self, request: Request) -> Array:
        runners = self._idle.pop()
        try:
            return runners[0].decode(request.payload, request.level)
        finally:
            self._idle.append(runners)

    def run(self, request: Request, tensor: Array) -> tuple[Guess | None, Onward | None]:
        """Return the latest exit's guess and, unless that is confident, the question for the next tier."""
        # The runner used last has its weights in the processor's cache.
        runners = self._idle.pop()
        try:
            return self._run(runners, request, tensor)
        finally:
            self._idle.append(runners)

    def observe(self, seconds: float, now: float) -> None:
        # One stall, such as a paused process, must not make the worker refuse what it could serve.
        self.seconds += (min(seconds, 4 * self.seconds) - self.seconds) / 8
        self.measured_at = now

    def _run(self, runners: list[Runner], request: Request, tensor: Array) -> tuple[Guess | None, Onward | None]:
        thresholds = request.thresholds or (1.0,) * self.thresholds
        guess = None
        for runner, skip in zip(runners, self._skips, strict=False):
            outcome = runner.run(tensor, thresholds[skip:])
            guess = outcome.guess or guess
            if outcome.tensor is None:
                return guess, None
            tensor = outcome.tensor
        # What came losslessly was asked for exactly, and goes on so.
        level = self.bundle.manifest.cuts[self.tier].level if request.level else 0
        return guess, Onward(runners[-1].encode(tensor, level), level, thresholds[self._skips[-1] :])

    def _warm_up(self) -> None:
        """An interpreter's first call is slow, and a bundle that cannot run should fail before it is announced."""
        cut = self.bundle.manifest.cuts[self.tier - 1]
        try:
            payload = Codec(cut, self.bundle.parts).encode(np.zeros(cut.tensor.shape, cut.tensor.dtype), cut.level)
            for runners in [*self._idle, self._idle[-1]]:
                started = time.perf_counter()
                self._run(
                    runners, Request(0, b"", self.tier, cut.level, 0, payload), runners[0].decode(payload, cut.level)
                )
                self.seconds = time.perf_counter() - started
        except (ValueError, RuntimeError, LookupError) as error:
            cause = " ".join(str(error).split())[:200]
            raise BundleError(f"the stages of bundle {self.bundle.id} do not run ({cause}); rebuild it") from None


class Catalog:
    """Thread-safe. With a `tier`, that one alone is served; without, each tier is, through to the last stage."""

    def __init__(self, tier: int | None, threads: int) -> None:
        self.services: dict[bytes, Service] = {}
        """By model hash. Replaced whole on each change, so it can be read without a lock."""
        self.bundles: dict[str, Bundle] = {}
        self.models: tuple[ServedModel, ...] = ()
        self._tier, self._threads = tier, threads
        self._lock = threading.Lock()

    def add(self, name: str, bundle: Bundle) -> None:
        if bundle.tiers <= (self._tier or 1):
            remedy = "leave out --tier" if bundle.tiers > 1 else "its devices need no worker"
            raise BundleError(f"bundle {bundle.id} has no stages for tier {self._tier or 1}; {remedy}")
        with self._lock:
            self._become(self._without(name) | {name: bundle})

    def remove(self, name: str) -> None:
        with self._lock:
            self._become(self._without(name))

    def _without(self, name: str) -> dict[str, Bundle]:
        return {other: bundle for other, bundle in self.bundles.items() if other != name}

    def _become(self, bundles: dict[str, Bundle]) -> None:
        services, models = {}, {}
        for bundle in bundles.values():
            for tier in [self._tier] if self._tier else range(1, bundle.tiers):
                model = bundle.model_hash(tier)
                if model not in services:
                    tiers = range(tier, tier + 1 if self._tier else bundle.tiers)
                    services[model] = self.services.get(model) or Service(bundle, tiers, self._threads)
                stages = services[model].stages
                models[model] = ServedModel(hash=model.hex(), tier=tier, stages=stages, bundle=bundle.id)
        self.bundles, self.services, self.models = bundles, services, tuple(models.values())
