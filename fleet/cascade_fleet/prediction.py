"""What a config does to local share, bytes and disagreement, by the measurements in a bundle's ladder. No I/O."""

from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass
from functools import lru_cache

from pydantic_core import to_json

from cascade_broker.config import OPERATING_KEYS, Config, merge
from cascade_broker.reports import DeviceStatus, Ladder, Point
from cascade_core.errors import InputError
from cascade_fleet.state import Fleet, Target, targets_of


@dataclass(frozen=True)
class Estimate:
    """As measured on the samples that the bundle was built with, while a worker answers."""

    local_share: float
    bytes_per_frame: float
    disagreement: float
    bound: float | None = None
    """The certified disagreement. A threshold set by hand has none."""


@dataclass(frozen=True)
class Prediction:
    """For the devices that run one bundle and make the same move. None where the ladder cannot tell."""

    bundle: str
    devices: int
    before: Estimate | None
    after: Estimate | None


def estimate(ladder: Ladder, config: Config) -> Estimate | None:
    """None for a list of thresholds that was never measured."""
    threshold, asked = config.threshold, config.max_disagreement
    if threshold is None:
        within = [point for point in ladder.points if asked is not None and point.max_disagreement <= asked]
        return _certified(ladder.points[ladder.default] if asked is None else (within or ladder.points[:1])[-1])
    if not isinstance(threshold, tuple):
        return _on_curve(ladder, threshold)
    return _on_curve(ladder, threshold[0]) if len(set(threshold)) == 1 else None


def predict(fleet: Fleet, target: Target, message: Config) -> list[Prediction]:
    """What retaining `message` at `target` does to each device that it reaches, the largest group first."""
    moves: Counter[tuple[str, Estimate | None, Estimate | None]] = Counter()
    for status in filter(target.covers, fleet.devices.values()):
        before = after = None
        if ladder := fleet.ladder_of(status):
            now, later = _configs(fleet, status, target, message)
            before, after = estimate(ladder, now), estimate(ladder, later)
        moves[status.bundle, before, after] += 1
    return [Prediction(bundle, count, before, after) for (bundle, before, after), count in moves.most_common()]


def _configs(fleet: Fleet, status: DeviceStatus, target: Target, message: Config) -> tuple[Config, Config]:
    """A device's config now, and after the change."""
    levels = {
        level: fleet.configs[level].config if level in fleet.configs else Config() for level in targets_of(status)
    }
    desired = merge(levels.values(), status.bundle)
    # A will has no config. Otherwise the status is the truth, since it alone shows the device's own options.
    now = (
        _operating(to_json({k: v for k, v in status.config.items() if k in OPERATING_KEYS}))
        if status.config
        else desired
    )
    own = Config() if desired.model_fields_set & OPERATING_KEYS else now
    return now, merge([own, *(levels | {target: message}).values()], status.bundle)


@lru_cache(maxsize=256)
def _operating(message: bytes) -> Config:
    try:
        return Config.parse(message)
    except InputError:
        return Config()


def _certified(point: Point) -> Estimate:
    return Estimate(point.local_share, point.bytes_per_frame, point.disagreement, point.max_disagreement)


def _on_curve(ladder: Ladder, threshold: float) -> Estimate | None:
    curve = ladder.curve
    if not curve or not curve[0][0] <= threshold <= curve[-1][0]:
        return None
    place = bisect_left(curve, threshold, key=lambda row: row[0])
    low, high = curve[max(place - 1, 0)], curve[min(place, len(curve) - 1)]
    weight = (threshold - low[0]) / (high[0] - low[0]) if high[0] > low[0] else 1.0
    return Estimate(*(a + weight * (b - a) for a, b in zip(low[1:], high[1:], strict=True)))
