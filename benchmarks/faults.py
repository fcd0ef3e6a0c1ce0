"""Faults under load, one by one: four devices that offload every frame, three workers, and one of another bundle."""

import contextlib
import itertools
import signal
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest import mock

from benchmarks.harness import Rig, percentile, save, wait_until
from benchmarks.workload import arguments, samples_of
from cascade_cli.link import LinkProxy
from cascade_core.bundle import Bundle
from cascade_core.interpreter import Array
from cascade_core.runner import Runner
from cascade_device import Device, Result
from cascade_worker import Worker
from tests.support.bundles import toy_bundle
from tests.support.cluster import NatsCluster

DEVICES, TIMEOUT, CALM = 4, 1.0, 2.0


@dataclass
class Frame:
    sample: int
    accepted: float
    local_s: float
    results: list[tuple[float, Result]] = field(default_factory=list)


class Scene:
    """The fleet of one scenario. Devices, and the first worker, reach Mosquitto through proxies."""

    def __init__(self, rig: Rig, path: Path, clustered: bool, publish: str) -> None:
        self.rig = rig
        if clustered:
            self.cluster = rig.enter_context(NatsCluster(rig.folder))
            self.nodes = [rig.enter_context(LinkProxy(int(url.rpartition(":")[2]))) for url in self.cluster.urls]
            urls = [",".join(node.url for node in self.nodes)] * (3 + DEVICES)
        else:
            self.worker_link, self.links = rig.link(), [rig.link() for _ in range(DEVICES)]
            urls = [self.worker_link.url, rig.url, rig.url, *(link.url for link in self.links)]
        self.workers = [rig.worker(path, "--threads", 1, url=url) for url in urls[:3]]
        rig.enter_context(Worker(toy_bundle(), urls[1], threads=1))
        config = {"publish": publish}
        self.devices = [Device(path, url, f"cam-{n}", config=config, state_dir=False) for n, url in enumerate(urls[3:])]
        for device in self.devices:
            assert rig.enter_context(device).wait_for_worker(30)

    def set_links(self, **values: object) -> None:
        for link in self.links:
            vars(link).update(values)


def no_fault(scene: Scene, seconds: float) -> Iterator[None]:
    """Each fault lasts `seconds`, and yields when recovery is to be timed from."""
    yield time.sleep(seconds)


def worker_killed(scene: Scene, seconds: float) -> Iterator[None]:
    scene.workers[0].kill()
    yield
    time.sleep(seconds)


def worker_frozen(scene: Scene, seconds: float) -> Iterator[None]:
    scene.workers[0].signal(signal.SIGSTOP)
    yield
    time.sleep(seconds)
    scene.workers[0].signal(signal.SIGCONT)


def worker_ten_times_slower(scene: Scene, seconds: float) -> Iterator[None]:
    yield
    for _ in range(round(seconds / 0.02)):
        scene.workers[0].signal(signal.SIGSTOP)
        time.sleep(0.018)
        scene.workers[0].signal(signal.SIGCONT)
        time.sleep(0.002)


def all_workers_frozen(scene: Scene, seconds: float) -> Iterator[None]:
    for number, pause in ((signal.SIGSTOP, seconds), (signal.SIGCONT, 0)):
        for worker in scene.workers:
            worker.signal(number)
        time.sleep(pause)
    yield


def broker_killed(scene: Scene, seconds: float) -> Iterator[None]:
    scene.rig.broker.stop()
    time.sleep(seconds)
    yield scene.rig.broker.start()


def broker_restarted_empty(scene: Scene, seconds: float) -> Iterator[None]:
    yield from broker_killed(scene, 0)
    time.sleep(seconds)


def cluster_node_killed(scene: Scene, seconds: float) -> Iterator[None]:
    scene.cluster.kill(max(range(3), key=lambda number: scene.nodes[number].bytes_up))  # the busiest
    yield
    time.sleep(seconds)


def link_black_holed(scene: Scene, seconds: float) -> Iterator[None]:
    scene.set_links(black_hole=True)
    time.sleep(seconds)
    yield scene.set_links(black_hole=False)


def link_at_64_kbits(scene: Scene, seconds: float) -> Iterator[None]:
    scene.set_links(kbits=64)
    time.sleep(seconds)
    yield scene.set_links(kbits=None)


def link_flapping(scene: Scene, seconds: float) -> Iterator[None]:
    for flap in range(round(seconds)):
        time.sleep(0.5)
        scene.set_links(black_hole=True)
        time.sleep(0.5)
        for link in scene.links if flap % 2 else ():
            link.cut()
        scene.set_links(black_hole=False)
    yield


def replies_late(scene: Scene, seconds: float) -> Iterator[None]:
    scene.worker_link.delay_ms = 750 * TIMEOUT
    yield
    time.sleep(seconds)


def replies_duplicated(scene: Scene, seconds: float) -> Iterator[None]:
    """Each reply comes again at once, and once more after its deadline."""
    meddler, seen = scene.rig.connect(), dict[tuple[str, bytes], float]()

    def repeat(topic: str, payload: bytes) -> None:
        if (topic, payload) not in seen:
            seen[topic, payload] = time.monotonic()
            meddler.publish(topic, payload)

    meddler.subscribe(meddler.topics.reply("+"), repeat)
    yield
    for _ in range(round(seconds * 2)):
        time.sleep(0.5)
        for (topic, payload), when in list(seen.items()):
            if 1.0 <= (time.monotonic() - when) / TIMEOUT < 1.5:
                meddler.publish(topic, payload)


