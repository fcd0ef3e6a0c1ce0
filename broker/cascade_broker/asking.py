"""Asks the next tier: picks a route, retries in time, and gives up early. No I/O: the time is an argument."""

import enum
import math
import random
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, Protocol, TypeVar

from cascade_broker.messages import Answer, Hello, Offer, Refusal, Reply, Request, Why, encode, request_size, to_ms
from cascade_broker.reminder import Reminder
from cascade_broker.routes import Route, Routes
from cascade_broker.topics import ALL
from cascade_broker.transit import Departure, Transit
from cascade_broker.workers import WorkerStatus

Ticket = TypeVar("Ticket")

MAX_OPEN = 256
MAX_OPEN_BYTES = 8 << 20
MAX_TRIES = 3
RETRY_SHARE, RETRY_BURST = 0.1, 20.0
"""Retries add at most this share to the requests, after a first burst."""
_REMEMBERED = 4 * MAX_OPEN
_ENVELOPE = 100
"""About what MQTT's framing, the topics and the reply add to a request, in bytes."""
_PROBE_GAP = 2.0
_STALE_ROUND_TRIP = 30.0
_PING_PATIENCE = 3.0
_HOPELESS_QUEUE = 5.0


class Reason(enum.StrEnum):
    NO_BROKER = "no_broker"
    NO_WORKER = "no_worker"
    TIMEOUT = "timeout"
    BUSY = "busy"
    SLOW_LINK = "slow_link"
    BACKLOG = "backlog"
    REFUSED = "refused"
    TOO_LARGE = "too_large"


_REASONS = {Why.BUSY: Reason.BUSY, Why.DRAINING: Reason.BUSY, Why.UNKNOWN_MODEL: Reason.NO_WORKER}


@dataclass(frozen=True)
class Failure:
    reason: str
    """The value of a `Reason`."""


class Question(NamedTuple):
    model: bytes
    tier: int
    payload: bytes
    level: int
    thresholds: tuple[float, ...] = ()
    background: bool = False

    @property
    def size(self) -> int:
        return request_size(len(self.payload), len(self.thresholds))


class Carrier(Protocol):
    """What the logic needs of a connection."""

    def send(self, route: str, data: bytes, expires: float) -> bool: ...
    def check(self, patience: float) -> None: ...
    def reset(self) -> None: ...


@dataclass(eq=False)
class _Ask(Generic[Ticket]):
    ticket: Ticket
    question: Question
    deadline: float
    retry_at: float = math.inf
    tried: list[Route] = field(default_factory=list)
    waiting: dict[int, tuple[Route, float]] = field(default_factory=dict)
    """The route and time of each request that is still unanswered, by id."""


class _Sent(NamedTuple):
    model: bytes
    route: Route | None
    departure: Departure
    probe: bool


