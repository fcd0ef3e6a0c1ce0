"""The fleet as Prometheus metrics. Counters are the devices' and workers' own, and restart when they do."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import lru_cache

from cascade_broker.reports import DeviceStatus
from cascade_broker.workers import WorkerCounters
from cascade_fleet.changes import standing
from cascade_fleet.health import cap_of
from cascade_fleet.state import Fleet
from cascade_fleet.view import FleetView

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})
_MAX_KINDS = 16  # of reasons and problems: one device must not be able to make series without end

HELP = {
    "broker_connected": "1 while the exporter is connected to the broker",
    "unreadable_messages_total": "Malformed status messages that were ignored",
    "devices": "Devices that the broker knows, by state",
    "workers": "Workers that are serving",
    "device_info": "Always 1, with the device's group and bundle",
    "device_online": "1 while the device is connected",
    "device_frames_total": "Frames by the source of their answer",
    "device_fallbacks_total": "Fallbacks by reason",
    "device_overflowed_total": "Results lost to a full spool",
    "device_spooled": "Messages waiting on the device",
    "device_traffic_bytes_total": "All of the device's traffic, both ways",
    "device_used_bytes": "Traffic in the current day or month",
    "device_cap_bytes": "The data cap for the day or month",
    "device_latency_p50_seconds": "Median time from frame to result, over the latest 256 frames",
    "device_latency_p95_seconds": "95th percentile of the same",
    "device_last_frame_timestamp_seconds": "When the latest frame was taken, on the device's clock",
    "device_threshold": "The threshold in force at each early exit",
    "device_disagreement_ratio": "Audited disagreement: its estimate, the ends of its 95% interval, and its budget",
    "device_drift_alarm": "1 while the audit shows that the budget is broken",
    "device_config_in_sync": "1 if the device has applied the config that the broker retains",
    "device_problem": "1 for each kind of problem that the device reports",
    "device_rollout_progress_ratio": "Progress of the latest rollout, with its bundle and state",
    "worker_requests_total": "Requests received",
    "worker_outcomes_total": "Requests by what became of them",
    "worker_inference_seconds_total": "Time spent decoding and running, over all threads",
    "worker_traffic_bytes_total": "Traffic by direction",
    "worker_threads": "Inference threads",
    "worker_queued": "Requests waiting",
    "worker_load_seconds": "How long a new request would spend at the worker",
}

_Sample = tuple[str, dict[str, str], float]


def render(view: FleetView) -> bytes:
    """Prometheus's text format. Its client library takes several times as long over a large fleet."""
    lines: dict[str, list[str]] = defaultdict(list)
    for name, labels, value in _samples(view):
        lines[name].append(f"cascade_{name}{{{labels}}} {+value}\n" if labels else f"cascade_{name} {+value}\n")
    return "".join(
        f"# HELP cascade_{name} {HELP[name]}\n"
        f"# TYPE cascade_{name} {'counter' if name.endswith('_total') else 'gauge'}\n" + "".join(samples)
        for name, samples in lines.items()
    ).encode()


@lru_cache(maxsize=4096)
def _label(name: str, value: str) -> str:
    return f'{name}="{value.translate(_ESCAPES)}"'


def _samples(view: FleetView) -> Iterator[tuple[str, str, float]]:
    fleet, connected = view.snapshot(), view.connection.connected
    yield "broker_connected", "", connected
    yield "unreadable_messages_total", "", view.unreadable
    if not connected:
        # Nothing is known of the fleet, and one alert about the broker says more than one for every device.
        return
    online = Counter(status.online for status in fleet.devices.values())
    yield "devices", _label("state", "online"), online[True]
    yield "devices", _label("state", "offline"), online[False]
    yield "workers", "", len(fleet.workers)
    members = [("device", name, _device(fleet, status)) for name, status in fleet.devices.items()]
    members += [("worker", name, _worker(counters)) for name, counters in fleet.counters.items()]
    for kind, member, samples in members:
        own = _label(kind, member)
        for name, labels, value in samples:
            yield f"{kind}_{name}", ",".join((own, *map(_label, labels, labels.values()))) if labels else own, value


def _device(fleet: Fleet, status: DeviceStatus) -> Iterator[_Sample]:
    yield "info", {"group": (status.group or "")[:64], "bundle": status.bundle[:64]}, 1
    yield "online", {}, status.online
    if not status.online:
        return
    yield "drift_alarm", {}, bool(status.drift_alarm)
    yield "config_in_sync", {}, standing(fleet, status) == "applied" and not status.config_error
    for kind in {*list(status.problems)[:_MAX_KINDS], *(["source"] if status.source_error else [])}:
        yield "problem", {"kind": kind}, 1
    for number, threshold in enumerate(status.thresholds[:64]):
        yield "threshold", {"exit": str(number)}, threshold
    if counts := status.counters:
        for source in ("local", "remote", "fallback"):
            yield "frames_total", {"source": source}, getattr(counts, source)
        for reason in list(counts.reasons)[:_MAX_KINDS]:
            yield "fallbacks_total", {"reason": reason}, counts.reasons[reason]
        yield "overflowed_total", {}, counts.overflowed
        yield "spooled", {}, counts.spooled
    if usage := status.bytes:
        yield "traffic_bytes_total", {}, usage.boot
        for period in ("day", "month"):
            yield "used_bytes", {"period": period}, getattr(usage, period)
            if (cap := cap_of(status, period)) is not None:
                yield "cap_bytes", {"period": period}, cap
    if status.latency_ms:
        yield "latency_p50_seconds", {}, status.latency_ms.p50 / 1000
        yield "latency_p95_seconds", {}, status.latency_ms.p95 / 1000
    if status.last:
        yield "last_frame_timestamp_seconds", {}, status.last.time
    if status.audit and status.audit.samples:
        for figure in ("estimate", "low", "high", "budget"):
            yield "disagreement_ratio", {"figure": figure}, getattr(status.audit, figure)
    if rollout := status.rollout:
        yield "rollout_progress_ratio", {"bundle": rollout.bundle, "state": rollout.state}, rollout.percent / 100


def _worker(counters: WorkerCounters) -> Iterator[_Sample]:
    yield "requests_total", {}, counters.requests
    for outcome in ("answered", "busy", "expired", "refused", "forwarded", "fallbacks"):
        yield "outcomes_total", {"outcome": outcome}, getattr(counters, outcome)
    yield "inference_seconds_total", {}, counters.inference_s
    yield "traffic_bytes_total", {"direction": "sent"}, counters.bytes_sent
    yield "traffic_bytes_total", {"direction": "received"}, counters.bytes_received
    yield "threads", {}, counters.threads
    yield "queued", {}, counters.queued
    yield "load_seconds", {}, counters.load_ms / 1000
