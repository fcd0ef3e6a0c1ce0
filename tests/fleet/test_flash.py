"""`cascade flash`, with no package index. benchmarks/installer.py runs whole installers, on three processors."""

import importlib.util
import io
import json
import shutil
import subprocess
import tarfile
import zipfile

import pytest
import yaml

from cascade_cli.main import main
from cascade_core.bundle import Bundle
from cascade_core.errors import CascadeError
from cascade_fleet.flash import debian, hooks, wheels
from cascade_fleet.flash.targets import AARCH64, ARMV7
from cascade_fleet.provision.credential import read_credential
from tests.support.cards import CMDLINE, FIRSTRUN, USER_DATA, new_card
from tests.support.fleets import new_fleet

dependency_wheels = wheels.dependency_wheels


@pytest.fixture(autouse=True)
def no_downloads(monkeypatch):
    monkeypatch.setattr(wheels, "dependency_wheels", lambda *_: [])
    monkeypatch.setattr(debian, "armhf_packages", lambda _: [])


@pytest.fixture
def fleet(tmp_path):
    return new_fleet(tmp_path / "fleet")


@pytest.fixture
def flash(bundle_path, fleet, capsys):
    def run(*words, status=0, login=("--dir", fleet.path)):
        assert main(["flash", *map(str, [bundle_path, "--id", "cam-7", *login, *words])]) == status
        return "".join(capsys.readouterr())

    return run


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def unpacked(archive):
    with tarfile.open(archive) as tar:
        return {member.name.partition("/")[2]: tar.extractfile(member).read() for member in tar}


def test_a_firstrun_card_keeps_the_imagers_steps_and_installs_before_the_script_removes_itself(flash, tmp_path):
    card = new_card(tmp_path / "boot", "firstrun")
    before = contents(card)
    flash("--boot", card)
    head, line, tail = (card / "firstrun.sh").read_text().partition(f"{hooks.COMMAND} || true\n")
    assert line
    assert head + tail == FIRSTRUN
    assert tail.startswith("rm -f /boot/firstrun.sh")  # where Raspberry Pi OS cuts the script off
    assert {name for name, data in before.items() if contents(card)[name] != data} == {"firstrun.sh"}


def test_a_card_without_customisation_gets_a_first_boot_script(flash, tmp_path):
    card = new_card(tmp_path / "boot", "bare")
    flash("--boot", card)
    [line] = (card / "cmdline.txt").read_text().splitlines()
    assert line.startswith(f"{CMDLINE} systemd.run=/boot/firmware/firstrun.sh ")
    assert hooks.COMMAND in (card / "firstrun.sh").read_text()
    subprocess.run(["sh", "-n", card / "firstrun.sh"], check=True)


@pytest.mark.parametrize(
    "text",
    [
        USER_DATA,
        USER_DATA.replace("\n", "\r\n"),
        "#cloud-config\n# only comments\n#runcmd:\n#- ls\n",
        "#cloud-config\nruncmd:\n- ls\n- |\n  a\n  b\nhostname: x",
        "#cloud-config\nruncmd: [ls]\n",
        "#cloud-config\nruncmd:\nhostname: x\n",
    ],
)
def test_user_data_gains_one_command_and_loses_nothing(flash, tmp_path, text):
    card = new_card(tmp_path / "boot", "cloud-init")
    (card / "user-data").write_bytes(text.encode())
    flash("--boot", card)
    before, after = yaml.safe_load(text) or {}, (card / "user-data").read_text()
    assert after.startswith("#cloud-config\n")
    assert yaml.safe_load(after) == before | {"runcmd": [*(before.get("runcmd") or []), hooks.COMMAND]}
    assert all(line in after for line in text.splitlines() if line.startswith("#"))
    assert not (card / "firstrun.sh").exists()


@pytest.mark.parametrize("kind", ["firstrun", "bare", "cloud-init"])
def test_flashing_twice_gives_the_same_card(flash, tmp_path, kind):
    card = new_card(tmp_path / "boot", kind)
    flash("--boot", card, "--group", "gates")
    before = contents(card)
    flash("--boot", card, "--group", "gates")
    assert contents(card) == before


