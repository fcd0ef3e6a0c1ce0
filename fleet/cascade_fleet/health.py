"""What is wrong with a device, for the status table and the dashboard. No I/O."""

from cascade_broker.reports import DeviceStatus
from cascade_fleet.changes import standing
from cascade_fleet.state import Fleet


def cap_of(status: DeviceStatus, period: str) -> int | None:
    """The cap in bytes for the `day` or the `month`."""
    cap = status.config.get({"day": "daily_bytes", "month": "monthly_bytes"}[period])
    return cap if isinstance(cap, int) and 0 <= cap < 1 << 63 else None


def problems(fleet: Fleet, status: DeviceStatus) -> list[str]:
    """One line for each. Being offline is not among them."""
    found = []
    if status.drift_alarm:
        tightened = status.audit and status.audit.tightened
        found.append("drift: disagreement is over its budget" + ("; thresholds tightened" if tightened else ""))
    if status.config_error:
        found.append(status.config_error)
    if status.online and standing(fleet, status) == "unretained":
        found.append("it keeps config that the broker has lost; set that again, and turn on the broker's persistence")
    if status.rollout and status.rollout.state == "failed":
        found.append(f"rollout: {status.rollout}")
    if status.source_error:
        found.append(f"source: {status.source_error}")
    if status.counters and status.counters.overflowed:
        found.append(f"{status.counters.overflowed:,} results were lost to a full spool")
    return found + [f"{kind}: {text}" for kind, text in status.problems.items()]
