import pytest

from cascade_broker.config import revision
from cascade_broker.local import free_port
from cascade_device import Device
from tests.support.brokers import until
from tests.support.devices import BUNDLE, SURE, UNSURE


def test_a_retained_threshold_reaches_running_devices_and_later_ones(any_site):
    running = any_site.device()
    any_site.status()
    assert running.classify(UNSURE).source == "fallback"
    any_site.retain("config", {"threshold": 0})
    later = any_site.device("later")
    for device in (running, later):
        status = any_site.status(lambda status: status["config"].get("threshold") == 0, device.id)
        assert status["applied"] == {"fleet": revision(b'{"threshold": 0}')}
        assert device.classify(UNSURE).source == "local"


def test_bad_config_changes_nothing_and_shows_in_the_status(site):
    site.retain("config", {"threshold": 0})
    device = site.device()
    for payload, cause in [
        (b'{"threshold": NaN}', "threshold cannot be nan"),
        (b'{"threshold": 7, "timeout_ms": 5}', "threshold cannot be 7"),
        (b'{"treshold": 1}', "did you mean threshold?"),
        (b'{"threshold": 1', "not a JSON object"),
        (b'{"threshold": [1, 1], "bundle": "%s"}' % BUNDLE.id.encode(), "2 thresholds for a bundle with 1"),
    ]:
        site.status(lambda status: status["config"].get("threshold") == 0)
        site.retain("config", payload)
        status = site.status(lambda status, p=payload: status.get("refused") == {"fleet": revision(p)})
        assert cause in status["config_error"]
        assert (status["config"]["threshold"], status["config"]["timeout_ms"]) == (0, 20_000)
        assert device.classify(UNSURE).source == "local"
    site.retain("config", {"threshold": 1})
    site.status(lambda status: status["config_error"] is None)
    assert device.classify(SURE).source == "fallback"


@pytest.mark.parametrize("cleared", [b"{}", b""])
def test_the_nearest_level_wins_until_it_is_cleared(site, cleared):
    levels = {"devices/cam/config": 0.4, "groups/yard/config": 0.3, "config": 0.2}
    for topic, threshold in levels.items():
        site.retain(topic, {"threshold": threshold})
    site.retain("groups/hall/config", {"timeout_ms": 1})
    device = site.device(group="yard", config={"threshold": 0.1})
    until(lambda: len(device.status().applied) == 3)
    for topic, threshold in levels.items():
        until(lambda threshold=threshold: device.status().thresholds == (threshold,))
        site.retain(topic, cleared)
    until(lambda: device.status().thresholds == (0.1,))
    assert device.status().config["timeout_ms"] == 20_000


def test_max_disagreement_picks_a_calibrated_point_over_an_earlier_threshold(site):
    device = site.device(config={"threshold": 0.1})
    site.retain("config", {"max_disagreement": 0.06})
    until(lambda: device.status().thresholds == (0.7,))
    assert "threshold" not in device.status().config


def test_thresholds_for_another_bundle_are_passed_over(site):
    site.device()
    site.retain("config", {"threshold": [0], "bundle": "0123456789abcdef", "timeout_ms": 5})
    status = site.status(lambda status: status["config"]["timeout_ms"] == 5)
    assert status["thresholds"] == [0.9]
    assert "is for bundle 0123456789abcdef" in status["config_error"]


def test_the_last_good_config_survives_a_reboot_without_a_network(site):
    site.retain("config", {"threshold": 0})
    device = site.device()
    site.status(lambda status: "applied" in status)
    site.retain("config", b"broken")
    site.status(lambda status: status["config_error"])
    device.close()
    with Device(BUNDLE, f"mqtt://127.0.0.1:{free_port()}", "cam", state_dir=site.folder / "cam") as device:
        assert device.classify(UNSURE).source == "local"


@pytest.mark.parametrize("junk", [b"\0" * 64, b'{"version": 2}', b"cascade-spool 9"])
def test_damaged_state_does_not_stop_a_device(site, junk, caplog):
    (folder := site.folder / "cam").mkdir()
    for name in ("config.json", "usage.json", "spool.log"):
        (folder / name).write_bytes(junk)
    assert site.served_device().classify(UNSURE).source == "remote"
    assert caplog.text.count("is damaged or from a later release") == 3
