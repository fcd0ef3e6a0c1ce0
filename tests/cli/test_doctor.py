import datetime
import socket

import pytest

from cascade_broker.local import free_port
from cascade_broker.secured import certificates
from cascade_cli.doctor import machine
from cascade_cli.main import main
from cascade_core.errors import CascadeError
from cascade_worker import Worker
from tests.support.bundles import toy_bundle
from tests.support.fleets import login, new_fleet, serving
from tests.support.rtsp import RtspCamera


@pytest.fixture(scope="module")
def fleet(tmp_path_factory, bundle_path):
    fleet = new_fleet(tmp_path_factory.mktemp("fleet"), "cam-1")
    with serving(fleet), Worker(bundle_path, login(fleet, "worker")) as worker:
        assert worker.wait_ready(20)
        yield fleet


@pytest.fixture
def doctor(fleet, capsys):
    """Returns each check's line, once the exit status is seen to agree with them."""

    def run(*words, config=None):
        status = main(["doctor", *map(str, words), "--config", str(config or fleet.credential("cam-1"))])
        lines = {line.split()[1]: line for line in capsys.readouterr().out.splitlines()}
        assert status == any(line.startswith("FAIL") for line in lines.values())
        return lines

    return run


def having(verdict, lines):
    return [name for name, line in lines.items() if line.startswith(verdict)]


def test_a_sound_device_passes_every_check(doctor, bundle_path):
    with RtspCamera((9, 9, 9)) as camera:
        lines = doctor(bundle_path, "--source", camera.url)
    assert having("ok", lines)[-7:] == ["name", "tls", "login", "acl", "camera", "runtime", "worker"]
    assert "hunter2" not in str(lines)


def test_a_clock_in_the_past_fails_with_the_remedy():
    with pytest.raises(CascadeError, match="set-ntp"):
        machine.clock(datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC))


def test_a_name_that_does_not_resolve_fails(doctor, monkeypatch):
    def fail(*_):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", fail)
    lines = doctor()
    assert having("FAIL", lines) == ["name"]
    assert "fix name first" in lines["login"]


@pytest.mark.parametrize(
    ("words", "check", "remedy"),
    [
        (["--broker", "mqtts://127.0.0.1:{port}"], "tls", "no broker listens"),
        (["--ca", "{tmp}/other.crt"], "tls", "give its CA"),
        (["--username", "cam-2"], "login", "check the username and password"),
        (["--id", "cam-2", "--wait", "2"], "acl", "the id must be the user name"),
        (["--source", "usb:{tmp}/video0"], "camera", "check the cable"),
        (["--source", "{tmp}/cut.png", "{bundle}"], "camera", "cut.png"),
        (["{tmp}/other.crt"], "runtime", "is not a bundle"),
        (["{tmp}/other.cascade", "--wait", "2"], "worker", "run `cascade worker`"),
    ],
)
def test_each_fault_fails_its_own_check_and_names_the_remedy(doctor, tmp_path, bundle_path, words, check, remedy):
    (tmp_path / "other.crt").write_bytes(certificates.authority_certificate(certificates.new_key()))
    toy_bundle(seed=1).save(tmp_path / "other.cascade")
    (tmp_path / "cut.png").write_bytes(b"\x89PNG")
    lines = doctor(*(word.format(port=free_port(), tmp=tmp_path, bundle=bundle_path) for word in words))
    assert having("FAIL", lines) == [check]
    assert remedy in lines[check]


def test_a_roles_login_is_not_judged_as_a_devices(doctor, fleet, bundle_path):
    lines = doctor(bundle_path, config=fleet.credential("operator"))
    assert having("skip", lines) == ["acl", "camera", "worker"]


def test_an_open_broker_draws_warnings(doctor, broker, tmp_path):
    (tmp_path / "open.yaml").write_text(f"broker: {broker.url}\n")
    assert having("warn", doctor(config=tmp_path / "open.yaml"))[-2:] == ["tls", "acl"]
