"""What a local answer costs over the bare interpreter, in microseconds.

`bare` sets each stage's inputs, invokes it and reads its outputs. The two are timed in turn, frame by frame.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import Rig, save, wait_until
from cascade_core.bundle import Bundle
from cascade_core.interpreter import Array
from cascade_device import Device
from tests.support.bundles import toy_bundle


def bare(device: Device) -> Callable[[Array], object]:
    """It uses the device's own interpreters: two copies of a model differ by more than what is measured here."""
    steps = [
        (
            model._interpreter,
            list(zip(reads, model._inputs, strict=True)),
            list(zip(writes, model._outputs, strict=True)),
        )
        for model, reads, writes in device._steering.plan.engine._runner._stages
    ]

    def run(sample: Array) -> object:
        live = {"sample": sample}
        for interpreter, inputs, outputs in steps:
            for name, index in inputs:
                interpreter.set_tensor(index, live[name])
            interpreter.invoke()
            for name, index in outputs:
                live[name] = interpreter.get_tensor(index)
        return live["scores"]

    return run


def measure(bundle: Bundle, url: str | None, frames: int, pause: float) -> dict[str, float]:
    """Every stage of the device runs, and the last one answers. `pause` is the seconds between frames."""
    exits = bundle.exits_before(1)
    thresholds = [1.0] * (exits - 1) + [0.0] * (bundle.early_exits - exits + 1)
    sample = np.random.default_rng(0).integers(0, 256, bundle.manifest.input.tensor.shape, dtype=np.uint8)
    with Device(bundle, url, "bench", config={"threshold": thresholds, "bundle": bundle.id}, state_dir=False) as device:
        if url:
            wait_until(lambda: device.status().online)
        result = device.classify(sample)
        assert (result.source, result.exit) == ("local", exits - 1)
        calls: list[Callable[[Array], object]] = [bare(device), device.classify]
        times: list[list[float]] = [[], []]
        cpu, own_cpu = time.process_time(), time.thread_time()
        for _ in range(frames):
            for call, taken in zip(calls, times, strict=True):
                if pause:
                    time.sleep(pause)
                started = time.perf_counter()
                call(sample)
                taken.append((time.perf_counter() - started) * 1e6)
    background = (time.process_time() - cpu) - (time.thread_time() - own_cpu)
    return {
        "bare_us": statistics.median(times[0]),
        "overhead_us": statistics.median(ours - theirs for theirs, ours in zip(*times, strict=True)),
        "background_cpu_us": background / frames * 1e6,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundles", nargs="*", type=Path, help="image bundles to time beside the toy ones")
    parser.add_argument("--frames", type=int, default=200)
    args = parser.parse_args()
    bundles = {f"toy-{count}": toy_bundle(device_exits=count) for count in (1, 10)}
    bundles |= {path.stem: Bundle.open(path) for path in args.bundles}
    results: dict[str, Any] = {}
    with Rig() as rig:
        for name, bundle in bundles.items():
            stages, frames = len(bundle.stages_of(0)), args.frames * (20 if name.startswith("toy") else 1)
            results[name] = {
                "stages": stages,
                "target_us": 40 + 10 * stages,
                "no_broker": measure(bundle, None, frames, 0),
                "publishing": measure(bundle, rig.url, frames, 0),
                "publishing_after_idle": measure(bundle, rig.url, args.frames // 3, 0.04),
            }
    save("device_overhead", results)


if __name__ == "__main__":
    main()
