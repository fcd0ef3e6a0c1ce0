"""Scores one phase of the demo. No I/O."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from statistics import median

from cascade_broker.reports import Result
from cascade_fleet.text import table


@dataclass
class Phase:
    """Takes each input's first result after `start`, so that all phases are scored on the very same frames."""

    name: str
    truth: Mapping[str, int]
    start: float
    results: dict[str, Result] = field(default_factory=dict)

    def take(self, result: Result) -> None:
        if result.input and result.input in self.truth and result.time >= self.start:
            self.results.setdefault(result.input, result)

    @property
    def complete(self) -> bool:
        return len(self.results) == len(self.truth)

    def share(self, source: str) -> float:
        return sum(result.source == source for result in self.results.values()) / len(self.results)

    @property
    def accuracy(self) -> float:
        return sum(result.index == self.truth[name] for name, result in self.results.items()) / len(self.results)

    @property
    def bytes_per_frame(self) -> float:
        return sum(result.sent_bytes for result in self.results.values()) / len(self.results)

    def row(self) -> list[str]:
        reasons = Counter(result.reason for result in self.results.values() if result.reason)
        return [
            self.name,
            f"{self.accuracy:.1%}",
            *(f"{self.share(source):.1%}" for source in ("local", "remote", "fallback")),
            f"{self.bytes_per_frame:,.1f}",
            f"{median(result.latency_ms for result in self.results.values()):.1f} ms",
            ", ".join(f"{count:,} {reason}" for reason, count in reasons.most_common()),
        ]


def summary(phases: Iterable[Phase]) -> str:
    header = ["phase", "accuracy", "local", "remote", "fallback", "bytes a frame", "median", "fallback reasons"]
    return table([header, *(phase.row() for phase in phases)], "<>>>>>><")
