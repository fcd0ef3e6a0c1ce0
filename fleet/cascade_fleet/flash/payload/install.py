"""Runs on the device, as root, with nothing but Python's standard library. It is safe to run again.

It keeps to old syntax, so that a Python that is too old gets as far as saying so.
"""

from __future__ import annotations

import compileall
import hashlib
import json
import os
import platform
import pwd
import re
import shutil
import subprocess
import sys
import sysconfig
import time
import zipfile
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
HOME = Path("/opt/cascade")
CONFIG = Path("/etc/cascade/device.yaml")
SECRETS = (CONFIG.name, "client.pem")
UNIT = "cascade-device.service"
USER = "cascade"

# The system's own packages stay visible behind ours, because picamera2 comes only from apt.
LAUNCHER = """\
#!/bin/sh
home=$(dirname "$(readlink -f "$0")")
libraries=$home/debs/usr/lib/{multiarch}
export PYTHONPATH="$home/wheels:$home/debs/usr/lib/python3/dist-packages"
export LD_LIBRARY_PATH="$libraries:$libraries/openblas-pthread:$home/debs/lib/{multiarch}"
exec /usr/bin/python3 -P -s -m cascade_cli "$@"
"""


class Refusal(Exception):
    """The cause and the remedy."""


def install(first_boot: bool) -> None:
    if os.geteuid():
        raise Refusal("this needs root; run it with sudo")
    os.umask(0o022)
    if first_boot:
        # Anyone who holds the card can read the boot partition, so the secret leaves it whatever fails later.
        move_secrets()
    manifest = json.loads((HERE / "manifest.json").read_text())
    wheels = wheels_for_this_machine(manifest)
    for name, digest in manifest["sha256"].items():
        if not (HERE / name).exists() or hashlib.sha256((HERE / name).read_bytes()).hexdigest() != digest:
            raise Refusal(f"{name} is damaged; run `cascade flash` again, and eject the card before pulling it")
    staged = HOME.with_suffix(".new")
    shutil.rmtree(staged, ignore_errors=True)
    unpack(wheels, manifest, staged)
    # A device that works is replaced only by one that has classified a frame.
    print(run(staged / "cascade", "doctor", staged / "device.cascade", "--only", "runtime").strip())
    move_secrets()
    activate(staged)
    if first_boot:
        shutil.rmtree(HERE)
    print("Installed. To check the camera and the network: sudo cascade doctor")


def wheels_for_this_machine(manifest: dict[str, Any]) -> list[str]:
    # Not `uname`: a 32-bit Raspberry Pi OS runs a 64-bit kernel on the newer boards.
    multiarch = sysconfig.get_config_var("MULTIARCH")
    python = ".".join(platform.python_version_tuple()[:2])
    print(f"This is {multiarch} with Python {python}")
    if platform.machine().startswith("armv6"):
        raise Refusal("there is no TFLite runtime for the Pi 1 and the first Pi Zero; use a Zero 2, or a Pi 2 or later")
    if multiarch != manifest["multiarch"]:
        raise Refusal(f"this installer is for {manifest['multiarch']}; run `cascade flash` with the right --target")
    if python not in manifest["wheels"]:
        raise Refusal(f"this installer is for Python {', '.join(manifest['wheels'])}; flash with --python {python}")
    return list(manifest["wheels"][python])


def unpack(wheels: list[str], manifest: dict[str, Any], folder: Path) -> None:
    """Unpack without pip or apt: a minimal system has no pip, and its own packages stay as they are."""
    for name in wheels:
        with zipfile.ZipFile(HERE / "wheels" / name) as wheel:
            wheel.extractall(folder / "wheels")
    # Not whatever the folder holds: macOS leaves a `._NAME` beside each file on a card.
    packages = [HERE / name for name in manifest["sha256"] if name.endswith(".deb")]
    if packages:
        present = run("dpkg-query", "--show", "--showformat=${db:Status-Status} ${Package}\n").splitlines()
        packages = [package for package in packages if f"installed {package.stem}" not in present]
    for package in packages:
        run("dpkg-deb", "--extract", package, folder / "debs")
    # The service cannot write here, and would otherwise compile everything again at each start.
    compileall.compile_dir(folder, rx=re.compile("/(tests?|tools|f2py|distutils|bin|share)/"), quiet=2, workers=1)
    shutil.copyfile(HERE / "device.cascade", folder / "device.cascade")
    write(folder / "cascade", LAUNCHER.format(multiarch=manifest["multiarch"]).encode(), 0o755)
    print(f"Unpacked {len(wheels)} wheels and {len(packages)} Debian packages")


def move_secrets() -> None:
    for name in SECRETS:
        if not (HERE / name).exists():
            continue
        data, installed = (HERE / name).read_bytes(), CONFIG.with_name(name)
        # Zeros are what a power cut in the middle of the wiping leaves.
        if data and b"\0" not in data:
            if installed.exists() and installed.read_bytes() != data:
                write(CONFIG.with_name(f"{name}.old"), installed.read_bytes(), 0o600)
            write(installed, data, 0o600)
            os.sync()
            print(f"Moved the credential to {installed}")
        # FAT would keep a deleted file's contents for any undelete tool to find.
        with open(HERE / name, "r+b") as file:
            file.write(bytes(len(data)))
            file.flush()
            os.fsync(file.fileno())
        (HERE / name).unlink()
    if not CONFIG.exists():
        raise Refusal(f"{CONFIG.name} is missing; unpack the archive again")


def activate(staged: Path) -> None:
    if USER not in (account.pw_name for account in pwd.getpwall()):
        run("useradd", "--system", "--user-group", "--home-dir=/var/lib/cascade", "--shell=/usr/sbin/nologin", USER)
    for path in CONFIG.parent.iterdir():
        if path.name in SECRETS:
            shutil.chown(path, USER, USER)
    os.sync()
    retired = HOME.with_suffix(".old")
    if HOME.exists():
        shutil.rmtree(retired, ignore_errors=True)
        HOME.rename(retired)
    staged.rename(HOME)
    command = Path("/usr/local/bin/cascade")
    command.parent.mkdir(parents=True, exist_ok=True)
    command.unlink(missing_ok=True)
    command.symlink_to(HOME / "cascade")
    write(Path("/etc/systemd/system", UNIT), (HERE / UNIT).read_bytes(), 0o644)
    run("systemctl", "enable", UNIT)
    if Path("/run/systemd/system").exists():
        # Waiting for the start would deadlock inside a first-boot unit.
        run("systemctl", "restart", "--no-block", UNIT)
    shutil.rmtree(retired, ignore_errors=True)
    os.sync()


def write(path: Path, data: bytes, mode: int) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.part")
    with open(scratch, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    scratch.replace(path)


def run(*words: str | Path) -> str:
    # cloud-init and sudo may leave out /usr/sbin, where useradd is.
    environment = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "LANG": "C.UTF-8"}
    done = subprocess.run(words, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        raise Refusal(f"`{' '.join(map(str, words))}` ended with status {done.returncode}:\n{done.stdout.strip()}")
    return done.stdout


if __name__ == "__main__":
    print(f"Installing a cascade device at {time.strftime('%Y-%m-%d %H:%M')} (by a clock that may not be set yet)")
    try:
        install(first_boot="--first-boot" in sys.argv)
    except (Refusal, OSError, ValueError) as error:
        sys.exit(f"FAILED: {error}")
