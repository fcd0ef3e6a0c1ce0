"""Puts bundles on the broker as retained messages, and takes them off."""

import logging
from collections import deque
from collections.abc import Collection, Iterable
from concurrent.futures import Future, wait

from cascade_broker.connection import Connection
from cascade_broker.rollouts import chunks
from cascade_broker.rollouts.fetcher import Fetcher
from cascade_broker.rollouts.store import Store
from cascade_broker.rollouts.task import StalledError, Task
from cascade_broker.rollouts.topics import Branch, Side
from cascade_core.bundle import Bundle
from cascade_core.errors import CascadeError

log = logging.getLogger(__name__)

_WINDOW = 12  # messages under way; together they fit a connection's backlog
_PATIENCE = 60.0  # seconds
_TRIES = 20  # for one message


def _sides(needs_workers: bool) -> tuple[Side, ...]:
    return ("worker", "device") if needs_workers else ("device",)


def retain(connection: Connection, messages: Iterable[tuple[str, bytes]]) -> None:
    """Return once the broker has confirmed every message, whatever reconnects that takes. Raises CascadeError."""
    waiting = deque((topic, payload, 0) for topic, payload in messages)
    sent: deque[tuple[Future[bool], str, bytes, int]] = deque()
    while waiting or sent:
        while waiting and len(sent) < _WINDOW:
            topic, payload, tries = waiting.popleft()
            if tries == _TRIES or not (connection.connected or connection.wait_connected(_PATIENCE)):
                cause = connection.error or f"the broker does not take {topic}"
                raise CascadeError(f"{cause}; run the command again, which does no harm")
            sent.append((connection.deliver(topic, payload, retain=True), topic, payload, tries + 1))
        receipt = sent[0][0]
        if not wait([receipt], _PATIENCE).done:
            connection.reset()
        if not receipt.result():
            waiting.append(sent[0][1:])
        sent.popleft()


def upload(connection: Connection, bundle: Bundle) -> dict[Side, int]:
    """Returns the bytes that each side's copy takes. Everything is sent, which mends a damaged copy."""
    sizes = {}
    for side in _sides(bundle.tiers > 1):
        branch = Branch(connection.topics, side)
        parcel = chunks.wrap((bundle if side == "worker" else bundle.device_copy()).to_bytes())
        listing, body = ([(branch.chunk(name), data) for name, data in part.items()] for part in parcel[1:])
        # The lists go first, so that an upload that is cut short can be found and removed.
        messages = [*listing, (branch.head(bundle.id), parcel.head), *body]
        retain(connection, messages)
        sizes[side] = sum(len(payload) for _, payload in messages)
    return sizes


def remove(connection: Connection, stored: dict[str, bool], keep: Collection[str]) -> None:
    """Delete the stored bundles that are not to be kept, less the chunks that they share with those that are."""

    def stay_online(_: object) -> None:
        if not connection.wait_connected(_PATIENCE):
            raise CascadeError(connection.error or "lost the broker; run the command again, which does no harm")

    def topics_of(bundle: str) -> list[str]:
        topics = []
        for side in _sides(stored[bundle]):
            branch = Branch(connection.topics, side)
            fetcher = Fetcher(connection, side, Store(None), Task(lambda: None))
            try:
                listing, body = fetcher.listing(bundle, stay_online)
            except StalledError:
                log.warning("the broker has no sound list of the %s chunks of bundle %s", side, bundle)
                listing = body = []
            topics += [*(branch.chunk(ref.digest) for ref in body + listing), branch.head(bundle)]
        return topics

    if doomed := dict.fromkeys(topic for bundle in stored if bundle not in keep for topic in topics_of(bundle)):
        shared = {topic for bundle in stored if bundle in keep for topic in topics_of(bundle)}
        retain(connection, ((topic, b"") for topic in doomed if topic not in shared))
