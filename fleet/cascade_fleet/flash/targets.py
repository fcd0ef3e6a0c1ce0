"""The processors and Python versions for which a TFLite runtime exists."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from cascade_core.errors import InputError


@dataclass(frozen=True)
class Target:
    """`machine` is as wheels spell it, and `multiarch` as the device's Python does."""

    name: str
    machine: str
    multiarch: str
    pythons: tuple[str, ...]


# By default an installer serves Debian 12, Ubuntu 24.04 and Debian 13 alike, since a card does not say which it holds.
_PYTHONS = ("3.11", "3.12", "3.13")
AARCH64 = Target("aarch64", "aarch64", "aarch64-linux-gnu", _PYTHONS)
X86_64 = Target("x86_64", "x86_64", "x86_64-linux-gnu", _PYTHONS)
ARMV7 = Target("armv7", "armv7l", "arm-linux-gnueabihf", ("3.11",))

_SPELLINGS = {
    **dict.fromkeys(["aarch64", "arm64"], AARCH64),
    **dict.fromkeys(["x86_64", "amd64"], X86_64),
    **dict.fromkeys(["armv7", "armv7l", "armhf"], ARMV7),
}


def find_target(name: str, pythons: Sequence[str] = ()) -> Target:
    target = _SPELLINGS.get(name.lower())
    if target is None:
        raise InputError(f"there is no TFLite runtime for the target {name!r}; choose aarch64, armv7 or x86_64")
    supported = target.pythons if target == ARMV7 else (*_PYTHONS, "3.14")
    for python in pythons:
        if python not in supported:
            raise InputError(f"{target.name} is supported with Python {', '.join(supported)}, and not with {python}")
    return replace(target, pythons=tuple(sorted({*pythons}))) if pythons else target
