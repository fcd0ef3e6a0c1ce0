import contextlib
import threading

import pytest

from cascade_worker import Worker
from cascade_worker.catalog import Service
from tests.support.workers import Client


@pytest.fixture
def serve():
    """Starts workers, and closes them after the test."""
    with contextlib.ExitStack() as stack:

        def start(bundles, broker, *arguments, threads=1, **options):
            url = getattr(broker, "url", broker)
            worker = stack.enter_context(Worker(bundles, url, *arguments, threads=threads, **options))
            assert worker.wait_ready(60)
            return worker

        yield start


@pytest.fixture
def client(connect):
    """Makes clients that have found a worker."""
    with contextlib.ExitStack() as stack:

        def make(broker, bundle):
            made = Client(connect(broker), bundle)
            stack.enter_context(made.uplink)
            return made.wait()

        yield make


@pytest.fixture
def gate(monkeypatch):
    """Inference waits until this event is set."""
    opened, run = threading.Event(), Service.run
    monkeypatch.setattr(Service, "run", lambda *arguments: opened.wait(120) and run(*arguments))
    yield opened
    opened.set()
