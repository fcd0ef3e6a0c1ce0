"""`cascade device` as a process: its start, its memory, a config change, and the loss of the worker and the broker."""

import argparse
import json
import re
import statistics
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from typing import Any

from benchmarks.harness import Rig, results_of, save, wait_until
from cascade_cli.processes import Command

BASELINE = "import ai_edge_litert.interpreter, numpy, paho.mqtt.client, PIL.Image, pydantic.main"


def peak_mb(process: Command) -> float:
    match = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
    assert match
    return int(match[1]) * 1024 / 1e6


def until_next(device: Command, source: str) -> float:
    """Seconds until a new result has this source."""
    seen = len(device.lines)
    return wait_until(lambda: len(device.lines) > seen and json.loads(device.lines[-1])["source"] == source)


def start(rig: Rig, bundle: Path, photos: Path) -> dict[str, Any]:
    ours, baseline = [], []
    for _ in range(5):
        started = time.monotonic()
        device = rig.device(bundle, "--source", photos, "--fps", 1)
        device.wait_for('"seq":0')
        ours.append(time.monotonic() - started)
        device.stop()
        started = time.monotonic()
        subprocess.run([sys.executable, "-c", BASELINE], check=True)
        baseline.append(time.monotonic() - started)
    return {
        "to_first_result": statistics.median(ours),
        "worst": max(ours),
        "imports_alone": statistics.median(baseline),
    }


def config(rig: Rig, bundle: Path, photos: Path) -> dict[str, Any]:
    operator, delays = rig.connect(), []
    device = rig.device(bundle, "--source", photos, "--loop", "--fps", 30, "--id", "tuned", "--threshold", 1)
    until_next(device, "remote")
    for threshold, source in [(0, "local"), (1, "remote")] * 10:
        operator.deliver(operator.topics.config(device="tuned"), json.dumps({"threshold": threshold}), retain=True)
        delays.append(until_next(device, source))
    device.stop()
    return {"median": statistics.median(delays), "worst": max(delays)}


def outages(rig: Rig, worker: Command, bundle: Path, photos: Path) -> dict[str, Any]:
    device = rig.device(bundle, "--source", photos, "--loop", "--fps", 30, "--threshold", 1)
    until_next(device, "remote")
    time.sleep(1)
    worker.kill()
    time.sleep(3)
    started = time.monotonic()
    rig.worker(bundle)
    until_next(device, "remote")
    after_worker = time.monotonic() - started
    time.sleep(1)
    rig.broker.stop()
    time.sleep(8)  # long enough for the waits between tries to reach their longest
    rig.broker.start()
    after_broker = until_next(device, "remote")
    device.stop()
    results = results_of(device)
    return {
        "seconds_from_worker_launch": after_worker,
        "seconds_from_broker_return": after_broker,
        "one_result_a_frame": [result["seq"] for result in results] == list(range(len(results))),
        "results": dict(Counter(result["reason"] or result["source"] for result in results)),
        "slowest_ms": max(result["latency_ms"] for result in results),
    }


def memory(rig: Rig, bundle: Path, photos: Path, frames: int) -> float:
    device = rig.device(bundle, "--source", photos, "--loop")
    wait_until(lambda: len(device.lines) >= frames, 600)
    peak = peak_mb(device)
    device.stop()
    return peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--frames", type=int, default=2000, help="before memory is read")
    args = parser.parse_args()
    with Rig() as rig:
        worker = rig.worker(args.bundle)
        results = {
            "start_seconds": start(rig, args.bundle, args.photos),
            "peak_resident_mb": memory(rig, args.bundle, args.photos, args.frames),
            "config_to_result_seconds": config(rig, args.bundle, args.photos),
            "outages": outages(rig, worker, args.bundle, args.photos),
        }
    save("device_life", results)


if __name__ == "__main__":
    main()
