"""The rollouts in force, from which every order is derived. No I/O."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Self

from cascade_broker.rollouts.orders import MAX_MESSAGE_BYTES, BundleId, Entry, Message, Number, Order, rank
from cascade_core.errors import CascadeError, InputError
from cascade_fleet.state import Target

DEPTH = 3
"""A rollout is forgotten once this many later ones have reached all its devices. So two can be rolled back."""
MAX_BUNDLES = 16  # that rollouts name at once; every worker holds each in memory
MAX_STRAGGLERS = 3  # bundles kept only because some device still runs them


@dataclass(frozen=True)
class Rollout:
    number: Number
    bundle: BundleId
    target: Target
    percent: float = 100
    share: float = 1.0
    undone_for: tuple[Target, ...] = ()
    final: bool = False
    """What it replaced has been forgotten, so it cannot be rolled back."""

    def covers(self, other: "Rollout") -> bool:
        return self.target in (Target(), other.target) and self.share >= other.share and not self.undone_for

    @property
    def scope(self) -> str:
        whom = str(self.target) if self.target.name else "the fleet"
        return whom if self.percent == 100 else f"{self.percent:g}% of {whom}"


class History(Message):
    last: int = 0
    """The latest number given out. Numbers are times, so they still rise after a broker has lost its history."""
    rollouts: tuple[Rollout, ...] = ()
    stored: dict[BundleId, bool] = {}  # noqa: RUF012
    """The bundles on the broker, and whether each needs workers."""

    def but(self, **fields: object) -> Self:
        return self.model_copy(update=fields)

    def with_rollout(self, new: Rollout) -> Self:
        earlier = list(self.rollouts)
        # To widen or repeat a rollout is not another step to roll back.
        same = earlier[-1] if earlier else None
        if same and (same.bundle, same.target) == (new.bundle, new.target) and new.percent >= same.percent:
            new = replace(new, share=max(new.share, same.share), final=same.final)
            earlier.pop()
        kept = [new]
        for old in reversed(earlier):
            covering = [place for place, later in enumerate(kept) if later.covers(old)]
            if len(covering) < DEPTH:
                kept.append(old)
            else:
                kept[covering[-1]] = replace(kept[covering[-1]], final=True)
        history = self.but(rollouts=tuple(reversed(kept)))
        if len({rollout.bundle for rollout in kept}) > MAX_BUNDLES or len(history.encode()) > MAX_MESSAGE_BYTES:
            raise InputError(
                f"too many rollouts are in force (at most {MAX_BUNDLES} bundles, and about 800 rollouts); "
                "roll some back, and use groups in place of single devices"
            )
        return history

    def latest(self, levels: Collection[Target] | None = None, device: str | None = None) -> Rollout | None:
        """The latest rollout in force at those levels, and for that device. Without levels, the latest of all."""
        for rollout in reversed(self.rollouts):
            reaches = levels is None or (rollout.target in levels and not set(rollout.undone_for) & set(levels))
            if reaches and (device is None or rank(device) < rollout.share):
                return rollout
        return None

    def without(self, undone: Rollout, target: Target) -> Self:
        """Take a rollout back for a target, which may be narrower than its own."""
        if undone.final:
            raise CascadeError(
                f"the bundle before {undone.bundle} is no longer kept; give its file to `cascade rollout` instead"
            )
        rest = [] if target == undone.target else [replace(undone, undone_for=(*undone.undone_for, target))]
        return self.but(rollouts=tuple(new for old in self.rollouts for new in (rest if old == undone else [old])))

    def orders(self) -> dict[Target, Order]:
        entries: dict[Target, list[Entry]] = {}
        undone: dict[Target, list[int]] = {}
        for rollout in self.rollouts:
            entry = Entry(number=rollout.number, bundle=rollout.bundle, share=rollout.share)
            entries.setdefault(rollout.target, []).append(entry)
            for target in rollout.undone_for:
                undone.setdefault(target, []).append(rollout.number)
        return {
            target: Order(rollouts=tuple(entries.get(target, ())), undone=tuple(undone.get(target, ())))
            for target in entries | undone
        }

    def needed(self, running: Collection[str]) -> list[str]:
        """The bundles that must stay on the broker and the workers, the latest first."""
        named = dict.fromkeys(rollout.bundle for rollout in reversed(self.rollouts))
        stragglers = [bundle for bundle in reversed(self.stored) if bundle in running and bundle not in named]
        return [*named, *stragglers[:MAX_STRAGGLERS]]


def share_for(percent: float, devices: Collection[str]) -> float:
    """The share that takes in that percentage of these devices, rounded up. Chance alone could give a canary none."""
    ranks = [*sorted(map(rank, devices)), 1.0]
    count = math.ceil(round(len(devices) * percent / 100, 9))
    if not devices or percent == 100:
        return percent / 100
    return min(max(percent / 100, math.nextafter(ranks[count - 1], 1)), ranks[count])
