"""Checks that the broker has shared subscriptions. Several grant one and then deliver nothing."""

from collections.abc import Callable

from cascade_broker.connection import Connection
from cascade_core.errors import CascadeError

_PROBES = 20


def shared(pool: str, topic_filter: str) -> str:
    return f"$share/{pool}/{topic_filter}"


class PoolCheck:
    """Sends probes to a shared subscription that has this worker as its only member."""

    def __init__(self, connection: Connection, pool: str, worker: str, on_pass: Callable[[], object]) -> None:
        self.passed = False
        self._connection, self._on_pass = connection, on_pass
        self._topic = connection.topics.worker(worker, "probe")
        self._probes = 0
        connection.subscribe(shared(pool, self._topic), self._on_probe)

    def tick(self) -> None:
        """Probe again. Raises once enough probes have vanished."""
        if self.passed or not self._connection.connected:
            return
        if self._probes == _PROBES:
            raise CascadeError(
                f"the broker at {self._connection.settings} delivers nothing to a $share subscription; "
                "leave out --pool, and devices will spread their requests over the workers themselves"
            )
        self._probes += self._connection.publish(self._topic, b"?")

    def _on_probe(self, _topic: str, _payload: bytes) -> None:
        self.passed = True
        self._on_pass()