@pytest.mark.parametrize(
    ("kind", "files", "words", "cause"),
    [
        ("firstrun", {}, ["--target", "armv6"], "no TFLite runtime"),
        ("firstrun", {}, ["--target", "x86_64"], "cannot run"),
        ("firstrun", {}, ["--python", "3.9"], "not with 3.9"),
        ("firstrun", {}, ["--source", "picamra"], "neither a camera"),
        ("firstrun", {}, ["--id", "a/+/#"], "'a/+/#'"),
        ("firstrun", {"issue.txt": "Raspberry Pi reference 2023-05-03"}, [], "older than Bookworm"),
        ("firstrun", {"cascade-install.log": ""}, [], "booted before"),
        ("cloud-init", {"kernel7.img": ""}, [], "32-bit"),
        ("cloud-init", {"user-data": "#cloud-config\na: [\n"}, [], "not valid YAML"),
    ],
)
def test_a_refusal_writes_nothing(flash, fleet, tmp_path, kind, files, words, cause):
    card = new_card(tmp_path / "boot", kind)
    for name, text in files.items():
        (card / name).write_text(text)
    before = contents(tmp_path)
    assert cause in flash("--boot", card, *words, status=2)
    assert contents(tmp_path) == before


def test_a_32_bit_card_is_recognised(flash, tmp_path):
    assert "armv7" in flash("--boot", new_card(tmp_path / "boot", "firstrun", bits=32))


def test_the_archive_is_private_and_holds_the_devices_part_and_its_own_login(flash, fleet, tmp_path, bundle_path):
    said = flash("-o", tmp_path / "cam.tar.gz", "--source", "rtsp://u:hunter2@cam/live", "--fps", "2")
    files, issued = unpacked(tmp_path / "cam.tar.gz"), read_credential(fleet.credential("cam-7"))
    assert (tmp_path / "cam.tar.gz").stat().st_mode & 0o777 == 0o600
    config = yaml.safe_load(files["device.yaml"])
    assert (config["password"], float(config["fps"])) == (issued["password"], 2)
    assert issued["password"] not in said
    assert "hunter2" not in said
    part = Bundle.from_bytes(files["device.cascade"])
    assert (part.id, part.holds(0), part.holds(1)) == (Bundle.open(bundle_path).id, True, False)
    assert read_credential(fleet.credential("worker"))["password"].encode() not in b"".join(files.values())


def test_a_devices_file_is_enough_without_the_fleets_folder(flash, fleet, tmp_path):
    fleet.add({"cam-7": {"group": "gates", "daily_bytes": "5MB"}, "cam-8": {}})
    output = ("-o", tmp_path / "cam.tar")
    flash(*output, login=("--config", fleet.credential("cam-7")))
    config, issued = yaml.safe_load(unpacked(output[1])["device.yaml"]), read_credential(fleet.credential("cam-7"))
    assert all(config[key] == issued[key] for key in ("username", "password", "ca", "group", "daily_bytes"))
    assert "belongs to cam-8" in flash(*output, login=("--config", fleet.credential("cam-8")), status=2)
    assert "must not carry" in flash(*output, login=("--config", fleet.credential("operator")), status=2)


def test_the_operators_variables_do_not_get_in_the_way_of_dir(flash, fleet, tmp_path, monkeypatch):
    monkeypatch.setenv("CASCADE_CONFIG", str(fleet.credential("operator")))
    flash("-o", tmp_path / "cam.tar")
    assert yaml.safe_load(unpacked(tmp_path / "cam.tar")["device.yaml"])["username"] == "cam-7"


def test_a_revoked_device_is_not_admitted_by_flashing(flash, fleet, tmp_path):
    fleet.add({"cam-7": {}})
    fleet.revoke(["cam-7"])
    assert "was revoked" in flash("-o", tmp_path / "cam.tar", status=2)


def test_the_unit_passes_systemds_check(flash, tmp_path):
    flash("-o", tmp_path / "cam.tar")
    unit = unpacked(tmp_path / "cam.tar")["cascade-device.service"].decode()
    (tmp_path / "a.service").write_text(unit.replace("/opt/cascade/cascade", shutil.which("true")))
    done = subprocess.run(["systemd-analyze", "verify", tmp_path / "a.service"], capture_output=True, text=True)
    assert done.returncode == 0
    assert "a.service" not in done.stderr


