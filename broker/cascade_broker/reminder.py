"""When to try something again. No I/O: the time is an argument."""

import math
import random
from dataclasses import dataclass

_FIRST_WAIT, _LONGEST_WAIT = 0.5, 120.0


@dataclass
class Reminder:
    """Falls due at ever longer intervals, so that a long outage costs few bytes."""

    due: float = math.inf
    _interval: float = _FIRST_WAIT

    def start(self, due: float) -> None:
        """Fall due at `due`, unless already running."""
        if self.due == math.inf:
            self.due, self._interval = due, _FIRST_WAIT

    def stop(self) -> None:
        self.due = math.inf

    def snooze(self, now: float, rng: random.Random) -> None:
        self.due = now + self._interval * rng.uniform(1, 1.5)
        self._interval = min(_LONGEST_WAIT, 2 * self._interval)
