"""The thread that does all that a frame need not wait for: publishing, counting bytes and saving state."""

import logging
import math
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from queue import Empty, SimpleQueue
from threading import Event, Lock, Thread

from cascade_broker import reports
from cascade_broker.connection import Connection
from cascade_broker.reports import DeviceStatus, Ladder, Point, Result
from cascade_core.bundle import Bundle
from cascade_device.budget import DataBudget
from cascade_device.levels import SavedLevels
from cascade_device.outbox import ENVELOPE, Outbox
from cascade_device.spool import Spool
from cascade_device.state import RETRY_SECONDS, State
from cascade_device.status import StatusSchedule
from cascade_device.steering import Steering

log = logging.getLogger(__name__)

CONFIG_FILE, USAGE_FILE = "config.json", "usage.json"
ROUND, IDLE_ROUND = 0.01, 0.25  # seconds: the least and the most between rounds
FAREWELL = 3.0  # seconds for which closing waits for the broker
MAX_BEHIND = 1024  # results; only a thousand frames a second can pile up so many
LADDER_INTERVAL = 600.0  # seconds; a broker that restarted may have lost it, but a flapping link must not repeat it


class Reporter:
    """`describe` gives the status, and `headline` the part of it that is news when it changes."""

    def __init__(
        self,
        connection: Connection,
        device: str,
        state: State,
        spool: Spool,
        budget: DataBudget,
        steering: Steering,
        describe: Callable[[bool], DeviceStatus],
        headline: Callable[[], DeviceStatus],
    ) -> None:
        self._connection, self._device, self._state, self._spool = connection, device, state, spool
        self._budget, self._steering, self._describe, self._headline = budget, steering, describe, headline
        self._outbox = Outbox(self._deliver, spool, budget)
        self._schedule = StatusSchedule()
        self._results: deque[Result] = deque()
        self._stop, self._counting = Event(), Lock()
        self._wake = SimpleQueue[None]()  # every frame signals it, and an Event would cost several times as much
        self._thread = Thread(target=self._run, name="cascade-reporter", daemon=True)
        self._saved: SavedLevels | None = steering.saved
        self._retry_at = math.inf
        self._ladder: tuple[str, int, float] = ("", 0, -math.inf)  # the bundle, the connection and the time
        self._paused = False

    def start(self) -> None:
        self._meter(time.monotonic())
        self._thread.start()

    def add(self, result: Result) -> None:
        self._results.append(result)
        self.wake()

    def keep_up(self) -> None:
        """Yield to this thread if frames outrun it. They would overflow the spool although the broker is there."""
        if len(self._results) + self._outbox.waiting > MAX_BEHIND:
            time.sleep(0.001)

    def wake(self) -> None:
        if self._wake.empty():
            self._wake.put(None)

    def count_bytes(self) -> None:
        """Bring the budget up to date. Any thread may call this."""
        with self._counting:
            wire = self._connection.bytes_sent + self._connection.bytes_received
            self._budget.advance(self._steering.plan.config, wire, time.time(), time.monotonic())

    def close(self) -> None:
        """Publish what is waiting if the broker takes it soon, say goodbye, and save the rest."""
        self._stop.set()
        self.wake()
        self._thread.join()
        deadline = time.monotonic() + FAREWELL
        while time.monotonic() < deadline:
            now = time.monotonic()
            self._meter(now)
            self._move(now, closing=True)
            if not self._outbox.busy:
                break
            time.sleep(ROUND / 5)
        self._outbox.abandon()
        self._spool.flush(time.monotonic(), closing=True)
        if self._connection.connected:
            self._send_ladder(time.monotonic())
            wait([self._deliver("status", reports.encode(self._describe(False)), retain=True)], FAREWELL / 3)
        self._connection.close()
        self._meter(time.monotonic(), closing=True)

    def _run(self) -> None:
        while True:
            with suppress(Empty):
                self._wake.get(timeout=0 if self._outbox.hurried or self._schedule.settling else IDLE_ROUND)
            # The frame that woke this thread is still on its way back to the caller, and needs the GIL.
            if self._stop.wait(ROUND):
                return
            try:
                now = time.monotonic()
                self._meter(now)
                self._announce(now)
                self._move(now)
            except Exception:
                log.exception("cannot report")
                self._stop.wait(1)

    def _meter(self, now: float, *, closing: bool = False) -> None:
        connection, budget, saved = self._connection, self._budget, self._steering.saved
        self.count_bytes()
        if budget.offline != self._paused and not closing:
            self._paused = budget.offline
            log.warning("the data cap is used up; going offline" if self._paused else "the data cap allows traffic")
            (connection.pause if self._paused else connection.resume)()
        again = now >= self._retry_at or (closing and self._retry_at < math.inf)
        written = []
        if again or (saved is not self._saved and saved != self._saved):
            written.append(self._state.save(CONFIG_FILE, saved))
        self._saved = saved
        if ledger := budget.to_save(closing=closing, anyway=again):
            written.append(self._state.save(USAGE_FILE, ledger))
        if again or not all(written):
            self._retry_at = math.inf if all(written) else now + RETRY_SECONDS

    def _move(self, now: float, *, closing: bool = False) -> None:
        connection, config = self._connection, self._steering.plan.config
        online = connection.connected
        hopeful = not (connection.connects or connection.error or self._paused)
        for _ in range(len(self._results)):
            self._outbox.add(self._results.popleft(), config, now, online=online or hopeful)
        self._outbox.summarise(now, 0 if closing else config.summary_interval_s, online=online, force=closing)
        self._outbox.move(now, online=online, hopeful=hopeful)
        self._spool.flush(now)

    def _announce(self, now: float) -> None:
        schedule = self._schedule
        if not self._connection.connected:
            return
        schedule.note((self._connection.connects, self._headline()), now)
        news = schedule.has_news(now)
        if news or schedule.is_due(now, self._steering.plan.config.status_interval_s):
            status = self._describe(True)
            payload = reports.encode(status)
            if news or (schedule.has_moved(status) and self._budget.spare(len(payload) + ENVELOPE)):
                self._deliver("status", payload, retain=True)
                schedule.sent(status, now)
            else:
                schedule.passed_over(now)
        if not schedule.settling:
            self._send_ladder(now)

    def _send_ladder(self, now: float) -> None:
        bundle, connects = self._steering.plan.engine.bundle, self._connection.connects
        sent_bundle, sent_connects, sent_at = self._ladder
        if bundle.id != sent_bundle or (connects != sent_connects and now >= sent_at + LADDER_INTERVAL):
            payload = reports.encode(_ladder_of(bundle))
            if self._budget.spare(len(payload) + ENVELOPE):
                self._deliver("ladder", payload, retain=True)
                self._ladder = bundle.id, connects, now

    def _deliver(self, leaf: str, payload: bytes, *, retain: bool = False) -> Future[bool]:
        return self._connection.deliver(self._connection.topics.device(self._device, leaf), payload, retain=retain)


def _ladder_of(bundle: Bundle) -> Ladder:
    points = tuple(
        Point(point.thresholds, point.max_disagreement, point.disagreement, point.local_share, point.bytes_per_frame)
        for point in bundle.manifest.points
    )
    return Ladder(bundle.id, points, bundle.manifest.default_point, bundle.manifest.curve)
