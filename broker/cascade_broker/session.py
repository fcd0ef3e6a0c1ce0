"""One MQTT session: paho's protocol engine, driven by hand over a `Wire`."""

import contextlib
import hashlib
import io
import math
import random
import time
from collections import deque
from concurrent.futures import Future
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from paho.mqtt import client as mqtt
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from cascade_broker.framing import PUBLISH, frame
from cascade_broker.reminder import Reminder
from cascade_broker.settings import Address
from cascade_broker.wire import Wire
from cascade_core.errors import PayloadError

_PINGREQ = b"\xc0\x00"
_LOGIN_TIMEOUT = 10.0


@dataclass(frozen=True)
class Will:
    """What the broker publishes, retained, if the client vanishes."""

    topic: str
    payload: bytes | str


class LoginRefusedError(ConnectionError):
    """The broker is there, and said no."""


def _seal(client_id: str, address: Address) -> str:
    """No ACL stops a client from evicting another by taking its id, so with a password the id is made unguessable."""
    if not address.password:
        return client_id
    return f"{client_id}-{hashlib.pbkdf2_hmac('sha256', address.password.encode(), client_id.encode(), 1000, 5).hex()}"


@lru_cache(maxsize=4096)
def _topic_field(topic: str) -> bytes:
    if not topic or "+" in topic or "#" in topic:
        raise ValueError(f"cannot publish to {topic!r}")
    name = topic.encode()
    return len(name).to_bytes(2) + name


class _Client(mqtt.Client):
    wire: Any

    def _create_socket(self) -> Any:
        return self.wire


class Session:
    """Not thread-safe. Raises `OSError` when the session is over.

    paho's callbacks only take notes here, so nothing can raise inside paho and leave it half alive.
    Messages at QoS 0 bypass paho: they need no state, and every offload is two of them.
    Nothing survives into the next session: a message is never sent late.
    """

    def __init__(self, wire: Wire, address: Address, client_id: str, keepalive: int, will: Will | None) -> None:
        self.wire = wire
        self.accepted = False
        self.subscribing: dict[int, list[str]] = {}
        self.denied: set[str] = set()
        """The filters that the broker has refused, and has not granted since."""
        self.newly_denied: list[str] = []
        self._retry = Reminder()
        self.deliveries: deque[tuple[mqtt.MQTTMessageInfo, Future[bool]]] = deque()
        self.has_news = False
        """The latest `read` met something other than messages."""
        self._keepalive = keepalive
        self._pinged_at = self._ping_deadline = -math.inf
        self._refusal: str | None = None
        self._inbox: list[tuple[str, bytes]] = []
        self._client = client = _Client(
            CallbackAPIVersion.VERSION2, _seal(client_id, address), reconnect_on_failure=False
        )
        client.wire = wire
        client.max_inflight_messages_set(0)
        client.on_connect = self._on_connect
        client.on_subscribe = self._on_subscribe
        client.on_message = self._on_message
        if address.username:
            client.username_pw_set(address.username, address.password)
        if will:
            client.will_set(will.topic, will.payload, qos=1, retain=True)
        client.connect(address.host, address.port, keepalive)

    def _on_connect(self, _client: Any, _data: Any, _flags: Any, code: ReasonCode, _properties: Any) -> None:
        self.accepted = not code.is_failure
        self._refusal = None if self.accepted else str(code)

    def _on_subscribe(self, _client: Any, _data: Any, mid: int, codes: list[ReasonCode], _properties: Any) -> None:
        filters = self.subscribing.pop(mid, [])
        denied = {name for name, code in zip(filters, codes, strict=False) if code.is_failure}
        self.newly_denied += denied - self.denied
        self.denied = self.denied - set(filters) | denied

    def _on_message(self, _client: Any, _data: Any, message: mqtt.MQTTMessage) -> None:
        with contextlib.suppress(UnicodeDecodeError):
            self._inbox.append((message.topic, bytes(message.payload)))

    def subscribe(self, filters: list[str]) -> None:
        """Always at QoS 0. On a clean session QoS 1 adds nothing, and costs a NATS cluster a replicated consumer."""
        # AWS IoT Core takes eight filters a packet.
        for start in range(0, len(filters), 8):
            batch = filters[start : start + 8]
            _, mid = self._client.subscribe([(name, 0) for name in batch])
            self.subscribing[mid or 0] = batch

    def retry_denied(self, now: float) -> None:
        """A cluster that has lost a node refuses for a while, and access rules get mended."""
        if not self.denied:
            self._retry.stop()
        elif now >= self._retry.due:
            self._retry.snooze(now, random.Random())
            self.subscribe(sorted(self.denied))
        else:
            self._retry.start(now + 1)

    def unsubscribe(self, name: str) -> None:
        self.denied.discard(name)
        self._client.unsubscribe(name)

    def publish(self, topic: str, payload: bytes, retain: bool, expires: float = math.inf) -> None:
        self.wire.queue(frame(PUBLISH | retain, _topic_field(topic) + payload), expires)

    def deliver(self, topic: str, payload: bytes, retain: bool, future: Future[bool]) -> None:
        self.deliveries.append((self._client.publish(topic, payload, 1, retain), future))

    def ping(self, patience: float) -> None:
        """End the session unless the broker says something within `patience` seconds."""
        now = time.monotonic()
        if self.wire.heard_at >= self._pinged_at:
            self._pinged_at, self._ping_deadline = now, math.inf
            self.wire.queue(_PINGREQ)
        self._ping_deadline = min(self._ping_deadline, now + patience)

    def disconnect(self) -> None:
        self._client.disconnect()

    def read(self) -> list[tuple[str, bytes]]:
        """Handle what the socket has, and return the topic and payload of each message in it."""
        self.has_news = False
        try:
            for first, body in self.wire.fill():
                if first & ~1 == PUBLISH:
                    end = 2 + int.from_bytes(body[:2])
                    self._inbox.append((body[2:end].decode(errors="replace"), body[end:]))
                    continue
                self.has_news = True
                packet = frame(first, body)
                self.wire.for_paho = source = io.BytesIO(packet)
                while source.tell() < len(packet):
                    if self._client.loop_read() or self._refusal:
                        raise PayloadError("a packet that breaks the protocol")
        except OSError:
            raise
        except Exception as error:  # paho meets malformed packets with all kinds of exceptions.
            if self._refusal:
                raise LoginRefusedError(self._refusal) from None
            raise ConnectionError(f"it does not speak MQTT 3.1.1 here ({error})") from None
        messages, self._inbox = self._inbox, []
        return messages

    def acknowledged(self) -> list[Future[bool]]:
        """Take the deliveries that the broker has confirmed. It does so in order."""
        done = []
        while self.deliveries and not self.deliveries[0][0].rc and self.deliveries[0][0].is_published():
            done.append(self.deliveries.popleft()[1])
        return done

    def keep_alive(self, now: float, ready: bool) -> None:
        wire = self.wire
        if not ready and now - wire.heard_at > _LOGIN_TIMEOUT:
            raise TimeoutError("no answer to the login")
        if wire.heard_at < self._pinged_at and now > self._ping_deadline:
            raise TimeoutError("the link went silent")
        if self.accepted and now - min(wire.sent_at, wire.heard_at) >= self._keepalive:
            self.ping(self._keepalive)
