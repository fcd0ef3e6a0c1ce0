"""The fleet's view together with its latest results and its rollouts, for the dashboard and Home Assistant."""

from collections import deque

from cascade_broker.connection import Connection
from cascade_broker.reports import DeviceStatus, LastFrame, Result
from cascade_fleet import feed
from cascade_fleet.activity import Activity, Mix
from cascade_fleet.rollout.history import History
from cascade_fleet.view import FleetView

RECENT = 20


class LiveFleet(FleetView):
    """Thread-safe. It keeps nothing about a device that has no status."""

    def __init__(self, connection: Connection) -> None:
        self.history = History()
        self._activity: dict[str, Activity] = {}
        self._recent: deque[Result] = deque(maxlen=RECENT)
        super().__init__(connection, ladders=True)
        feed.follow(connection, Result, self._take_result)
        self._follow(connection.topics.join("rollouts", "history"), self._take_history)

    def recent(self) -> list[Result]:
        """The newest first."""
        with self._lock:
            return list(reversed(self._recent))

    def lately(self, status: DeviceStatus) -> tuple[Mix, LastFrame | None]:
        with self._lock:
            activity = self._activity.get(status.device)
            return (activity.mix(), activity.last()) if activity else (Mix(), status.last)

    def _take_status(self, name: str, payload: bytes) -> None:
        super()._take_status(name, payload)
        if status := self._fleet.devices.get(name):
            if name not in self._activity:
                self._activity[name] = Activity()
            self._activity[name].take_status(status)
        else:
            self._activity.pop(name, None)

    def _take_history(self, _: str, payload: bytes) -> None:
        self.history = History.parse(payload) if payload else History()

    def _take_result(self, result: Result) -> None:
        with self._lock:
            self._recent.append(result)
            if activity := self._activity.get(result.device):
                activity.take_result(result)
