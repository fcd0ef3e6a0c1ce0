"""When to connect again, and to which address. No I/O: the time is an argument."""

import random
import secrets

_STEADY_SESSION = 10.0
_LONGEST_WAIT = 3.0
_LONGEST_COSTLY_WAIT = 120.0
_FIRST_TWIN_WAIT, _LONGEST_TWIN_WAIT = 30.0, 300.0
_TWIN_MEMORY = 900.0


class Backoff:
    """Goes round the addresses, and waits a jittered time after each round so that a fleet does not return as one."""

    def __init__(self, addresses: int, rng: random.Random | None = None) -> None:
        self._random = rng or random.Random()
        self._addresses = addresses
        self._failures = 0
        # A random start spreads a fleet over the nodes of a cluster.
        self.index = self._random.randrange(addresses)

    def after(self, lasted: float, costly: bool) -> float:
        """Move on from a try that `lasted` so many seconds, and return the seconds to wait.

        A `costly` failure is a refused login or certificate: it spends a handshake on a metered link every time,
        and will not mend by itself.
        """
        self._failures = 1 if lasted > _STEADY_SESSION else self._failures + 1
        self.index = (self.index + 1) % self._addresses
        rounds, position = divmod(self._failures, self._addresses)
        longest = _LONGEST_COSTLY_WAIT if costly else _LONGEST_WAIT
        wait = 0.2 if position else min(longest, 0.2 * 2.0 ** min(rounds, 12))
        return wait * self._random.uniform(0.3, 1)


class Claim:
    """Tells a twin with the same client id from a bad link: in MQTT 3.1.1 both just close the socket.

    On each connect a client reads the retained token under its id, then writes its own. Finding another's token
    after having written its own means that someone else was here in between.
    """

    def __init__(self) -> None:
        self.token = secrets.token_hex(4).encode()
        self._written = False
        self._watching = False
        self._sightings = 0
        self._last_sighting = 0.0

    def begin_session(self) -> None:
        self._watching = self._written

    def saw(self, token: bytes, now: float) -> None:
        if token == self.token:
            self._written = True
        elif token and self._watching:
            self._watching = False
            self._sightings = 1 + self._recent(now)
            self._last_sighting = now

    def _recent(self, now: float) -> int:
        return self._sightings if now - self._last_sighting < _TWIN_MEMORY else 0

    def duplicate(self, now: float) -> bool:
        # One sighting may be an earlier boot's token, from a broker that restored an old snapshot.
        return self._recent(now) >= 2

    def wait(self, now: float) -> float:
        """Seconds to leave the id to the twin."""
        if not self.duplicate(now):
            return 0.0
        return min(_LONGEST_TWIN_WAIT, _FIRST_TWIN_WAIT * 2.0 ** min(self._sightings - 2, 8)) * random.uniform(0.5, 1)
