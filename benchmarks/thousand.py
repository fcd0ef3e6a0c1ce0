"""A thousand real `Device` objects, each with its own connection, through a config change and a broker restart."""

import argparse
import multiprocessing
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection as Pipe

from benchmarks.harness import Rig, cpu_seconds, resident_mb, save, wait_until
from cascade_broker import reports
from cascade_broker.reports import DeviceStatus
from cascade_device import Device
from tests.support.bundles import toy_bundle, toy_images

PROCESSES = 10


def host(url: str, names: list[str], pipe: Pipe) -> None:
    """Hold devices, and on each word from the pipe say how many get a remote answer."""
    # Hundreds of threads that each ask for Python's lock every 5 ms would leave the machine no time for anything else.
    sys.setswitchinterval(1.0)
    bundle, [image] = toy_bundle(), toy_images(1)
    devices = [Device(bundle, url, name, state_dir=False) for name in names]
    while pipe.recv():
        pipe.send(sum(d.wait_for_worker(30) and d.classify(image, threshold=1).source == "remote" for d in devices))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", type=int, default=1000)
    count = parser.parse_args().devices
    statuses: dict[str, DeviceStatus] = {}

    def note(_topic: str, payload: bytes) -> None:
        status = reports.decode(DeviceStatus, payload)
        statuses[status.device] = status

    def until_all(condition: Callable[[DeviceStatus], bool]) -> float:
        """Seconds until an operator has seen it in every device's status."""
        seconds = wait_until(lambda: len(statuses) == count and all(map(condition, list(statuses.values()))), 60)
        print(f"all {count} after {seconds:.2f} s", flush=True)
        return seconds

    def remote_answers() -> int:
        for pipe in pipes:
            pipe.send(True)
        return sum(pipe.recv() for pipe in pipes)

    def change_config(threshold: float) -> float:
        time.sleep(3)
        operator.publish(operator.topics.config(), f'{{"threshold": {threshold}}}', retain=True)
        return until_all(lambda status: status.config.get("threshold") == threshold)

    with Rig() as rig:
        assert rig.broker.process
        toy_bundle().save(rig.folder / "toy.cascade")
        rig.worker(rig.folder / "toy.cascade")
        operator = rig.connect()
        operator.subscribe(operator.topics.device_status("+"), note)
        empty_mb, pipes, spawn = resident_mb(rig.broker.process.pid), [], multiprocessing.get_context("spawn")
        for first in range(PROCESSES):
            ours, theirs = spawn.Pipe()
            names = [f"cam-{number}" for number in range(first, count, PROCESSES)]
            process = spawn.Process(target=host, args=(rig.url, names, theirs))
            process.start()
            rig.callback(process.kill)
            pipes.append(ours)
        until_all(lambda status: status.online)
        results = {"devices": count, "remote_answers_before": remote_answers()}
        results["broker_kb_a_device"] = (resident_mb(rig.broker.process.pid) - empty_mb) * 1000 / count
        results["config_in_every_status_s"] = [change_config(threshold) for threshold in (0.5, 0.6, 0.7)]

        rig.broker.stop()
        wait_until(lambda: not operator.connected)
        statuses.clear()
        time.sleep(2)
        rig.broker.start()
        results["all_online_after_restart_s"] = until_all(lambda status: status.online)
        results["broker_cpu_ms_a_reconnect"] = cpu_seconds(rig.broker.process.pid) * 1000 / count
        results["config_kept"] = sum(status.config.get("threshold") == 0.7 for status in statuses.values())
        results["remote_answers_after"] = remote_answers()
        results["config_after_restart_s"] = change_config(0.8)
    save("thousand", results)


if __name__ == "__main__":
    main()
