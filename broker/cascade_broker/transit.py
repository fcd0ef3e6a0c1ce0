"""How long the link would take to carry a request and its reply. No I/O: the time is an argument."""

from collections import deque
from statistics import median_low
from typing import NamedTuple

_JITTER = 0.01
_TRIAL_INTERVAL = 10.0


class Departure(NamedTuple):
    time: float
    start: int
    """How many bytes were known to have crossed by then."""
    end: int
    """How many will have crossed when this message has."""
    alone: bool


class Transit:
    """Models the link as a fixed delay, which probes measure, plus a time for each byte, which requests measure.

    TCP keeps order, so any reply shows that all that was sent before its request has crossed.
    """

    def __init__(self) -> None:
        self.round_trip: float | None = None
        """Seconds that recent messages spent on the link, there and back."""
        self.measured_at = 0.0
        self._sent = self._crossed = 0
        self._delay: float | None = None
        self._per_byte = 0.0
        self._last_probe = 0.0
        self._trial_at = 0.0
        self._times: deque[float] = deque(maxlen=5)
        self._loads: deque[tuple[int, float]] = deque(maxlen=4)

    def depart(self, size: int, now: float) -> Departure:
        alone = self._sent == self._crossed
        self._sent += size
        return Departure(now, self._crossed, self._sent, alone)

    def forget_queue(self) -> None:
        """The connection went, with all that was queued on it."""
        self._crossed = self._sent

    def crossed(self, departure: Departure) -> None:
        """Learn from a refusal, which does not say how long the worker held the request."""
        self._crossed = max(self._crossed, departure.end)

    def arrive(self, departure: Departure, held: float, probe: bool, now: float) -> None:
        """Learn from a reply that the worker took `held` seconds over."""
        if departure.end <= self._crossed:
            return  # A later message overtook it, so it was held up beyond the link.
        self._crossed = departure.end
        seconds = max(0.0, now - departure.time - held)
        self._times.append(seconds)
        self.round_trip, self.measured_at = median_low(self._times), now
        if probe:
            if seconds < self._last_probe / 2:
                self._trial_at = now
            self._last_probe = seconds
        else:
            self._loads.append((departure.end - departure.start, seconds))
            self._trial_at = now + _TRIAL_INTERVAL
        if self._delay is None or seconds < self._delay or (probe and departure.alone):
            self._delay = seconds
        # The best of the last few, because one hiccup must not stop all offloading.
        if len(self._loads) >= 2:
            self._per_byte = max(0.0, min((taken - self._delay - _JITTER) / size for size, taken in self._loads))

    def predict(self, size: int) -> float:
        """Seconds on the link for a request of `size` bytes, behind those already under way, and for its reply."""
        return (self._delay or 0.0) + (self._sent - self._crossed + size) * self._per_byte

    def deserves_trial(self, time_left: float, now: float) -> bool:
        """Whether to send a request that is predicted to be late: only a request can show that bandwidth is back."""
        return self._sent == self._crossed and now >= self._trial_at and (self._delay or 0.0) < time_left
