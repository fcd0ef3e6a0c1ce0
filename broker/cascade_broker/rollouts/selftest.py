"""Runs a bundle on a made-up sample before anything depends on it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, Protocol

import numpy as np

from cascade_core.bundle import Bundle
from cascade_core.errors import BundleError
from cascade_core.interpreter import Array
from cascade_core.runner import Outcome, Runner
from cascade_core.samples import prepare


class Stages(Protocol):
    def run(self, tensor: Array, thresholds: Sequence[float], /) -> Outcome: ...
    def encode(self, tensor: Array, level: int, /) -> bytes: ...


class Coded(NamedTuple):
    payload: bytes
    level: int


@contextmanager
def self_testing() -> Iterator[None]:
    """A bundle with the right hashes can still fail in any way, inside TFLite or out."""
    try:
        yield
    except Exception as error:
        raise BundleError(f"it failed its self-test: {brief(error)}") from None


def brief(error: Exception) -> str:
    """The cause alone, short enough for a status."""
    return " ".join(str(error).split()).partition("; ")[0][:200] or type(error).__name__


def sample_for(bundle: Bundle) -> Array:
    spec, rng = bundle.manifest.input, np.random.default_rng(0)
    if spec.is_image:
        return rng.integers(0, 256, spec.tensor.shape, np.uint8)
    return prepare(rng.uniform(0.1, 1, spec.tensor.shape), spec)


def check_tier(bundle: Bundle, tier: int, stages: Stages, tensor: Array) -> Coded | None:
    """Run every stage, and every codec level in use. Returns the smallest request to the next tier, if there is one."""
    outcome = stages.run(tensor, [1.0] * bundle.early_exits)
    if outcome.guess:
        scores = outcome.guess.probabilities
        if scores.shape != (len(bundle.labels),) or not np.isfinite(scores).all():
            raise BundleError("an exit does not give one probability for each label")
    if outcome.tensor is None:
        return None
    levels = {bundle.manifest.cuts[tier].level}
    if tier == 0:
        levels |= {attempt.level for point in bundle.manifest.points for attempt in point.attempts}
    requests = [Coded(stages.encode(outcome.tensor, level), level) for level in sorted(levels)]
    return min(requests, key=lambda request: len(request.payload))


def check_bundle(bundle: Bundle) -> None:
    """Take a sample through all the tiers of a whole bundle. Raises BundleError."""
    with self_testing():
        request = None
        for tier in range(bundle.tiers):
            runner = Runner(bundle, tier)
            request = check_tier(bundle, tier, runner, runner.decode(*request) if request else sample_for(bundle))
