"""Checks of the device itself."""

import datetime
import shutil
import subprocess
import time

import numpy as np

from cascade_cli.doctor.findings import Caution
from cascade_core.bundle import Bundle
from cascade_core.errors import CascadeError
from cascade_core.interpreter import Array
from cascade_core.runner import Runner
from cascade_core.samples import prepare
from cascade_device.sources import open_source

# No clock that is right shows a time before this program was written.
_EARLIEST = datetime.datetime(2026, 1, 1, tzinfo=datetime.UTC)
_SET_CLOCK = "run `sudo timedatectl set-ntp true`, and let UDP port 123 out"


def clock(now: datetime.datetime) -> str:
    shown = f"{now:%Y-%m-%d %H:%M} UTC"
    if now < _EARLIEST:
        raise CascadeError(f"it says {shown}, so results get wrong times and certificates may be refused; {_SET_CLOCK}")
    if shutil.which("timedatectl"):
        asked = subprocess.run(["timedatectl", "show", "--property=NTPSynchronized"], capture_output=True, text=True)
        if "=no" in asked.stdout:
            raise Caution(f"it says {shown}, but no time server has confirmed that; {_SET_CLOCK}")
    return shown


def blank_sample(bundle: Bundle) -> Array:
    tensor = bundle.manifest.input.tensor
    return np.zeros(tensor.shape, tensor.dtype)


def runtime(bundle: Bundle) -> str:
    runner = Runner(bundle, 0)
    runner.trace(blank_sample(bundle))
    started = time.perf_counter()
    _, tensor = runner.trace(blank_sample(bundle))
    took = time.perf_counter() - started
    if bundle.tiers > 1:
        runner.encode(tensor, bundle.manifest.cuts[0].level)
    return f"the device's stages of bundle {bundle.id[:12]} ran in {took * 1000:.1f} ms"


def camera(spec: str, bundle: Bundle | None, patience: float) -> str:
    """`patience` is the seconds to wait for a frame. With a bundle, the frame must also suit its model."""
    with open_source(spec) as source:
        if spec.startswith("watch:"):
            return "the watched folder is there"
        deadline = time.monotonic() + patience
        for frame in source:
            if frame is not None:
                if bundle:
                    prepare(frame.sample, bundle.manifest.input)
                return f"read the frame {frame.name}"
            if source.problem or time.monotonic() > deadline:
                break
        raise CascadeError(
            f"{source.problem or f'no frame came in {patience:g} s'}; check the cable or address, and note that a "
            "running device holds its camera (`sudo systemctl stop cascade-device`)"
        )
