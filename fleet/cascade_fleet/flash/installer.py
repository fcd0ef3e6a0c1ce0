"""Gathers the files of one device's installer, and writes them as an archive."""

import hashlib
import io
import json
import tarfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cascade_core.bundle import Bundle
from cascade_core.errors import InputError
from cascade_core.files import write_atomic
from cascade_fleet.flash import debian, wheels
from cascade_fleet.flash.targets import ARMV7, Target
from cascade_fleet.provision.credential import encode_credential

FOLDER = "cascade-installer"
_SECRETS = ("device.yaml", "client.pem")
_PAYLOAD = Path(__file__).with_name("payload")

Files = dict[str, bytes]


def software(bundle: Bundle, target: Target, camera: bool, mirror: str | None = None) -> Files:
    """All of the installer that is the same for every device. `camera` adds FFmpeg's libraries."""
    files = {name: (_PAYLOAD / name).read_bytes() for name in ("install.sh", "install.py", "cascade-device.service")}
    files["device.cascade"] = bundle.device_copy().to_bytes()
    own_name, own = wheels.own_wheel()
    files[f"wheels/{own_name}"] = own
    by_python = {}
    for python in target.pythons:
        paths = wheels.dependency_wheels(target, python, camera, debian.PROJECTS if target == ARMV7 else ())
        files |= {f"wheels/{path.name}": path.read_bytes() for path in paths}
        by_python[python] = [own_name, *(path.name for path in paths)]
    if target == ARMV7:
        files |= {f"debs/{path.name}": path.read_bytes() for path in debian.armhf_packages(mirror or debian.MIRROR)}
    manifest = {
        "version": 1,
        "multiarch": target.multiarch,
        "wheels": by_python,
        "sha256": {name: hashlib.sha256(data).hexdigest() for name, data in files.items()},
    }
    return files | {"manifest.json": json.dumps(manifest, indent=1).encode()}


def for_device(files: Files, settings: Mapping[str, Any]) -> Files:
    """Add a device's --config file, which holds its credential."""
    installed = {**settings, "bundle": "/opt/cascade/device.cascade", "state_dir": "/var/lib/cascade"}
    secrets = {}
    if "client_pem" in installed:
        # OpenSSL loads a client's certificate and key from a file only.
        secrets["client.pem"] = installed.pop("client_pem").encode()
        installed["cert"] = "client.pem"
    return files | secrets | {"device.yaml": encode_credential(installed)}


def check_archive_path(path: Path) -> None:
    if not path.name.endswith((".tar.gz", ".tgz", ".tar")) or path.is_dir():
        raise InputError(f"cannot write the archive as {path}; give a file name that ends in .tar.gz")
    if not path.parent.is_dir():
        raise InputError(f"the folder {path.parent} does not exist; create it, or give another --output")


def write_archive(path: Path, files: Files) -> None:
    """A tar file, gzipped unless it is named `.tar`. Only its owner can read it."""
    buffer = io.BytesIO()
    # Wheels are compressed already, so more effort would gain nothing.
    options: dict[str, Any] = {"mode": "w"} if path.suffix == ".tar" else {"mode": "w:gz", "compresslevel": 1}
    with tarfile.open(fileobj=buffer, **options) as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(f"{FOLDER}/{name}")
            member.size, member.mtime = len(data), int(time.time())
            member.mode = 0o600 if name in _SECRETS else 0o755 if name == "install.sh" else 0o644
            archive.addfile(member, io.BytesIO(data))
    write_atomic(path, buffer.getvalue(), 0o600)
