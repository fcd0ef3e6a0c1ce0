"""The data cap: what may be sent now, given all that was sent and received. No I/O; the caller gives the time.

A period's bytes become available along a straight line, after a head start. `credit` is what the line has released
and the device has not used. As it shrinks, ever fewer of the unsure frames are offloaded, the least confident last,
so that spending settles at the line's slope whatever the frame rate.
"""

import math
from collections import deque
from datetime import UTC, datetime
from threading import Lock
from typing import Literal

from pydantic import BaseModel, ConfigDict

from cascade_broker.config import Config

DAY = 86_400
HEAD_START = 0.1  # of the period's bytes, available at once
EASE = 0.05  # of the period's bytes: with less credit than this, frames compete
LEASE = 0.01  # of the cap, written off in advance, so that a crash never loses count
REPORT_SHARE = 0.5  # bytes of reports for each byte of offloads, while they compete
REPORT_BYTES = 1024  # room that results leave for a status and a summary

# A cap that is used up, or mistyped, must not lock operators out. The device comes back for a short visit when
# the cap changes, and again at this interval.
VISIT_INTERVAL, VISIT_SECONDS, VISIT_BYTES = 6 * 3600, 600, 12_000


class Account(BaseModel):
    """One period: a day or a month."""

    model_config = ConfigDict(allow_inf_nan=False)

    end: float = 0.0
    used: int = 0
    cap: int | None = None
    since: float = 0.0  # the line starts here, with `used_before` gone already
    used_before: int = 0

    def advance(self, now: float, end: float, cap: int | None) -> None:
        if now >= self.end:
            self.used = 0
        if (end, cap) != (self.end, self.cap):
            self.end, self.cap, self.since, self.used_before = end, cap, now, self.used

    def standing(self, now: float) -> tuple[float, float, float]:
        """The credit, the credit at which frames stop competing, and the reserve for control messages."""
        assert self.cap is not None
        reserve = max(0.03 * self.cap, min(8192, 0.25 * self.cap))
        left = max(0.0, self.cap - reserve - self.used_before)
        unreleased = (1 - HEAD_START) * (self.end - now) / (self.end - self.since)
        return self.cap - reserve - left * unreleased - self.used, max(1.0, EASE * left), reserve


class Ledger(BaseModel):
    """What is saved."""

    model_config = ConfigDict(allow_inf_nan=False)

    version: Literal[1] = 1
    now: float = 0.0
    day: Account = Account()
    month: Account = Account()
    visit: float = 0.0  # when the latest visit began


class DataBudget:
    """Thread-safe. `advance` must be called before the rest, and then often."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._lock = Lock()
        self._clock: float | None = None
        self._wire = 0  # this boot's traffic that the ledger has counted
        self._promised = 0  # admitted since then
        self._standings: list[tuple[float, float, float]] = []
        self._tab = 0.0  # what reports may take while frames compete
        self._recent: deque[float] = deque(maxlen=256)
        self._visit_ends_at = 0  # of `_wire`
        self._saved: tuple[object, float, int] = (None, -math.inf, 0)  # the periods, the time, the leased `_wire`
        self.offline = False
        """Even the reserve is used up, and the connection must be closed."""

    @property
    def capped(self) -> bool:
        return bool(self._standings)

    @property
    def strained(self) -> bool:
        """Half of the reserve is gone."""
        return any(credit < -reserve / 2 for credit, _, reserve in self._standings)

    @property
    def usage(self) -> tuple[int, int, int]:
        """Bytes of this boot, day and month."""
        return self._wire, self._ledger.day.used, self._ledger.month.used

    def advance(self, config: Config, wire: int, wall: float, clock: float) -> None:
        """Count `wire`, this boot's total traffic. `wall` is Unix time, and `clock` is monotonic seconds."""
        with self._lock:
            ledger = self._ledger
            # A Pi boots with a stale clock. Time never runs back here, so a period is never opened twice.
            now = ledger.now = max(wall, ledger.now + (0 if self._clock is None else clock - self._clock))
            caps = ledger.day.cap, ledger.month.cap
            for account in (ledger.day, ledger.month):
                account.used += wire - self._wire
            ledger.day.advance(now, (now // DAY + 1) * DAY, config.daily_bytes)
            ledger.month.advance(now, _month_end(now, config.month_start_day), config.monthly_bytes)
            self._promised = max(0, self._promised - (wire - self._wire))
            self._clock, self._wire = clock, wire
            self._standings = [a.standing(now) for a in (ledger.day, ledger.month) if a.cap is not None]

            overdrawn = any(credit < (0 if self.offline else -reserve) for credit, _, reserve in self._standings)
            if not overdrawn:
                ledger.visit, self._visit_ends_at = now, 0
            elif caps != (ledger.day.cap, ledger.month.cap) or now >= ledger.visit + VISIT_INTERVAL:
                ledger.visit, self._visit_ends_at = now, wire + VISIT_BYTES
            self.offline = overdrawn and (wire >= self._visit_ends_at or now >= ledger.visit + VISIT_SECONDS)

    def admits(self, confidence: float) -> bool:
        """Whether a frame that is this confident is among those worth the remaining credit."""
        if not self._standings:
            return True
        with self._lock:
            self._recent.append(confidence)
            share = min((credit - self._promised) / ease for credit, ease, _ in self._standings or [(1, 1e-9, 0)])
            return share >= 1 or sum(other < confidence for other in self._recent) < share * len(self._recent)

    def spend(self, size: int) -> bool:
        """Set bytes aside for an answer, if the credit covers them."""
        with self._lock:
            if any(credit - self._promised < size for credit, _, _ in self._standings):
                return False
            self._promised += size
            self._tab = min(self._tab + REPORT_SHARE * size, 16 * REPORT_BYTES)
            return True

    def spare(self, size: int, *, yielding: bool = False) -> bool:
        """Set bytes aside for a report, an audit or a download, which take second place to answers.

        What is `yielding` leaves room for the rest, so that a flood of results does not silence the status.
        """
        with self._lock:
            needed = size + (2 * REPORT_BYTES if yielding else 0)
            credits = [(credit - self._promised, ease) for credit, ease, _ in self._standings]
            if any(credit - ease < needed for credit, ease in credits):
                if self._tab < needed or any(credit < size for credit, _ in credits):
                    return False
                self._tab -= size
            self._promised += size
            return True

    def to_save(self, *, closing: bool = False, anyway: bool = False) -> Ledger | None:
        """The ledger to write now, if any: about 200 times for a whole cap, and each 10 minutes of traffic."""
        with self._lock:
            ledger = self._ledger
            accounts = ledger.day, ledger.month
            caps = [account.cap for account in accounts if account.cap is not None]
            lease = 0 if closing or self.offline or not caps else max(256, int(LEASE * min(caps)))
            periods = [(account.end, account.cap) for account in accounts], self.offline
            saved_periods, saved_at, covered = self._saved
            due = self._wire + lease // 2 > covered and (lease or ledger.now >= saved_at + 600)
            if not (closing or anyway or due or periods != saved_periods):
                return None
            self._saved = periods, ledger.now, self._wire + lease
            copy = ledger.model_copy(deep=True)
            copy.day.used += lease
            copy.month.used += lease
            return copy


def _month_end(now: float, start_day: int) -> float:
    today = datetime.fromtimestamp(now, UTC)
    year, month = divmod(today.year * 12 + today.month - (today.day < start_day), 12)
    return datetime(year, month + 1, start_day, tzinfo=UTC).timestamp()
