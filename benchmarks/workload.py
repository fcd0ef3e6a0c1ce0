"""Frames and requests for the benchmarks that load a worker."""

import argparse
import os
import queue
import time
from collections.abc import Iterable
from pathlib import Path

import psutil

from benchmarks.harness import Rig
from cascade_broker import messages
from cascade_broker.messages import Answer, Request
from cascade_broker.uplink import Uplink
from cascade_core.bundle import Bundle
from cascade_core.interpreter import Array
from cascade_core.samples import list_images, prepare, read_npz
from cascade_device import Device

SERVER_CORE, CLIENT_CORE = sorted(os.sched_getaffinity(0))[:2]


def arguments(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("data", type=Path, help="a folder of images, or an .npz")
    return parser


def samples_of(bundle: Bundle, data: Path, count: int | None = None) -> list[Array]:
    """All the samples, or `count` of them at even steps."""
    sources = list_images(data) if data.is_dir() else list(read_npz(data)[0])
    step = max(1, len(sources) // count) if count else 1
    return [prepare(source, bundle.manifest.input) for source in sources[::step][:count]]


def pin(pid: int, core: int, children: bool = True) -> None:
    """Hold a process to one core, with its threads and, unless told otherwise, its children."""
    process = psutil.Process(pid)
    for each in [process, *(process.children(recursive=True) if children else ())]:
        for thread in each.threads():
            os.sched_setaffinity(thread.id, {core})


def record_requests(rig: Rig, bundle: Bundle, samples: Iterable[Array]) -> list[Request]:
    """All that a device with the default config asks about these frames, further attempts and audits included."""
    heard: list[bytes] = []
    listener = rig.connect()
    listener.subscribe(listener.topics.request("+", "recorded"), lambda _, data: heard.append(data))
    listener.require(30)
    with Device(bundle, rig.url, "recorded", state_dir=False) as device:
        assert device.wait_for_worker(30)
        for sample in samples:
            result = device.classify(sample, timeout=30)
            assert result.source != "fallback", result.reason
    assert listener.deliver("barrier", b"").result(30)
    listener.close()
    return [message for message in map(messages.decode_request, heard) if isinstance(message, Request)]


def saturate(uplink: Uplink, requests: list[Request], window: int = 32) -> float:
    """Have all the requests answered, `window` at a time. Returns the seconds that it took."""
    done: queue.SimpleQueue[object] = queue.SimpleQueue()
    started = time.perf_counter()
    for number in range(len(requests) + window):
        if number >= window and not isinstance(outcome := done.get(), Answer):
            raise RuntimeError(f"a request failed: {outcome}")
        if number < len(requests):
            request = requests[number]
            reply = uplink.ask(request.model, 1, request.payload, request.level, 30, request.thresholds)
            reply.add_done_callback(lambda future: done.put(future.result()))
    return time.perf_counter() - started


def uplink_to(rig: Rig, bundle: Bundle, name: str = "load") -> Uplink:
    uplink = rig.enter_context(Uplink(rig.connect(), name))
    assert uplink.wait_for_worker(bundle.model_hash(1), 30)
    return uplink
