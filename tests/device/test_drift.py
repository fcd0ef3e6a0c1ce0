"""The audit's statistics, on simulated findings."""

import random

from cascade_device.drift import HORIZON, Drift, Evidence, Finding

BUDGET, BYTES, AUDIT_BYTES = 0.01, 1000, 2000


class World:
    """Each step of tightness costs a quarter more bytes, and takes `cure` off the disagreement."""

    def __init__(self, seed=0, *, retune=True, capped=False):
        self.random, self.retune, self.capped = random.Random(seed), retune, capped
        self.drift = Drift(BUDGET, BYTES, AUDIT_BYTES, random.Random(-seed - 1))

    def play(self, frames, rate, cure=0.5, hidden=0.0):
        """Returns the bytes a frame, with the audits', over the calibrated bytes."""
        drift, spent = self.drift, 0
        for _ in range(frames):
            size = round(BYTES * (1 + drift.tightness / 4))
            drift.steer(size, retune=self.retune, withheld=False)
            spent += size
            if drift.wants_audit(None, size):
                luck = self.random.random()
                finding = Finding(luck < rate * (1 - cure) ** drift.tightness, luck < rate, hidden)
                drift.record(finding, AUDIT_BYTES, capped=self.capped)
                spent += AUDIT_BYTES
        return spent / frames / BYTES


def test_a_rate_just_at_the_budget_seldom_raises_the_alarm_however_often_it_is_checked():
    rng, alarms = random.Random(0), 0
    for _ in range(200):
        evidence = Evidence(BUDGET)
        for _ in range(HORIZON // 50):
            evidence.add(rng.random() < BUDGET, 50)
            if evidence.broken:
                alarms += 1
                break
    assert alarms <= 10


def test_audits_of_a_steady_stream_cost_little_and_change_nothing():
    world = World()
    assert 1.03 < world.play(50_000, 0.007) < 1.15
    audit = world.drift.report()
    assert not world.drift.alarm and not audit.tightened and audit.low < 0.007 < audit.high


def test_drift_is_detected_and_tightened_within_twice_the_bytes_and_then_relaxed():
    world = World()
    world.play(10_000, 0.005)
    world.play(10_000, 0.05)
    assert world.drift.alarm
    world.play(5000, 0.05)
    assert 1.8 < world.play(10_000, 0.05) <= 2
    assert world.drift.alarm and world.drift.report().estimate < 0.02
    world.play(30_000, 0.005)
    assert (world.drift.alarm, world.drift.tightness) == (False, 0)


def test_only_a_data_cap_lifts_the_limit_on_bytes():
    for capped in (False, True):
        world = World(capped=capped)
        world.play(20_000, 0.2, cure=0.25)
        assert (world.play(5000, 0.2, cure=0.25) > 2) == capped


def test_without_retuning_there_is_only_the_alarm():
    world = World(retune=False)
    world.play(10_000, 0.1)
    assert (world.drift.alarm, world.drift.tightness) == (True, 0)


def test_the_interval_widens_by_what_the_codec_hides():
    plain, lossy = World(), World()
    plain.play(5000, 0.005)
    lossy.play(5000, 0.005, hidden=0.02)
    assert round(lossy.drift.report().high - plain.drift.report().high, 6) == 0.02


def test_a_mistake_that_a_coarse_level_hid_makes_audits_more_thorough():
    drift = World().drift
    before = sum(drift.wants_thorough() for _ in range(1000))
    drift.record(Finding(True, True, 0, missed=True), 100, capped=False)
    assert before < 100 and sum(drift.wants_thorough() for _ in range(1000)) > 200


def test_tightening_goes_to_the_side_that_makes_the_mistakes():
    for local in (True, False):
        drift = World().drift
        while drift.tightness < 2:
            drift.wants_audit(1, 0)
            drift.record(Finding(True, True, 0, local=local), 0, capped=False)
            drift.steer(0, retune=True, withheld=False)
        assert drift.halvings == ((2, 0) if local else (0, 2))
