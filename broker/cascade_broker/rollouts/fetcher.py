"""Downloads a bundle, for devices and workers alike. A subscription to a chunk's topic brings its retained copy."""

import queue
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial

from cascade_broker.connection import Connection
from cascade_broker.rollouts import chunks
from cascade_broker.rollouts.chunks import Data, Ref
from cascade_broker.rollouts.pace import Pace
from cascade_broker.rollouts.store import Store
from cascade_broker.rollouts.task import StalledError, Task
from cascade_broker.rollouts.topics import Branch, Side
from cascade_core.bundle import Bundle
from cascade_core.errors import BundleError, PayloadError

PATIENCE = 10.0  # seconds for a message, beside its time on a link of `_SLOWEST`
_SLOWEST = 1000  # bytes a second
_ENVELOPE = 250  # bytes to subscribe, receive and unsubscribe
_POLL = 0.25

Note = Callable[[str | None], None]
Report = Callable[[int, str | None], None]
"""Takes the percentage done, and what the download waits for."""


class Fetcher:
    """Blocks on `task`'s thread. `allow(size)` may hold a message of so many bytes back."""

    def __init__(
        self, connection: Connection, side: Side, store: Store, task: Task, allow: Callable[[int], bool] = bool
    ) -> None:
        self._connection, self._branch = connection, Branch(connection.topics, side)
        self._store, self._task, self._allow = store, task, allow
        self._pace = Pace()

    def bundle(self, bundle_id: str, held: Iterable[Bundle], report: Report) -> Bundle:
        """Return the verified bundle, fetching only what neither the store nor the `held` bundles have.

        Raises StalledError if the broker lacks a sound copy of some chunk, and BundleError if the whole is unsound.
        """
        if stored := self._store.load(bundle_id):
            return stored
        self._pace = Pace()
        _, refs = self.listing(bundle_id, partial(report, 0))
        data = self._gather(refs, chunks.chunks_of(bundle.to_bytes() for bundle in held), report)
        with suppress(BundleError):
            if (bundle := Bundle.from_bytes(data)).id == bundle_id:
                self._store.save(bundle)
                return bundle
        self._store.drop_chunks()
        raise BundleError("the download does not match the bundle's hashes, or is for a later release")

    def listing(self, bundle_id: str, note: Note) -> tuple[list[Ref], list[Ref]]:
        """The chunks of a bundle's index, and those of its file."""
        try:
            ((_, head),) = self._fetch({self._branch.head(bundle_id): 0}, note)
            index = chunks.read_head(head)
            return index, chunks.read_index(self._gather(index, {}, lambda _, waiting: note(waiting)))
        except PayloadError as error:
            raise StalledError(f"{error} on the broker; roll it out again") from None

    def _gather(self, refs: Sequence[Ref], held: Mapping[bytes, Data], report: Report) -> bytes:
        have = self._store.chunks
        needed = {self._branch.chunk(ref.digest): ref for ref in refs if ref.digest not in held}
        missing = {topic: ref.size for topic, ref in needed.items() if ref.digest not in have}
        total, left = max(1, sum(ref.size for ref in needed.values())), sum(missing.values())

        def note(waiting: str | None) -> None:
            report(100 * (total - left) // total, waiting)

        for topic, payload in self._fetch(missing, note):
            chunk = b""
            with suppress(PayloadError):
                chunk = chunks.unpack(payload)
            if chunks.digest(chunk) != needed[topic].digest or len(payload) > 2 * chunks.MAX_BYTES:
                raise StalledError("a chunk is damaged on the broker; roll it out again")
            self._store.add_chunk(chunk, payload)
            self._task.advanced()
            left -= missing[topic]
        return b"".join([held.get(ref.digest) or have[ref.digest] for ref in refs])

    def _fetch(self, sizes: Mapping[str, int], note: Note) -> Iterator[tuple[str, bytes]]:
        """Yield each topic's retained message once. `note` takes what holds the download up, if anything."""
        waiting, pace = deque(sizes), self._pace
        while waiting:
            self._task.pause(0)
            online = self._connection.connected
            batch: dict[str, int] = {}
            while online and waiting and len(batch) < pace.batch and self._allow(sizes[waiting[0]] + _ENVELOPE):
                topic = waiting.popleft()
                batch[topic] = sizes[topic]
            note("the data cap is pacing it" if online and not batch else None)
            if not batch:
                self._task.pause(_POLL)
                continue
            started = time.monotonic()
            arrived = self._ask(batch)
            took = time.monotonic() - started
            yield from arrived.items()
            waiting.extendleft(topic for topic in batch if topic not in arrived)
            if not arrived and self._connection.wait_connected(0) and took >= PATIENCE:
                raise StalledError("the broker lacks the bundle, or its ACL hides it; roll it out again")
            if len(arrived) == len(batch):
                self._task.pause(pace.rest_after(len(batch), took))

    def _ask(self, batch: Mapping[str, int]) -> dict[str, bytes]:
        """Return what arrives before the session ends or patience does."""
        connection, session = self._connection, self._connection.connects
        inbox = queue.SimpleQueue[tuple[str, bytes]]()
        arrived: dict[str, bytes] = {}
        deadline = time.monotonic() + PATIENCE + max(batch.values()) / _SLOWEST
        try:
            for topic in batch:
                connection.subscribe(topic, lambda *message: inbox.put(message))
            while len(arrived) < len(batch):
                try:
                    topic, payload = inbox.get(timeout=_POLL / 5)
                    arrived[topic] = payload
                except queue.Empty:
                    self._task.pause(0)
                    if not connection.connected or connection.connects != session:
                        break
                    if time.monotonic() > deadline:
                        connection.check(PATIENCE)
                        break
        finally:
            # Left in place, a subscription would fetch its chunk again at each reconnect, unknown to the data cap.
            for topic in batch:
                connection.unsubscribe(topic)
        return arrived
