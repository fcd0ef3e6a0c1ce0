"""Boots systemd in a clean Debian root with an installed device, to try the unit's hardening and its watchdog.

Needs root and systemd-container, and the bookworm-amd64 root of `benchmarks.installer`.
"""

import argparse
import json
import os
import re
import signal
import subprocess
import tempfile
from pathlib import Path

import psutil

from benchmarks.harness import save, wait_until
from benchmarks.installer import inside, run
from cascade_broker.connection import Connection
from cascade_cli.processes import Command
from tests.support.fleets import login, new_fleet, serving
from tests.support.rtsp import RtspCamera


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("--roots", type=Path, required=True)
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch, RtspCamera((90, 120, 60)) as camera:
        root, fleet = Path(scratch, "root"), new_fleet(Path(scratch, "fleet"))
        run("cp", "-a", args.roots / "bookworm-amd64", root)
        words = ["--id", "cam", "--dir", fleet.path, "--source", camera.url, "--target", "x86_64"]
        with Command("flash", args.bundle, *words, "--output", root / "root/cam.tar") as flash:
            assert flash.wait(900) == 0, flash.log
        inside(root, "cd /root; tar xf cam.tar; sh cascade-installer/install.sh")
        rating = inside(root, "systemd-analyze security --offline=true cascade-device.service")

        results: list[dict[str, object]] = []
        boot = ["systemd-nspawn", "--quiet", "--boot", "--register=no", "--keep-unit", "--console=passive", "-D", root]
        with (
            serving(fleet),
            Command("worker", args.bundle, "--config", fleet.credential("worker")),
            Connection(login(fleet, "operator")) as operator,
            subprocess.Popen(boot, stdout=subprocess.DEVNULL) as machine,
        ):
            try:
                operator.subscribe(operator.topics.result("cam"), lambda _, data: results.append(json.loads(data)))
                operator.require(30)
                operator.deliver(operator.topics.config(), '{"threshold": 1}', retain=True)
                wait_until(lambda: any(result["source"] == "remote" for result in results), 180)
                [device] = [
                    each for each in psutil.Process(machine.pid).children(True) if "cascade_cli" in each.cmdline()
                ]
                state = dict(re.findall(r"(\w+):\s+(\S+)", Path(f"/proc/{device.pid}/status").read_text()))
                os.kill(device.pid, signal.SIGSTOP)
                first = results[0]["boot"]
                outage = wait_until(lambda: results[-1]["boot"] != first and results[-1]["source"] == "remote", 400)
            finally:
                machine.terminate()
    save(
        "service",
        {
            "seconds_from_freezing_to_a_workers_answer": round(outage),
            "root": state["Uid"] == "0",
            "capabilities": int(state["CapBnd"], 16),
            "no_new_privileges": state["NoNewPrivs"] == "1",
            "systemd_exposure": float(re.findall(r"Overall exposure.*: ([\d.]+)", rating)[0]),
        },
    )


if __name__ == "__main__":
    main()
