"""How fast to download, so that answers still get through. No I/O."""

import math

MAX_BATCH = 32  # hosted brokers limit a connection's subscriptions
HOLD = 0.2  # seconds for which a batch may fill the link


class Pace:
    """Batches grow while they are quick, and each is followed by a rest as long as it filled the link."""

    def __init__(self) -> None:
        self.batch = 1
        self._round_trip = math.inf

    def rest_after(self, count: int, seconds: float) -> float:
        """Take the time that a batch of `count` messages took, and return the seconds to rest."""
        # The quickest batch, usually the tiny head, shows the delay. A far link is not a full one.
        self._round_trip = min(self._round_trip, seconds)
        held = seconds - self._round_trip
        self.batch = max(1, min(MAX_BATCH, 2 * count, int(count * HOLD / max(held, 1e-6))))
        return held
