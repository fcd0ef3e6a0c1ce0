import json
import shutil

import pytest

from cascade_broker import reports
from cascade_broker.local import free_port
from cascade_broker.reports import Summary
from cascade_cli.main import main
from cascade_cli.processes import Command
from cascade_fleet import changes
from tests.support.brokers import until
from tests.support.devices import BUNDLE, SURE, UNSURE
from tests.support.fleets import new_fleet, serving
from tests.support.operators import Office, result_of, status_of


@pytest.fixture
def cascade(office, capsys):
    def run(*words):
        code = main([*words, "--broker", office.broker.url])
        return code, *capsys.readouterr()

    return run


def test_set_predicts_applies_and_keeps_other_keys(any_broker, tmp_path, capsys):
    with Office(any_broker, tmp_path) as office:
        office.retain("config", {"daily_bytes": "5GB", "max_disagreement": 0.01})
        device = office.device()
        until(lambda: office.seen("ladder"))
        assert main(["config", "set", "threshold=0", "--wait", "30", "--broker", any_broker.url]) == 0
        until(lambda: office.retained_config() == [{"daily_bytes": 5_000_000_000, "threshold": 0}])
        assert device.classify(UNSURE).source == "local"
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["local", "share", "55.0%", "100.0%"] in lines
    assert ["disagreement", "0.50%", "20.00%"] in lines
    assert lines[-1] == ["Applied", "by", "1", "device", "(cam)"]


def test_set_names_those_that_refuse_override_or_are_away(office, cascade):
    for name, group in (("cam", "yard"), ("pinned", "yard"), ("other", None)):
        office.device(name, group=group)
        office.status(name=name)
    office.announce(status_of("away", online=False, group="yard"))
    cascade("config", "set", "threshold=0.3", "--device", "pinned")
    code, out, _ = cascade("config", "set", "threshold=0.8", "--group", "yard", "--json", "--wait", "30")
    said = json.loads(out)
    assert (code, said["applied"], said["overridden"], said["offline"]) == (
        0,
        ["cam"],
        {"pinned": "threshold"},
        ["away"],
    )

    code, out, _ = cascade("config", "set", "threshold=[0.1,0.2]", f"bundle={BUNDLE.id}", "--wait", "30")
    assert code == 1
    assert "Refused by 3 devices (cam, other, pinned); fleet config: 2 thresholds" in out


def test_get_clear_and_dry_run(office, cascade):
    assert cascade("config", "get")[:2] == (0, "{}\n")
    cascade("config", "set", "max_disagreement=0.05", "timeout_ms=200")
    cascade("config", "set", "timeout_ms=9", "--dry-run")
    cascade("config", "clear", "threshold")
    assert json.loads(cascade("config", "get")[1]) == {"timeout_ms": 200}
    assert cascade("config", "clear", "timout_ms")[0] == 2
    cascade("config", "clear")
    until(lambda: office.retained_config() == [{}])


def test_an_invalid_retained_message_is_reported_and_can_be_replaced(office, cascade, caplog):
    office.retain("config", '{"treshold": 0.5}')
    code, out, err = cascade("config", "get")
    assert (code, out) == (1, "")
    assert "did you mean threshold?" in err
    assert cascade("config", "set", "threshold=0.5")[0] == 0
    assert "none of its keys is kept" in caplog.text


@pytest.mark.parametrize(
    "words",
    ["threshold=NaN", "threshold=7", "threshold=0,9", "treshold=0.5", "threshold", "threshold=1 --device a/#"],
)
def test_bad_settings_are_refused_before_connecting(words, capsys):
    assert main(["config", "set", *words.split(), "--broker", f"mqtt://127.0.0.1:{free_port()}"]) == 2
    assert capsys.readouterr().err.count("\n") == 1


@pytest.mark.parametrize("words", ["status", "config get"])
def test_no_broker_is_one_line(words, capsys):
    assert main([*words.split(), "--broker", f"mqtt://127.0.0.1:{free_port()}"]) == 1
    assert "no broker listens" in capsys.readouterr().err


