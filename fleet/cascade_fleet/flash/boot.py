"""A freshly imaged Raspberry Pi OS boot partition."""

import re
import shutil
from pathlib import Path

from cascade_core.errors import InputError
from cascade_core.files import read_text, write_atomic
from cascade_fleet.flash import hooks
from cascade_fleet.flash.installer import FOLDER, Files
from cascade_fleet.flash.targets import AARCH64, ARMV7, Target

LOG = "cascade-install.log"
_FIRST_BOOKWORM = "2023-10-10"


class BootPartition:
    """Refuses an unusable card when it is made, so that nothing is downloaded or written for one."""

    def __init__(self, path: Path) -> None:
        self._path = path
        if not (path / "cmdline.txt").is_file():
            raise InputError(f"{path} has no cmdline.txt; give the mounted boot partition of the card (bootfs)")
        if (path / LOG).exists():
            raise InputError(f"the card at {path} has been booted before; image it again, or upgrade with --output")
        released = re.search(r"Raspberry Pi reference ([\d-]{10})", self._read("issue.txt") or "")
        if released and released[1] < _FIRST_BOOKWORM:
            raise InputError(f"the image of {released[1]} is older than Bookworm and has no Python 3.11; use a newer")
        self._edits = hooks.edits(self._read("cmdline.txt") or "", self._read("firstrun.sh"), self._read("user-data"))

    def target(self, asked: Target | None) -> Target:
        """The target that the card's kernels show, or `asked` if that agrees."""
        kernels = {path.name for path in self._path.glob("kernel*.img")}
        # A 32-bit image has the 64-bit kernel as well, so only the older kernels tell the two apart.
        found = ARMV7 if kernels & {"kernel.img", "kernel7.img", "kernel7l.img"} else AARCH64 if kernels else None
        target = asked or found or AARCH64
        if target.name not in ((found.name,) if found else (AARCH64.name, ARMV7.name)):
            raise InputError(f"the card's system cannot run the target {target.name}; leave out --target")
        if target == ARMV7 and (self._path / "user-data").exists():
            raise InputError("32-bit Raspberry Pi OS Trixie has no TFLite runtime; use a 64-bit image, or Bookworm")
        return target

    def check_room(self, files: Files) -> None:
        needed = sum(map(len, files.values())) + (1 << 20)
        free = shutil.disk_usage(self._path).free + sum(
            path.stat().st_size for path in (self._path / FOLDER).rglob("*")
        )
        if needed > free:
            raise InputError(f"the installer needs {needed >> 20} MB and the card has {free >> 20}; give one --python")

    def write(self, files: Files) -> None:
        """The hooks go last, so that a card that is pulled too early still boots as the Imager left it."""
        folder = self._path / FOLDER
        if folder.exists():
            shutil.rmtree(folder)
        folder.mkdir(mode=0o700)
        for name, data in files.items():
            (folder / name).parent.mkdir(exist_ok=True)
            write_atomic(folder / name, data, 0o600)
        for name, text in self._edits.items():
            path = self._path / name
            write_atomic(path, text.encode(), path.stat().st_mode & 0o777 if path.exists() else 0o755)

    def _read(self, name: str) -> str | None:
        return read_text(self._path / name) if (self._path / name).exists() else None
