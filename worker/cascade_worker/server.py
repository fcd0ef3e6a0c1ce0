"""Turns requests into replies on a pool of threads. It knows nothing of MQTT."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue

from cascade_broker import messages
from cascade_broker.messages import TOP, Answer, Hello, Offer, Refusal, Reply, Request, Why, to_ms
from cascade_broker.uplink import Failure, Uplink
from cascade_core.errors import InputError, PayloadError
from cascade_core.runner import Guess
from cascade_worker.backlog import Backlog, Job
from cascade_worker.catalog import Catalog, Onward, Service

log = logging.getLogger(__name__)

_COUNTED_AS = {Why.BUSY: "busy", Why.DRAINING: "busy"}
_SHORTEST_REST, _LONGEST_REST = 0.001, 0.008
_RESERVE, _LEAST_RESERVE = 0.1, 0.01
"""The share of its time, and the seconds, that a cloudlet keeps back to send its own guess."""


class Server:
    """`receive` never blocks. `send(device, data)` is called from any thread. A cloudlet has an `uplink`."""

    def __init__(
        self, catalog: Catalog, route: str, threads: int, send: Callable[[str, bytes], object], uplink: Uplink | None
    ) -> None:
        self.accepting = True
        self.inference_s = 0.0
        self.running: list[Job | None] = [None] * threads
        """What each thread is doing."""
        self._catalog, self._route, self._send, self._uplink = catalog, route, send, uplink
        self._backlog = Backlog(threads)
        self._counts: Counter[str] = Counter()
        self._forwarded = 0
        self._seconds = 0.0
        self._closed = self._reported_failure = False
        self._lock = threading.Lock()
        self._bell: SimpleQueue[None] = SimpleQueue()
        """Rung once for each sleeping thread that should wake."""
        self._asleep = 0

    def start(self) -> None:
        # Freeing one large block makes glibc keep freed memory up to that size. Otherwise it gives the codec's
        # temporary arrays back after every request, and faulting them in again costs 5% of the throughput.
        bytes(16 << 20)
        for number in range(len(self.running)):
            threading.Thread(
                target=self._serve, args=(number,), name=f"cascade-inference-{number}", daemon=True
            ).start()

    def close(self, patience: float) -> None:
        """Refuse new requests, and give those already taken up to `patience` seconds."""
        self.accepting = False
        deadline = time.monotonic() + patience
        while self._is_busy() and time.monotonic() < deadline:
            time.sleep(0.01)
        self._closed = True
        for _ in self.running:
            self._bell.put(None)

    def counts(self) -> dict[str, int]:
        with self._lock:
            return {**self._counts, "queued": len(self._backlog)}

    def load(self) -> float:
        """Seconds that a new request would spend here."""
        return self._backlog.wait() + self._seconds

    def leisure(self) -> float:
        """Seconds for which the threads have plenty to do, so that the network need not interrupt them."""
        seconds = self._backlog.seconds() / 3
        return min(seconds, _LONGEST_REST) if seconds > _SHORTEST_REST else 0.0

    def receive(self, device: str, data: bytes, direct: bool = True) -> None:
        """Handle a message from `device`. One that is not `direct` went to every worker, and only a hello may."""
        try:
            message = messages.decode_request(data)
        except PayloadError:
            if direct:
                self._count("requests")
                self._refuse(device, messages.request_id(data), Why.MALFORMED)
            return
        service = self._catalog.services.get(message.model)
        if isinstance(message, Hello):
            if service and self.accepting:
                self._reply(device, Offer(message.id, to_ms(self.load()), self._route))
            elif direct:
                self._reply(device, Refusal(message.id, 0, Why.DRAINING if service else Why.UNKNOWN_MODEL))
        elif direct:
            self._admit(device, message, service)

    def _is_busy(self) -> bool:
        with self._lock:
            return bool(self._backlog or self._backlog.running or self._forwarded)

    def _admit(self, device: str, request: Request, service: Service | None) -> None:
        why, turned_away = None, []
        with self._lock:
            self._counts["requests"] += 1
            if service is None or service.tier != request.tier:
                why = Why.UNKNOWN_MODEL
            elif len(request.thresholds) not in (0, service.thresholds):
                why = Why.MALFORMED
            elif not self.accepting:
                why = Why.DRAINING
            else:
                job = Job(device, request, time.monotonic(), service.seconds)
                turned_away = self._backlog.offer(job, service.measured_at)
                if self._asleep and self._backlog:
                    self._asleep -= 1
                    self._bell.put(None)
        if why:
            self._refuse(device, request.id, why)
        for job in turned_away:
            self._refuse(job.device, job.request.id, Why.BUSY)

    def _serve(self, number: int) -> None:
        jobs: list[Job] = []
        while not self._closed:
            with self._lock:
                if jobs:
                    self._backlog.done()
                now = time.monotonic()
                jobs, late = self._backlog.take(now)
                self._asleep += not jobs
            self.running[number] = jobs[0] if jobs else None
            for job in late:
                if now < job.deadline:
                    self._refuse(job.device, job.request.id, Why.BUSY)
                else:
                    self._count("expired")
            if jobs:
                self._run(jobs, now)
            else:
                self._bell.get()

    def _run(self, jobs: list[Job], started: float) -> None:
        """Decode all, then run all, then answer all: each step flushes the others from the processor's cache."""
        decoded, outcomes = [], []
        for job in jobs:
            try:
                if service := self._catalog.services.get(job.request.model):
                    decoded.append((job, service, service.decode(job.request)))
                else:
                    self._refuse(job.device, job.request.id, Why.UNKNOWN_MODEL)
            except Exception as error:
                self._fail(job, error)
        for job, service, tensor in decoded:
            try:
                outcomes.append((job, service, *service.run(job.request, tensor)))
            except Exception as error:
                self._fail(job, error)
        now = time.monotonic()
        for job, service, guess, onward in outcomes:
            if onward:
                self._forward(job, service, guess, onward, now)
            else:
                self._answer(job, guess, True)
        with self._lock:
            self.inference_s += now - started
            expected = sum([service.seconds for _, service, _, _ in outcomes])
            for service in {service for _, service, _, _ in outcomes}:
                service.observe(service.seconds / expected * (now - started), now)
                self._seconds = service.seconds

    def _fail(self, job: Job, error: Exception) -> None:
        malformed = isinstance(error, PayloadError | InputError)
        if not malformed and not self._reported_failure:
            self._reported_failure = True
            log.error("inference failed; later failures are only counted", exc_info=error)
        self._refuse(job.device, job.request.id, Why.MALFORMED if malformed else Why.FAILED)

    def _forward(self, job: Job, service: Service, guess: Guess | None, onward: Onward, now: float) -> None:
        assert self._uplink and service.next_model  # a service stops short of the last stage only on a cloudlet
        with self._lock:
            self._counts["forwarded"] += 1
            self._forwarded += 1
        left = job.deadline - now
        left -= max(_LEAST_RESERVE, left * _RESERVE)
        payload, level, thresholds = onward
        tier, background = service.tier + 1, job.request.background
        reply = self._uplink.ask(service.next_model, tier, payload, level, left, thresholds, background)
        reply.add_done_callback(partial(self._relay, job, guess))

    def _relay(self, job: Job, guess: Guess | None, future: Future[Answer | Failure]) -> None:
        reply = future.result()
        if isinstance(reply, Answer):
            self._send_answer(job, reply.exit, reply.confident, reply.top, reply.fallback)
        else:
            self._count("fallbacks")
            self._answer(job, guess, False)
        with self._lock:
            self._forwarded -= 1

    def _answer(self, job: Job, guess: Guess | None, confident: bool) -> None:
        if guess is None:  # a cloudlet without an exit has no guess to fall back on
            self._refuse(job.device, job.request.id, Why.FAILED)
        else:
            top = tuple([(index, max(0.0, min(share, 1.0))) for index, share in guess.top(TOP)])
            self._send_answer(job, guess.exit, confident, top, not confident)

    def _send_answer(
        self, job: Job, exit_: int, confident: bool, top: tuple[tuple[int, float], ...], fallback: bool
    ) -> None:
        held = to_ms(time.monotonic() - job.arrived)
        self._count("answered")
        self._reply(job.device, Answer(job.request.id, to_ms(self.load()), held, exit_, confident, top, fallback))

    def _refuse(self, device: str, id_: int | None, why: Why) -> None:
        self._count(_COUNTED_AS.get(why, "refused"))
        if id_ is not None:
            self._reply(device, Refusal(id_, to_ms(self.load()), why))

    def _reply(self, device: str, reply: Reply) -> None:
        self._send(device, messages.encode(reply))

    def _count(self, name: str) -> None:
        with self._lock:
            self._counts[name] += 1
