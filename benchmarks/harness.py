"""What the benchmarks share: a broker with workers and devices around it, meters, and the results file.

Run a benchmark from the repository's root as `python -m benchmarks.NAME`.
"""

import contextlib
import json
import os
import platform
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Self

import numpy as np
import psutil

from cascade_broker import messages
from cascade_broker.connection import Connection
from cascade_broker.local import LocalBroker
from cascade_cli.link import LinkProxy
from cascade_cli.processes import Command

RESULTS = Path(__file__).parent / "results"


class RequestMeter:
    """Counts requests as a subscriber sees them: header and activation, with retries, audits and hellos."""

    def __init__(self, connection: Connection) -> None:
        self.requests = self.hellos = self.bytes = 0
        self._connection = connection
        connection.subscribe(connection.topics.request("+", "+"), self._count)
        self.settle()

    def _count(self, _topic: str, payload: bytes) -> None:
        hello = isinstance(messages.decode_request(payload), messages.Hello)
        self.hellos += hello
        self.requests += not hello
        self.bytes += len(payload)

    def settle(self) -> None:
        """Return once all that the broker has taken so far is counted."""
        for _ in range(2):  # the second round trip starts after the handlers of the first
            if not self._connection.deliver(self._connection.topics.join("barrier"), b"").result(30):
                raise RuntimeError("the meter lost the broker, and may have missed requests")


class Rig(contextlib.ExitStack):
    """Mosquitto on loopback. All that is started through it stops on leaving the block."""

    def __enter__(self) -> Self:
        super().__enter__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.broker = self.enter_context(LocalBroker(kind="mosquitto"))
        self.url = self.broker.url
        return self

    def worker(self, *words: object, url: str | None = None) -> Command:
        """Start `cascade worker WORDS…`, and return once devices can find it."""
        worker = self.enter_context(Command("worker", *words, "--broker", url or self.url))
        worker.wait_for("is ready")
        return worker

    def device(self, *words: object, url: str | None = None) -> Command:
        """Start `cascade device WORDS…` with a fresh state folder."""
        state = tempfile.mkdtemp(dir=self.folder)
        return self.enter_context(Command("device", *words, "--broker", url or self.url, "--state-dir", state))

    def link(self, kbits: float | None = None, delay_ms: float = 0) -> LinkProxy:
        """An emulated link to the broker. Connect to its `url`."""
        return self.enter_context(LinkProxy(self.broker.port, kbits, delay_ms))

    def connect(self, url: str | None = None) -> Connection:
        connection = self.enter_context(Connection(url or self.url))
        connection.require(30)
        return connection

    def meter(self) -> RequestMeter:
        return RequestMeter(self.connect())


def results_of(device: Command, timeout: float = 600) -> list[dict[str, Any]]:
    """Wait for a `cascade device` to finish its source, and return its results."""
    if device.wait(timeout):
        raise RuntimeError(f"the device failed: {device.log[-5:]}")
    return [json.loads(line) for line in device.lines]


def cpu_seconds(pid: int) -> float:
    """User and system time of a process and its live children."""
    process = psutil.Process(pid)
    return sum(sum(each.cpu_times()[:2]) for each in [process, *process.children(recursive=True)])


def resident_mb(pid: int) -> float:
    return psutil.Process(pid).memory_info().rss / 1e6


def percentile(values: Iterable[float], percent: float) -> float:
    """The smallest of the values that at least `percent` of them do not exceed."""
    return float(np.percentile(list(values), percent, method="inverted_cdf"))


def wait_until(condition: Callable[[], object], timeout: float = 30) -> float:
    """Poll until `condition()` is true, and return the seconds that it took."""
    started = time.monotonic()
    while not condition():
        if time.monotonic() - started > timeout:
            raise TimeoutError(f"still false after {timeout} s")
        time.sleep(0.002)
    return time.monotonic() - started


def save(name: str, results: dict[str, Any]) -> None:
    """Print the results, and write them to `results/NAME.json` with a description of the machine."""
    machine = {"cores": os.cpu_count(), "architecture": platform.machine(), "python": platform.python_version()}
    text = json.dumps(_rounded({"machine": machine, **results}), indent=2)
    RESULTS.mkdir(exist_ok=True)
    (RESULTS / f"{name}.json").write_text(text + "\n")
    print(text)


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_rounded(item) for item in value]
    if isinstance(value, float | np.floating):
        return float(f"{value:.5g}")
    return value.item() if isinstance(value, np.generic) else value
