"""Messages that wait for the broker: a bounded queue in memory, mirrored by a journal in the state folder."""

import logging
import math
import re
from collections import OrderedDict
from collections.abc import Container, Iterator
from typing import NamedTuple

from cascade_device.state import RETRY_SECONDS, State

log = logging.getLogger(__name__)

FILE = "spool.log"
# The journal is this header, then "+KEY FRAMES TOPIC JSON" when a message comes, "-KEY" when it has been delivered,
# and "!KEY" when it overflows. A line that a power cut tore matches neither pattern.
_HEADER = re.compile(rb"cascade-spool 1 overflowed (\d{1,18})")
_LINE = re.compile(rb"\+(\d{1,18}) (\d{1,18}) (result|summary) (\{.*\})|([-!])(\d{1,18})")


class Message(NamedTuple):
    leaf: str  # of the device's topic
    payload: bytes
    frames: int  # how many results it stands for


class Spool:
    """Not thread-safe. When it holds more than `limit` bytes, the oldest messages go and are counted."""

    def __init__(self, state: State, limit: int) -> None:
        self._state, self._limit = state, limit
        self._messages: OrderedDict[int, Message] = OrderedDict()
        self._bytes = self._next_key = 0
        self.overflowed = 0
        self._replay(state.read(FILE))
        self._unwritten: list[bytes] = []
        self._journal_bytes: int | None = None  # None until the file is known to mirror the queue
        self._retry_at = -math.inf

    def __len__(self) -> int:
        return len(self._messages)

    def __iter__(self) -> Iterator[tuple[int, Message]]:
        """Keys and messages, oldest first."""
        return iter(self._messages.items())

    def put(self, message: Message) -> int:
        key = self._next_key
        self._add(key, message)
        self._unwritten.append(_entry(key, message))
        return key

    def delivered(self, key: int) -> None:
        self._remove(key, overflow=False)
        self._unwritten.append(b"-%d\n" % key)

    def trim(self, under_way: Container[int]) -> None:
        """Drop what exceeds the limit. A message that is under way may yet arrive, so it stays."""
        while self._bytes > self._limit:
            key = next((key for key in self._messages if key not in under_way), None)
            if key is None:
                return
            if not self.overflowed:
                log.warning("the spool is full, so the oldest results are dropped; the status counts them")
            self._remove(key, overflow=True)
            self._unwritten.append(b"!%d\n" % key)

    def flush(self, now: float, *, closing: bool = False) -> None:
        """Bring the journal up to date. A disk that refuses is tried again later, with the whole queue."""
        added, self._unwritten = b"".join(self._unwritten), []
        failed = self._retry_at > -math.inf
        if not (added or failed or closing) or (now < self._retry_at and not closing):
            return
        if closing or self._journal_bytes is None or self._journal_bytes > 2 * self._bytes + 65_536:
            whole = b"cascade-spool 1 overflowed %d\n" % self.overflowed + b"".join(_entry(*item) for item in self)
            self._journal_bytes = len(whole) if self._state.write(FILE, whole) else None
        else:
            self._journal_bytes = self._journal_bytes + len(added) if self._state.append(FILE, added) else None
        self._retry_at = now + RETRY_SECONDS if self._journal_bytes is None else -math.inf
        if closing and self._messages and (self._journal_bytes is None or self._state.folder is None):
            lost = sum(message.frames for message in self._messages.values())
            log.warning("up to %d unpublished results are lost, for want of a state folder that can be written", lost)

    def _replay(self, journal: bytes) -> None:
        first, *lines = journal.split(b"\n")
        if not (header := _HEADER.fullmatch(first)):
            if journal:
                log.warning(
                    "%s in %s is damaged or from a later release; starting without it", FILE, self._state.folder
                )
            return
        self.overflowed = int(header[1])
        for line in lines[:-1]:
            if not (match := _LINE.fullmatch(line)):
                self.overflowed += 1  # most likely a result, and lost either way
            elif match[1]:
                self._add(int(match[1]), Message(match[3].decode(), match[4], int(match[2])))
            else:
                self._remove(int(match[6]), overflow=match[5] == b"!")
        self.overflowed += lines[-1].startswith(b"+") if lines else 0

    def _add(self, key: int, message: Message) -> None:
        self._messages[key] = message
        self._bytes += len(message.payload)
        self._next_key = max(self._next_key, key + 1)

    def _remove(self, key: int, *, overflow: bool) -> None:
        if message := self._messages.pop(key, None):
            self._bytes -= len(message.payload)
            self.overflowed += message.frames * overflow


def _entry(key: int, message: Message) -> bytes:
    return b"+%d %d %s %s\n" % (key, message.frames, message.leaf.encode(), message.payload)
