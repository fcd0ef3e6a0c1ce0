"""What devices have done lately. Their counters run from boot, and would hide what a change did. No I/O."""

from collections import Counter, deque
from dataclasses import dataclass, field

from cascade_broker.reports import Counters, DeviceStatus, LastFrame, Result

RESULTS = 200  # of each device
STATUSES = 4
_STALE = 5.0  # seconds by which results may lag behind the status and still be taken for all of them

_Outcome = tuple[str, str | None]


@dataclass(frozen=True)
class Mix:
    """How some frames were answered."""

    local: int = 0
    remote: int = 0
    fallback: int = 0
    reasons: dict[str, int] = field(default_factory=dict)

    def __add__(self, other: "Mix") -> "Mix":
        reasons = dict(Counter(self.reasons) + Counter(other.reasons)) if other.reasons else self.reasons
        return Mix(self.local + other.local, self.remote + other.remote, self.fallback + other.fallback, reasons)


class Activity:
    """One device. Not thread-safe."""

    def __init__(self) -> None:
        self._latest: Result | None = None
        self._outcomes: deque[_Outcome] = deque(maxlen=RESULTS)
        self._counts: Counter[_Outcome] = Counter()
        self._counters: deque[Counters] = deque(maxlen=STATUSES)
        self._status: DeviceStatus | None = None

    def take_result(self, result: Result) -> None:
        if result.late:
            return
        if self._latest is None or result.boot != self._latest.boot or result.seq > self._latest.seq:
            self._latest = result
        if len(self._outcomes) == RESULTS:
            self._counts[self._outcomes[0]] -= 1
        self._outcomes.append(outcome := (result.source, result.reason))
        self._counts[outcome] += 1
        if len(self._counts) > RESULTS:
            self._counts = +self._counts

    def take_status(self, status: DeviceStatus) -> None:
        old, self._status = self._status, status
        if old and (old.boot, old.bundle, old.config) != (status.boot, status.bundle, status.config):
            self._outcomes.clear()
            self._counts.clear()
            self._counters.clear()
        if not self._counters and (old is None or old.boot != status.boot):
            self._counters.append(Counters(0, 0, 0, 0))
        if status.counters and (not self._counters or status.counters != self._counters[-1]):
            self._counters.append(status.counters)

    def last(self) -> LastFrame | None:
        reported, result = self._status.last if self._status else None, self._latest
        if result and (not reported or result.time >= reported.time):
            return LastFrame(result.time, result.label, result.confidence)
        return reported

    def mix(self) -> Mix:
        """Since the config last changed: of the latest results if all are published, else of the latest statuses."""
        status, last = self._status, self.last()
        every = status and status.config.get("publish", "always") == "always"
        if every and self._outcomes and self._latest and last and last.time - self._latest.time < _STALE:
            counts = self._counts
            reasons = {reason or "": n for (source, reason), n in counts.items() if source == "fallback" and n}
            return Mix(counts["local", None], counts["remote", None], sum(reasons.values()), reasons)
        if not self._counters:
            return Mix()
        old, new = self._counters[0], self._counters[-1]
        reasons = dict(Counter(new.reasons) - Counter(old.reasons))
        return Mix(new.local - old.local, new.remote - old.remote, new.fallback - old.fallback, reasons)
