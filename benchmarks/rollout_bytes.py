"""What a rollout costs a device, as a proxy counts it, beside sending it the compressed file.

`python -m benchmarks.rollout_bytes FIRST.cascade SECOND.cascade`: two builds of one model, on different samples.
"""

import argparse
import zlib
from pathlib import Path
from typing import Any

from benchmarks.harness import Rig, save, wait_until
from cascade_core.bundle import Bundle
from cascade_device import Device
from tests.support.bundles import toy_bundle
from tests.support.rollouts import altered, progress, roll_out


def cost(installed: Bundle, new: Bundle) -> dict[str, Any]:
    """All traffic both ways, from the device's start to the switch: statuses and the worker's test too."""
    with Rig() as rig:
        installed.save(path := rig.folder / "installed.cascade")
        rig.worker(path, "--threads", 1)
        link = rig.link()
        with Device(installed, link.url, "cam-1", state_dir=rig.folder / "cam-1") as device:
            roll_out(rig.url, new)
            wait_until(lambda: progress(device, "active"), 120)
        wire, baseline = link.bytes_up + link.bytes_down, len(zlib.compress(new.to_bytes(), 9))
    device_copy = len(zlib.compress(new.device_copy().to_bytes(), 9))
    return {
        "bytes": wire,
        "deflated_bundle": baseline,
        "deflated_device_copy": device_copy,
        "ratio": wire / device_copy,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundles", nargs=2, type=Path)
    first, second = map(Bundle.open, parser.parse_args().bundles)
    other_point = (first.manifest.default_point + 1) % len(first.manifest.points)
    cases = {
        "another model": (toy_bundle(), second),
        "rebuilt on other samples": (first, second),
        "another operating point": (first, altered(first, default_point=other_point)),
    }
    save("rollout_bytes", {name: cost(*pair) for name, pair in cases.items()})
