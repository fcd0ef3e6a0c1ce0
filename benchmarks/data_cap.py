"""A day under a data cap with the threshold at 1, through kills and restarts, as a proxy counts it.

The device's wall clock is emulated: it runs through the day in a minute, and then stops just before midnight.
"""

import argparse
import json
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

from benchmarks.harness import Rig, save

MIDNIGHT, DAY = 1_900_800_000, 86_400
FAST_DEVICE = f"""
import sys, time
from cascade_cli.main import main
origin, seconds = map(float, sys.argv[1:3])
time.time = lambda: {MIDNIGHT} + min({DAY} * (time.monotonic() - origin) / seconds, {DAY} - 60)
sys.exit(main(["device", *sys.argv[3:]]))
"""
STOPS = [signal.SIGKILL, signal.SIGTERM, signal.SIGKILL, signal.SIGTERM, signal.SIGKILL, signal.SIGTERM]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("source", type=Path)
    parser.add_argument("--cap", type=int, default=1_000_000)
    parser.add_argument("--seconds", type=float, default=60)
    args = parser.parse_args()
    with Rig() as rig:
        rig.worker(args.bundle, "--threads", 1)
        link, spent, output = rig.link(), [], rig.folder / "results"
        options = {"source": args.source, "broker": link.url, "state-dir": rig.folder / "state", "fps": 25}
        options |= {"threshold": 1, "daily-bytes": args.cap, "id": "cam"}
        origin = time.monotonic()
        words = [origin, args.seconds, args.bundle, "--loop", *(f"--{key}={value}" for key, value in options.items())]
        for number, stop in enumerate(STOPS, 1):
            command = [sys.executable, "-c", FAST_DEVICE, *map(str, words)]
            with output.open("ab") as file, subprocess.Popen(command, stdout=file) as device:
                time.sleep(max(0, origin + args.seconds * number / len(STOPS) + 1 - time.monotonic()))
                device.send_signal(stop)
            spent.append((link.bytes_up + link.bytes_down) / args.cap)
        results = [json.loads(line) for line in output.read_text().splitlines()]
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
