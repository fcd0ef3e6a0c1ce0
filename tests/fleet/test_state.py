from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cascade_broker import reports
from cascade_broker.config import Config, revision
from cascade_broker.reports import Counters, Ladder, LastFrame, Point
from cascade_core.errors import InputError, PayloadError
from cascade_device.policy import Policy
from cascade_fleet import assignments, changes, listing
from cascade_fleet.activity import RESULTS, Activity, Mix
from cascade_fleet.prediction import Estimate, estimate, predict
from cascade_fleet.state import Fleet, Retained, Target
from cascade_fleet.text import printable
from tests.support.devices import BUNDLE
from tests.support.operators import result_of, status_of

POINTS = BUNDLE.manifest.points
LADDER = Ladder(
    BUNDLE.id,
    tuple(Point(p.thresholds, p.max_disagreement, p.disagreement, p.local_share, p.bytes_per_frame) for p in POINTS),
    BUNDLE.manifest.default_point,
    curve=((0.0, 1.0, 0.0, 0.2), (0.5, 0.8, 20.0, 0.1), (1.0, 0.0, 100.0, 0.0)),
)


def fleet_of(*statuses, configs=None):
    return Fleet(
        devices={status.device: status for status in statuses},
        ladders={status.device: LADDER for status in statuses},
        configs={target: Retained.of(payload) for target, payload in (configs or {}).items()},
    )


def test_a_will_keeps_the_figures_of_its_own_boot_only():
    fleet, will = fleet_of(status_of()), status_of(online=False, config={}, counters=None)
    fleet.take_status("cam", reports.encode(will))
    assert fleet.devices["cam"] == status_of(online=False)
    fleet.take_status("cam", reports.encode(replace(will, boot="later")))
    assert fleet.devices["cam"].counters is None


def test_a_device_cannot_speak_for_another():
    fleet = Fleet()
    fleet.take_status("liar", reports.encode(status_of("cam")))
    assert [status.device for status in fleet.devices.values()] == ["liar"]


@given(st.binary(min_size=1) | st.sampled_from([b"{}", b"[]", b'{"bundle":"a","points":[],"default":0}']))
def test_malformed_messages_change_nothing(payload):
    fleet = fleet_of(status_of())
    for take in (fleet.take_status, fleet.take_ladder, fleet.take_worker):
        with pytest.raises(PayloadError):
            take("cam", payload)
    assert fleet == fleet_of(status_of())


@given(st.none() | st.floats(0, 0.1))
def test_the_predicted_point_is_the_one_that_a_device_picks(budget):
    config = Config(max_disagreement=budget)
    assert estimate(LADDER, config).bytes_per_frame == Policy.of(BUNDLE, config).bytes_per_frame


def test_a_threshold_is_read_off_the_curve_or_not_predicted():
    assert estimate(LADDER, Config(threshold=0)) == Estimate(1.0, 0.0, 0.2)
    assert estimate(LADDER, Config(threshold=0.75)) == Estimate(0.4, 60.0, 0.05)
    assert estimate(LADDER, Config(threshold=(0.5, 0.9), bundle=BUNDLE.id)) is None
    assert estimate(replace(LADDER, curve=()), Config(threshold=0.5)) is None


def test_predictions_respect_later_levels_and_own_options():
    pinned = status_of("pinned", config={"threshold": 1.0})
    own = status_of("own", config={"threshold": 0.5})
    fleet = fleet_of(pinned, own, configs={Target("device", "pinned"): b'{"threshold": 1}'})

    def moves(**keys):
        return {(p.before.local_share, p.after.local_share) for p in predict(fleet, Target(), Config.of(keys))}

    assert moves(threshold=0) == {(0.0, 0.0), (0.8, 1.0)}
    assert moves(timeout_ms=5) == moves(threshold=0, bundle="0" * 8) == {(0.0, 0.0), (0.8, 0.8)}


def test_each_device_gets_one_receipt():
    sent = Retained.of(b'{"threshold":0.5}')
    has = {"fleet": sent.revision}
    fleet = fleet_of(
        status_of("a", applied=has, config={"threshold": 0.5}),
        status_of("b", applied=has, config={"max_disagreement": 0.01}),
        status_of("c", refused=has, config_error="no"),
        status_of("d", applied={"fleet": "earlier"}),
        status_of("e", online=False, applied=has),
    )
    assert changes.receipts(fleet, Target(), sent) == changes.Receipts(
        ["a"], {"b": "threshold"}, {"c": "no"}, ["d"], ["e"]
    )


def test_standing_tells_desired_from_applied():
    status = status_of(applied={"fleet": revision(b'{"retune":false}')})
    assert changes.standing(fleet_of(configs={Target(): b'{"retune":false}'}), status) == "applied"
    assert changes.standing(fleet_of(configs={Target(): b"{}"}), status) == "pending"
    assert changes.standing(fleet_of(), status) == "unretained"


def test_typed_values_mean_what_they_say():
    words = ["threshold=.9", "bundle=12345678", "timeout-ms=1e3", "metered=True", "daily_bytes=5MB", "publish=change"]
    expected = {"threshold": 0.9, "bundle": "12345678", "timeout_ms": 1000, "metered": True, "daily_bytes": 5_000_000}
    assert assignments.parse(words).given() == expected | {"publish": "change"}


@given(st.sampled_from([*Config.model_fields, ""]), st.text() | st.sampled_from(["[" * 5000, "9" * 5000, "\udcff"]))
def test_any_typed_value_is_valid_or_gets_one_line(key, value):
    try:
        config = assignments.parse([f"{key}={value}"])
    except InputError as error:
        assert str(error).isprintable()
    else:
        assert Config.parse(config.encode()) == config


@given(st.text())
def test_text_for_a_terminal_has_no_control_character(text):
    assert printable(text).isprintable()


def test_recent_shares_follow_the_latest_results_and_restart_with_the_config():
    activity = Activity()
    activity.take_status(status_of())
    assert activity.mix() == Mix(6, 3, 1, {"timeout": 1})
    for seq in range(RESULTS + 50):
        activity.take_result(result_of(seq=seq, **({"source": "fallback", "reason": "busy"} if seq < 60 else {})))
    activity.take_result(result_of(late=True, source="remote"))
    assert activity.mix() == Mix(RESULTS - 10, 0, 10, {"busy": 10})
    activity.take_status(status_of(config={"threshold": 1}))
    assert activity.mix() == Mix()


@pytest.mark.parametrize(("config", "when"), [({"publish": "change"}, 100), ({}, 200)])
def test_recent_shares_come_from_counters_when_results_are_withheld(config, when):
    activity = Activity()
    activity.take_status(status_of(config={"retune": False}))
    activity.take_status(status_of(config=config))
    activity.take_result(result_of(time=100))
    activity.take_status(status_of(config=config, counters=Counters(20, 7, 12, 1), last=LastFrame(when, "owl", 0.5)))
    assert activity.mix() == Mix(1, 9, 0)


def test_the_listing_shows_no_bundle_from_a_will():
    stopped, vanished = status_of(online=False), status_of(online=False, counters=None)
    assert [BUNDLE.id[:8] in listing.as_text(Fleet(), [status], 0) for status in (stopped, vanished)] == [True, False]
