"""Runs a bundle on samples, through its own files and codec, and tells what any operating point would have done."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cascade_core.bundle import Bundle
from cascade_core.interpreter import Array, Model
from cascade_core.manifest import OperatingPoint
from cascade_core.runner import Guess, Runner, answers
from cascade_models.dataset import Samples
from cascade_models.parallel import Workshop

# `margin` is the log-odds of the guess over the exit's runner-up, and `lead` the full model's of that same class
# over its best other one: negative where the two disagree.
GUESS = np.dtype([("index", int), ("confidence", float), ("margin", float), ("lead", float)])
_KEPT_BYTES = 300_000_000  # of tensors at the cut; the others are computed again if they are sent


def request_bytes(payload: Array, bundle: Bundle) -> Array:
    """Add the request's header, which holds the thresholds of the early exits beyond the device."""
    later = bundle.early_exits - bundle.exits_before(1)
    return np.asarray(payload + 16 + (1 + 4 * later if later > 0 else 0))


@dataclass(frozen=True)
class Replies:
    """What the exits beyond the device say at one codec level. Rows are filled when they are first needed."""

    guesses: Array  # (samples, exits)
    bytes: Array
    known: Array


class Request(NamedTuple):
    """One attempt, for every sample that makes it."""

    level: int
    samples: Array
    bytes: Array
    exits: Array


@dataclass(frozen=True)
class Outcomes:
    """One value a sample."""

    index: Array
    exit: Array
    local: Array
    offline_index: Array  # the answer with no worker in reach
    bytes: Array
    requests: list[Request]


class _Chain:
    """Every tier of a bundle, in one thread."""

    def __init__(self, bundle: Bundle) -> None:
        self.device, *self._later = (Runner(bundle, tier) for tier in range(bundle.tiers))
        self._cuts = bundle.manifest.cuts
        self.reference = Model(bundle.parts[name]) if (name := bundle.manifest.reference) else None

    def beyond(self, tensor: Array, lossy: bool) -> list[Guess]:
        """Run the tiers after the device. A cloudlet passes on an exact tensor exactly."""
        guesses: list[Guess] = []
        for number, runner in enumerate(self._later):
            if number and lossy:
                level = self._cuts[number].level
                tensor = runner.decode(self._later[number - 1].encode(tensor, level), level)
            made, tensor = runner.trace(tensor)
            guesses += made
        return guesses

    def send(self, payload: bytes, level: int) -> list[Guess]:
        return self.beyond(self._later[0].decode(payload, level), lossy=level > 0)


class Trial:
    def __init__(self, bundle: Bundle, samples: Samples, full: Array | None = None) -> None:
        """`full` spares running the full model, if an earlier trial on these samples has its probabilities."""
        self.bundle, self.samples = bundle, samples
        self.device_exits = bundle.exits_before(1)
        self._workshop = Workshop(lambda: _Chain(bundle))
        self._tensors: dict[int, Array] = {}
        self._replies: dict[int, Replies] = {}
        is_plain = bundle.early_exits == self.device_exits and not bundle.manifest.reference

        def run(chain: _Chain, row: int) -> tuple[Array, Array]:
            sample = samples[row]
            if full is not None and not bundle.early_exits:
                return describe([full[row]], full[row]), full[row]
            guesses, tensor = chain.device.trace(sample)
            if (row + 1) * tensor.nbytes <= _KEPT_BYTES:
                self._tensors[row] = tensor
            if full is not None and is_plain:
                return describe([*(guess.probabilities for guess in guesses), full[row]], full[row]), full[row]
            said = [guess.probabilities for guess in (*guesses, *chain.beyond(tensor, lossy=False))]
            truth = chain.reference([sample])[0] if chain.reference else said[-1]
            return describe(said, truth), truth

        rows, probabilities = zip(*self._workshop.map(run, range(len(samples))), strict=True)
        self.exact = np.stack(rows)
        """What every exit says when nothing is lost on the way: (samples, exits)."""
        self.full = np.stack(probabilities)
        self.truth: Array = self.full.argmax(axis=1)

    def varied(self, bundle: Bundle) -> "Trial":
        """Try another bundle of the same model on these samples, keeping all that the two have in common."""
        other = Trial(bundle, self.samples, self.full)
        if _beyond_the_device(bundle) == _beyond_the_device(self.bundle):
            other._replies = self._replies
        return other

    def replies(self, level: int, rows: Array) -> Replies:
        """Return the replies at a level, with at least these rows known. The other rows hold the exact guesses."""
        if level not in self._replies:
            count = len(self.samples)
            guesses = self.exact[:, self.device_exits :].copy()
            self._replies[level] = Replies(guesses, np.zeros(count, int), np.zeros(count, bool))
        replies = self._replies[level]

        def ask(chain: _Chain, row: int) -> None:
            tensor = self._tensors[row] if row in self._tensors else chain.device.trace(self.samples[row])[1]
            payload = chain.device.encode(tensor, level)
            if level:
                said = [guess.probabilities for guess in chain.send(payload, level)]
                replies.guesses[row] = describe(said, self.full[row])
            replies.bytes[row], replies.known[row] = len(payload), True

        list(self._workshop.map(ask, rows[~replies.known[rows]].tolist()))
        return replies

    def outcomes(self, point: OperatingPoint) -> Outcomes:
        thresholds, own = (*point.thresholds, 0.0), self.device_exits
        exits, local = first_confident(self.exact["confidence"][:, :own], thresholds[:own])
        offline = self.exact["index"][np.arange(len(exits)), exits]
        index, sent, requests = offline.copy(), np.zeros(len(exits), int), []
        rows = np.flatnonzero(~local)
        for attempt in point.attempts:
            replies = self.replies(attempt.level, rows)
            later, _ = first_confident(replies.guesses["confidence"][rows], thresholds[own:])
            guesses, sizes = replies.guesses[rows, later], request_bytes(replies.bytes[rows], self.bundle)
            index[rows], exits[rows] = guesses["index"], own + later
            sent[rows] += sizes
            requests.append(Request(attempt.level, rows, sizes, own + later))
            rows = rows[~answers(guesses["confidence"], attempt.accept)]
        return Outcomes(index, exits, local, offline, sent, requests)


def _beyond_the_device(bundle: Bundle) -> object:
    manifest = bundle.manifest
    stages = [manifest.parts[stage.model] for stage in manifest.stages[bundle.stages_of(0).stop :]]
    return stages, [(cut.levels, cut.transform) for cut in manifest.cuts]


def first_confident(confidence: Array, thresholds: Sequence[float]) -> tuple[Array, Array]:
    """Return, for each row, the first exit that answers (or the last), and whether one did."""
    met = answers(confidence, np.array(thresholds))
    answered = np.asarray(met.any(axis=1))
    return np.where(answered, met.argmax(axis=1), met.shape[1] - 1), answered


def describe(said: list[Array], full: Array) -> Array:
    """Return a `GUESS` for each exit's probabilities."""
    rows = []
    for probabilities in said:
        index = int(probabilities.argmax())
        confidence = min(1.0, probabilities.item(index))
        rows.append((index, confidence, _log_odds(probabilities, index), _log_odds(full, index)))
    return np.array(rows, GUESS)


def _log_odds(probabilities: Array, index: int) -> float:
    others = probabilities.copy()
    others[index] = 0
    own, rival = probabilities.item(index), float(others.max())
    floor = 1e-3 if not (own and rival) else 0  # a quantised softmax rounds anything under this to zero
    return float(np.log((own + floor) / (rival + floor)))
