"""Runs audits in the background, on an interpreter of their own, so that no answer waits for one."""

from concurrent.futures import Future, ThreadPoolExecutor
from threading import Semaphore

from cascade_broker.messages import Answer, request_size
from cascade_broker.uplink import Failure, Uplink
from cascade_core.interpreter import Array
from cascade_core.runner import Runner
from cascade_device.audit import Case, examine
from cascade_device.budget import DataBudget
from cascade_device.engine import Engine
from cascade_device.offload import Question, fits
from cascade_device.steering import Plan, Steering

BACKLOG = 8  # audits; more are passed over
TIMEOUT = 5.0  # seconds; nobody is waiting


class Auditor:
    def __init__(self, uplink: Uplink, budget: DataBudget, steering: Steering) -> None:
        self._uplink, self._budget, self._steering = uplink, budget, steering
        self._thread = ThreadPoolExecutor(1, "cascade-audit")
        self._room = Semaphore(BACKLOG)
        self._loaded: tuple[Engine, Runner] | None = None
        self._closed = False

    def offer(self, plan: Plan, sample: Array, case: Case) -> None:
        """Audit a frame if a worker is in reach and there is room. Never blocks."""
        assert plan.engine.model is not None
        if not self._closed and not self._uplink.obstacle(plan.engine.model) and self._room.acquire(blocking=False):
            self._thread.submit(self._audit, plan, sample.copy(), case).add_done_callback(self._finished)

    def close(self) -> None:
        self._closed = True
        self._thread.shutdown(wait=False, cancel_futures=True)

    def _finished(self, audit: Future[None]) -> None:
        self._room.release()
        if not audit.cancelled():
            audit.result()  # a failure is logged by the future

    def _audit(self, plan: Plan, sample: Array, case: Case) -> None:
        engine = plan.engine
        if self._loaded is None or self._loaded[0] is not engine:
            self._loaded = engine, engine.another_runner()
        runner = self._loaded[1]
        guesses, tensor = runner.trace(sample)
        spent = 0

        def ask(question: Question) -> Answer | None:
            nonlocal spent
            level, thresholds = question
            payload = runner.encode(tensor, level)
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
