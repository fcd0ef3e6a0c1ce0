"""Turns the tensor at a cut into bytes and back. Size and shape come from the bundle, never from the message."""

import io
import zlib
from collections.abc import Mapping
from functools import cached_property
from math import prod

import numpy as np
from PIL import Image

from cascade_core.entropy import LIMIT, BandCoder
from cascade_core.errors import PayloadError
from cascade_core.interpreter import Array, Model
from cascade_core.manifest import Cut, Level, Transform

# Rounding up only from 0.6 makes more zeros, which saves more bits than the added error costs.
ROUNDING = 0.4


def quantize(steps: Array) -> Array:
    """Round coefficients, given in steps, to the integers that are sent."""
    rounded: Array = (steps + np.copysign(np.float32(ROUNDING), steps)).clip(-LIMIT, LIMIT).astype(np.int32)
    return rounded


class Codec:
    """The codec of one cut, at any of its levels. Not thread-safe."""

    def __init__(self, cut: Cut, parts: Mapping[str, bytes]) -> None:
        self._levels = cut.levels
        self._shape = cut.tensor.shape
        self._dtype = np.dtype(cut.tensor.dtype).newbyteorder("<")
        self._cut, self._parts = cut, parts

    def encode(self, tensor: Array, number: int) -> bytes:
        level = self._levels[number]
        if level.kind == "transform":
            return self._transform.encode(tensor, level)
        if level.is_exact:
            return zlib.compress(tensor.tobytes(), 0 if level.kind == "raw" else 1)
        image = Image.fromarray(tensor[:, :, 0] if tensor.shape[2] == 1 else tensor)
        buffer = io.BytesIO()
        subsampling = "4:4:4" if level.quality >= 95 else "4:2:0"  # or coarse colour would be the largest error left
        image.resize(self._sent_size(level), Image.Resampling.BICUBIC).save(
            buffer, level.kind, quality=level.quality, subsampling=subsampling, optimize=True
        )
        return buffer.getvalue()

    def decode(self, payload: bytes, number: int) -> Array:
        if not 0 <= number < len(self._levels):
            raise PayloadError(f"this bundle has no codec level {number}")
        level = self._levels[number]
        if level.kind == "transform":
            return self._transform.decode(payload, level)
        return self._inflate(payload) if level.is_exact else self._read_image(payload, level)

    @cached_property
    def _transform(self) -> "TransformCodec":
        assert self._cut.transform is not None  # the manifest checks this for every transform level
        return TransformCodec(self._cut.transform, self._parts, self._levels)

    def _inflate(self, payload: bytes) -> Array:
        size = prod(self._shape) * self._dtype.itemsize
        inflater = zlib.decompressobj()
        try:
            data = inflater.decompress(payload, size + 1)
        except zlib.error:
            raise PayloadError("the lossless payload is damaged") from None
        if len(data) != size or not inflater.eof or inflater.unused_data:
            raise PayloadError("the lossless payload has the wrong length")
        tensor = np.frombuffer(data, self._dtype).reshape(self._shape)
        if not np.isfinite(tensor).all():
            raise PayloadError("the lossless payload holds values that are not finite")
        return tensor

    def _sent_size(self, level: Level) -> tuple[int, int]:
        return max(1, round(self._shape[1] * level.scale)), max(1, round(self._shape[0] * level.scale))

    def _read_image(self, payload: bytes, level: Level) -> Array:
        height, width, channels = self._shape
        try:
            image = Image.open(io.BytesIO(payload), formats=[level.kind.upper()])
            if image.size != self._sent_size(level):
                raise PayloadError("the image has the wrong size")
            pixels = image.convert("L" if channels == 1 else "RGB").resize((width, height), Image.Resampling.BICUBIC)
        except (OSError, ValueError, Image.DecompressionBombError):
            raise PayloadError("the image is damaged") from None
        return np.asarray(pixels).reshape(self._shape)


class TransformCodec:
    """Transform, quantise, entropy-code. Floats differ a little between processors; the integers sent do not."""

    def __init__(self, transform: Transform, parts: Mapping[str, bytes], levels: tuple[Level, ...]) -> None:
        self._transform, self._parts = transform, parts
        self._order = np.frombuffer(parts[transform.order], "<i4").astype(np.intp)
        self._coders = {level.bands: BandCoder(transform.bands[: level.bands]) for level in levels if level.bands}

    @cached_property
    def _analysis(self) -> Model:
        return Model(self._parts[self._transform.analysis])

    @cached_property
    def _synthesis(self) -> Model:
        return Model(self._parts[self._transform.synthesis])

    def encode(self, tensor: Array, level: Level) -> bytes:
        coder = self._coders[level.bands]
        scaled = self._analysis([tensor])[0].take(self._order[: coder.size]) * np.float32(1 / level.step)
        return coder.encode(quantize(scaled))

    def decode(self, payload: bytes, level: Level) -> Array:
        coder = self._coders[level.bands]
        coefficients = np.zeros(len(self._order), np.float32)
        step = np.float32(level.step * level.gain)
        coefficients[self._order[: coder.size]] = coder.decode(payload).astype(np.float32) * step
        return self._synthesis([coefficients])[0]
