"""The config message that operators retain for devices: its keys, its validation, and how levels merge."""

import difflib
import hashlib
import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ByteSize, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import to_json

from cascade_core.errors import InputError

Level = Literal["fleet", "group", "device"]
LEVELS: tuple[Level, ...] = ("fleet", "group", "device")
"""In the order of merging: the later wins."""

MAX_CONFIG_BYTES = 8192
MAX_TIMEOUT_MS = 600_000

OPERATING_KEYS = frozenset({"threshold", "bundle", "max_disagreement"})
"""One setting: a level that gives any of these replaces all three."""


def _size(value: object) -> object:
    # ByteSize reads the start of a string and ignores the rest, so it would take "1,000" for one byte.
    if isinstance(value, str) and not re.fullmatch(r"(?i)\s*\d{1,16}(\.\d+)?\s*([kmgt]i?)?b?\s*", value):
        raise ValueError(value)
    return int(value) if isinstance(value, float) and value.is_integer() else value


_Share = Annotated[float, Field(ge=0, le=1)]
_Seconds = Annotated[float, Field(ge=1, le=86_400)]
_Bytes = Annotated[ByteSize, Field(le=1 << 53), BeforeValidator(_size)]
_STRICT = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False)


class RttRule(BaseModel):
    """While the round trip takes longer than `above_ms`, offload only frames less confident than `threshold`."""

    model_config = _STRICT

    above_ms: Annotated[float, Field(ge=0, le=MAX_TIMEOUT_MS)]
    threshold: _Share


class Config(BaseModel):
    """One level's message, or several merged. A key that is left out comes from the level before."""

    model_config = _STRICT

    threshold: _Share | Annotated[tuple[_Share, ...], Field(min_length=1, max_length=64)] | None = Field(
        default=None, description="a number from 0 to 1, or a list of them with one for each exit of `bundle`"
    )
    bundle: Annotated[str, Field(pattern=r"^[0-9a-f]{8,64}$")] | None = Field(
        default=None, description="the id (8 hex digits or more) of the only bundle that the threshold is for"
    )
    max_disagreement: _Share | None = Field(
        default=None, description="a share from 0 to 1, which picks the cheapest operating point certified for it"
    )
    timeout_ms: Annotated[float, Field(gt=0, le=MAX_TIMEOUT_MS)] = Field(
        default=1000, description="the milliseconds to wait for a worker, above 0 and at most 600000"
    )
    rtt_thresholds: Annotated[tuple[RttRule, ...], Field(max_length=16)] = Field(
        default=(), description='a list of up to 16 rules for slow links, such as [{"above_ms": 300, "threshold": 0.6}]'
    )
    metered: bool = Field(default=False, description="true or false: whether `metered_threshold` applies")
    metered_threshold: _Share | None = Field(
        default=None, description="a number from 0 to 1: on a metered link, only less confident frames are offloaded"
    )
    daily_bytes: _Bytes | None = Field(
        default=None, description='a cap on all traffic in a UTC day, such as 5000000 or "5MB"'
    )
    monthly_bytes: _Bytes | None = Field(default=None, description='a cap on all traffic in a month, such as "500MB"')
    month_start_day: Annotated[int, Field(ge=1, le=28)] = Field(
        default=1, description="the day, from 1 to 28, on which the month of `monthly_bytes` starts"
    )
    publish: Literal["always", "change", "summary"] = Field(
        default="always", description='which results are published: "always", "change" (of label) or "summary"'
    )
    summary_interval_s: _Seconds = Field(default=60, description="the seconds between summaries, from 1 to 86400")
    status_interval_s: _Seconds = Field(
        default=60, description="the longest wait for new counters, from 1 to 86400 seconds"
    )
    audit_share: _Share | None = Field(
        default=None,
        description="the share of confident frames to audit, from 0 to 1; unset, audits add a tenth to the bytes",
    )
    retune: bool = Field(default=True, description="true or false: whether the audit may tighten the thresholds")

    @model_validator(mode="after")
    def _one_operating_point(self) -> Self:
        if self.threshold is not None and self.max_disagreement is not None:
            raise ValueError("threshold and max_disagreement are one setting; give only one of them")
        if isinstance(self.threshold, tuple) and self.bundle is None:
            raise ValueError("a list of thresholds is for one bundle; add its id as `bundle`")
        if self.bundle is not None and self.threshold is None and self.max_disagreement is None:
            raise ValueError("`bundle` only says which bundle a threshold is for; to change models, use a rollout")
        return self

    @classmethod
    def parse(cls, payload: bytes) -> Self:
        """Read a message, where an empty one sets nothing. Raises InputError."""
        if len(payload) > MAX_CONFIG_BYTES:
            raise InputError(f"config is larger than {MAX_CONFIG_BYTES:,} bytes; send only the keys to change")
        try:
            return cls.model_validate_json(payload.decode("utf-8-sig").strip() or "{}")
        except UnicodeDecodeError:
            raise InputError("config is not UTF-8 text; save it again with the encoding UTF-8") from None
        except ValidationError as error:
            raise InputError(_explain(error)) from None

    @classmethod
    def of(cls, keys: Mapping[str, Any]) -> Self:
        """Check keys from Python, YAML or a command line exactly as a message is checked. Raises InputError."""
        return cls.parse(to_json(dict(keys), fallback=repr))

    def given(self) -> dict[str, Any]:
        """The keys that were set, as JSON values."""
        return self.model_dump(mode="json", exclude_unset=True)

    def encode(self) -> bytes:
        """The message, with the keys that were set."""
        return to_json(self.given())

    def is_for(self, bundle: str) -> bool:
        """Whether this threshold may be applied to the bundle with that id."""
        return self.bundle is None or bundle.startswith(self.bundle)

    def updated(self, later: "Config", *, operating: bool = True) -> "Config":
        """These keys overridden by those of `later`, or by all but its threshold if not `operating`."""
        kept, added = self.model_fields_set, later.model_fields_set
        if not operating:
            added = added - OPERATING_KEYS
        if added & OPERATING_KEYS:
            kept = kept - OPERATING_KEYS
        return Config(**{key: getattr(self, key) for key in kept} | {key: getattr(later, key) for key in added})


def merge(levels: Iterable[Config], bundle: str) -> Config:
    """The config of a device that runs `bundle`. The later level wins; thresholds for other bundles are passed over."""
    merged = Config()
    for level in levels:
        merged = merged.updated(level, operating=level.is_for(bundle))
    return merged


def revision(payload: bytes) -> str:
    """A short name for a message's exact bytes, by which a device's status says what it applied or refused."""
    return hashlib.sha256(payload).hexdigest()[:8]


def _explain(error: ValidationError) -> str:
    problem = error.errors(include_url=False)[0]
    if problem["type"] == "value_error" and not problem["loc"]:
        return str(problem["ctx"]["error"])
    if not problem["loc"]:
        detail = f" ({problem['ctx']['error']})" if problem["type"] == "json_invalid" else ""
        return f'config is not a JSON object{detail}; send one such as {{"threshold": 0.9}}'
    key = str(problem["loc"][0])[:40]
    if key in Config.model_fields:
        return f"{key} cannot be {ascii(problem['input'])[:40]}; it is {Config.model_fields[key].description}"
    similar = difflib.get_close_matches(key.lower(), Config.model_fields, n=1)
    remedy = f"did you mean {similar[0]}?" if similar else f"the keys are {', '.join(Config.model_fields)}"
    return f"unknown config key {key!a}; {remedy}"
