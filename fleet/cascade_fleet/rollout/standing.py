"""Where each device stands, by its status and the history. No I/O."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime

from cascade_broker.reports import DeviceStatus
from cascade_broker.rollouts.orders import rank, wanted
from cascade_fleet.rollout.history import History, Rollout
from cascade_fleet.state import Fleet, Target, targets_of
from cascade_fleet.text import count, printable, some

STATES = ("active", "downloading", "testing", "waiting", "pending", "offline", "failed")
_SETTLED = ("active", "offline", "failed")


@dataclass(frozen=True)
class Standing:
    bundle: str
    wanted: str | None  # None is the bundle that the device was installed with
    state: str
    percent: int = 0
    detail: str | None = None


def reached(fleet: Fleet, rollout: Rollout, within: Target | None = None) -> list[str]:
    """The known devices that a rollout is for."""
    return [
        name
        for name, status in fleet.devices.items()
        if rollout.target.covers(status) and (within or Target()).covers(status) and rank(name) < rollout.share
    ]


def standings(fleet: Fleet, history: History, devices: Collection[str]) -> dict[str, Standing]:
    orders = history.orders()

    def standing(status: DeviceStatus) -> Standing:
        entry = wanted([orders[target] for target in targets_of(status) if target in orders], status.device)
        goal, progress = entry.bundle if entry else None, status.rollout
        current = (progress.number if progress else 0) == (entry.number if entry else 0)
        if not status.online and not (current and progress and progress.state == "active"):
            return Standing(status.bundle, goal, "offline")
        if current and progress:
            return Standing(status.bundle, goal, progress.state, progress.percent, progress.detail)
        return Standing(status.bundle, goal, "active" if current else "pending")

    return {name: standing(fleet.devices[name]) for name in sorted(devices) if name in fleet.devices}


def is_settled(found: dict[str, Standing]) -> bool:
    return all(standing.state in _SETTLED for standing in found.values())


def summary(found: dict[str, Standing]) -> str:
    counts = Counter(standing.state for standing in found.values())
    percents = [standing.percent for standing in found.values() if standing.state == "downloading"]
    notes = {"downloading": f" ({sum(percents) // max(1, len(percents))}%)"}
    parts = ", ".join(f"{counts[state]:,} {state}{notes.get(state, '')}" for state in STATES if counts[state])
    return f"{count(len(found), 'device')}: {parts}" if found else "no device has reported yet"


def remarks(found: dict[str, Standing]) -> list[str]:
    """A line for each kind of trouble, with the devices that have it."""
    usual = {"offline": "will follow on their return", "pending": "no word yet; is --no-updates set?"}
    groups: dict[tuple[str, str], list[str]] = {}
    for name, standing in found.items():
        if detail := standing.detail or usual.get(standing.state):
            groups.setdefault((standing.state, detail), []).append(name)
    return [f"  {state}: {some(names)}: {printable(detail)}" for (state, detail), names in sorted(groups.items())]


def describe(rollout: Rollout) -> str:
    when = datetime.fromtimestamp(min(rollout.number, 1 << 36), UTC).strftime("%Y-%m-%d %H:%M UTC")
    undone = f", rolled back for {some([str(target) for target in rollout.undone_for])}" if rollout.undone_for else ""
    return printable(f"{when}  {rollout.bundle}  to {rollout.scope}{undone}")
