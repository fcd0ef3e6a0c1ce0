"""The data of the page. Devices are filtered and paged here, so its size does not grow with the fleet."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from cascade_broker.config import Config, merge
from cascade_broker.reports import DeviceStatus
from cascade_core.errors import InputError
from cascade_fleet import changes, wording
from cascade_fleet.activity import Mix
from cascade_fleet.health import cap_of, problems
from cascade_fleet.live import LiveFleet
from cascade_fleet.prediction import estimate
from cascade_fleet.rollout.standing import Standing, standings
from cascade_fleet.state import Fleet, Target, targets_of

ROWS = 25
_LISTED = 100  # workers and groups
_UNMEASURED_STOPS = (0, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99, 1)


@dataclass(frozen=True)
class Query:
    """What the visitor has chosen."""

    target: Target
    search: str = ""
    page: int = 0


def describe(live: LiveFleet, query: Query, now: float) -> dict[str, Any]:
    fleet, connection = live.snapshot(), live.connection
    devices = list(fleet.devices.values())
    online = [status for status in devices if status.online]
    faults = {status.device: problems(fleet, status) for status in devices}
    needle = query.search.lower()
    found = [s for s in devices if needle in f"{s.device} {s.group or ''} {s.bundle}".lower()]
    found.sort(key=lambda status: (not faults[status.device], status.online, status.device))
    pages = max(1, -(-len(found) // ROWS))
    page = min(max(query.page, 0), pages - 1)
    shown = found[page * ROWS : (page + 1) * ROWS]
    rollouts = standings(fleet, live.history, [status.device for status in shown])
    return {
        "now": now,
        "broker": {"address": str(connection.settings), "connected": connection.connected, "error": connection.error},
        "totals": {
            "devices": len(devices),
            "online": len(online),
            "troubled": sum(map(bool, faults.values())),
            "drifting": sum(bool(status.drift_alarm) for status in online),
            "workers": len(fleet.workers),
            "mix": sum((live.lately(status)[0] for status in online), Mix()),
        },
        "groups": sorted({status.group for status in devices if status.group})[:_LISTED],
        "found": len(found),
        "page": page,
        "pages": pages,
        "devices": [_device(live, fleet, s, faults[s.device], rollouts[s.device]) for s in shown],
        "workers": [
            {"status": worker, "counters": fleet.counters.get(name)}
            for name, worker in sorted(fleet.workers.items())[:_LISTED]
        ],
        "results": live.recent(),
        "control": _control(fleet, query.target),
    }


def _device(
    live: LiveFleet, fleet: Fleet, status: DeviceStatus, faults: list[str], rollout: Standing
) -> dict[str, Any]:
    mix, last = live.lately(status)
    levels = (fleet.configs[target].config for target in targets_of(status) if target in fleet.configs)
    return {
        "status": status,
        "mix": mix,
        "last": last,
        "problems": faults,
        "standing": changes.standing(fleet, status),
        "desired": merge(levels, status.bundle).given(),
        "rollout": rollout,
        "caps": {period: cap_of(status, period) for period in ("day", "month")},
    }


def _control(fleet: Fleet, target: Target) -> dict[str, Any]:
    """The trade-off curve of the bundle that most of the target's devices run, and where they are on it."""
    reached = list(filter(target.covers, fleet.devices.values()))
    bundles = Counter(status.bundle for status in reached).most_common(1)
    running = [status for status in reached if status.bundle == bundles[0][0]]
    ladder = next(filter(None, map(fleet.ladder_of, running)), None)
    retained = fleet.configs.get(target)
    above = targets_of(reached[0]) if reached else [target]
    levels = [fleet.configs[level].config for level in above[: above.index(target) + 1] if level in fleet.configs]
    config = merge(levels, ladder.bundle if ladder else "")
    stops = [row[0] for row in ladder.curve] if ladder and ladder.curve else _UNMEASURED_STOPS
    try:
        curve = [{"threshold": t, "estimate": ladder and estimate(ladder, Config.of({"threshold": t}))} for t in stops]
    except InputError:
        curve, ladder = [{"threshold": t, "estimate": None} for t in _UNMEASURED_STOPS], None
    return {
        "bundle": ladder and ladder.bundle,
        "devices": len(reached),
        "others": len(reached) - len(running),
        "curve": curve,
        "points": ladder.points if ladder else (),
        "config": config.given(),
        "thresholds": running[0].thresholds if running else (),
        "estimate": ladder and estimate(ladder, config),
        "outcome": retained and (retained.error or wording.outcome(changes.receipts(fleet, target, retained))),
    }
