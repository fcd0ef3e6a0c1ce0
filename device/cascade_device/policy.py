"""What a bundle and a config together mean for a frame."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Self

from cascade_broker.config import MAX_TIMEOUT_MS, Config
from cascade_core.bundle import Bundle
from cascade_core.errors import InputError
from cascade_core.manifest import Attempt
from cascade_core.runner import answers

LOSSLESS_FROM = 1.0  # halvings; the lossless level costs so much that it comes last


@dataclass(frozen=True)
class Policy:
    """How sure each exit, and the reply to each attempt, must be."""

    thresholds: tuple[float, ...]
    attempts: tuple[Attempt, ...]
    budget: float  # the disagreement that the audit tests against
    bytes_per_frame: float  # as calibrated; the audit's and the retuning's bytes are measured against it
    local_share: float  # as calibrated
    by_hand: bool

    @classmethod
    def of(cls, bundle: Bundle, config: Config) -> Self:
        asked = config.max_disagreement
        point = bundle.default_point if asked is None else bundle.point_for(asked)
        if config.threshold is None:
            budget = point.max_disagreement and (asked or point.max_disagreement)
            return cls(
                point.thresholds, point.attempts, budget, point.bytes_per_frame, point.local_share, by_hand=False
            )
        # An exact point has no budget to hold a threshold to, so the next on the ladder lends its own.
        inexact = (other for other in (point, *bundle.manifest.points) if other.max_disagreement)
        guide = next(inexact, point)
        thresholds = per_exit(config.threshold, bundle.early_exits)
        return cls(
            thresholds, point.attempts, guide.max_disagreement, guide.bytes_per_frame, guide.local_share, by_hand=True
        )

    def tightened(self, exits: float, replies: float, finer: Sequence[int]) -> Self:
        """Halve the doubt that each exit, and each reply, may have so many times. `finer` are levels to fall to."""
        if not (exits or replies):
            return self
        doubt = 0.5**replies
        *coarse, last = self.attempts
        attempts = [Attempt(attempt.level, 1 - (1 - attempt.accept) * doubt) for attempt in coarse]
        if finer and replies:
            attempts += [Attempt(last.level, 1 - doubt**0.5), Attempt(finer[0])]
        elif last.level and replies > LOSSLESS_FROM:
            attempts += [Attempt(last.level, 1 - 0.5 ** ((replies - LOSSLESS_FROM) / 2)), Attempt(0)]
        else:
            attempts.append(last)
        thresholds = tuple(1 - (1 - threshold) * 0.5**exits for threshold in self.thresholds)
        return replace(self, thresholds=thresholds, attempts=tuple(attempts))


def finer_levels(bundle: Bundle, level: int) -> list[int]:
    """Lossy levels of the first cut that cost clearly more than `level` and than each other, cheapest first."""
    levels = bundle.manifest.cuts[0].levels
    found: list[int] = []
    for number in sorted(range(1, len(levels)), key=lambda n: levels[n].bytes) if level else ():
        if levels[number].bytes > 1.6 * levels[(found or [level])[-1]].bytes:
            found.append(number)
    return found


def link_rule(config: Config, confidence: float, rtt: float | None) -> str | None:
    """The reason, if any, why the link is too dear for a frame this confident. `rtt` is in seconds."""
    if config.metered and config.metered_threshold is not None and answers(confidence, config.metered_threshold):
        return "metered"
    if rtt is not None and any(
        rtt * 1000 > rule.above_ms and answers(confidence, rule.threshold) for rule in config.rtt_thresholds
    ):
        return "slow_link"
    return None


def per_exit(threshold: float | Sequence[float], exits: int) -> tuple[float, ...]:
    """Check a caller's threshold, and give it for each early exit."""
    given = tuple(threshold) if isinstance(threshold, list | tuple) else (threshold,) * max(exits, 1)
    if not all(_is_within(value, 1) for value in given) or len(given) not in (exits, max(exits, 1)):
        raise InputError(f"threshold cannot be {threshold!r}; give a number from 0 to 1, or a list of {exits}")
    return tuple(map(float, given[:exits]))  # type: ignore[arg-type]


def seconds(timeout: float) -> float:
    """Check a caller's timeout."""
    if not _is_within(timeout, MAX_TIMEOUT_MS / 1000):
        raise InputError(f"timeout cannot be {timeout!r}; give seconds, from 0 to {MAX_TIMEOUT_MS // 1000}")
    return float(timeout)


def _is_within(value: object, limit: float) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and 0 <= float(value) <= limit
