"""What a device publishes as JSON: results, summaries, its status and its bundle's operating points.

A metered link pays for each byte, so a field that has its default value is left out of the message.
"""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, TypeVar

from pydantic import ConfigDict, Field, PlainSerializer, TypeAdapter, ValidationError, with_config

from cascade_broker.config import Level
from cascade_broker.rollouts.progress import Progress
from cascade_core.errors import PayloadError

MAX_REPORT_BYTES = 1 << 16

Source = Literal["local", "remote", "fallback"]
_Count = Annotated[int, Field(ge=0, lt=1 << 63)]
_Top = tuple[tuple[str, float], ...]
_rounded = PlainSerializer(lambda value: round(value, 4), float)
_milli = PlainSerializer(lambda value: round(value, 3), float)
_first_three = PlainSerializer(lambda top: tuple((label, round(share, 4)) for label, share in top[:3]), _Top)
_finite = with_config(ConfigDict(allow_inf_nan=False))


@_finite
@dataclass(frozen=True, slots=True)
class Result:
    """The one answer to one frame. `device`, `boot` and `seq` together identify it."""

    device: str
    boot: Annotated[str, Field(description="random for each start of the device")]
    seq: Annotated[_Count, Field(description="counts the frames of this boot, from 0")]
    time: Annotated[float, _milli, Field(description="when the frame was accepted: Unix seconds on the device's clock")]
    input: Annotated[str | None, Field(description="the file's name, or the caller's tag")]
    label: str
    index: _Count
    confidence: Annotated[float, _rounded]
    top: Annotated[_Top, _first_three, Field(description="the likeliest [label, probability]: 3, and 5 in Python")]
    source: Source
    reason: Annotated[str | None, Field(description="why it fell back, else null")]
    exit: Annotated[_Count, Field(description="the exit that answered, counted from 0 over all tiers")]
    latency_ms: Annotated[float, _milli]
    bundle: str
    sent_bytes: Annotated[_Count, Field(description="coded activation sent for this frame")] = 0
    late: Annotated[bool, Field(description="it waited in the spool, and may be a repeat")] = False
    local_ms: Annotated[float, Field(exclude=True, description="inference and coding on the device; not published")] = 0


@_finite
@dataclass(frozen=True, slots=True)
class Summary:
    """Counts that stand in for the results of one interval. `device`, `boot` and `seq` together identify it."""

    device: str
    boot: str
    seq: Annotated[_Count, Field(description="of the first result counted")]
    start: Annotated[float, _milli, Field(description="time of the first result, in Unix seconds")]
    end: Annotated[float, _milli, Field(description="time of the last result")]
    bundle: str
    frames: _Count
    labels: dict[str, _Count]
    sources: dict[Source, _Count]
    reasons: dict[str, _Count] = field(default_factory=dict)
    late: bool = False


@_finite
@dataclass(frozen=True, slots=True)
class Counters:
    """Totals since this boot, except `overflowed`. `frames` is `local` + `remote` + `fallback`."""

    frames: _Count
    local: _Count
    remote: _Count
    fallback: _Count
    reasons: Annotated[dict[str, _Count], Field(description="fallbacks by reason")] = field(default_factory=dict)
    unreadable: Annotated[_Count, Field(description="inputs that could not be classified")] = 0
    offload_bytes: Annotated[_Count, Field(description="coded activations sent for answers")] = 0
    spooled: Annotated[_Count, Field(description="messages now waiting to be published")] = 0
    overflowed: Annotated[_Count, Field(description="results lost to a full spool, over all boots")] = 0


@_finite
@dataclass(frozen=True, slots=True)
class Latency:
    """Milliseconds from frame to result, over the latest 256 frames."""

    p50: Annotated[float, _milli]
    p95: Annotated[float, _milli]
    rtt: Annotated[float | None, Field(description="the estimated round trip to a worker")] = None


@_finite
@dataclass(frozen=True, slots=True)
class Usage:
    """Bytes of all the device's traffic, both ways. The caps are `daily_bytes` and `monthly_bytes` in `config`."""

    boot: _Count
    day: _Count
    month: _Count


