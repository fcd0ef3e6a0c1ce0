"""A connection to a broker that looks after itself."""

import contextlib
import logging
import math
import secrets
import selectors
import socket
import ssl
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Self

from cascade_broker.diagnosis import explain
from cascade_broker.reconnect import Backoff, Claim
from cascade_broker.session import LoginRefusedError, Session, Will
from cascade_broker.settings import MAX_MESSAGE_BYTES, Address, BrokerSettings
from cascade_broker.subscriptions import Handler, Subscriptions
from cascade_broker.wire import Traffic, Wire
from cascade_core.errors import CascadeError

__all__ = ["Connection", "Will"]

log = logging.getLogger(__name__)

_MAX_BACKLOG = 512 << 10
_MAX_DELIVERIES = 4096
_TICK = 0.5
_GOODBYE = 1.0


def _guarded(function: Callable[..., object], *arguments: Any) -> None:
    try:
        function(*arguments)
    except Exception:
        log.exception("a handler failed; the connection carries on")


class Connection:
    """Connects in the background, fails over, resubscribes, and never raises or blocks for network trouble.

    Safe to use from any thread. Handlers run one at a time on the connection's own thread. `claim` is a topic that
    only holders of this `client_id` use; with it, a second holder is detected.
    """

    def __init__(
        self,
        settings: BrokerSettings | str,
        client_id: str | None = None,
        will: Will | None = None,
        claim: str | None = None,
    ) -> None:
        self.settings = BrokerSettings.parse(settings)
        self.topics = self.settings.topics
        # Fleets under different prefixes may reuse names. NATS allows no dot in a client id.
        self.client_id = f"{self.topics.prefix}-{client_id or secrets.token_hex(6)}".replace(".", "~")
        self.will = will
        """Takes effect at the next connect."""
        self.connected = False
        """Logged in, with the subscriptions in place."""
        self.connects = 0
        self.duplicate = False
        self.error: str | None = None
        """Why the last try or session ended, with the remedy. None while connected."""
        self.leisure: Callable[[], float] = lambda: 0.0
        """Seconds for which reading and writing can wait now. Messages handled together cost far less each."""
        self._resting = False
        self._context = self.settings.tls_context()
        self._traffic = Traffic()
        self._subscriptions = Subscriptions()
        self._listeners: list[Callable[[], object]] = []
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._session: Session | None = None
        self._waker: socket.socket | None = None
        self._closed = self._paused = self._resetting = False
        self._failures = 0
        self._chores_at = 0.0
        self._greeted = self._writing = False
        self._claim, self._claim_topic = Claim(), claim
        if claim:
            self.subscribe(claim, self._on_claim)
        self._thread = threading.Thread(target=self._run, name="cascade-network", daemon=True)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def start(self) -> None:
        self._thread.start()

    def close(self) -> None:
        """Send what is queued, for a second at most, and disconnect without firing the will."""
        with self._lock:
            self._closed = True
            self._wake()
            live = self._session is not None
        # Without a session the thread may be stuck in a name lookup, and has nothing to finish.
        if live and threading.current_thread() is not self._thread:
            self._thread.join(2 * _GOODBYE)

    @property
    def bytes_sent(self) -> int:
        """TCP payload so far: MQTT framing, pings, TLS and failed tries included."""
        return self._traffic.sent

    @property
    def bytes_received(self) -> int:
        return self._traffic.received

    def subscribe(self, topic_filter: str, handler: Handler) -> None:
        """Call `handler(topic, payload)` for each message that matches, in this session and all later ones."""
        with self._lock:
            self._subscriptions.add(topic_filter, handler)
            if self._session and self._session.accepted:
                self._session.subscribe([topic_filter])
                self._flush(self._session)

    def unsubscribe(self, topic_filter: str) -> None:
        with self._lock:
            if self._subscriptions.remove(topic_filter) and self._session and self._session.accepted:
                self._session.unsubscribe(topic_filter)
                self._flush(self._session)

    def on_change(self, listener: Callable[[], object]) -> None:
        """Call `listener` whenever `connected` or `duplicate` has changed."""
        self._listeners.append(listener)

    def publish(self, topic: str, payload: bytes | str, retain: bool = False, expires: float = math.inf) -> bool:
        """Send at QoS 0. Returns False if offline, backed up, or the payload is too large for the broker.

        A message that is still queued at the monotonic time `expires` is dropped.
        """
        data = payload.encode() if isinstance(payload, str) else payload
        with self._lock:
            session = self._session_for(data)
            if session is None:
                return False
            session.publish(topic, data, retain, expires)
            self._flush(session)
        return True

    def deliver(self, topic: str, payload: bytes | str, retain: bool = False) -> Future[bool]:
        """Send at QoS 1, once. The future is True when the broker has it, and False if that was never confirmed."""
        data = payload.encode() if isinstance(payload, str) else payload
        future: Future[bool] = Future()
        future.set_running_or_notify_cancel()
        with self._lock:
            session = self._session_for(data)
            if session and len(session.deliveries) < _MAX_DELIVERIES:
                session.deliver(topic, data, retain, future)
                self._flush(session)
            else:
                future.set_result(False)
        return future

    def wait_connected(self, timeout: float) -> bool:
        """Wait up to `timeout` seconds for a session in which every subscription so far is acknowledged."""
        with self._lock:
            return self._changed.wait_for(self._settled, timeout)

    def require(self, timeout: float = 5.0) -> None:
        """As `wait_connected`, for commands that cannot work offline: raises once every address has failed."""
        with self._lock:
            enough = (self._failures if self.connects else 0) + len(self.settings.addresses)
            self._changed.wait_for(lambda: self._settled() or self._failures >= enough, timeout)
            if not self.connected:
                raise CascadeError(self.error or f"no answer from {self.settings}; check the address and the network")

    def check(self, patience: float) -> None:
        """Ping the broker, and start afresh if it stays silent for `patience` seconds. Keepalive takes far longer."""
        with self._lock:
            if self._session and self._session.accepted:
                self._session.ping(patience)
                self._flush(self._session)

    def reset(self) -> None:
        """Drop the session with all that it has queued, and connect again."""
        with self._lock:
            self._resetting = self._session is not None
            self._wake()

    def pause(self) -> None:
        """Drop the session and stay silent until `resume`. The broker publishes the will."""
        with self._lock:
            self._paused = True
            self._wake()

    def resume(self) -> None:
        with self._lock:
            self._paused = False
            self._wake()

    def _settled(self) -> bool:
        return self.connected and self._session is not None and not self._session.subscribing

    def _session_for(self, payload: bytes) -> Session | None:
        session = self._session
        if session is None or not session.accepted or self._paused or self._closed:
            return None
        fits = len(payload) <= self.settings.max_message_bytes and session.wire.backlog < _MAX_BACKLOG
        return session if fits else None

    def _flush(self, session: Session) -> None:
        """Write from the caller's thread, which saves a thread switch. The rest is left to the network thread."""
        if self._resting:
            return
        with contextlib.suppress(OSError):
            session.wire.flush()
        if session.wire.backlog:
            self._wake()

    def _wake(self) -> None:
        self._changed.notify_all()
        if self._waker:
            with contextlib.suppress(BlockingIOError):
                self._waker.send(b"!")

    def _announce(self) -> None:
        for listener in self._listeners:
            _guarded(listener)

    def _run(self) -> None:
        backoff = Backoff(len(self.settings.addresses))
        wait, logged = 0.0, set[str]()
        while True:
            with self._lock:
                self._changed.wait_for(lambda: self._closed, wait)
                self._changed.wait_for(lambda: self._closed or not self._paused)
                if self._closed:
                    return
            address = self.settings.addresses[backoff.index]
            started, connects, costly = time.monotonic(), self.connects, False
            try:
                self._hold_session(address)
            except OSError as error:
                costly = isinstance(error, LoginRefusedError | ssl.SSLError)
                self.error = explain(error, address, self.connects > connects)
                if self.connects > connects:
                    logged.clear()
                # Whoever waits in `require` reports the first round itself.
                if self.error not in logged and (self.connects or self._failures >= len(self.settings.addresses)):
                    logged.add(self.error)
                    log.warning("%s (trying again)", self.error)
            with self._lock:
                self._failures += 1
                self._changed.notify_all()
            now = time.monotonic()
            lasted = now - started if self.connects > connects else 0.0
            wait = max(backoff.after(lasted, costly), self._claim.wait(now) if lasted else 0.0)

    def _hold_session(self, address: Address) -> None:
        limit = max(MAX_MESSAGE_BYTES, self.settings.max_message_bytes)
        with contextlib.ExitStack() as stack:
            wire = Wire(address, self._context, self._traffic, limit)
            stack.callback(wire.abort)
            selector = stack.enter_context(selectors.DefaultSelector())
            alarm, waker = map(stack.enter_context, socket.socketpair())
            waker.setblocking(False)
            selector.register(alarm, selectors.EVENT_READ, alarm)
            selector.register(wire, selectors.EVENT_READ)
            session = Session(wire, address, self.client_id, self.settings.keepalive, self.will)
            stack.callback(self._end_session, session)
            with self._lock:
                self._session, self._waker, self._resetting = session, waker, False
            self._greeted = self._writing = False
            self._claim.begin_session()
            while not (self._closed or self._paused or self._resetting):
                self._turn(session, selector)
            if self._closed and session.accepted:
                self._say_goodbye(session, selector)

    def _end_session(self, session: Session) -> None:
        with self._lock:
            was_connected, self.connected = self.connected, False
            self._session = self._waker = None
        for _, future in session.deliveries:
            future.set_result(False)
        if was_connected:
            self._announce()

    def _wait(self, session: Session, selector: selectors.BaseSelector, timeout: float) -> bool:
        """Write what can be written, and sleep until there is something to do. Returns whether that is to read."""
        if session.wire.backlog or self._writing:
            with self._lock:
                session.wire.flush()
                self._writing = session.wire.backlog > 0
            selector.modify(session.wire, selectors.EVENT_READ | selectors.EVENT_WRITE * self._writing)
        readable = False
        for key, ready in selector.select(timeout):
            if key.data:
                key.data.recv(4096)
            else:
                readable = bool(ready & selectors.EVENT_READ)
        return readable

    def _turn(self, session: Session, selector: selectors.BaseSelector) -> None:
        readable = self._wait(session, selector, _TICK)
        with self._lock:
            messages = session.read() if readable else []
            calls = [(self._subscriptions.handlers(topic), topic, payload) for topic, payload in messages]
        if not messages or session.has_news or session.wire.heard_at >= self._chores_at:
            self._do_chores(session, time.monotonic())
        for handlers, topic, payload in calls:
            for handler in handlers:
                _guarded(handler, topic, payload)
        # After a full read more is waiting, and to rest would limit the rate.
        if not session.wire.more_to_read and (seconds := self.leisure()):
            self._resting = True
            time.sleep(seconds)
            self._resting = False

    def _do_chores(self, session: Session, now: float) -> None:
        self._chores_at = now + _TICK
        with self._lock:
            session.keep_alive(now, self.connected)
            session.retry_denied(now)
            if session.accepted and not self._greeted:
                self._greeted = True
                session.subscribe(list(self._subscriptions.filters))
                if self._claim_topic:
                    session.publish(self._claim_topic, self._claim.token, True)
            acknowledged = session.acknowledged()
            arrived = session.accepted and not session.subscribing and not self.connected
            if arrived:
                self.connected, self.error = True, None
                self.connects += 1
            self._changed.notify_all()
        while session.newly_denied:
            log.warning("the broker refused a subscription to %s; check its access rules", session.newly_denied.pop())
        if arrived:
            if self.connects > 1:
                log.info("connected to the broker again")
            self._announce()
        for future in acknowledged:
            future.set_result(True)
        self._look_for_twin(now)

    def _on_claim(self, _topic: str, token: bytes) -> None:
        self._claim.saw(token, now := time.monotonic())
        self._look_for_twin(now)

    def _look_for_twin(self, now: float) -> None:
        if self._claim.duplicate(now) != self.duplicate:
            self.duplicate = not self.duplicate
            if self.duplicate:
                log.warning("another client is connecting as %s; give each its own id", self.client_id)
            self._announce()

    def _say_goodbye(self, session: Session, selector: selectors.BaseSelector) -> None:
        deadline = time.monotonic() + _GOODBYE
        with contextlib.suppress(OSError):
            while session.deliveries and time.monotonic() < deadline:
                self._turn(session, selector)
            with self._lock:
                if self._claim_topic:
                    session.publish(self._claim_topic, b"", True)
                session.disconnect()
            # The broker hangs up once it has read everything. To close first could cut off the last messages.
            while (left := deadline - time.monotonic()) > 0:
                if self._wait(session, selector, left):
                    session.wire.fill()