def test_status_lists_devices_workers_and_problems(office, cascade):
    office.worker(worker_id="w1").wait_ready(20)
    office.retain("devices/cam/config", {"threshold": 7})
    office.device().classify(SURE)
    office.status(lambda status: status["config_error"] and status["counters"]["frames"])
    office.announce(status_of("odd", source_error="\x1b[2Jgone\nforged"))
    office.retain("devices/junk/status", b"\xff")
    out = cascade("status")[1]
    assert out.startswith("2 devices (2 online), 1 worker\n")
    assert "cam: device config: threshold cannot be 7" in out
    assert r"odd: source: \x1b[2Jgone\nforged" in out
    listed = json.loads(cascade("status", "--json", "--device", "cam")[1])
    assert [(d["device"], d["config_state"], d["counters"]["local"]) for d in listed["devices"]] == [
        ("cam", "refused", 1)
    ]
    assert [worker["worker"] for worker in listed["workers"]] == ["w1"]


def test_only_an_offline_device_is_forgotten(office, cascade):
    office.announce(status_of("here"))
    office.announce(status_of("gone", online=False))
    assert [cascade("status", "--forget", name)[0] for name in ("here", "gone", "gone")] == [2, 0, 2]
    assert [device["device"] for device in json.loads(cascade("status", "--json")[1])["devices"]] == ["here"]


def test_watch_prints_results_as_text_and_json(office):
    url = office.broker.url
    with (
        Command("watch", "--broker", url, "--count", 3) as plain,
        Command("watch", "--broker", url, "--json", "--device", "cam", "--count", 1) as lines,
    ):
        plain.wait_for("watching"), lines.wait_for("watching")
        for topic, payload in [
            ("cam/result", b"junk"),
            ("cam/summary", reports.encode(Summary("cam", "b", 0, 1, 2, "x", 5, {"owl": 5}, {"local": 5}))),
            ("other/result", reports.encode(result_of("cam", label="a\nb", time=1e300))),
            ("cam/result", reports.encode(result_of(source="fallback", reason="timeout"))),
        ]:
            office.operator.deliver(f"cascade/devices/{topic}", payload).result(20)
        assert plain.wait() == lines.wait() == 0
    assert "5 frames: 5 owl, 5 local" in plain.lines[0]
    assert plain.lines[1].split()[:3] == ["--:--:--", "other", r"a\nb"]
    assert "fallback (timeout)" in plain.lines[2]
    assert [json.loads(line)["reason"] for line in lines.lines] == ["timeout"]


def test_the_view_drops_what_a_restarted_broker_has_lost(office):
    office.announce(status_of())
    office.retain("config", {"threshold": 0.5})
    live = office.live()
    office.broker.stop()
    assert live.wait(lambda fleet: not fleet.configs and not fleet.devices["cam"].online, 20)
    office.broker.start()
    assert office.operator.wait_connected(20)
    office.announce(status_of())
    assert live.wait(lambda fleet: fleet.devices["cam"].online, 20)


@pytest.mark.skipif(not shutil.which("mosquitto"), reason="access rules need Mosquitto")
def test_a_login_that_may_not_write_is_told_so(tmp_path, capsys, monkeypatch):
    fleet = new_fleet(tmp_path / "fleet")
    with serving(fleet):
        assert main(["config", "set", "threshold=0.5", "--config", str(fleet.credential("operator"))]) == 0
        monkeypatch.setattr(changes, "_ECHO_TIMEOUT", 0.5)
        viewer = "--config", str(fleet.credential("viewer"))
        assert main(["config", "set", "threshold=0.1", *viewer]) == 1
        assert "use a login that may write it" in capsys.readouterr().err
        assert main(["config", "get", *viewer]) == 0
        assert json.loads(capsys.readouterr().out) == {"threshold": 0.5}
