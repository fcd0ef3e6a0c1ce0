"""Memory over a million frames of a small model, with a device process, a worker process and Mosquitto."""

import argparse
import time

import numpy as np
import psutil

from benchmarks.harness import Rig, resident_mb, save
from tests.support.bundles import toy_bundle, toy_images


def anonymous_mb(pid: int) -> float:
    """Resident memory less mapped files. The kernel may take those back at any time, which would hide a leak."""
    memory = psutil.Process(pid).memory_info()
    return (memory.rss - memory.shared) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=1_000_000)
    frames = parser.parse_args().frames
    published = 0

    def count(_topic: str, _payload: bytes) -> None:
        nonlocal published
        published += 1

    with Rig() as rig:
        bundle, source = rig.folder / "toy.cascade", rig.folder / "frames.npz"
        toy_bundle().save(bundle)
        np.savez(source, x=toy_images(1000))
        worker, listener = rig.worker(bundle), rig.connect()
        listener.subscribe(listener.topics.result("cam"), count)
        device = rig.device(bundle, "--source", source, "--loop", "--fps", 100_000, "--quiet", "--id", "cam")
        memory: dict[str, list[float]] = {"device": [], "worker": []}
        marks = [frames // 100, *range(frames // 10, frames + 1, frames // 10)]
        for mark in marks:
            while published < mark:
                time.sleep(0.05)
                assert resident_mb(device.pid), device.log
            memory["device"].append(anonymous_mb(device.pid))
            memory["worker"].append(anonymous_mb(worker.pid))
        device.stop()
    growth = {name: values[-1] / values[0] - 1 for name, values in memory.items()}
    save("soak", {"summary": device.log[-1], "at_frames": marks, "anonymous_mb": memory, "growth": growth})


if __name__ == "__main__":
    main()
