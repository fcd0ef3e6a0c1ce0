"""The fleet as `cascade status` shows it. No I/O."""

import json
from typing import Any

from cascade_broker import reports
from cascade_broker.reports import DeviceStatus
from cascade_fleet import text
from cascade_fleet.changes import standing
from cascade_fleet.health import cap_of, problems
from cascade_fleet.state import Fleet

_HEADER = "DEVICE STATE GROUP BUNDLE THRESHOLD FRAMES LOCAL REMOTE FALLBACK P95 TODAY AUDIT LAST"


def as_json(fleet: Fleet, devices: list[DeviceStatus]) -> dict[str, Any]:
    return {
        "devices": [json.loads(reports.encode(s)) | {"config_state": standing(fleet, s)} for s in devices],
        "workers": [worker.model_dump(mode="json") for _, worker in sorted(fleet.workers.items())],
    }


def as_text(fleet: Fleet, devices: list[DeviceStatus], now: float) -> str:
    online = sum(status.online for status in devices)
    parts = [f"{text.count(len(devices), 'device')} ({online:,} online), {text.count(len(fleet.workers), 'worker')}"]
    if devices:
        parts.append(text.table([_HEADER.split(), *(_row(status, now) for status in devices)], "<<<<<>>>>>>><"))
    if fleet.workers:
        workers = [
            [name, worker.route, ", ".join(f"{model.bundle} (tier {model.tier})" for model in worker.models)]
            for name, worker in sorted(fleet.workers.items())
        ]
        parts.append(text.table([["WORKER", "ROUTE", "BUNDLES"], *workers], "<<<"))
    notes = [f"{status.device}: {text.printable(note)}" for status in devices for note in _notes(fleet, status)]
    return "\n\n".join(filter(None, [*parts, "\n".join(notes)]))


def _row(status: DeviceStatus, now: float) -> list[str]:
    counts, usage, audit, cap = status.counters, status.bytes, status.audit, cap_of(status, "day")
    shares = ["-"] * 3
    if counts and counts.frames:
        shares = [f"{part / counts.frames:.0%}" for part in (counts.local, counts.remote, counts.fallback)]
    return [
        status.device,
        "online" if status.online else "offline",
        status.group or "-",
        status.bundle[:8] if status.counters else "-",  # a will is fixed on connecting, perhaps before a rollout
        ",".join(f"{threshold:.4g}" for threshold in status.thresholds) or "-",
        f"{counts.frames:,}" if counts else "-",
        *shares,
        f"{status.latency_ms.p95:.1f} ms" if status.latency_ms else "-",
        text.size(usage.day) + ("" if cap is None else f" of {text.size(cap)}") if usage else "-",
        f"{audit.low:.1%}-{audit.high:.1%}" if audit and audit.samples else "-",
        f"{text.printable(status.last.label, 24)}, {text.age(now - status.last.time)}" if status.last else "-",
    ]


def _notes(fleet: Fleet, status: DeviceStatus) -> list[str]:
    notes = problems(fleet, status)
    if status.online and standing(fleet, status) == "pending":
        notes.append("has not applied the latest config yet")
    if status.rollout and status.rollout.state not in ("active", "failed"):
        notes.append(f"rollout: {status.rollout}")
    if status.counters and status.counters.reasons:
        notes.append("fallbacks: " + ", ".join(f"{n:,} {reason}" for reason, n in status.counters.reasons.items()))
    return notes
