"""What a user can ask of `build`."""

import re
from dataclasses import dataclass
from math import inf
from typing import Literal, Self

from cascade_core.errors import InputError

_LINK = re.compile(r"\s*(\d+\.?\d*)\s*([kmg])(?:bit(?:/s)?|bps)\s*,\s*(\d+\.?\d*)\s*ms\s*", re.IGNORECASE)


@dataclass(frozen=True)
class Link:
    bits_per_second: float
    round_trip: float  # seconds

    @classmethod
    def parse(cls, text: str) -> Self:
        match = _LINK.fullmatch(text)
        if not match or not float(match[1]):
            raise InputError(f"{text!r} is not a link; give its bandwidth and round trip, such as 1Mbit,100ms")
        return cls(float(match[1]) * 1000 ** ("kmg".index(match[2].lower()) + 1), float(match[3]) / 1000)

    def __str__(self) -> str:
        return f"{self.bits_per_second / 1e6:g}Mbit,{self.round_trip * 1000:g}ms"


USUAL_LINK = Link(10e6, 0.05)
PAPER_LINKS = tuple(Link(bits, delay) for bits in (1e6, 10e6, 100e6) for delay in (0.01, 0.1))


@dataclass(frozen=True)
class Options:
    max_disagreement: float = 0.01
    max_accuracy_loss: float | None = None  # if given, this is the budget instead
    device_share: float = 0.6
    device_bytes: float = inf  # of the device's copy of the bundle
    message_bytes: float = 1e6  # the broker's limit
    payload: Literal["activation", "lossless", "image"] = "activation"
    method: Literal["best", "paper"] = "best"
    cuts: tuple[int, ...] | None = None  # site numbers; () keeps every stage on the device; None searches
    exits: tuple[int, ...] | None = None  # site numbers; None searches
    int8: bool = False
    link: Link | None = None  # minimise the mean latency over this link, in place of bytes
    slowdown: float = 10.0  # the device's time over this machine's
    effort: float = 1.0  # how long convolutional exits train, and on how many views
    view_bytes: int = 900_000_000  # the memory for the exits' training data

    @property
    def budget(self) -> float:
        return self.max_disagreement if self.max_accuracy_loss is None else self.max_accuracy_loss

    @property
    def minimises_time(self) -> bool:
        return self.link is not None or self.cuts == ()
