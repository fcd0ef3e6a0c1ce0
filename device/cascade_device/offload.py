"""Asks a worker about one frame: a coarse layer first, and finer ones while the reply is unsure."""

import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field

from cascade_broker.config import Config
from cascade_broker.messages import Answer, request_size
from cascade_broker.reports import Result
from cascade_broker.uplink import Failure, Uplink
from cascade_core.interpreter import Array
from cascade_core.manifest import Attempt
from cascade_core.runner import answers
from cascade_device.budget import DataBudget
from cascade_device.engine import Engine
from cascade_device.policy import link_rule

log = logging.getLogger(__name__)

Question = tuple[int, tuple[float, ...]]
"""A codec level, and the thresholds of the exits after the device's."""


@dataclass(eq=False)
class Offload:
    """One frame's requests. When it ends, the last of `replies` is the best answer there is."""

    engine: Engine
    tensor: Array
    attempts: Sequence[Attempt]
    thresholds: tuple[float, ...]  # of the exits after the device's
    started: float  # this and the deadline are on the monotonic clock
    deadline: float
    replies: list[Answer] = field(default_factory=list)
    reason: str | None = None  # why that answer is only a fallback
    sent_bytes: int = 0  # of coded activation
    request_bytes: int = 0  # with the headers, as calibration counts
    coding_seconds: float = 0.0

    def applied_to(self, local: Result) -> Result:
        """The frame's final result, given the device's own."""
        index, confidence, top, exit_ = local.index, local.confidence, local.top, local.exit
        labels = self.engine.bundle.labels
        if self.replies:
            reply = self.replies[-1]
            (index, confidence), exit_ = reply.top[0], reply.exit
            top = tuple([(labels[number], share) for number, share in reply.top])
        return Result(
            local.device, local.boot, local.seq, local.time, local.input, labels[index], index, confidence, top,
            "fallback" if self.reason else "remote", self.reason, exit_,
            local.latency_ms + (time.monotonic() - self.started) * 1000, local.bundle, self.sent_bytes, False,
            local.local_ms + self.coding_seconds * 1000,
        )  # fmt: skip

    def questions(self) -> dict[Question, Answer]:
        """Each reply, by what was asked."""
        asked = zip(self.attempts, self.replies, strict=False)
        return {(attempt.level, self.thresholds): reply for attempt, reply in asked}


class Offloader:
    """Thread-safe, and never blocks: each later step runs on the thread that got the reply."""

    def __init__(self, uplink: Uplink, budget: DataBudget) -> None:
        self._uplink, self._budget = uplink, budget

    def obstacle(self, engine: Engine, config: Config, confidence: float) -> str | None:
        """Why a frame of this confidence will not be sent, if so. It costs far less than coding the frame."""
        assert engine.model is not None  # a bundle without a cut is always confident
        if self._budget.offline:
            return "data_cap"
        return (
            self._uplink.obstacle(engine.model)
            or link_rule(config, confidence, self._uplink.rtt)
            or (None if self._budget.admits(confidence) else "data_cap")
        )

    def start(self, offload: Offload, done: Callable[[], None]) -> None:
        """Call `done` exactly once, by the deadline."""
        try:
            reason = self._send(offload, done)
        except Exception:
            # A frame must get its result even so, and on the network thread nobody else would see the error.
            log.exception("cannot code the activation")
            reason = "error"
        if reason:
            offload.reason = reason
            done()

    def _send(self, offload: Offload, done: Callable[[], None]) -> str | None:
        engine, level = offload.engine, offload.attempts[len(offload.replies)].level
        assert engine.model is not None
        started = time.monotonic()
        payload = engine.encode(offload.tensor, level)
        now = time.monotonic()
        offload.coding_seconds += now - started
        if now >= offload.deadline:
            return "timeout"
        if not self._budget.spend(size := request_size(len(payload), len(offload.thresholds))):
            return "data_cap"
        reply = self._uplink.ask(engine.model, 1, payload, level, offload.deadline - now, offload.thresholds)
        if reply.done() and isinstance(reply.result(), Failure):  # refused before it left
            self._budget.refund(size)
        else:
            offload.sent_bytes += len(payload)
            offload.request_bytes += size
        reply.add_done_callback(lambda reply: self._on_reply(offload, reply, done))
        return None

    def _on_reply(self, offload: Offload, future: Future[Answer | Failure], done: Callable[[], None]) -> None:
        reply = future.result()
        if isinstance(reply, Failure):
            offload.reason = reply.reason
        elif not fits(reply, offload.engine):
            offload.reason = "bad_reply"
        else:
            offload.replies.append(reply)
            if reply.fallback:
                offload.reason = "upstream"
            elif not is_final(offload.attempts, offload.replies):
                self.start(offload, done)
                return
        done()


def is_final(attempts: Sequence[Attempt], replies: Sequence[Answer]) -> bool:
    """Whether the latest reply is sure enough, or there is no finer attempt."""
    return len(replies) == len(attempts) or answers(replies[-1].top[0][1], attempts[len(replies) - 1].accept)


def fits(reply: Answer, engine: Engine) -> bool:
    """Whether a reply names only classes and an exit that the bundle has."""
    bundle = engine.bundle
    known = all(index < len(bundle.labels) for index, _ in reply.top)
    return known and len(reply.top) > 1 and reply.exit <= bundle.early_exits
