"""The data cap on a simulated clock."""

import random
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cascade_broker.config import Config
from cascade_device.budget import VISIT_BYTES, VISIT_INTERVAL, DataBudget
from cascade_device.ledger import DAY, Ledger, month_end

MIDNIGHT = datetime(2030, 3, 1, tzinfo=UTC).timestamp()
CAP = 2_000_000


class Meter:
    """Uses a budget as a device does, and keeps the true bill."""

    def __init__(self, **caps):
        self.config, self.now = Config.of(caps or {"daily_bytes": CAP}), MIDNIGHT
        self.disk, self.writes, self.bill = Ledger(), 0, 0
        self.boot()

    def boot(self, trusted=True):
        self.budget, self.wire, self.clock = DataBudget(self.disk.model_copy(deep=True), trusted=trusted), 0, 0
        self.step(0)

    def step(self, seconds, traffic=0):
        self.now, self.clock = self.now + seconds, self.clock + seconds
        self.wire, self.bill = self.wire + traffic, self.bill + traffic
        self.budget.advance(self.config, self.wire, self.now, self.clock)
        if ledger := self.budget.to_save():
            self.disk, self.writes = ledger, self.writes + 1

    def frame(self, seconds, confidence=0.5, size=2000):
        sent = self.budget.admits(confidence) and self.budget.spend(size)
        self.step(seconds, size * sent)
        return sent


def test_a_day_spends_its_cap_evenly_on_the_least_confident_frames():
    meter, rng = Meter(), random.Random(0)
    frames = [(confidence := rng.random(), meter.frame(10, confidence)) for _ in range(DAY // 10 - 1)]
    assert 0.97 * CAP < meter.bill <= CAP
    hours = [sum(sent for _, sent in frames[start : start + 360]) for start in range(720, len(frames), 360)]
    assert max(hours) < 2 * min(hours)
    assert max(confidence for confidence, sent in frames[720:-360] if sent) < 0.25
    assert meter.writes < 250


@given(st.sets(st.integers(0, 286), max_size=30), st.integers(100, 50_000), st.booleans())
def test_crashes_never_raise_the_bill_above_the_cap(crashes, size, disk_works):
    meter = Meter()
    for number in range(287):
        if number in crashes:
            meter.disk = meter.disk if disk_works else Ledger()
            meter.boot(trusted=disk_works)
        while meter.frame(0, size=max(size, 5000)):
            pass
        meter.step(300)
    assert meter.bill <= CAP


def test_a_stale_clock_at_boot_does_not_open_a_new_day():
    meter = Meter()
    meter.step(DAY / 2)
    while meter.frame(0):
        pass
    meter.now = 0
    meter.boot()
    assert not meter.frame(1)


def test_the_next_day_starts_afresh_but_the_month_goes_on():
    meter = Meter(daily_bytes=CAP, monthly_bytes=3 * CAP)
    for _ in range(31 * 24 - 1):
        while meter.frame(0, size=5000):
            pass
        meter.step(3600)
    _, day, month = meter.budget.usage
    assert day < CAP / 5 and 0.95 * 3 * CAP < month == meter.bill <= 3 * CAP


@pytest.mark.parametrize(
    ("today", "start", "end"),
    [((2030, 12, 31), 1, (2031, 1, 1)), ((2030, 1, 14), 15, (2030, 1, 15)), ((2030, 1, 28), 28, (2030, 2, 28))],
)
def test_a_month_ends_on_its_billing_day(today, start, end):
    assert month_end(datetime(*today, tzinfo=UTC).timestamp(), start) == datetime(*end, tzinfo=UTC).timestamp()


def test_control_traffic_outlasts_offloads_and_then_stops_within_the_cap():
    meter = Meter()
    while meter.frame(0):
        pass
    meter.step(1, 30_000)
    assert not meter.budget.offline and not meter.budget.spare(100)
    visits = 0
    for _ in range(DAY // 20 - 1):
        meter.step(20, 0 if meter.budget.offline else 3000)
        visits += not meter.budget.offline
    assert meter.bill <= CAP + VISIT_BYTES and visits > 500


def test_a_mistyped_cap_does_not_lock_the_operator_out():
    meter = Meter(daily_bytes=5)
    meter.step(1, VISIT_BYTES + 100)
    meter.step(1, VISIT_BYTES)
    assert meter.budget.offline
    meter.boot()
    assert meter.budget.offline
    meter.step(VISIT_INTERVAL)
    assert not meter.budget.offline
    meter.config = Config.of({"daily_bytes": "5MB"})
    assert meter.frame(1) or meter.frame(1)


def test_bytes_that_were_never_sent_come_back():
    meter = Meter()
    while meter.budget.spend(50_000):
        pass
    meter.budget.refund(50_000)
    assert meter.budget.spend(50_000)
    meter.step(300)
    assert meter.budget.spend(150_000)


def test_a_download_gets_its_share_while_frames_want_everything():
    meter, chunks, offloads = Meter(), 0, 0
    for _ in range(DAY // 20 - 1):
        offloads += meter.frame(20)
        if meter.budget.download(26_000):
            meter.step(0, 26_000)
            chunks += 1
    assert chunks * 26_000 > CAP / 3 and offloads * 2000 > CAP / 3 and meter.bill <= CAP