class Asker(Generic[Ticket]):
    """Each ticket given to `ask` appears in `finished` exactly once, by its deadline if `tick` is called when `due`.

    `allow(size)` can veto traffic that the caller did not ask for: retries and probes.
    """

    def __init__(
        self, carrier: Carrier, allow: Callable[[int], bool] | None = None, rng: random.Random | None = None
    ) -> None:
        self.finished: list[tuple[Ticket, Answer | Failure]] = []
        self.due = math.inf
        self.retries = 0
        self.transit = Transit()
        self._carrier = carrier
        self._allow = allow or (lambda _: True)
        self._random = rng or random.Random()
        self._routes = Routes(self._random)
        self._connected = False
        # A random start, so that a reply to an earlier boot's request matches nothing.
        self._last_id = self._random.getrandbits(32)
        self._open: set[_Ask[Ticket]] = set()
        self._open_bytes = 0
        self._asks: dict[int, _Ask[Ticket]] = {}
        self._sent: dict[int, _Sent] = {}
        """Kept beyond the deadline, because late replies say the most about a bad link."""
        self._credit = RETRY_BURST
        self._hellos: dict[bytes, Reminder] = {}
        self._probed_at = -math.inf

    def set_connected(self, connected: bool, now: float) -> None:
        if connected == self._connected:
            return
        self._connected = connected
        if not connected:
            for ask in list(self._open):
                self._finish(ask, Failure(Reason.NO_BROKER.value))
            # Workers may leave unseen meanwhile. Those that stay are announced again.
            self._routes = Routes(self._random)
            self._sent.clear()
            self.transit.forget_queue()
            self._hellos = {model: Reminder() for model in self._hellos}
        self._look_for_workers(now)

    def expect(self, models: list[bytes], now: float) -> None:
        """Keep looking for workers of these models, and of no others."""
        self._hellos = {model: self._hellos.get(model, Reminder()) for model in models}
        self._look_for_workers(now)

    def obstacle(self, model: bytes, now: float) -> Reason | None:
        """Why any request for `model` would fail at once."""
        if model not in self._hellos:
            self.expect([*self._hellos, model], now)
        if not self._connected:
            return Reason.NO_BROKER
        if not self._routes.usable(model):
            self._probe_any(model, now)
            return Reason.NO_WORKER
        return Reason.BACKLOG if len(self._open) >= MAX_OPEN or self._open_bytes >= MAX_OPEN_BYTES else None

    def round_trip(self, now: float) -> float | None:
        """Seconds on the link, there and back. Asking keeps it fresh, even while nothing is offloaded."""
        if now - max(self.transit.measured_at, self._probed_at) > _STALE_ROUND_TRIP:
            for model in self._hellos:
                self._probe_any(model, now)
        return self.transit.round_trip

    def ask(self, ticket: Ticket, question: Question, deadline: float, now: float) -> None:
        ask = _Ask(ticket, question, deadline)
        if reason := self.obstacle(question.model, now) or self._send(ask, now):
            self.finished.append((ticket, Failure(reason.value)))
            return
        self._open.add(ask)
        self._open_bytes += len(question.payload)
        self._credit = min(RETRY_BURST, self._credit + RETRY_SHARE)

    def on_status(self, worker: str, status: WorkerStatus | None, now: float) -> None:
        if gone := self._routes.announce(worker, status, now):
            for ask in list(self._open):
                for id_ in [id_ for id_, (route, _) in ask.waiting.items() if route is gone]:
                    self._rebuff(ask, id_, Reason.NO_WORKER, now)
        self._look_for_workers(now)

    def on_reply(self, reply: Reply, now: float) -> None:
        sent = self._sent.get(reply.id)
        if sent is None or isinstance(reply, Answer if sent.probe else Offer):
            return
        held = reply.held_ms / 1000 if isinstance(reply, Answer) else 0.0
        if isinstance(reply, Refusal):
            self.transit.crossed(sent.departure)
        else:
            self.transit.arrive(sent.departure, held, sent.probe, now)
        if isinstance(reply, Offer):
            self._routes.offer(reply.route, sent.model, now)
        if route := sent.route:  # A hello to all has many replies. Anything else has one, and the rest are duplicates.
            del self._sent[reply.id]
            route.heard(now)
            if not sent.probe:
                route.observe(max(0.0, now - sent.departure.time - held) + reply.load_ms / 1000)
            if isinstance(reply, Refusal) and reply.why in (Why.UNKNOWN_MODEL, Why.DRAINING) and not route.pool:
                route.models.discard(sent.model)
                self._look_for_workers(now)
            elif isinstance(reply, Refusal):
                route.observe(1.0)  # A full or broken worker refuses quickly, and must not look the fastest.
        ask = self._asks.get(reply.id)
        if ask is None:
            if not sent.probe and self.transit.predict(0) > _HOPELESS_QUEUE and not self._wanted_later(now):
                self._carrier.reset()
        elif now > ask.deadline:
            self._finish(ask, Failure(Reason.TIMEOUT.value))
        elif isinstance(reply, Refusal):
            self._rebuff(ask, reply.id, _REASONS.get(reply.why, Reason.REFUSED), now)
        elif isinstance(reply, Answer):
            self._finish(ask, reply)

    def tick(self, now: float) -> None:
        """Do all that is due: time out, retry, probe and say hello."""
        for ask in list(self._open):
            if now >= ask.deadline:
                self._time_out(ask, now)
            elif now >= ask.retry_at:
                ask.retry_at = math.inf
                for route, sent_at in ask.waiting.values():
                    self._suspect(route, sent_at, now)
                self._retry(ask, now)
        reminders = []
        for route in self._routes.by_name.values():
            if now >= route.probe.due:
                route.probe.snooze(now, self._random)
                if wanted := route.models & self._hellos.keys():
                    self._say_hello(route, min(wanted), now)
            reminders.append(route.probe.due)
        for model, hello in self._hellos.items():
            if self._routes.usable(model):
                hello.stop()
            elif now >= hello.due:
                hello.snooze(now, self._random)
                self._say_hello(None, model, now)
            reminders.append(hello.due)
        self.due = min([*reminders, *(min(ask.deadline, ask.retry_at) for ask in self._open)], default=math.inf)

    def _wanted_later(self, now: float) -> bool:
        """Whether some request would still be in time after the link's queue has drained."""
        drained = now + self.transit.predict(0)
        return any(ask.deadline > drained for ask in self._open)

    def _look_for_workers(self, now: float) -> None:
        for model, hello in self._hellos.items() if self._connected else ():
            if not self._routes.usable(model):
                # Retained statuses usually come first, and save a hello that every worker would answer.
                hello.start(now + self._random.uniform(0.2, 0.4))
                self.due = min(self.due, hello.due)
            elif self.transit.round_trip is None:
                self._probe_any(model, now)

    def _probe_any(self, model: bytes, now: float) -> None:
        if now - self._probed_at >= _PROBE_GAP and (routes := self._routes.serving(model)):
            self._probed_at = now
            self._say_hello(self._routes.choose(model) or self._random.choice(routes), model, now)

    def _say_hello(self, route: Route | None, model: bytes, now: float) -> None:
        if self._allow(_ENVELOPE):
            self._transmit(route, Hello(self._new_id(), model), now + _PING_PATIENCE, now)

    def _new_id(self) -> int:
        self._last_id = (self._last_id + 1) & 0xFFFFFFFF
        return self._last_id

    def _transmit(self, route: Route | None, message: Request | Hello, expires: float, now: float) -> bool:
        data = encode(message)
        if not self._carrier.send(route.name if route else ALL, data, expires):
            return False
        departure = self.transit.depart(len(data) + _ENVELOPE, now)
        self._sent[message.id] = _Sent(message.model, route, departure, isinstance(message, Hello))
        if len(self._sent) > 2 * _REMEMBERED:
            recent = list(self._sent)[-_REMEMBERED:]
            self._sent = {id_: self._sent[id_] for id_ in [*self._asks, *recent]}
        return True

    def _send(self, ask: _Ask[Ticket], now: float) -> Reason | None:
        question, left = ask.question, ask.deadline - now
        if left < 0.001:
            return Reason.TIMEOUT
        route = self._routes.choose(question.model, ask.tried)
        if route is None:
            return Reason.NO_WORKER
        on_link = self.transit.predict(question.size + _ENVELOPE)
        if on_link >= left:
            if not self.transit.deserves_trial(left, now):
                self._probe_any(question.model, now)
                return Reason.SLOW_LINK
            on_link = 0.0
        model, tier, payload, level, thresholds, background = question
        request = Request(self._new_id(), model, tier, level, to_ms(left - on_link), payload, thresholds, background)
        if not self._transmit(route, request, ask.deadline, now):
            return Reason.BACKLOG
        route.outstanding += 1
        ask.tried.append(route)
        ask.waiting[request.id] = route, now
        self._asks[request.id] = ask
        if not background:
            # Late enough that a healthy worker is seldom doubted, and early enough for another to answer.
            expected = max(route.latency, on_link)
            ask.retry_at = now + max(on_link, min(left / 2, max(2 * expected, min(left / 4, 0.5))))
        self.due = min(self.due, ask.retry_at, ask.deadline)
        return None

    def _retry(self, ask: _Ask[Ticket], now: float) -> None:
        question = ask.question
        if question.background or len(ask.tried) >= MAX_TRIES or self._credit < 1:
            return
        another = self._routes.choose(question.model, ask.tried)
        if another and self._allow(question.size + _ENVELOPE) and self._send(ask, now) is None:
            self._credit -= 1
            self.retries += 1

    def _rebuff(self, ask: _Ask[Ticket], id_: int, reason: Reason, now: float) -> None:
        """One request will get no answer. Try elsewhere, and fail now if nothing else is under way."""
        self._withdraw(ask, id_)
        if not ask.waiting:
            self._retry(ask, now)
        if not ask.waiting:
            self._finish(ask, Failure(reason.value))

    def _suspect(self, route: Route, sent_at: float, now: float) -> None:
        route.observe(now - sent_at)
        if route.heard_at <= sent_at:
            route.probe.start(now)

    def _time_out(self, ask: _Ask[Ticket], now: float) -> None:
        for route, sent_at in ask.waiting.values():
            self._suspect(route, sent_at, now)
            route.timeouts += route.heard_at <= sent_at
        self._finish(ask, Failure(Reason.TIMEOUT.value))
        if not self._routes.usable(ask.question.model):
            self._carrier.check(_PING_PATIENCE + 2 * (self.transit.round_trip or 0.0))
            self._look_for_workers(now)

    def _withdraw(self, ask: _Ask[Ticket], id_: int) -> None:
        route, _ = ask.waiting.pop(id_)
        route.outstanding -= 1
        del self._asks[id_]

    def _finish(self, ask: _Ask[Ticket], outcome: Answer | Failure) -> None:
        for id_ in list(ask.waiting):
            self._withdraw(ask, id_)
        self._open.remove(ask)
        self._open_bytes -= len(ask.question.payload)
        self.finished.append((ask.ticket, outcome))