@pytest.fixture
def installer(flash, tmp_path, monkeypatch):
    """install.py from a flashed card, aimed at a scratch folder."""
    card = new_card(tmp_path / "boot", "firstrun")
    flash("--boot", card)
    spec = importlib.util.spec_from_file_location("install", card / "cascade-installer/install.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.CONFIG, module.HOME = tmp_path / "etc/device.yaml", tmp_path / "opt/cascade"
    for name in ("geteuid", "sync", "umask"):
        monkeypatch.setattr(module.os, name, lambda *_: 0)
    return module


def test_the_secret_leaves_the_card_even_if_the_installation_fails(installer, fleet, tmp_path):
    secret = installer.HERE / "device.yaml"
    (tmp_path / "blocks").hardlink_to(secret)  # what an undelete tool would find
    manifest = json.loads((installer.HERE / "manifest.json").read_text())
    (installer.HERE / "manifest.json").write_text(json.dumps(manifest | {"multiarch": "other"}))
    for _ in range(2):
        with pytest.raises(installer.Refusal, match="right --target"):
            installer.install(first_boot=True)
    assert not secret.exists()
    assert set((tmp_path / "blocks").read_bytes()) == {0}
    assert read_credential(fleet.credential("cam-7"))["password"] in installer.CONFIG.read_text()
    assert installer.CONFIG.stat().st_mode & 0o777 == 0o600


def test_a_damaged_installer_changes_no_software(installer):
    installer.wheels_for_this_machine = lambda _: []
    (installer.HERE / "device.cascade").write_bytes(b"cut short")
    with pytest.raises(installer.Refusal, match=r"device\.cascade is damaged"):
        installer.install(first_boot=False)
    assert not installer.HOME.parent.exists()


def test_the_own_wheel_holds_the_code_and_not_the_demos_data():
    names = zipfile.ZipFile(io.BytesIO(wheels.own_wheel()[1])).namelist()
    assert {"cascade_cli/main.py", "cascade_device/device.py"} <= set(names)
    assert not [name for name in names if name.endswith((".npz", ".pyc"))]


def test_wheels_are_chosen_by_the_targets_markers_and_kept(tmp_path, monkeypatch):
    def wheel(name, version, tag, *requires):
        with zipfile.ZipFile(tmp_path / f"{name}-{version}-{tag}.whl", "w") as file:
            lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
            lines += [f"Requires-Dist: {line}" for line in requires]
            file.writestr(f"{name}-{version}.dist-info/METADATA", "\n".join(lines))
            file.writestr(f"{name}-{version}.dist-info/WHEEL", f"Wheel-Version: 1.0\nTag: {tag}")

    wheel("top", 1, "py3-none-any", "arm; platform_machine == 'armv7l'", "never; sys_platform == 'win32'")
    wheel("arm", 1, "cp311-cp311-manylinux_2_34_armv7l")
    wheel("arm", 2, "cp311-cp311-manylinux_2_34_x86_64")
    for version in (1, 2):
        wheel("numpy", version, "py3-none-any")
    for name, value in {"PIP_NO_INDEX": 1, "PIP_FIND_LINKS": tmp_path, "XDG_CACHE_HOME": tmp_path / "cache"}.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setattr(wheels.importlib.metadata, "requires", lambda _: ["top", "numpy"])
    for _ in range(2):
        chosen = dependency_wheels(ARMV7, "3.11", False, ())
        assert [path.name.split("-")[:2] for path in chosen] == [["arm", "1"], ["numpy", "1"], ["top", "1"]]
        (tmp_path / "top-1-py3-none-any.whl").unlink(missing_ok=True)
    with pytest.raises(CascadeError, match="cannot download wheels for aarch64"):
        dependency_wheels(AARCH64, "3.11", False, ())


def test_debians_dependencies_are_followed_through_alternatives():
    index = debian.parse_index(
        "Package: open\nProvides: blas\n\nPackage: slow\n\nPackage: c\n\n"
        "Package: numpy\nPre-Depends: c:any (>= 2)\nDepends: slow | blas\n"
    )
    assert debian.closure(index, ["open", "numpy"]) == {"open", "numpy", "c"}
    assert debian.closure(index, ["numpy"]) == {"slow", "numpy", "c"}
