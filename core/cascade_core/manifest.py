"""What a bundle's `manifest.json` says. `docs/bundle.md` describes the format."""

from dataclasses import dataclass
from itertools import pairwise
from math import prod
from typing import Annotated, Literal

from pydantic import Field

FORMAT = 1
MAX_ELEMENTS = 1 << 25  # of one tensor; ResNet-50's largest has 802,816

Share = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[int, Field(gt=0)]
Name = Literal["sample", "activation", "state", "scores"]


@dataclass(frozen=True)
class TensorSpec:
    shape: tuple[Positive, ...]
    dtype: Literal["float32", "int8", "uint8", "int16", "int32"]

    def __post_init__(self) -> None:
        if prod(self.shape) > MAX_ELEMENTS:
            raise ValueError(f"a tensor has more than {MAX_ELEMENTS:,} elements")


@dataclass(frozen=True)
class InputSpec:
    """How a source becomes the sample that the first stage reads.

    An image becomes uint8 pixels, (height, width, channels), and the first stage normalises them.
    With `normalize` "none", the sample is the model's own input tensor.
    """

    tensor: TensorSpec
    normalize: str
    resize: Literal["crop", "stretch"] = "crop"
    scale: float = 1.0  # real value = (integer - zero_point) * scale
    zero_point: int = 0

    @property
    def is_image(self) -> bool:
        return self.normalize != "none"


@dataclass(frozen=True)
class Stage:
    """A TFLite model: a slice of the network (perhaps empty), joined with its exit if it has one."""

    model: str
    reads: tuple[Name, ...]
    writes: tuple[Name, ...]  # "scores" are the exit's probabilities; "state" is for the next exit
    macs: int = 0  # multiply-adds, the exit's included

    @property
    def has_exit(self) -> bool:
        return "scores" in self.writes


@dataclass(frozen=True)
class Transform:
    """The fitted part of the activation codec."""

    analysis: str  # model: tensor to coefficients, scaled so that one step size suits them all
    synthesis: str  # model: the way back
    order: str  # little-endian int32 positions of the coefficients, strongest first
    bands: tuple[Positive, ...]  # lengths of the runs in that order which share their statistics


@dataclass(frozen=True)
class Level:
    """One strength of a cut's codec."""

    kind: Literal["lossless", "raw", "transform", "jpeg", "webp"]  # "raw" is lossless and uncompressed
    step: Annotated[float, Field(gt=0)] = 1.0  # transform: the quantiser's step
    gain: Annotated[float, Field(gt=0)] = 1.0  # transform: restores some of the energy that the zeros lost
    bands: int = 0  # transform: how many bands are sent
    quality: int = 0  # jpeg, webp
    scale: Annotated[float, Field(gt=0, le=1)] = 1.0  # jpeg, webp: of the image's side
    bytes: float = 0.0  # mean payload
    disagreement: Share = 0.0  # estimated: with the full model, were every frame sent at this level

    @property
    def is_exact(self) -> bool:
        return self.kind in ("lossless", "raw")


@dataclass(frozen=True)
class Cut:
    before: Positive  # the first stage of the next tier
    sends: Literal["activation", "sample"]
    tensor: TensorSpec
    levels: Annotated[tuple[Level, ...], Field(min_length=1, max_length=256)]  # level 0 is lossless
    level: int = 0  # a fine level, for a cloudlet's requests and for audits
    transform: Transform | None = None

    def __post_init__(self) -> None:
        bands = len(self.transform.bands) if self.transform else 0
        if not 0 <= self.level < len(self.levels) or any(
            level.kind == "transform" and not 0 < level.bands <= bands for level in self.levels
        ):
            raise ValueError("a cut names a codec level or band that it lacks")


@dataclass(frozen=True)
class Attempt:
    """One request for a frame. A reply less confident than `accept` is followed by the next, finer attempt."""

    level: int
    accept: Share = 0.0


@dataclass(frozen=True)
class OperatingPoint:
    thresholds: tuple[Share, ...]  # one for each early exit, on any tier
    attempts: tuple[Attempt, ...]  # over the first cut; empty if there is none
    max_disagreement: Share  # certified at 95% confidence; 0 only where the cascade is exact
    disagreement: Share = 0.0  # this and the next two were measured on the certifying samples
    local_share: Share = 0.0
    bytes_per_frame: float = 0.0
    max_accuracy_loss: float | None = None  # certified, if the bundle was built for such a budget


@dataclass(frozen=True)
class Manifest:
    format: int
    labels: Annotated[tuple[str, ...], Field(min_length=2, max_length=65535)]
    input: InputSpec
    stages: Annotated[tuple[Stage, ...], Field(min_length=1, max_length=64)]
    cuts: Annotated[tuple[Cut, ...], Field(max_length=2)]
    points: Annotated[tuple[OperatingPoint, ...], Field(min_length=1)]  # the ladder, safest first
    default_point: int
    parts: dict[str, str]  # name to SHA-256
    device_share: float = 1.0  # the device's multiply-adds, exits and codec included, over the full model's
    # One threshold on every exit, with the default point's attempts: (threshold, local share, bytes, disagreement).
    curve: tuple[tuple[Share, Share, float, Share], ...] = ()
    source: str = ""  # names the model that this was built from: the start of its SHA-256
    reference: str | None = None  # that model, if the stages were quantised and so no longer add up to it

    def __post_init__(self) -> None:
        edges = [0, *(cut.before for cut in self.cuts), len(self.stages)]
        if any(start >= end for start, end in pairwise(edges)):
            raise ValueError("a tier has no stage")
        if not self.stages[-1].has_exit or not any(stage.has_exit for stage in self.stages[: edges[1]]):
            raise ValueError("the device or the last stage has no exit")
        if not 0 <= self.default_point < len(self.points):
            raise ValueError("the default operating point is missing")
        exits = sum(stage.has_exit for stage in self.stages) - 1
        levels = range(len(self.cuts[0].levels) if self.cuts else 0)
        for point in self.points:
            if len(point.thresholds) != exits or bool(point.attempts) != bool(self.cuts):
                raise ValueError("an operating point does not match the exits and cuts")
            if any(attempt.level not in levels for attempt in point.attempts):
                raise ValueError("an operating point names a codec level that the cut lacks")
