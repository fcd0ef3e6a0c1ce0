"""Runs audits in the background, with a codec and an interpreter of their own, so that no answer waits for one."""

from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from threading import Semaphore
from typing import NamedTuple

from cascade_broker.messages import Answer, request_size
from cascade_broker.uplink import Failure, Uplink
from cascade_core.codec import Codec
from cascade_core.interpreter import Array
from cascade_core.runner import Guess, Runner
from cascade_device.audit import Case, examine
from cascade_device.budget import DataBudget
from cascade_device.engine import Engine
from cascade_device.offload import Question, fits
from cascade_device.steering import Plan, Steering

BACKLOG = 8  # audits; more are passed over
TIMEOUT = 5.0  # seconds; nobody is waiting


class Kept(NamedTuple):
    """What an audit needs of a frame: the tensor at the cut with the only exit's guess, or else the sample."""

    tensor: Array
    guess: Guess | None

    def copy(self) -> "Kept":
        """A camera may reuse its buffer."""
        return Kept(self.tensor.copy(), self.guess)


class _Tools:
    """A second interpreter holds the weights a second time, so it is loaded only if a frame must be run again."""

    def __init__(self, engine: Engine) -> None:
        self.engine, self.codec = engine, Codec(engine.bundle.manifest.cuts[0], engine.bundle.parts)

    @cached_property
    def runner(self) -> Runner:
        return self.engine.another_runner()


class Auditor:
    def __init__(self, uplink: Uplink, budget: DataBudget, steering: Steering) -> None:
        self._uplink, self._budget, self._steering = uplink, budget, steering
        self._thread = ThreadPoolExecutor(1, "cascade-audit")
        self._room = Semaphore(BACKLOG)
        self._tools: _Tools | None = None
        self._closed = False

    def offer(self, plan: Plan, kept: Kept, case: Case) -> None:
        """Audit a frame if a worker is in reach and there is room. Never blocks."""
        assert plan.engine.model is not None
        if not self._closed and not self._uplink.obstacle(plan.engine.model) and self._room.acquire(blocking=False):
            self._thread.submit(self._audit, plan, kept.copy(), case).add_done_callback(self._finished)

    def close(self) -> None:
        self._closed = True
        self._thread.shutdown(wait=False, cancel_futures=True)

    def _finished(self, audit: Future[None]) -> None:
        self._room.release()
        if not audit.cancelled():
            audit.result()  # a failure is logged by the future

    def _audit(self, plan: Plan, kept: Kept, case: Case) -> None:
        engine = plan.engine
        if self._tools is None or self._tools.engine is not engine:
            self._tools = _Tools(engine)
        codec = self._tools.codec
        guesses, tensor = ([kept.guess], kept.tensor) if kept.guess else self._tools.runner.trace(kept.tensor)
        spent = 0

        def ask(question: Question) -> Answer | None:
            nonlocal spent
            level, thresholds = question
            payload = codec.encode(tensor, level)
            size = request_size(len(payload), len(thresholds))
            if self._closed or engine.model is None or not self._budget.spare(size):
                return None
            spent += size
            reply = self._uplink.ask(engine.model, 1, payload, level, TIMEOUT, thresholds, background=True).result()
            return None if isinstance(reply, Failure) or reply.fallback or not fits(reply, engine) else reply

        finding = examine(
            engine.bundle, plan.calibrated, case, guesses, ask, thorough=self._steering.wants_thorough(plan)
        )
        self._steering.record(plan, finding, spent)
