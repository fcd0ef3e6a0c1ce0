"""The data cap: what may be sent now, given all that was sent and received. No I/O; the caller gives the time.

As credit shrinks, ever fewer of the unsure frames are offloaded, the least confident last, so that spending settles
at the rate at which the cap releases bytes, whatever the frame rate.
"""

import math
from collections import deque
from threading import Lock

from cascade_broker.config import Config
from cascade_device.ledger import DAY, Ledger, Standing, day_end, month_end

LEASE = 0.01  # of the cap, written off in advance, so that a crash never loses count
REPORT_SHARE = 0.5  # bytes of reports for each byte of offloads, while they compete
REPORT_BYTES = 1024  # room that results leave for a status and a summary
PROMISE_SECONDS = 60.0  # bytes that were admitted and never sent fade at this pace
DOWNLOAD_SHARE, DOWNLOAD_PATIENCE = 0.5, 60.0  # of newly released bytes, for so many seconds after a download asked

# A cap that is used up, or mistyped, must not lock operators out. The device comes back for a short visit when
# the cap changes, and again at this interval.
VISIT_INTERVAL, VISIT_SECONDS, VISIT_BYTES = 6 * 3600, 600, 12_000


class DataBudget:
    """Thread-safe. `advance` must be called before the rest, and then often.

    A ledger that is not `trusted` may have missed earlier boots, and then a restart must not earn a head start.
    """

    def __init__(self, ledger: Ledger, *, trusted: bool = True) -> None:
        self._ledger = ledger
        self._trusted = trusted
        self._lock = Lock()
        self._clock: float | None = None
        self._wire = 0  # this boot's traffic that the ledger has counted
        self._promised = 0.0  # admitted since then
        self._standings: list[Standing] = []
        self._tab = 0.0  # what reports may take while frames compete
        self._put_by, self._wanted, self._wanted_at = 0.0, 0, -math.inf  # for a download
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
        """Control messages have taken half of what they may."""
        return any(standing.credit < standing.floor / 2 for standing in self._standings)

    @property
    def usage(self) -> tuple[int, int, int]:
        """Bytes of this boot, day and month."""
        return self._wire, self._ledger.day.used, self._ledger.month.used

    def advance(self, config: Config, wire: int, wall: float, clock: float) -> None:
        """Count `wire`, this boot's total traffic. `wall` is Unix time, and `clock` is monotonic seconds."""
        with self._lock:
            ledger, elapsed = self._ledger, 0 if self._clock is None else clock - self._clock
            # A Pi boots with a stale clock. Time never runs back here, so a period is never opened twice.
            before, now = ledger.now, max(wall, ledger.now + elapsed)
            caps = ledger.day.cap, ledger.month.cap
            ledger.now = now
            ledger.day.advance(now, day_end(now), config.daily_bytes)
            ledger.month.advance(now, month_end(now, config.month_start_day), config.monthly_bytes)
            for account, cap, length in zip((ledger.day, ledger.month), caps, (DAY, 31 * DAY), strict=True):
                if not self._trusted and account.cap is not None and (self._clock is None or account.cap != cap):
                    account.assume_spent(now, length)
                account.used += wire - self._wire
            self._promised = max(0.0, self._promised - (wire - self._wire)) * math.exp(-elapsed / PROMISE_SECONDS)
            self._clock, self._wire = clock, wire
            self._standings = [a.standing(now) for a in (ledger.day, ledger.month) if a.cap is not None]

            released = min((standing.rate for standing in self._standings), default=0) * (now - before)
            waiting = clock < self._wanted_at + DOWNLOAD_PATIENCE
            self._put_by = min(self._put_by + DOWNLOAD_SHARE * released, self._wanted) if waiting else 0.0

            overdrawn = any(s.credit < s.floor + s.reserve * self.offline for s in self._standings)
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
            share = min((self._free(standing) / standing.ease for standing in self._standings), default=1)
            return share >= 1 or sum(other < confidence for other in self._recent) < share * len(self._recent)

    def spend(self, size: int) -> bool:
        """Set bytes aside for an answer, if the credit covers them."""
        with self._lock:
            if not self._covers(size):
                return False
            self._promised += size
            self._tab = min(self._tab + REPORT_SHARE * size, 16 * REPORT_BYTES)
            return True

    def refund(self, size: int) -> None:
        """Take back bytes that `spend` set aside and that were not sent after all."""
        with self._lock:
            self._promised = max(0.0, self._promised - size)

    def spare(self, size: int, *, yielding: bool = False) -> bool:
        """Set bytes aside for a report or an audit, which take second place to answers.

        What is `yielding` leaves room for the rest, so that a flood of results does not silence the status.
        """
        with self._lock:
            needed = size + (2 * REPORT_BYTES if yielding else 0)
            if any(self._free(standing) - standing.ease < needed for standing in self._standings):
                if self._tab < needed or not self._covers(size):
                    return False
                self._tab -= size
            self._promised += size
            return True

    def download(self, size: int) -> bool:
        """Set bytes aside for part of a bundle. If refused, ask again: credit is put by for it meanwhile."""
        with self._lock:
            surplus = min((self._free(standing) - standing.ease for standing in self._standings), default=math.inf)
            if self._put_by + max(0.0, surplus) < size or not self._covers(size - self._put_by):
                self._wanted, self._wanted_at = size, self._clock or 0.0
                return False
            self._promised += size
            self._put_by, self._wanted = 0.0, 0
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

    def _free(self, standing: Standing) -> float:
        return standing.credit - self._promised - self._put_by

    def _covers(self, size: float) -> bool:
        return all(self._free(standing) >= size for standing in self._standings)
