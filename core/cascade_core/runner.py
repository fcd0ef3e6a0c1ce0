"""The stage loop (the paper's Algorithm 1), which device, cloudlet and cloud all run."""

from collections.abc import Iterator, Sequence
from math import isnan
from operator import itemgetter
from typing import NamedTuple, overload

import numpy as np

from cascade_core.bundle import Bundle
from cascade_core.codec import Codec
from cascade_core.errors import InputError
from cascade_core.interpreter import Array, Model

_FEW_CLASSES = 64  # up to here, Python sorts faster than NumPy starts


class Guess(NamedTuple):
    """What one exit says. Exits are numbered from 0 across all tiers, and the last is the network's own output."""

    exit: int
    index: int  # type: ignore[assignment]
    confidence: float
    probabilities: Array

    def top(self, count: int) -> list[tuple[int, float]]:
        """Return the likeliest classes as (index, probability), best first. Ties go to the lower index."""
        scores = self.probabilities
        if len(scores) <= _FEW_CLASSES:
            pairs = list(enumerate(scores.tolist()))
        else:
            near = np.flatnonzero(scores >= np.partition(scores, -count)[-count])
            pairs = list(zip(near.tolist(), scores[near].tolist(), strict=True))
        return sorted(pairs, key=itemgetter(1), reverse=True)[:count]


class Outcome(NamedTuple):
    guess: Guess | None  # the latest exit's; None only on a cloudlet that has no exit
    confident: bool  # a threshold was met, or the last stage ran
    tensor: Array | None  # what to send to the next tier, if not confident


@overload
def answers(confidence: float, threshold: float) -> bool: ...
@overload
def answers(confidence: Array, threshold: Array | float) -> Array: ...
def answers(confidence: Array | float, threshold: Array | float) -> Array | bool:
    """The exit rule. A float32 softmax does reach 1, yet a threshold of 1 must mean never."""
    return (threshold <= confidence) & (threshold < 1)


class Runner:
    """Runs one tier of a bundle. Not thread-safe: give each thread its own."""

    def __init__(self, bundle: Bundle, tier: int, threads: int = 1, delegate: str | None = None) -> None:
        bundle.require(tier)
        manifest = bundle.manifest
        stages = [manifest.stages[i] for i in bundle.stages_of(tier)]
        self._stages = [(Model(bundle.parts[s.model], threads, delegate), s.reads, s.writes) for s in stages]
        self._first_exit = bundle.exits_before(tier)
        self._last_exit = bundle.early_exits
        self._receives: str = manifest.cuts[tier - 1].sends if tier else "sample"
        self._sends: str = manifest.cuts[tier].sends if tier < len(manifest.cuts) else "scores"
        self._codecs = [Codec(cut, bundle.parts) for cut in manifest.cuts]
        self._tier = tier

    def run(self, tensor: Array, thresholds: Sequence[float]) -> Outcome:
        """Run stages until an exit is confident. `thresholds` starts at this tier's first exit."""
        live = {self._receives: tensor}
        guess = None
        for guess in self.guesses(live):
            if guess.exit == self._last_exit or answers(guess.confidence, thresholds[guess.exit - self._first_exit]):
                return Outcome(guess, True, None)
        return Outcome(guess, False, live[self._sends])

    def trace(self, tensor: Array) -> tuple[list[Guess], Array]:
        """Run every stage, for calibration. Returns what each exit says, and the tensor to send on."""
        live = {self._receives: tensor}
        return list(self.guesses(live)), live[self._sends]

    def guesses(self, live: dict[str, Array]) -> Iterator[Guess]:
        """Run stages on the `live` tensors, only as far as the caller reads."""
        number = self._first_exit
        for model, reads, writes in self._stages:
            live.update(zip(writes, model([live[name] for name in reads]), strict=True))
            if "scores" in writes:
                scores = live["scores"]
                index = int(scores.argmax())
                confidence = scores.item(index)
                if isnan(confidence):
                    raise InputError("the model's output is not a number; check the range of the sample's values")
                yield Guess(number, index, min(confidence, 1.0), scores)
                number += 1

    def encode(self, tensor: Array, level: int) -> bytes:
        """Code an outcome's tensor for the next tier."""
        return self._codecs[self._tier].encode(tensor, level)

    def decode(self, payload: bytes, level: int) -> Array:
        """Rebuild what the previous tier sent. Raises `PayloadError` if it is malformed."""
        return self._codecs[self._tier - 1].decode(payload, level)
