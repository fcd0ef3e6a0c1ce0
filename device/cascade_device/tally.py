"""Counts results for the status."""

from collections import Counter, deque
from threading import Lock

from cascade_broker.reports import Counters, LastFrame, Latency, Result


class Tally:
    """Thread-safe."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._sources = {"local": 0, "remote": 0, "fallback": 0}
        self._reasons: Counter[str] = Counter()
        self._unreadable = self._bytes = 0
        self._recent: deque[Result] = deque(maxlen=256)

    def frames(self) -> int:
        return sum(self._sources.values())

    def add(self, result: Result) -> None:
        with self._lock:
            self._sources[result.source] += 1
            self._bytes += result.sent_bytes
            self._recent.append(result)
            if result.reason:
                self._reasons[result.reason] += 1

    def add_unreadable(self) -> None:
        with self._lock:
            self._unreadable += 1

    def counters(self, spooled: int, overflowed: int) -> Counters:
        with self._lock:
            local, remote, fallback = self._sources.values()
            rest = dict(self._reasons), self._unreadable, self._bytes, spooled, overflowed
            return Counters(local + remote + fallback, local, remote, fallback, *rest)

    def recent(self, rtt: float | None) -> tuple[LastFrame | None, Latency | None]:
        """The latest frame and the latency, given the link's round trip in seconds."""
        with self._lock:
            if not self._recent:
                return None, None
            last, times = self._recent[-1], sorted(result.latency_ms for result in self._recent)
        latency = Latency(times[len(times) // 2], times[len(times) * 95 // 100], rtt and round(rtt * 1000, 1))
        return LastFrame(last.time, last.label, last.confidence), latency
