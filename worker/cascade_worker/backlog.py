"""The requests that wait for a thread: bounded, fair between devices, and aware of deadlines.

No I/O: the time is an argument.
"""

from collections import OrderedDict, deque
from dataclasses import dataclass

from cascade_broker.messages import Request

MAX_JOBS = 1024
MAX_BYTES = 64 << 20
MAX_BACKGROUND = 32
MAX_GROUP, GROUP_SECONDS = 8, 0.016
_STALE_ESTIMATE = 1.0


@dataclass(eq=False, slots=True)
class Job:
    device: str
    request: Request
    arrived: float
    seconds: float
    """How long it is expected to run."""

    @property
    def deadline(self) -> float:
        return self.arrived + self.request.time_left_ms / 1000


class Backlog:
    """Devices take turns, so one that floods the worker delays only itself. Background jobs go last."""

    def __init__(self, threads: int) -> None:
        self.running = 0
        self._threads = threads
        self._lines: OrderedDict[str, deque[Job]] = OrderedDict()
        self._background: deque[Job] = deque()
        self._rounds: list[int] = []
        """How many devices have a first job waiting, a second, and so on."""
        self._count = self._bytes = 0
        self._mean_seconds = self._taken_at = 0.0

    def __len__(self) -> int:
        return self._count + len(self._background)

    def wait(self, place: int = 0) -> float:
        """Seconds until a new job would start, if its device has `place` waiting already."""
        ahead = sum(self._rounds[: place + 1]) + self.running + 1 - self._threads
        return max(0, ahead) * self._mean_seconds / self._threads

    def seconds(self) -> float:
        """How long the jobs that no thread is free for will take, background ones aside."""
        return max(0, self._count + self.running - self._threads) * self._mean_seconds / self._threads

    def offer(self, job: Job, estimated_at: float) -> list[Job]:
        """Take a job whose `seconds` date from `estimated_at`. Returns those that are turned away: it, or others."""
        if job.request.background:
            if len(self._background) >= MAX_BACKGROUND:
                return [job]
            self._background.append(job)
            return []
        place = len(self._lines.get(job.device, ()))
        if not self._count and not self.running and job.arrived - estimated_at > _STALE_ESTIMATE:
            job.seconds = 0.0  # Only running a job can show that a slow spell is over.
        # If no thread has come free for a long time, none is likely to soon, whatever the estimates say.
        stall = job.arrived - self._taken_at if self.running >= self._threads else 0.0
        # The wait counts double: other devices may yet get in front, and an answer just in time is easily late.
        if job.arrived + 2 * max(self.wait(place), stall) + job.seconds >= job.deadline:
            return [job]
        evicted: list[Job] = []
        while self._count >= MAX_JOBS or (self._count and self._bytes + len(job.request.payload) > MAX_BYTES):
            if len(self._rounds) <= place + 1:
                return [*evicted, job]
            evicted.append(self._remove(max(self._lines.values(), key=len), -1))
        self._lines.setdefault(job.device, deque()).append(job)
        if place == len(self._rounds):
            self._rounds.append(0)
        self._rounds[place] += 1
        self._count += 1
        self._bytes += len(job.request.payload)
        return evicted

    def take(self, now: float) -> tuple[list[Job], list[Job]]:
        """Return the jobs for one thread, which `done` must follow, and those passed over as they would be late.

        It is one job, unless there is plenty for the other threads and each has time to wait for the rest.
        """
        jobs: list[Job] = []
        late, seconds = [], 0.0
        while self:
            if self._lines:
                device, line = next(iter(self._lines.items()))
                if jobs and not self._can_join(line[0], jobs, seconds, now):
                    break
                self._lines.move_to_end(device)
                job = self._remove(line, 0)
            elif jobs:
                break
            else:
                job = self._background.popleft()
            if now + job.seconds < job.deadline:
                jobs.append(job)
                seconds += job.seconds
                self._mean_seconds += (job.seconds - self._mean_seconds) / (8 if self._mean_seconds else 1)
            else:
                late.append(job)
        if jobs:
            self.running += 1
            self._taken_at = now
        return jobs, late

    def _can_join(self, job: Job, jobs: list[Job], seconds: float, now: float) -> bool:
        spare = self._count > len(jobs) * (self._threads - 1) and len(jobs) < MAX_GROUP
        patient = min(job.deadline, jobs[-1].deadline) > now + 2 * GROUP_SECONDS
        return spare and patient and seconds + job.seconds <= GROUP_SECONDS

    def done(self) -> None:
        self.running -= 1

    def _remove(self, line: deque[Job], end: int) -> Job:
        job = line[end]
        del line[end]
        if not line:
            del self._lines[job.device]
        self._rounds[len(line)] -= 1
        if not self._rounds[-1]:
            self._rounds.pop()
        self._count -= 1
        self._bytes -= len(job.request.payload)
        return job
