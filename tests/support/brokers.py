"""Real brokers on loopback, and clients for them. A pytest plugin."""

import contextlib
import shutil
import time

import pytest

from cascade_broker.connection import Connection
from cascade_broker.local import LocalBroker

KINDS = ["mosquitto", "embedded"] if shutil.which("mosquitto") else ["embedded"]


def until(condition, timeout=20):
    """Poll until `condition()` is true, and return its value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout} s"
        time.sleep(0.005)
    return value


class Inbox:
    """Collects the (topic, payload) of each message that matches, from the moment that it is made."""

    def __init__(self, connection, topic_filter):
        self.messages = []
        connection.subscribe(topic_filter, lambda *message: self.messages.append(message))
        assert connection.wait_connected(20)

    @property
    def payloads(self):
        return [payload for _, payload in self.messages]


@pytest.fixture
def broker():
    """Mosquitto, or the embedded broker where there is none."""
    with LocalBroker() as running:
        yield running


@pytest.fixture(params=KINDS)
def any_broker(request):
    """Each kind of broker that this machine has."""
    with LocalBroker(kind=request.param) as running:
        yield running


@pytest.fixture
def connect():
    """Opens connections to a broker, a proxy, a URL or settings, and closes them after the test."""
    with contextlib.ExitStack() as stack:

        def open_connection(target, **options):
            connection = stack.enter_context(Connection(getattr(target, "url", target), **options))
            assert connection.wait_connected(20), connection.error
            return connection

        yield open_connection