def wall_clock_stepped(scene: Scene, seconds: float) -> Iterator[None]:
    """Emulated: `time.time` is replaced in the devices' process."""
    real = time.time
    yield
    for step in (86_400 * 400, -86_400 * 4000, 3600):
        with mock.patch("time.time", lambda step=step: real() + step):
            time.sleep(seconds / 3)


Fault = Callable[[Scene, float], Iterator[None]]
FAULTS: list[Fault] = [
    no_fault, worker_killed, worker_frozen, worker_ten_times_slower, all_workers_frozen,
    broker_killed, broker_restarted_empty, cluster_node_killed, link_black_holed, link_at_64_kbits, link_flapping,
    replies_late, replies_duplicated, wall_clock_stepped,
]  # fmt: skip


def right_answers(bundle: Bundle, samples: list[Array]) -> list[set[tuple[int, float]]]:
    """For each sample, the class and confidence of the device's last exit and of each attempt's reply."""
    front, back, never = Runner(bundle, 0), Runner(bundle, 1), (1.0,) * bundle.early_exits
    answers = []
    for sample in samples:
        guess, _, tensor = front.run(sample, never)
        assert tensor is not None
        levels = [attempt.level for attempt in bundle.default_point.attempts]
        guesses = [guess, *(back.run(back.decode(front.encode(tensor, n), n), never).guess for n in levels)]
        answers.append({(each.index, each.confidence) for each in guesses if each})
    return answers


def feed(devices: list[Device], samples: list[Array], fps: float, frames: list[Frame], stop: threading.Event) -> None:
    started = time.monotonic()
    for number in itertools.count():
        if stop.wait(started + number / fps - time.monotonic()):
            return
        accepted, sample = time.monotonic(), number % len(samples)
        pending = devices[number % DEVICES].submit(samples[sample], threshold=1, timeout=TIMEOUT)
        frame = Frame(sample, accepted, pending.local.latency_ms / 1000)
        pending.add_done_callback(lambda done, frame=frame: frame.results.append((time.monotonic(), done.result())))
        frames.append(frame)


def is_calm(frames: list[Frame], since: float) -> bool:
    """Whether the last seconds' frames, all accepted after `since`, were answered remotely."""
    now = time.monotonic()
    recent = [frame for frame in frames[-2000:] if now - CALM - 0.3 < frame.accepted < now - 0.3]
    return now - CALM - 0.3 > since and all(f.results and f.results[0][1].source == "remote" for f in recent)


def play(fault: Fault, args: Any, samples: list[Array], answers: list[set[tuple[int, float]]]) -> dict[str, Any]:
    frames: list[Frame] = []
    stop = threading.Event()
    with Rig() as rig:
        scene = Scene(rig, args.bundle, fault is cluster_node_killed, args.publish)
        feeder = threading.Thread(target=feed, args=(scene.devices, samples, args.fps, frames, stop))
        feeder.start()
        try:
            time.sleep(1)
            began = time.monotonic()
            [mended] = [time.monotonic() for _ in fault(scene, args.seconds)]
            ended = time.monotonic()
            while not (recovered := is_calm(frames, ended - CALM / 2)) and time.monotonic() < ended + 30:
                time.sleep(0.1)
        finally:
            stop.set()
            feeder.join()
        with contextlib.suppress(TimeoutError):
            wait_until(lambda: all(frame.results for frame in frames), 2 * TIMEOUT)
        counted = sum(status.counters.frames for device in scene.devices if (status := device.status()).counters)
        for worker in scene.workers:
            worker.kill()
    done = [(frame, *frame.results[0]) for frame in frames if frame.results]
    late_ms = [(when - frame.accepted - frame.local_s - TIMEOUT) * 1000 for frame, when, _ in done]
    during = [result for frame, _, result in done if began <= frame.accepted < ended]
    fallbacks = [frame.accepted for frame, _, result in done if result.source != "remote"]
    return {
        "frames": len(frames),
        "lost": len(frames) - len(done),
        "answered_twice": counted - len({(result.device, result.seq) for _, _, result in done}),
        "wrong": sum((result.index, result.confidence) not in answers[frame.sample] for frame, _, result in done),
        "past_deadline_ms_p99.9": percentile(late_ms, 99.9),
        "past_deadline_ms_max": max(late_ms),
        "fallback_share_during": sum(result.source != "remote" for result in during) / len(during),
        "reasons": dict(Counter(result.reason for _, _, result in done if result.reason)),
        "recovery_s": max([mended, *fallbacks]) - mended if recovered else None,
    }


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--fps", type=float, default=120, help="of all devices together")
    parser.add_argument("--seconds", type=float, default=6, help="how long each fault lasts")
    parser.add_argument("--publish", default="always", help="the devices' config key")
    parser.add_argument("--only", nargs="+", choices=[fault.__name__ for fault in FAULTS], help="and save nothing")
    args = parser.parse_args()
    bundle = Bundle.open(args.bundle)
    samples = samples_of(bundle, args.data, 101)
    answers, results = right_answers(bundle, samples), {}
    for fault in FAULTS:
        if not args.only or fault.__name__ in args.only:
            results[fault.__name__] = play(fault, args, samples, answers)
            print(fault.__name__, results[fault.__name__], flush=True)
    if not args.only:
        setting = {"bundle": bundle.id, "fps": args.fps, "fault_s": args.seconds, "timeout_s": TIMEOUT}
        save("faults", {**setting, "faults": results})


if __name__ == "__main__":
    main()
