"""The client that asks the next tier, for devices and cloudlets alike: an `Asker` on a connection and a clock."""

import logging
import math
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Self

from cascade_broker.asking import Asker, Failure, Question, Reason
from cascade_broker.connection import Connection
from cascade_broker.messages import Answer, decode_reply
from cascade_broker.topics import check_name
from cascade_broker.workers import WorkerStatus
from cascade_core.errors import PayloadError

__all__ = ["Failure", "Reason", "Uplink"]

log = logging.getLogger(__name__)


class _Carrier:
    def __init__(self, connection: Connection, name: str) -> None:
        self._connection, self._name = connection, name

    def send(self, route: str, data: bytes, expires: float) -> bool:
        return self._connection.publish(self._connection.topics.request(route, self._name), data, expires=expires)

    def check(self, patience: float) -> None:
        self._connection.check(patience)

    def reset(self) -> None:
        self._connection.reset()


class Uplink:
    """Safe to use from any thread. A `model` is `bundle.model_hash(tier)`.

    `allow(size)` may veto a retry or a probe of so many bytes. It is called with this object's lock held.
    """

    def __init__(self, connection: Connection, name: str, allow: Callable[[int], bool] | None = None) -> None:
        self._connection = connection
        self._asker = Asker[Future[Answer | Failure]](_Carrier(connection, check_name(name)), allow)
        self._lock = threading.Lock()
        self._timer_due = threading.Condition(self._lock)
        self._routes_changed = threading.Condition(self._lock)
        self._wakes_at = math.inf
        self._closed = self._warned_of_size = False
        connection.on_change(self._on_change)
        connection.subscribe(connection.topics.reply(name), self._on_reply)
        connection.subscribe(connection.topics.worker_status("+"), self._on_status)
        self._on_change()
        # Deadlines have a thread of their own, so a slow handler or name lookup cannot make a result late.
        threading.Thread(target=self._keep_time, name="cascade-deadlines", daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Fail whatever is still open with `no_broker`."""
        with self._lock:
            self._closed = True
            self._timer_due.notify()
        self._on_change()

    @property
    def rtt(self) -> float | None:
        """Seconds that recent messages spent on the link, there and back. Reading it keeps it fresh by probes."""
        with self._lock:
            return self._asker.round_trip(time.monotonic())

    @property
    def retries(self) -> int:
        return self._asker.retries

    def expect(self, *models: bytes) -> None:
        """Look for workers of these models from now on, and stop looking for others."""
        with self._lock:
            self._asker.expect(list(models), time.monotonic())
        self._settle()

    def obstacle(self, model: bytes) -> str | None:
        """The reason why a request would fail at once, if there is one. It saves encoding in vain."""
        with self._lock:
            return self._obstacle(model)

    def wait_for_worker(self, model: bytes, timeout: float | None) -> bool:
        """Wait up to `timeout` seconds until some worker serves `model`."""
        with self._lock:
            return self._routes_changed.wait_for(lambda: self._obstacle(model) in (None, Reason.BACKLOG), timeout)

    def ask(
        self,
        model: bytes,
        tier: int,
        payload: bytes,
        level: int,
        timeout_s: float,
        thresholds: Sequence[float] = (),
        background: bool = False,
    ) -> Future[Answer | Failure]:
        """Have a coded activation classified. The future never raises, and is done within `timeout_s`.

        Its callbacks run on the network or the deadline thread, and may ask again.
        """
        future: Future[Answer | Failure] = Future()
        future.set_running_or_notify_cancel()
        question = Question(model, tier, payload, level, tuple(thresholds), background)
        if question.size > self._connection.settings.max_message_bytes:
            if not self._warned_of_size:
                self._warned_of_size = True
                log.warning(
                    "a request of %d bytes is too large to send; raise --max-message-bytes here and on the workers "
                    "if the broker allows it, or choose a lossy operating point",
                    question.size,
                )
            future.set_result(Failure(Reason.TOO_LARGE.value))
            return future
        now = time.monotonic()
        with self._lock:
            self._asker.ask(future, question, now + timeout_s, now)
        self._settle()
        return future

    def _obstacle(self, model: bytes) -> str | None:
        reason = self._asker.obstacle(model, time.monotonic())
        self._set_alarm()
        return reason.value if reason else None

    def _set_alarm(self) -> None:
        if self._asker.due < self._wakes_at:
            self._wakes_at = self._asker.due
            self._timer_due.notify()

    def _settle(self) -> None:
        """Hand out results, outside the lock because their callbacks may come back here."""
        with self._lock:
            self._set_alarm()
            finished, self._asker.finished = self._asker.finished, []
        for future, outcome in finished:
            future.set_result(outcome)

    def _keep_time(self) -> None:
        while True:
            with self._lock:
                while not self._closed and (wait := self._asker.due - time.monotonic()) > 0:
                    self._wakes_at = self._asker.due
                    self._timer_due.wait(min(wait, 3600))
                if self._closed:
                    return
                self._asker.tick(time.monotonic())
            self._settle()

    def _on_change(self) -> None:
        with self._lock:
            self._asker.set_connected(self._connection.connected and not self._closed, time.monotonic())
            self._routes_changed.notify_all()
        self._settle()

    def _on_reply(self, _topic: str, payload: bytes) -> None:
        try:
            reply = decode_reply(payload)
        except PayloadError as error:
            log.debug("ignored %s", error)
            return
        with self._lock:
            self._asker.on_reply(reply, time.monotonic())
            self._routes_changed.notify_all()
        self._settle()

    def _on_status(self, topic: str, payload: bytes) -> None:
        try:
            status = WorkerStatus.parse(payload) if payload else None
        except PayloadError as error:
            log.debug("ignored %s", error)
            return
        with self._lock:
            self._asker.on_status(self._connection.topics.name_in(topic), status, time.monotonic())
            self._routes_changed.notify_all()
        self._settle()
