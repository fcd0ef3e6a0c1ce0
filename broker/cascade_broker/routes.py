"""The routes that an asker knows, and how each has behaved. No I/O: the time is an argument."""

import math
import random
from collections.abc import Collection
from dataclasses import dataclass, field

from cascade_broker.reminder import Reminder
from cascade_broker.workers import WorkerStatus

_MAX_WORKERS = 4096
_TIMEOUTS_TO_STOP = 3


@dataclass(eq=False)
class Route:
    """One worker, or one pool."""

    name: str
    pool: bool = False
    members: dict[str, frozenset[bytes]] = field(default_factory=dict)
    models: set[bytes] = field(default_factory=set)
    latency: float = 0.0
    """Seconds for an answer, smoothed. A new route starts at zero, so that it gets tried."""
    outstanding: int = 0
    timeouts: int = 0
    heard_at: float = -math.inf
    probe: Reminder = field(default_factory=Reminder)
    """Runs while the route is silent."""

    @property
    def stopped(self) -> bool:
        """The breaker is open: only probes go here until one is answered."""
        return self.timeouts >= _TIMEOUTS_TO_STOP

    def heard(self, now: float) -> None:
        self.timeouts, self.heard_at = 0, now
        self.probe.stop()

    def observe(self, seconds: float) -> None:
        # Bad news counts at once, and good news by degrees.
        self.latency = max(seconds, self.latency + (seconds - self.latency) / 4)


class Routes:
    def __init__(self, rng: random.Random) -> None:
        self.by_name: dict[str, Route] = {}
        self._of_worker: dict[str, Route] = {}
        self._random = rng

    def announce(self, worker: str, status: WorkerStatus | None, now: float) -> Route | None:
        """Take a worker's status, or its deletion. Returns a route that has ceased to exist, if any."""
        # A route learnt from an offer has no members, and bears its worker's name.
        old = self._of_worker.pop(worker, None) or self.by_name.get(worker)
        if old:
            old.members.pop(worker, None)
            old.models = set().union(*old.members.values())
        if status and len(self._of_worker) < _MAX_WORKERS:
            route = self._of_worker[worker] = self.by_name.setdefault(status.route, Route(status.route))
            route.members[worker] = frozenset(bytes.fromhex(model.hash) for model in status.models)
            route.models |= route.members[worker]
            route.pool = status.pool is not None
            route.heard(now)
        return self.by_name.pop(old.name) if old and not old.members else None

    def offer(self, name: str, model: bytes, now: float) -> None:
        if name in self.by_name or len(self.by_name) < _MAX_WORKERS:
            route = self.by_name.setdefault(name, Route(name))
            route.models.add(model)
            route.heard(now)

    def serving(self, model: bytes) -> list[Route]:
        return [route for route in self.by_name.values() if model in route.models]

    def usable(self, model: bytes) -> bool:
        return any(model in route.models and not route.stopped for route in self.by_name.values())

    def choose(self, model: bytes, tried: Collection[Route] = ()) -> Route | None:
        """The better of two routes drawn at random. If all took the very best, a fleet would swamp it."""
        # A pool may be tried twice, since the broker hands the second request to another member.
        routes = [route for route in self.serving(model) if not route.stopped and (route.pool or route not in tried)]
        routes = [route for route in routes if route.probe.due == math.inf] or routes
        if len(routes) < 2:
            return routes[0] if routes else None
        better, worse = sorted(self._random.sample(routes, 2), key=self._cost)
        # A bad name fades, so a route that has mended gets another chance.
        worse.latency *= 0.97
        return better

    def _cost(self, route: Route) -> float:
        return (route.latency + 0.001) * (1 + route.outstanding) * self._random.uniform(1, 1.5)
