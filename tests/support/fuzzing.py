"""Feeds mutated input to each parser of ours. Anything but its own error escapes, and fails the run."""

import io
import itertools
import random
import socket
import time
import zipfile
from collections import Counter
from dataclasses import replace

from cascade_broker import messages, reports
from cascade_broker.config import Config
from cascade_broker.framing import Framer
from cascade_broker.messages import Answer, Hello, Offer, Refusal, Request, Why
from cascade_broker.session import Session
from cascade_broker.settings import Address
from cascade_broker.wire import Traffic, Wire
from cascade_broker.workers import WorkerCounters, WorkerStatus
from cascade_core.bundle import MANIFEST, Bundle
from cascade_core.errors import CascadeError
from cascade_core.runner import Runner
from cascade_device import Device
from tests.support.bundles import toy_bundle, toy_images
from tests.support.mutations import mutate
from tests.support.simulation import status_of

_PACKETS = b"\x20\x02\x00\x00\x90\x03\x00\x01\x00\x30\x05\x00\x01thi\x32\x07\x00\x01t\x00\x09hi\x40\x02\x00\x01\xd0\x00"


def valid_messages(bundle):
    """Some of each kind, to start from."""
    runner, model, [image] = Runner(bundle, 0), bundle.model_hash(1), toy_images(1)
    tensor = runner.trace(image)[1]
    with Device(bundle, None, "cam", state_dir=False) as device:
        result, status = device.classify(image), device.status()
    requests = [Request(9, model, 1, level, 60_000, runner.encode(tensor, level)) for level in range(3)]
    replies = [Answer(9, 1, 1, 1, True, ((0, 0.9), (1, 0.1))), Offer(9, 1, "w"), Refusal(9, 1, Why.BUSY)]
    return {
        "request": [*map(messages.encode, [*requests, replace(requests[1], thresholds=(0.5,)), Hello(9, model)])],
        "reply": [*map(messages.encode, replies)],
        "worker status": [status_of("ghost", model).encode()],
        "config": [
            b'{"threshold": 0.9, "timeout_ms": 500, "publish": "always"}',
            b'{"max_disagreement": 0.01, "rtt_thresholds": [{"above_ms": 300, "threshold": 0.6}], "audit_share": 0.1}',
            b'{"threshold": [0.5], "bundle": "%s", "status_interval_s": 60}' % bundle.id.encode(),
        ],
        "device status": [reports.encode(status)],
        "result": [reports.encode(result)],
        "counters": [WorkerCounters(worker="w").encode()],
    }


def _read_stream(data):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = Address("127.0.0.1", server.getsockname()[1])
        wire = Wire(address, None, Traffic(), 100)
        with server.accept()[0] as peer:
            peer.sendall(data)
            peer.shutdown(socket.SHUT_WR)
            session = Session(wire, address, "fuzz", 30, None)
            try:
                while True:
                    session.read()
            except ConnectionResetError:
                pass  # all of it was taken
            except OSError as error:
                raise CascadeError(error) from None
            finally:
                wire.abort()


def fuzz_parsers(count, seed=0):
    """Returns, for each parser, how many of `count` inputs it took and refused, and its longest time."""
    rng, bundle = random.Random(seed), toy_bundle()
    valid, back = valid_messages(bundle), Runner(bundle, 1)

    def read_request(data):
        if isinstance(request := messages.decode_request(data), Request):
            back.decode(request.payload, request.level)

    def read_manifest(data):
        with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
            for name, part in [(MANIFEST, data), *bundle.parts.items()]:
                archive.writestr(name, part)
        Bundle.from_bytes(buffer.getvalue())

    whole = bundle.to_bytes()
    parsers = {
        "request and activation": (read_request, valid["request"]),
        "reply": (messages.decode_reply, valid["reply"]),
        "worker status": (WorkerStatus.parse, valid["worker status"]),
        "counters": (WorkerCounters.parse, valid["counters"]),
        "config": (Config.parse, [*valid["config"], b'{"daily_bytes": "5MB", "monthly_bytes": 500}']),
        "device status": (lambda data: reports.decode(reports.DeviceStatus, data), valid["device status"]),
        "result": (lambda data: reports.decode(reports.Result, data), valid["result"]),
        "framing": (lambda data: Framer(100).feed(data), [_PACKETS]),
        "MQTT session": (_read_stream, [_PACKETS]),
        "manifest": (read_manifest, [zipfile.ZipFile(io.BytesIO(whole)).read(MANIFEST)]),
        "zip directory": (lambda data: Bundle.from_bytes(whole[:-500] + data), [whole[-500:]]),
    }
    results = {}
    for name, (parse, seeds) in parsers.items():
        tally, longest = Counter(), 0.0
        for data in itertools.islice(itertools.cycle(seeds), count):
            data, started = mutate(data, rng), time.thread_time()
            try:
                parse(data)
                tally["taken"] += 1
            except CascadeError:
                tally["refused"] += 1
            except Exception as error:
                error.add_note(f"from the {name} parser, given {data[:2000]!r}")
                raise
            longest = max(longest, time.thread_time() - started)
        results[name] = {**tally, "longest_cpu_ms": longest * 1000}
    return results


def fuzz_fleet(connection, bundle, device, worker, count, seed=0):
    """Publish `count` mutated messages at a running device and worker. Replies carry the ids of real requests."""
    rng, topics, valid = random.Random(seed), connection.topics, valid_messages(bundle)
    targets = {
        "request": topics.request(worker, "fuzzer"),
        "reply": topics.reply(device),
        "worker status": topics.worker_status("ghost"),
        "config": topics.config(device=device),
    }
    latest = [bytes(4)]
    connection.subscribe(topics.request("+", device), lambda _, data: latest.__setitem__(0, data[1:5]))
    for number, kind in enumerate(itertools.islice(itertools.cycle(targets), count)):
        data = rng.choice(valid[kind])
        data = mutate(data[:1] + latest[0] + data[5:] if kind == "reply" else data, rng)
        assert connection.publish(targets[kind], data)
        if number % 40 == 0:
            assert connection.deliver("barrier", b"").result(60)
            yield number
    for kind in ("worker status", "config"):
        assert connection.deliver(targets[kind], b"").result(60)
