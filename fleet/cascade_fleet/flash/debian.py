"""NumPy, Pillow and PyYAML for 32-bit ARM, of which PyPI has no wheels: Debian 12's packages, with their libraries."""

import hashlib
import logging
import lzma
import re
import urllib.request
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from cascade_core.errors import CascadeError
from cascade_fleet.flash.cache import cached

log = logging.getLogger(__name__)

MIRROR = "https://deb.debian.org/debian"
PROJECTS = ("numpy", "pillow", "pyyaml")
# Without OpenBLAS, NumPy would get the reference BLAS, and the codec's matrix products would crawl.
_WANTED = ("libopenblas0-pthread", "libstdc++6", "python3-numpy", "python3-pil", "python3-yaml")
# Every Debian with Python has the one, and the other is Pillow's way to an image viewer, by way of all of Perl.
_LEFT_OUT = ("python3", "mime-support")

Index = dict[str, dict[str, str]]


def armhf_packages(mirror: str) -> list[Path]:
    return cached("debs-armhf", (_WANTED, _LEFT_OUT), partial(_download, mirror.rstrip("/")))


def parse_index(text: str) -> Index:
    """The one-line fields of each package in a `Packages` file."""
    stanzas = (dict(re.findall(r"^([\w-]+): (.*)$", stanza, re.MULTILINE)) for stanza in text.split("\n\n"))
    return {fields["Package"]: fields for fields in stanzas if "Package" in fields}


def closure(index: Index, roots: Iterable[str]) -> set[str]:
    """`roots` and what they depend on. Of alternatives, the first is taken, unless another is there already."""
    chosen: set[str] = set()
    provided: set[str] = set()
    queue = [[root] for root in roots]
    for options in queue:
        name = next((option for option in options if option in index), None)
        if name is None or provided.intersection(options):
            continue
        fields = index[name]
        chosen.add(name)
        provided.update([name], *_relations(fields.get("Provides", "")))
        queue += _relations(fields.get("Pre-Depends", "")) + _relations(fields.get("Depends", ""))
    return chosen


def _relations(field: str) -> list[list[str]]:
    return [re.findall(r"(?:^|\|)\s*([a-z0-9][a-z0-9+.-]*)", part) for part in field.split(",") if part.strip()]


def _download(mirror: str, folder: Path) -> None:
    log.info("downloading Debian's NumPy, Pillow and PyYAML for armv7 (kept for the next device)")
    index = parse_index(lzma.decompress(_fetch(f"{mirror}/dists/bookworm/main/binary-armhf/Packages.xz")).decode())
    for name in sorted(closure(index, _WANTED) - closure(index, _LEFT_OUT)):
        data = _fetch(f"{mirror}/{index[name]['Filename']}")
        if hashlib.sha256(data).hexdigest() != index[name]["SHA256"]:
            raise CascadeError(f"the download of {name} does not match Debian's index; try again, or another mirror")
        (folder / f"{name}.deb").write_bytes(data)


def _fetch(url: str) -> bytes:
    try:
        with urllib.request.urlopen(url, timeout=60) as response:
            return bytes(response.read())
    except (OSError, ValueError) as error:
        raise CascadeError(f"cannot download {url} ({error}); check the network, or give --debian-mirror") from None
