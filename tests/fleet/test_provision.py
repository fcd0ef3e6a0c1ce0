"""`cascade fleet`, as far as it needs no broker."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from cryptography import x509
from hypothesis import given
from hypothesis import strategies as st

from cascade_cli.main import main
from cascade_core.errors import InputError
from cascade_fleet.provision.credential import read_credential, write_credential
from cascade_fleet.provision.folder import FleetFolder
from cascade_fleet.provision.roster import read_roster


@pytest.fixture
def cascade(tmp_path, capsys):
    """Runs `cascade fleet WORDS…` on a new fleet, checks the exit status, and returns all that it printed."""

    def run(*words, status=0):
        assert main(["fleet", *map(str, words), "--dir", str(tmp_path / "fleet")]) == status
        return "".join(capsys.readouterr())

    run("init", "--host", "mqtt.example.org")
    return run


@pytest.fixture
def fleet(cascade, tmp_path):
    return FleetFolder(tmp_path / "fleet")


def contents(fleet):
    return {path: path.read_bytes() for path in fleet.path.rglob("*") if path.is_file()}


def test_every_file_with_a_secret_is_private_and_none_is_printed(cascade, fleet):
    printed = cascade("add", "a", "b") + cascade("revoke", "b") + cascade("list")
    public = {path.name for path in contents(fleet) if path.stat().st_mode & 0o777 != 0o600}
    assert public == {"ca.crt", "server.crt", "fleet.json", ".lock", ".gitignore"}
    file = read_credential(fleet.credential("a"))
    assert (file["username"], file["broker"]) == ("a", "mqtts://mqtt.example.org:8883")
    assert file["password"] not in printed + (fleet.path / "passwords").read_text()


def test_running_anything_twice_changes_nothing(cascade, fleet):
    steps = [("init", "--host", "mqtt.example.org"), ("add", "a", "--fps", "0.5"), ("revoke", "b")]
    cascade("add", "b")
    for step in steps:
        cascade(*step)
    before = contents(fleet)
    assert "kept" in "".join(cascade(*step) for step in steps)
    assert contents(fleet) == before


def test_a_new_host_joins_the_certificate_and_keeps_authority_and_passwords(cascade, fleet):
    cascade("add", "a")
    before = read_credential(fleet.credential("a"))
    cascade("init", "--host", "192.0.2.7", "--port", "443")
    assert read_credential(fleet.credential("a")) == before | {"broker": "mqtts://192.0.2.7:443"}
    certificate = x509.load_pem_x509_certificate((fleet.path / "server.crt").read_bytes())
    names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    assert {"192.0.2.7", "mqtt.example.org"} <= {str(name.value) for name in names}
    assert certificate.not_valid_before_utc.year == 1970  # for a Pi whose clock is not set


def test_init_never_overwrites_edits_or_somebody_elses_files(cascade, fleet, tmp_path):
    edited = (fleet.path / "acl").read_text() + "user mine\n"
    (fleet.path / "acl").write_text(edited)
    cascade("init")
    assert "was edited" in cascade("init", "--prefix", "acme", status=2)
    assert (fleet.path / "acl").read_text() == edited
    (tmp_path / "mosquitto.conf").write_text("mine")
    with pytest.raises(InputError, match="not this program's"):
        FleetFolder(tmp_path).init(["x"])


@pytest.mark.parametrize("name", ["a/+/#", "a\nb", "a\n", 'a"b', "a'b", "a b", "a:b", "../a", "%u", "é", "x" * 65, ""])
def test_a_bad_id_is_refused_by_name_and_nothing_is_added(cascade, fleet, name):
    before = contents(fleet)
    said = cascade("add", "good", name, status=2)
    assert ascii(name) in said
    assert said.count("\n") == 1
    assert contents(fleet) == before


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["add", "Operator"], "name of a role"),
        (["add", "cam", "CAM"], "differ only in case"),
        (["add", "cam", "--fps", "fast"], "frame rate"),
        (["revoke", "nobody"], "no device 'nobody'"),
        (["init", "--host", "mqtts://x"], "not a host name"),
        (["init", "--bind", "x\nallow_anonymous true"], "not a host name"),
        (["init", "--port", "70000"], "not a port"),
        (["init", "--prefix", "#"], "prefix"),
    ],
)
def test_bad_input_changes_nothing(cascade, fleet, words, cause):
    before = contents(fleet)
    assert cause in cascade(*words, status=2)
    assert contents(fleet) == before


def test_a_device_that_is_added_again_has_a_new_password_and_its_old_settings(cascade, fleet):
    cascade("add", "a", "--group", "gates")
    before = read_credential(fleet.credential("a"))
    cascade("revoke", "a")
    assert [member["state"] for member in json.loads(cascade("list", "--json"))] == ["revoked"]
    cascade("add", "a")
    assert json.loads(cascade("list", "--json")) == [{"id": "a", "state": "active", "group": "gates"}]
    assert read_credential(fleet.credential("a"))["password"] != before["password"]


def test_additions_at_the_same_time_all_count(fleet):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda number: fleet.add({f"cam-{number}": {}}), range(16)))
    assert len(fleet.members()) == 16


def test_a_stale_pid_file_never_signals_another_program(fleet):
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as other:
        (fleet.path / "data/mosquitto.pid").write_text(str(other.pid))
        assert not fleet.reload_broker()
        other.communicate(b"\n")
    assert other.returncode == 0


@given(st.text(min_size=1).filter(lambda text: text not in ("~", "null")))
def test_any_text_survives_a_credential_file(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "text.yaml"
    write_credential(path, {"password": text})
    assert read_credential(path)["password"] == text


@pytest.mark.parametrize(
    "text",
    [
        "id,group,fps\n007,north,0.5\ncam-2,,\n",
        "\ufeffID;Group;FPS\r\n007;north;0,5\r\n;;\r\ncam-2;;\r\n",
        'sep=,\nCameras 2027,,\n\nNotes,Device ID,Group,fps\n"by the gate, left", 007 ,north,0.5\n,cam-2\n',
        "id,group,fps\n007,north,0.5\ncam-2,,\nTotal,,0.5\n",
        "name\tid\tgroup\tfps\nGate\t007\tnorth\t0.5\nYard\tcam-2\t\t",
    ],
)
def test_a_roster_reads_alike_however_it_was_saved(tmp_path, text):
    (tmp_path / "list.csv").write_bytes(text.encode())
    assert read_roster(tmp_path / "list.csv") == {"007": {"group": "north", "fps": 0.5}, "cam-2": {}}


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"id,group\na,x\n,y\n", "line 3"),
        (b"id,group\na,x\na,y\n", "listed twice"),
        (b"a,x\nb,y\n", "headed 'id'"),
        (b"id\n", "lists no devices"),
        (b"id,fps\na,0,5\n", "more cells"),
        ("id\na\n".encode("utf-16"), "UTF-8"),
    ],
)
def test_a_bad_roster_names_the_cause_and_adds_nobody(cascade, fleet, tmp_path, data, cause):
    (tmp_path / "list.csv").write_bytes(data)
    assert cause in cascade("add", tmp_path / "list.csv", status=2)
    assert not fleet.members()


def test_a_roster_s_unknown_columns_are_named(tmp_path, caplog):
    (tmp_path / "list.csv").write_text("id,Frame rate\ncam-1,2\n")
    with caplog.at_level("INFO", "cascade_fleet"):
        assert read_roster(tmp_path / "list.csv") == {"cam-1": {}}
    assert "and not 'framerate'" in caplog.text
