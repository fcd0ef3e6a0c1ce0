"""One MQTT session: paho's protocol engine, driven by hand over a `Wire`."""

import contextlib
import hashlib
import random
import time
from collections import deque
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from paho.mqtt import client as mqtt
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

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


class _Client(mqtt.Client):
    wire: Any

    def _create_socket(self) -> Any:
        return self.wire


class Session:
    """Not thread-safe. Raises `OSError` when the session is over.

    paho's callbacks only take notes here, so nothing can raise inside paho and leave it half alive.
    Nothing survives into the next session: a message is never sent late.
    """

    def __init__(self, wire: Wire, address: Address, client_id: str, keepalive: int, will: Will | None) -> None:
        self.wire = wire
        self.accepted = False
        self.subscribing: dict[int, list[str]] = {}
        self.denied: set[str] = set()
        """The filters that the broker has refused, and has not granted since."""
        self._retry = Reminder()
        self.deliveries: deque[tuple[mqtt.MQTTMessageInfo, Future[bool]]] = deque()
        self._heard = time.monotonic()
        self._ping_deadline: float | None = None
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
        self.denied -= set(filters)
        self.denied |= {name for name, code in zip(filters, codes, strict=False) if code.is_failure}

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

    def publish(self, topic: str, payload: bytes, qos: int, retain: bool) -> mqtt.MQTTMessageInfo:
        return self._client.publish(topic, payload, qos, retain)

    def ping(self, patience: float) -> None:
        """End the session unless the broker says something within `patience` seconds."""
        if self._ping_deadline is None:
            self._ping_deadline = time.monotonic() + patience
            self.wire.send(_PINGREQ)

    def disconnect(self) -> None:
        self._client.disconnect()

    def read(self) -> list[tuple[str, bytes]]:
        """Handle what the socket has, and return the topic and payload of each message in it."""
        before = self.wire.traffic.received
        try:
            size = self.wire.fill()
            while self.wire.consumed < size:
                if self._client.loop_read() or self._refusal:
                    raise PayloadError("a packet that breaks the protocol")
        except OSError:
            raise
        except Exception as error:  # paho meets malformed packets with all kinds of exceptions.
            if self._refusal:
                raise LoginRefusedError(self._refusal) from None
            raise ConnectionError(f"it does not speak MQTT 3.1.1 here ({error})") from None
        if self.wire.traffic.received > before:
            self._heard, self._ping_deadline = time.monotonic(), None
        messages, self._inbox = self._inbox, []
        return messages

    def acknowledged(self) -> list[Future[bool]]:
        """Take the deliveries that the broker has confirmed. It does so in order."""
        done = []
        while self.deliveries and not self.deliveries[0][0].rc and self.deliveries[0][0].is_published():
            done.append(self.deliveries.popleft()[1])
        return done

    def keep_alive(self, now: float, ready: bool) -> None:
        if not ready and now - self._heard > _LOGIN_TIMEOUT:
            raise TimeoutError("no answer to the login")
        if self._client.loop_misc() or (self._ping_deadline is not None and now > self._ping_deadline):
            raise TimeoutError("the link went silent")
