"""What the status says, and when it is published. No I/O."""

import math
import secrets
from dataclasses import replace

from cascade_broker.reports import DeviceStatus
from cascade_device.steering import Steering
from cascade_device.tally import Tally
from cascade_device.updates import Updates

SETTLE = 0.1  # seconds for which news waits, so that the three levels of config cause one status and not three


class Describer:
    """Describes one boot of a device, apart from its link."""

    def __init__(self, device: str, group: str | None, steering: Steering, tally: Tally, updates: Updates) -> None:
        self.device, self.group, self.boot = device, group, secrets.token_hex(4)
        self.source_error: str | None = None
        self._steering, self._tally, self._updates = steering, tally, updates

    def will(self) -> DeviceStatus:
        """It has no config: the broker keeps it from the start of a connection, before any config has come."""
        return DeviceStatus(False, self.device, self.boot, self._steering.status["bundle"], self.group, {}, None)

    def headline(self, online: bool) -> DeviceStatus:
        """All but what moves with each frame."""
        drift = self._steering.plan.drift
        rest = {"drift_alarm": bool(drift and drift.alarm), "source_error": self.source_error, **self._steering.status}
        return DeviceStatus(online, self.device, self.boot, group=self.group, rollout=self._updates.progress, **rest)

    def whole(
        self, online: bool, now: float, rtt: float | None = None, spooled: int = 0, overflowed: int = 0
    ) -> DeviceStatus:
        last, latency = self._tally.recent(rtt)
        moving = {"counters": self._tally.counters(spooled, overflowed), **self._steering.audit_status()}
        return replace(self.headline(online), time=round(now, 3), last=last, latency_ms=latency, **moving)


class StatusSchedule:
    """News goes out at once. Counters go after 1, 2, 4 … seconds, so that an operator sees what a change did."""

    def __init__(self) -> None:
        self._news: object = None
        self._news_at = math.inf
        self._sent: DeviceStatus | None = None
        self._sent_at = self._passed_at = -math.inf
        self._interval = 1.0

    def note(self, news: object, now: float) -> None:
        """`news` is all that must not wait for the counters."""
        if news != self._news:
            self._news, self._news_at = news, min(self._news_at, now)

    def has_news(self, now: float) -> bool:
        return now >= self._news_at + SETTLE

    @property
    def settling(self) -> bool:
        return self._news_at < math.inf

    def is_due(self, now: float, longest: float) -> bool:
        return not self.settling and now >= max(self._sent_at + min(self._interval, longest), self._passed_at + 1)

    def passed_over(self, now: float) -> None:
        self._passed_at = now

    def has_moved(self, status: DeviceStatus) -> bool:
        """An idle device repeats nothing: its will says when it has gone."""
        return self._sent is None or (status.counters, status.audit) != (self._sent.counters, self._sent.audit)

    def sent(self, status: DeviceStatus, now: float) -> None:
        before = self._sent
        changed = before is None or (before.config, before.bundle) != (status.config, status.bundle)
        self._interval = 1.0 if changed else min(2 * self._interval, 86_400)
        self._sent, self._sent_at, self._news_at = status, now, math.inf
