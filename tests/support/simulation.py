"""An `Asker`, a link and workers with real backlogs, on a clock that the test turns."""

import heapq
import itertools
import math
import random
from dataclasses import dataclass, field

from cascade_broker import messages
from cascade_broker.asking import Asker, Failure, Question
from cascade_broker.messages import Answer, Hello, Offer, Refusal, Why, to_ms
from cascade_broker.topics import ALL
from cascade_broker.workers import ServedModel, WorkerStatus
from cascade_worker.backlog import Backlog, Job

MODEL = b"\x01" * 8


def status_of(name, model=MODEL, pool=None):
    models = [ServedModel(hash=model.hex(), tier=1, stages=(1,), bundle="ab")] if model else []
    return WorkerStatus(worker=name, route=pool or name, pool=pool, models=models)


@dataclass
class Frame:
    number: int
    asked: float
    deadline: float
    outcomes: list = field(default_factory=list)

    @property
    def reason(self):
        outcome = self.outcomes[0][1]
        return outcome.reason if isinstance(outcome, Failure) else None


class SimulatedWorker:
    """Answers with the class that the payload names, so that a reply to another request shows."""

    def __init__(self, world, name, seconds):
        self.name, self.seconds = name, seconds
        self.silent = False
        self.refuses = None
        self.echoes = ()
        """The delay of each further copy of a reply."""
        self.lateness = 0.0
        self.requests = self.hellos = 0
        self._world, self._backlog = world, Backlog(1)

    def receive(self, data):
        message, now = messages.decode_request(data), self._world.now
        self.hellos += isinstance(message, Hello)
        self.requests += not isinstance(message, Hello)
        if self.silent:
            return
        if isinstance(message, Hello):
            self._reply(Offer(message.id, 0, self.name))
        elif self.refuses:
            self._reply(Refusal(message.id, 0, self.refuses))
        elif self._backlog.offer(Job("device", message, now, self.seconds), now):
            self._reply(Refusal(message.id, self._load(), Why.BUSY))
        else:
            self._start()

    def _load(self):
        return to_ms(self._backlog.wait() + self.seconds)

    def _start(self):
        if not self._backlog.running and (jobs := self._backlog.take(self._world.now)[0]):
            self._world.later(self.seconds * len(jobs), self._finish, jobs)

    def _finish(self, jobs):
        self._backlog.done()
        for job in () if self.silent else jobs:
            top = ((int.from_bytes(job.request.payload[:2]), 1.0),)
            self._reply(Answer(job.request.id, self._load(), to_ms(self._world.now - job.arrived), 1, True, top))
        self._start()

    def _reply(self, reply):
        for delay in (self.lateness, *self.echoes):
            self._world.later(delay, self._world.downlink, messages.encode(reply))


class World:
    """One device on a link that keeps order, as TCP does. It is the asker's carrier."""

    def __init__(self, workers=3, seconds=0.005, seed=0, announce=True, allow=None):
        self.now = 100.0
        self.delay, self.kbits = 0.001, math.inf
        self.frames, self.sent = [], []
        self.checks = self.resets = 0
        self.asker = Asker(self, allow, random.Random(seed))
        self.workers = {name: SimulatedWorker(self, name, seconds) for name in [f"w{n}" for n in range(workers)]}
        self._announce = announce
        self._events, self._order = [], itertools.count()
        self._held, self._free_at, self._session = None, 0.0, 0
        self.asker.expect([MODEL], self.now)
        self.connect()
        self.run(1)

    def connect(self):
        self.asker.set_connected(True, self.now)
        for name in self.workers if self._announce else ():
            self.asker.on_status(name, status_of(name), self.now)

    def disconnect(self):
        self._session, self._free_at = self._session + 1, 0.0
        self.asker.set_connected(False, self.now)

    def kill(self, name):
        """The worker dies, and the broker publishes its will."""
        self.workers.pop(name).silent = True
        self.asker.on_status(name, None, self.now)

    def black_hole(self, on):
        """While it is on nothing arrives, and afterwards all of it does."""
        held, self._held = self._held or [], [] if on else None
        for call in held:
            self.later(0, *call)

    def send(self, route, data, expires):
        assert self.now <= expires
        self.sent.append((self.now, route, messages.decode_request(data)))
        self._free_at = max(self.now, self._free_at) + len(data) * 8 / (self.kbits * 1000)
        for worker in [w for w in self.workers.values() if route in (ALL, w.name)]:
            self.later(self._free_at - self.now + self.delay, self._arrive, self._session, worker.receive, data)
        return True

    def check(self, patience):
        self.checks += 1

    def reset(self):
        self.resets += 1
        self.later(0, self.disconnect)
        self.later(0.2, self.connect)

    def downlink(self, data):
        reply = messages.decode_reply(data)
        self.later(self.delay, self._arrive, self._session, lambda: self.asker.on_reply(reply, self.now))

    def _arrive(self, session, call, *arguments):
        if self._held is not None:
            self._held.append((self._arrive, session, call, *arguments))
        elif session == self._session:
            call(*arguments)

    def later(self, seconds, call, *arguments):
        heapq.heappush(self._events, (self.now + seconds, next(self._order), call, arguments))

    def ask(self, timeout=1.0, size=3000, background=False):
        frame = Frame(len(self.frames), self.now, self.now + timeout)
        self.frames.append(frame)
        payload = (frame.number % 65536).to_bytes(2) + bytes(size - 2)
        self.asker.ask(frame, Question(MODEL, 1, payload, 1, (), background), frame.deadline, self.now)
        self._collect()
        return frame

    def stream(self, seconds, fps=20, **options):
        """Ask at a steady rate, and return the frames, of which the last may still be open."""
        frames = []
        for _ in range(round(seconds * fps)):
            frames.append(self.ask(**options))
            self.run(1 / fps)
        return frames

    def run(self, seconds):
        end = self.now + seconds
        self._collect()
        while (due := min(self.asker.due, self._events[0][0] if self._events else math.inf)) <= end:
            self.now = max(self.now, due)
            if self.asker.due <= self.now:
                self.asker.tick(self.now)
            else:
                _, _, call, arguments = heapq.heappop(self._events)
                call(*arguments)
            self._collect()
        self.now = end

    def _collect(self):
        for frame, outcome in self.asker.finished:
            frame.outcomes.append((self.now, outcome))
        self.asker.finished.clear()

    def requests(self, since=0.0):
        return [message for time, _, message in self.sent if time >= since and not isinstance(message, Hello)]

    def check_promise(self):
        """Each frame has one outcome, by its deadline, and an answer is its own."""
        self.run(max([0, *(frame.deadline - self.now for frame in self.frames)]) + 0.1)
        for frame in self.frames:
            [(time, outcome)] = frame.outcomes
            assert time <= frame.deadline
            assert isinstance(outcome, Failure) or outcome.top[0][0] == frame.number % 65536
