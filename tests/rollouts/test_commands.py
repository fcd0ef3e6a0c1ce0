import json

import pytest

from cascade_broker.connection import Connection
from cascade_broker.rollouts.orders import Entry, Order
from cascade_cli.link import LinkProxy
from cascade_cli.main import main
from cascade_core.errors import CascadeError
from cascade_device import Device
from cascade_fleet.rollout import operator
from cascade_fleet.state import Target
from cascade_fleet.view import FleetView
from cascade_worker import Worker
from tests.support.brokers import Inbox, until
from tests.support.bundles import toy_bundle
from tests.support.fleets import login, new_fleet, serving
from tests.support.rollouts import NEW, NEWER, OLD, altered, roll_back, roll_out


@pytest.fixture
def cascade(site, capsys):
    def run(command, *words):
        words = list(words)
        if words and not isinstance(words[0], str):
            words[0].save(site.folder / "new.cascade")
            words[0] = str(site.folder / "new.cascade")
        return main([command, *words, "--broker", site.broker.url]), *capsys.readouterr()

    return run


def test_a_canary_is_widened_and_rolled_back(site, cascade):
    site.worker()
    devices = [site.device(f"cam-{number}") for number in range(5)]
    for device in devices:
        site.status(name=device.id)
    devices.pop().close()

    code, out, _ = cascade("rollout", NEW, "--percent", "40", "--json")
    canaries = json.loads(out)["devices"]
    assert code == 0 and len(canaries) == 2
    assert {device.id for device in devices if device.bundle.id == NEW.id} == canaries.keys() - {"cam-4"}

    code, out, _ = cascade("rollout", NEW)
    assert (code, out) == (0, "5 devices: 4 active, 1 offline\n  offline: cam-4: will follow on their return\n")
    assert {device.bundle.id for device in devices} == {NEW.id}
    assert f"{NEW.id}  to the fleet\n5 devices: 4 active" in cascade("rollout")[1]

    assert cascade("rollback")[0] == 0
    assert {device.bundle.id for device in devices} == {OLD.id}
    code, _, err = cascade("rollback")
    assert code == 1 and "no rollout to take back" in err


def test_devices_that_are_not_done_in_time_make_the_command_fail(site, cascade):
    site.device()
    site.status()
    code, _, err = cascade("rollout", NEW, "--wait", "0.1")
    assert code == 1 and "not done" in err
    until(lambda: "waiting: cam: no worker serves it yet" in cascade("rollout")[1])


def test_a_device_that_refuses_makes_the_command_fail(site, cascade):
    device = site.device()
    site.status()
    device._updates._slots._load = lambda _: 1 / 0  # as a runtime that is too old would
    code, out, err = cascade("rollout", toy_bundle(cuts=0))
    assert code == 1 and "failed: cam: it failed its self-test" in out and "cascade rollback" in err


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["rollout", "missing.cascade"], "cannot read"),
        (["rollout", NEW.device_copy()], "device's stages only"),
        (["rollout", altered(NEW, {"stage0.tflite": b"no model"})], "self-test"),
        (["rollout", NEW, "--percent", "0"], "--percent"),
        (["rollout", NEW, "--percent", "nan"], "--percent"),
        (["rollout", NEW, "--percent", "5", "--device", "cam"], "--percent"),
        (["rollout", NEW, "--group", "a/#"], "not allowed"),
        (["rollout", NEW, "--wait", "-1"], "seconds"),
        (["rollback", "--device", "typo"], "no device typo"),
    ],
)
def test_bad_input_gets_one_line_and_publishes_nothing(site, cascade, words, cause):
    code, _, err = cascade(*words)
    assert code == 2 and cause in err and err.count("\n") == 1
    assert not site.inbox.messages


def test_an_upload_survives_link_cuts(site):
    site.worker()
    with LinkProxy(site.broker.port, kbits=4000) as link:
        cuts = iter([link.cut] * 2)
        site.operator.subscribe("cascade/rollouts/+/chunks/+", lambda *_: next(cuts, bool)())
        assert site.operator.wait_connected(20)
        roll_out(link, NEW)
    assert next(cuts, None) is None
    device = site.device()
    until(lambda: device.bundle.id == NEW.id)


def test_an_operator_does_not_overwrite_another(site, connect):
    slow = operator.Operator(FleetView(connect(site.broker)))
    roll_out(site.broker, NEW)
    with pytest.raises(CascadeError, match="another operator"):
        slow.roll_out(NEWER, Target())
    assert roll_back(site.broker).bundle == NEW.id


def test_under_the_acl_only_an_operator_can_roll_out(tmp_path, monkeypatch):
    fleet = new_fleet(tmp_path / "fleet", "cam", "rogue")
    with (
        serving(fleet),
        Worker(OLD, login(fleet, "worker"), threads=1),
        Device(OLD, login(fleet, "cam"), state_dir=tmp_path / "cam") as device,
    ):
        roll_out(login(fleet, "operator"), NEW)
        until(lambda: device.bundle.id == NEW.id)

        monkeypatch.setattr(operator, "_ECHO_TIMEOUT", 0.2)
        order = Order(rollouts=(Entry(number=1 << 50, bundle=OLD.id),)).encode()
        for name in ("rogue", "worker", "viewer"):
            with pytest.raises(CascadeError, match="log in as an operator"):
                roll_out(login(fleet, name), NEWER)
            with Connection(login(fleet, name)) as connection:
                remote_stages = Inbox(connection, "cascade/rollouts/worker/#")
                for topic in ("cascade/rollouts/device/fleet", "cascade/devices/cam/rollout"):
                    assert connection.deliver(topic, order, retain=True).result(20)
                assert bool(remote_stages.messages) == (name == "worker")
        monkeypatch.undo()

        # Had one of those orders got through, it would outrank this.
        roll_out(login(fleet, "operator"), NEWER)
        until(lambda: device.bundle.id == NEWER.id)
