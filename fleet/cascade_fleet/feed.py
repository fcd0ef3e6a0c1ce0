"""Follows the results and summaries that devices publish."""

import logging
import time
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from cascade_broker import reports
from cascade_broker.connection import Connection
from cascade_broker.reports import Result, Summary
from cascade_broker.topics import is_name
from cascade_core.errors import PayloadError
from cascade_fleet.text import printable

log = logging.getLogger(__name__)

Report = TypeVar("Report", Result, Summary)


def follow(connection: Connection, kind: type[Report], take: Callable[[Report], object], device: str = "+") -> None:
    """Call `take` on the connection's thread. A report's `device` is that of its topic, whatever it claims."""
    warned = False

    def handle(topic: str, payload: bytes) -> None:
        nonlocal warned
        if not payload or not is_name(name := connection.topics.name_in(topic)):
            return
        try:
            report = reports.decode(kind, payload)
        except PayloadError as error:
            if not warned:
                log.warning("ignoring malformed messages, the first on %s: %s", topic, error)
            warned = True
        else:
            take(report if report.device == name else replace(report, device=name))

    connection.subscribe(connection.topics.device(device, kind.__name__.lower()), handle)


def describe(report: Result | Summary) -> str:
    """One line for a terminal. It starts with the time of day at which the frame was taken."""
    if isinstance(report, Result):
        how = report.source + (f" ({report.reason})" if report.reason else "")
        when, rest = report.time, f"{report.label:<16} {report.confidence:4.0%}  {how:<8} {report.latency_ms:6.1f} ms"
        rest += f"  {report.input}" if report.input else ""
    else:
        counts = [*sorted(report.labels.items(), key=lambda item: -item[1])[:3], *report.sources.items()]
        when, rest = report.end, f"{report.frames:,} frames: " + ", ".join(f"{n:,} {name}" for name, n in counts)
    clock = time.strftime("%H:%M:%S", time.localtime(when)) if 0 <= when < 1 << 32 else "--:--:--"
    return f"{clock}  {report.device:<12} {printable(rest)}{'  (late)' if report.late else ''}"
