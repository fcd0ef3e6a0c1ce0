"""The count of bytes in a day and a month, and the line along which a cap releases them. No I/O.

A period's bytes become available at a steady rate, after a head start.
"""

from datetime import UTC, datetime
from typing import Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

DAY = 86_400
HEAD_START = 0.1  # of the period's bytes, available at once
EASE = 0.05  # of the period's bytes: with less credit than this, frames compete
RESERVE, LEAST_RESERVE = 0.02, 8192  # of the cap, and in bytes: for control messages alone
OVERDRAFT = 0.25  # of the bytes not yet released, which control messages may borrow


class Standing(NamedTuple):
    """Where one capped period stands, in bytes."""

    credit: float  # released and not used
    ease: float  # the credit at which frames stop competing
    reserve: float
    floor: float  # the credit, below zero, at which even control messages must stop
    rate: float  # released each second


class Account(BaseModel):
    """One period: a day or a month."""

    model_config = ConfigDict(allow_inf_nan=False)

    end: float = 0.0
    used: int = Field(default=0, ge=0)
    cap: int | None = None
    since: float = 0.0  # the line starts here, with `used_before` gone already
    used_before: int = 0

    def advance(self, now: float, end: float, cap: int | None) -> None:
        if now >= self.end:
            self.used = 0
        if (end, cap) != (self.end, self.cap) or self.since > now:
            self.end, self.cap, self.since, self.used_before = end, cap, now, self.used

    def assume_spent(self, now: float, length: float) -> None:
        """Count as used all that a period of `length` seconds has released so far, for want of a true count."""
        self.since, self.used_before = self.end - length, 0
        self.used += max(0, int(self.standing(now).credit))

    def standing(self, now: float) -> Standing:
        assert self.cap is not None
        reserve = max(RESERVE * self.cap, min(LEAST_RESERVE, self.cap / 4))
        left = max(0.0, self.cap - reserve - self.used_before)
        rate = (1 - HEAD_START) * left / (self.end - self.since)
        unreleased = rate * (self.end - now)
        # Credit is worth nothing once the period ends, so frames compete less as the end nears.
        ease = max(1.0, min(EASE * left, unreleased / 2))
        credit = self.cap - reserve - unreleased - self.used
        return Standing(credit, ease, reserve, -reserve - OVERDRAFT * unreleased, rate)


class Ledger(BaseModel):
    """What is saved."""

    model_config = ConfigDict(allow_inf_nan=False)

    version: Literal[1] = 1
    now: float = Field(default=0.0, ge=0, lt=1e11)
    day: Account = Account()
    month: Account = Account()
    visit: float = 0.0  # when the latest visit began


def day_end(now: float) -> float:
    return (now // DAY + 1) * DAY


def month_end(now: float, start_day: int) -> float:
    today = datetime.fromtimestamp(now, UTC)
    year, month = divmod(today.year * 12 + today.month - (today.day < start_day), 12)
    return datetime(year, month + 1, start_day, tzinfo=UTC).timestamp()
