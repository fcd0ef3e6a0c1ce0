"""Gets each result, or a summary that counts it, to the broker: now if possible, and otherwise through the spool."""

from collections import Counter, deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, replace
from itertools import islice

from cascade_broker import reports
from cascade_broker.config import Config
from cascade_broker.reports import Result, Source, Summary
from cascade_device.budget import DataBudget
from cascade_device.spool import Message, Spool

PATIENCE = 1.0  # seconds for which a message that the broker has not acknowledged stays out of the spool
FRESH_WINDOW = 512  # messages under way
# Spooled messages go in batches, which grow only while the link takes them this quickly: a backlog must not stand
# between an activation and its deadline.
LEAST_BATCH, BATCH_SECONDS = 4, 0.2
ENVELOPE = 48  # bytes around a payload: MQTT's header, the topic and the acknowledgement


@dataclass
class _Fresh:
    report: Result | Summary
    since: float
    receipt: Future[bool] | None = None


class _Digest:
    """The results that the next summary stands for."""

    def __init__(self, first: Result, now: float) -> None:
        self.first = self.last = first
        self.since = now
        self._labels: Counter[str] = Counter()
        self._sources: Counter[Source] = Counter()
        self._reasons: Counter[str] = Counter()

    def add(self, result: Result) -> None:
        self.last = result
        self._labels[result.label] += 1
        self._sources[result.source] += 1
        if result.reason:
            self._reasons[result.reason] += 1

    def summary(self) -> Summary:
        first, counts = self.first, (self._labels.total(), dict(self._labels), dict(self._sources), dict(self._reasons))
        return Summary(first.device, first.boot, first.seq, first.time, self.last.time, first.bundle, *counts)


class Outbox:
    """Not thread-safe. `deliver(leaf, payload)` publishes at QoS 1, and tells whether the broker acknowledged."""

    def __init__(self, deliver: Callable[[str, bytes], Future[bool]], spool: Spool, budget: DataBudget) -> None:
        self._deliver, self._spool, self._budget = deliver, spool, budget
        self._waiting: deque[_Fresh] = deque()
        self._sent: deque[_Fresh] = deque()
        self._receipts: dict[int, Future[bool]] = {}  # of spooled messages under way
        self._batch = (0, 0.0)  # the size and the time of the latest
        self._digest: _Digest | None = None
        self._label: str | None = None

    @property
    def busy(self) -> bool:
        """Some message is under way, or about to be."""
        return bool(self._waiting or self._sent or self._receipts)

    @property
    def waiting(self) -> int:
        """How many fresh messages have not been sent yet."""
        return len(self._waiting)

    @property
    def hurried(self) -> bool:
        """More can be sent as soon as the broker has answered."""
        return bool(self._waiting or self._receipts)

    def add(self, result: Result, config: Config, now: float, *, online: bool) -> None:
        if config.publish == "change" and result.label == self._label:
            return
        self._label = result.label
        # Offline, a result is paid for when it leaves the spool.
        if config.publish != "summary" and (not online or self._affords(result, yielding=True)):
            self._waiting.append(_Fresh(result, now))
            return
        if self._digest and self._digest.first.bundle != result.bundle:
            self.summarise(now, online=online, force=True)
        self._digest = self._digest or _Digest(result, now)
        self._digest.add(result)

    def summarise(self, now: float, interval: float = 0, *, online: bool, force: bool = False) -> None:
        """End the summary if it is `interval` seconds old. One that the cap cannot pay for runs on, unless forced."""
        if self._digest is None or now < self._digest.since + interval:
            return
        summary = self._digest.summary()
        if not online or self._affords(summary, yielding=False):
            self._waiting.append(_Fresh(summary, now))
        elif force:
            self._spool.put(_message(summary, late=True))
        else:
            return
        self._digest = None

    def move(self, now: float, *, online: bool, hopeful: bool = False) -> None:
        """Send, and note what has arrived. While `hopeful`, the first connection may be a moment away."""
        for key, receipt in list(self._receipts.items()):
            if receipt.done() and self._receipts.pop(key).result():
                self._spool.delivered(key)
        while self._sent and (sent := self._sent[0].receipt) and (sent.done() or self._is_old(self._sent, now)):
            fresh = self._sent.popleft()
            if not (sent.done() and sent.result()):
                self._receipts[self._spool.put(_message(fresh.report, late=True))] = sent
        while self._waiting and online and len(self._sent) + len(self._receipts) < FRESH_WINDOW:
            fresh = self._waiting.popleft()
            fresh.receipt = self._deliver(*_message(fresh.report, late=False)[:2])
            self._sent.append(fresh)
        while self._waiting and (not (online or hopeful) or self._is_old(self._waiting, now)):
            self._spool.put(_message(self._waiting.popleft().report, late=True))
        self._spool.trim(self._receipts)
        if online and not self._receipts:
            self._drain(now)

    def abandon(self) -> None:
        """Put all that has not been acknowledged in the spool, for the next boot."""
        self.summarise(float("inf"), online=False)
        for fresh in (*self._sent, *self._waiting):
            fresh.since = -float("inf")
        self.move(0, online=False)

    def _drain(self, now: float) -> None:
        size, sent_at = self._batch
        size = 2 * size if now < sent_at + BATCH_SECONDS else size // 2
        for key, message in islice(self._spool, min(max(size, LEAST_BATCH), FRESH_WINDOW)):
            if not self._budget.spare(len(message.payload) + ENVELOPE, yielding=True):
                break
            self._receipts[key] = self._deliver(message.leaf, message.payload)
        self._batch = len(self._receipts), now

    def _affords(self, report: Result | Summary, *, yielding: bool) -> bool:
        return not self._budget.capped or self._budget.spare(len(reports.encode(report)) + ENVELOPE, yielding=yielding)

    @staticmethod
    def _is_old(queue: deque[_Fresh], now: float) -> bool:
        return now >= queue[0].since + PATIENCE


def _message(report: Result | Summary, *, late: bool) -> Message:
    payload = reports.encode(replace(report, late=True) if late else report)
    return Message("result", payload, 1) if isinstance(report, Result) else Message("summary", payload, report.frames)
