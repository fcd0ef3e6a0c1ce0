"""A loaded bundle that any thread may use."""

from collections.abc import Sequence
from threading import Lock

from cascade_core.bundle import Bundle
from cascade_core.codec import Codec
from cascade_core.interpreter import Array
from cascade_core.runner import Outcome, Runner, answers


class Engine:
    """The stages and the codec have a lock each, so that coding one frame never waits for another's inference."""

    def __init__(self, bundle: Bundle, threads: int, delegate: str | None) -> None:
        self.bundle = bundle
        self.model = bundle.model_hash(1) if bundle.tiers > 1 else None
        self.exits = bundle.exits_before(1)
        self.one_stage = bundle.tiers > 1 and len(bundle.stages_of(0)) == 1
        self._delegate = delegate
        self._runner, self._running = Runner(bundle, 0, threads, delegate), Lock()
        self._codecs, self._coding = [Codec(cut, bundle.parts) for cut in bundle.manifest.cuts[:1]], Lock()

    def run(self, sample: Array, thresholds: Sequence[float]) -> Outcome:
        """With `one_stage`, even a confident outcome has the tensor at the cut, which an audit can send as it is."""
        with self._running:
            if not self.one_stage:
                return self._runner.run(sample, thresholds)
            [guess], tensor = self._runner.trace(sample)
        return Outcome(guess, answers(guess.confidence, thresholds[0]), tensor)

    def encode(self, tensor: Array, level: int) -> bytes:
        with self._coding:
            return self._codecs[0].encode(tensor, level)

    def another_runner(self) -> Runner:
        """A second copy of the stages, on one thread, for work that no frame should wait for."""
        return Runner(self.bundle, 0, 1, self._delegate)
