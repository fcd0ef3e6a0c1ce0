"""A day under a data cap with the threshold at 1, through kills and restarts, as a proxy counts it.

The device's wall clock is emulated: it moves on by a minute with each frame, and stops just before midnight.
"""

import argparse
import json
import signal
import subprocess
import sys
from collections import Counter
from itertools import islice
from pathlib import Path

from benchmarks.harness import Rig, save

MIDNIGHT, DAY = 1_900_800_000, 86_400
FRAMES = DAY // 60
FAST_DEVICE = f"""
import sys, time
from cascade_cli.main import main
from cascade_device import Device
minute, submit = int(sys.argv[1]), Device.submit
def submit_a_minute_later(*words, **options):
    global minute
    minute = min(minute + 1, {FRAMES} - 2)
    return submit(*words, **options)
Device.submit, time.time = submit_a_minute_later, lambda: {MIDNIGHT} + 60.0 * minute
sys.exit(main(["device", *sys.argv[2:]]))
"""
STOPS = [signal.SIGKILL, signal.SIGTERM, signal.SIGKILL, signal.SIGTERM, signal.SIGKILL, signal.SIGTERM]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("source", type=Path)
    parser.add_argument("--cap", type=int, default=1_000_000)
    args = parser.parse_args()
    with Rig() as rig:
        rig.worker(args.bundle, "--threads", 1)
        link, spent, results = rig.link(), [], []
        options = {"source": args.source, "broker": link.url, "state-dir": rig.folder / "state", "fps": 25}
        options |= {"threshold": 1, "daily-bytes": args.cap, "id": "cam"}
        words = [str(args.bundle), "--loop", *(f"--{key}={value}" for key, value in options.items())]
        for number, stop in enumerate(STOPS, 1):
            command = [sys.executable, "-c", FAST_DEVICE, str(len(results)), *words]
            with subprocess.Popen(command, stdout=subprocess.PIPE) as device:
                assert device.stdout
                results += map(json.loads, islice(device.stdout, FRAMES * number // len(STOPS) - len(results)))
                device.send_signal(stop)
                results += map(json.loads, device.stdout)
            spent.append((link.bytes_up + link.bytes_down) / args.cap)
    save(
        "data_cap",
        {
            "cap": args.cap,
            "stops": [stop.name for stop in STOPS],
            "share_of_cap_at_each_stop": spent,
            "frames": dict(Counter(result["reason"] or result["source"] for result in results)),
        },
    )


if __name__ == "__main__":
    main()