@_finite
@dataclass(frozen=True, slots=True)
class Audit:
    """The share of frames on which the cascade differs from the full model, estimated from recent audits."""

    samples: _Count
    estimate: Annotated[float, _rounded]
    low: Annotated[float, _rounded, Field(description="lower end of the 95% interval")]
    high: Annotated[float, _rounded]
    budget: Annotated[float, _rounded, Field(description="the share that the alarm tests against")]
    bytes: Annotated[_Count, Field(description="coded activations sent for audits since this boot")]
    tightened: Annotated[bool, Field(description="the audit has raised the thresholds")] = False


@_finite
@dataclass(frozen=True, slots=True)
class LastFrame:
    """The latest result, for those who do not receive every one."""

    time: Annotated[float, _milli]
    label: str
    confidence: Annotated[float, _rounded]


@_finite
@dataclass(frozen=True, slots=True)
class DeviceStatus:
    """Retained. The will has `online` false, an empty `config` and no later field; a clean stop has them all."""

    online: bool
    device: str
    boot: str
    bundle: str
    group: str | None
    config: Annotated[dict[str, Any], Field(description="`timeout_ms` and each key that some level has set, merged")]
    config_error: str | None
    drift_alarm: Annotated[bool | None, Field(description="the audit has shown that the budget is broken")] = None
    time: Annotated[float | None, Field(description="Unix seconds on the device's clock")] = None
    applied: Annotated[dict[Level, str], Field(description="the revision in force at each level")] = field(
        default_factory=dict
    )
    refused: Annotated[dict[Level, str], Field(description="each level's latest revision, if refused")] = field(
        default_factory=dict
    )
    thresholds: Annotated[tuple[float, ...], Field(description="in force at each early exit")] = ()
    counters: Counters | None = None
    last: LastFrame | None = None
    latency_ms: Latency | None = None
    bytes: Usage | None = None
    audit: Audit | None = None
    rollout: Annotated[Progress | None, Field(description="how far the latest rollout has come")] = None
    source_error: Annotated[str | None, Field(description="what is wrong with the camera now")] = None
    problems: Annotated[dict[str, str], Field(description="what is wrong now, such as `disk` or `duplicate_id`")] = (
        field(default_factory=dict)
    )


@_finite
@dataclass(frozen=True, slots=True)
class Point:
    """One calibrated operating point, as measured when the bundle was built."""

    thresholds: tuple[float, ...]
    max_disagreement: Annotated[float, Field(description="the certified bound")]
    disagreement: Annotated[float, _rounded]
    local_share: Annotated[float, _rounded]
    bytes_per_frame: Annotated[float, _milli]


@_finite
@dataclass(frozen=True, slots=True)
class Ladder:
    """Retained beside the status, so that an operator can predict a change without the bundle's file."""

    bundle: str
    points: tuple[Point, ...]
    default: Annotated[_Count, Field(description="the index of the point that applies without config")]
    curve: Annotated[
        tuple[tuple[float, float, float, float], ...],
        Field(description="[threshold, local share, bytes a frame, disagreement], with that threshold on every exit"),
    ] = ()


Report = TypeVar("Report", Result, Summary, DeviceStatus, Ladder)


_ADAPTERS: dict[type, TypeAdapter[Any]] = {kind: TypeAdapter(kind) for kind in (Result, Summary, DeviceStatus, Ladder)}


def encode(report: Result | Summary | DeviceStatus | Ladder) -> bytes:
    """Compact JSON on one line."""
    return _ADAPTERS[type(report)].dump_json(report, exclude_defaults=True)


def decode(kind: type[Report], payload: bytes) -> Report:
    """Read a report, ignoring fields that a later release added. Raises PayloadError."""
    if len(payload) > MAX_REPORT_BYTES:
        raise PayloadError(f"a {kind.__name__} is at most {MAX_REPORT_BYTES:,} bytes, and this has {len(payload):,}")
    try:
        report: Report = _ADAPTERS[kind].validate_json(payload)
    except ValidationError as error:
        problem = error.errors(include_url=False)[0]
        raise PayloadError(f"not a {kind.__name__}: {problem['msg']} at {problem['loc']!a}") from None
    return report
