"""The wheels that a target needs: this program's own, and its dependencies from the package index."""

import base64
import hashlib
import importlib.metadata
import importlib.resources
import io
import logging
import subprocess
import sys
import zipfile
from collections.abc import Collection, Iterable
from functools import partial
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from cascade_core.errors import CascadeError
from cascade_fleet.flash.cache import cached
from cascade_fleet.flash.targets import Target

log = logging.getLogger(__name__)

_DISTRIBUTION = "cascade-mqtt"
_PACKAGES = ("core", "broker", "device", "worker", "models", "fleet", "cli")
_NEWEST_GLIBC = 34
# Its interpreter needs NumPy alone. The rest of its requirements serve model tools, and would rule out NumPy 1.
_RUNTIME = "ai-edge-litert"


def own_wheel() -> tuple[str, bytes]:
    """The name and contents of a wheel of the running code, be it installed from a wheel or editable."""
    installed = importlib.metadata.distribution(_DISTRIBUTION)
    stem = f"cascade_mqtt-{installed.version}"
    files = {}
    for package in _PACKAGES:
        root = Path(str(importlib.resources.files(f"cascade_{package}") / "py.typed")).parent
        for path in sorted(root.rglob("*")):
            inside = path.relative_to(root.parent)
            # The demo's model and samples would be most of the wheel.
            if path.is_file() and "__pycache__" not in inside.parts and inside.parts[1:3] != ("demo", "assets"):
                files[inside.as_posix()] = path.read_bytes()
    for name in ("METADATA", "entry_points.txt"):
        files[f"{stem}.dist-info/{name}"] = (installed.read_text(name) or "").encode()
    files[f"{stem}.dist-info/WHEEL"] = b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    record = "".join(f"{name},sha256={_record_hash(data)},{len(data)}\n" for name, data in files.items())
    files[f"{stem}.dist-info/RECORD"] = f"{record}{stem}.dist-info/RECORD,,\n".encode()
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as wheel:
        for name, data in files.items():
            wheel.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return f"{stem}-py3-none-any.whl", buffer.getvalue()


def dependency_wheels(target: Target, python: str, camera: bool, without: Collection[str]) -> list[Path]:
    """Wheels of everything that the base install needs, and FFmpeg if `camera`, but for the projects `without`."""
    lines = importlib.metadata.requires(_DISTRIBUTION) or []
    wanted = applicable(lines, target, python, "camera" if camera else "")
    if python == "3.11":
        # Bookworm's picamera2 is compiled against NumPy 1, and would be handed ours.
        wanted.append(Requirement("numpy<2"))
    request = (sorted(map(str, wanted)), sorted(without))
    return cached(f"wheels-{target.name}-{python}", request, partial(_download, wanted, without, target, python))


def applicable(lines: Iterable[str], target: Target, python: str, extra: str = "") -> list[Requirement]:
    """Those requirements whose markers hold on the target, without the markers."""
    environment = {
        "os_name": "posix",
        "sys_platform": "linux",
        "platform_system": "Linux",
        "platform_machine": target.machine,
        "python_version": python,
        "python_full_version": f"{python}.0",
        "extra": extra,
    }
    parsed = [Requirement(line) for line in lines]
    return [Requirement(f"{r.name}{r.specifier}") for r in parsed if not r.marker or r.marker.evaluate(environment)]


def _download(wanted: list[Requirement], without: Collection[str], target: Target, python: str, folder: Path) -> None:
    """Follow dependencies level by level. pip's own resolver would judge markers by this machine, not the target."""
    log.info("downloading wheels for %s, Python %s (kept for the next device)", target.name, python)
    platforms = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in range(_NEWEST_GLIBC, 16, -1))]
    command = [sys.executable, "-m", "pip", "download", "--quiet", "--disable-pip-version-check", "--no-deps"]
    command += ["--only-binary=:all:", f"--python-version={python}", "--implementation=cp", f"--dest={folder}"]
    command += [f"--platform={platform}_{target.machine}" for platform in platforms]
    versions: dict[str, str] = {}
    while True:
        missing = []
        for requirement in wanted:
            name = canonicalize_name(requirement.name)
            if name in versions and versions[name] not in requirement.specifier:
                raise CascadeError(f"{requirement} conflicts with {name} {versions[name]}; pin it with PIP_CONSTRAINT")
            if name not in versions and name not in without:
                missing.append(str(requirement))
        if not missing:
            return
        pip = subprocess.run([*command, *missing], capture_output=True, text=True)
        if pip.returncode:
            cause = pip.stderr.strip().rpartition("\n")[2].removeprefix("ERROR: ")
            raise CascadeError(f"cannot download wheels for {target.name} ({cause}); check that pip reaches its index")
        for wheel in folder.iterdir():
            for found in importlib.metadata.distributions(path=[str(wheel)]):
                name = canonicalize_name(found.name)
                versions[name] = found.version
                if name != _RUNTIME:
                    wanted = [*wanted, *applicable(found.requires or [], target, python)]


def _record_hash(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
