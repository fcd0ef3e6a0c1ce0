"""Keeps a worker's retained status true."""

import logging
import threading
from collections.abc import Callable

from cascade_broker.connection import Connection

log = logging.getLogger(__name__)

_PATIENCE_TICKS = 20


class Presence:
    """Publishes `describe()` whenever the broker holds something else. Empty bytes delete the status.

    It reads its own status back, since in a cluster the will of an earlier session can arrive after the new status.
    """

    def __init__(self, connection: Connection, topic: str, describe: Callable[[], bytes]) -> None:
        self.visible = threading.Event()
        """Set while the broker is known to hold a status."""
        self._connection, self._topic, self._describe = connection, topic, describe
        self._published: bytes | None = None
        self._unseen = 0
        self._lock = threading.Lock()
        connection.subscribe(topic, self._on_status)
        connection.on_change(self._on_change)

    def update(self) -> None:
        with self._lock:
            status = self._describe()
            if self._connection.connected and status != self._published:
                delivery = self._connection.deliver(self._topic, status, retain=True)
                self._published = None if delivery.done() and not delivery.result() else status

    def tick(self) -> None:
        """Mend the status, and warn if it does not come back. A broker drops what its rules forbid without a word."""
        self.update()
        self._unseen = self._unseen + 1 if self._published and not self.visible.is_set() else 0
        if self._unseen == _PATIENCE_TICKS:
            log.warning("the broker drops %s, so no device finds this worker; log in as a worker", self._topic)

    def _on_change(self) -> None:
        self._published = None
        self.visible.clear()
        self.update()

    def _on_status(self, _topic: str, status: bytes) -> None:
        with self._lock:
            # The next `update` mends it. To answer at once would let two workers with one id flood the fleet.
            self._published = status
        if status:
            self.visible.set()
        else:
            self.visible.clear()
