"""Rollouts to a fleet of device processes, whose links are cut and which are killed, at every step.

Every figure is a count. `python -m benchmarks.rollout [--devices 50]`
"""

import argparse
import json
import multiprocessing
import signal
import time
from collections import Counter
from collections.abc import Callable
from multiprocessing.process import BaseProcess
from typing import Any

from benchmarks.harness import Rig, save
from benchmarks.rollout_victim import IMAGES, STEPS, live
from cascade_broker.rollouts import chunks
from cascade_cli.processes import Command
from cascade_core.bundle import Bundle
from cascade_core.runner import Runner
from cascade_fleet.state import Fleet
from cascade_fleet.view import FleetView
from tests.support.bundles import toy_bundle
from tests.support.rollouts import plant

TIMEOUT = 600  # seconds for one phase
MISHAPS = 4  # lives of each device that end at a random moment


class Victims:
    """Keeps each device running, as systemd would. Forking spares each start the imports."""

    def __init__(self, rig: Rig, count: int) -> None:
        self.names = [f"cam-{number:02}" for number in range(count)]
        self.exits: Counter[int] = Counter()
        self.view = FleetView(rig.connect())
        self._rig, self._context = rig, multiprocessing.get_context("forkserver")
        self._context.set_forkserver_preload(["benchmarks.harness", live.__module__, plant.__module__])
        self._processes: dict[str, BaseProcess] = {}
        self._fates: dict[str, list[tuple[str, list[str]]]] = {}
        self._doomed: set[str] = set()
        rig.callback(self.stop)

    def restart(self, *fates: tuple[str, list[str]]) -> None:
        """Give each device a life for each fate, and peaceful ones after those."""
        self.stop()
        boots = {status.boot for status in self.view.snapshot().devices.values()}
        self._fates = {name: list(fates) for name in self.names}
        self.until(lambda status: status.boot not in boots)

    def stop(self) -> None:
        while self._processes:
            self._reap(self._processes.popitem()[1])

    def until(self, condition: Callable[[Any], object]) -> Fleet:
        """Wait until every device is online with a status that meets the condition."""
        deadline = time.monotonic() + TIMEOUT
        while time.monotonic() < deadline:
            self._revive()
            fleet = self.view.snapshot()
            if sum(bool(s.online and condition(s)) for s in fleet.devices.values()) == len(self.names):
                return fleet
            time.sleep(0.05)
        raise TimeoutError([(s.device, s.online, s.rollout) for s in fleet.devices.values() if not condition(s)])

    def arrive(self, bundle: Bundle) -> Fleet:
        """Wait until every device has met all its fates, and runs the bundle."""
        return self.until(
            lambda s: s.device not in self._doomed and s.bundle == bundle.id and s.rollout.state == "active"
        )

    def log(self, name: str) -> list[list[Any]]:
        return [json.loads(line) for line in (self._rig.folder / f"{name}.log").read_text().splitlines()]

    def _reap(self, process: BaseProcess) -> None:
        process.kill()
        process.join()
        self.exits[process.exitcode or 0] += 1

    def _revive(self) -> None:
        for name in self.names:
            if (old := self._processes.get(name)) and old.is_alive():
                continue
            if old:
                self._reap(old)
            fate = self._fates[name].pop(0) if self._fates[name] else ("none", [])
            (self._doomed.add if fate[0] in ("kill", "random") else self._doomed.discard)(name)
            words = name, self._rig.folder, self._rig.broker.port, *fate
            self._processes[name] = process = self._context.Process(target=live, args=words, daemon=True)
            process.start()


def answers_of(bundle: Bundle) -> dict[tuple[int, bool], tuple[int, float]]:
    """The class and confidence for each image, from the device alone and from the worker, with no network."""
    device, worker, level = Runner(bundle, 0), Runner(bundle, 1), bundle.default_point.attempts[-1].level
    found = {}
    for number, image in enumerate(IMAGES):
        local, tensor = device.trace(image)
        remote, _ = worker.trace(worker.decode(device.encode(tensor, level), level))
        found |= {(number, far): (g.index, g.confidence) for far, g in ((False, local[-1]), (True, remote[-1]))}
    return found


def measure(count: int) -> dict[str, Any]:
    bundles = {name: toy_bundle(seed=seed) for seed, name in enumerate(["installed", "cut", "killed", "shaken", "bad"])}
    arrived = {}
    with Rig() as rig:
        for name, bundle in bundles.items():
            bundle.save(rig.folder / f"{name}.cascade")
        rig.worker(rig.folder / "installed.cascade", "--threads", 1)
        victims = Victims(rig, count)

        def operate(*words: object) -> None:
            with Command(*words, "--broker", rig.url, "--wait", 0) as command:
                if command.wait(TIMEOUT):
                    raise RuntimeError(command.log)

        def arrive(phase: str, name: str) -> None:
            fleet = victims.arrive(bundles[name])
            arrived[phase] = sum(status.bundle == bundles[name].id for status in fleet.devices.values())

        victims.restart(("cut", list(STEPS)))
        operate("rollout", rig.folder / "cut.cascade")
        arrive("link cut at every step", "cut")

        victims.restart(*[("kill", [step]) for step in STEPS])
        operate("rollout", rig.folder / "killed.cascade")
        arrive("killed at every step", "killed")

        victims.stop()
        operate("rollout", rig.folder / "shaken.cascade")
        victims.restart(*[("random", [])] * MISHAPS)
        arrive("killed and cut at random", "shaken")

        victims.stop()
        operate("rollback")
        victims.restart()
        arrive("rolled back while switched off", "killed")

        # Each chunk has the hash that the list gives, and one bit of the weights is wrong.
        victims.stop()
        operate("rollout", rig.folder / "bad.cascade")
        data = bytearray(bundles["bad"].device_copy().to_bytes())
        data[len(data) // 2] ^= 1
        plant(rig.connect(), bundles["bad"].id, chunks.wrap(bytes(data)))
        victims.restart()
        fleet = victims.until(lambda status: status.rollout.state == "failed")
        victims.stop()
        lines = [line for name in victims.names for line in victims.log(name)]

    truths = {bundle.id: answers_of(bundle) for bundle in bundles.values()}
    results = [line[1:] for line in lines if line[0] == "result"]

    def explains(bundle: str, image: int, remote: bool, index: int, confidence: float) -> bool:
        expected = truths[bundle][image, remote]
        return index == expected[0] and abs(confidence - expected[1]) < 1e-6

    remote = [result for result in results if result[2]]
    return {
        "devices": count,
        "arrived": arrived,
        "cuts": Counter(line[1] for line in lines if line[0] == "cut"),
        "kills": Counter(line[1] for line in lines if line[0] == "kill"),
        "sigkills_in_all": victims.exits.pop(-signal.SIGKILL),
        "ended_by_itself": victims.exits.total(),
        "starts": sum(line[0] == "started" for line in lines),
        "answers": len(results),
        "remote_answers": len(remote),
        "answers_across_versions": sum(not explains(*result) for result in results),
        "remote_answers_that_another_version_would_explain": sum(
            any(explains(other, *result[1:]) for other in truths if other != result[0]) for result in remote
        ),
        "corrupt_refused": sum(status.bundle == bundles["killed"].id for status in fleet.devices.values()),
        "corrupt_activated": sum(line[1] == bundles["bad"].id for line in lines),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", type=int, default=50)
    save("rollout", measure(parser.parse_args().devices))
