"""Training inputs for exits. The full model labels each view itself, so no distortion can make a label wrong."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from cascade_core.interpreter import Array, Model
from cascade_models.dataset import Samples
from cascade_models.graph import flatbuffer
from cascade_models.graph.nodes import Tensor
from cascade_models.network import Network
from cascade_models.parallel import Workshop

_MOST_MACS = 4.5e12  # beyond the samples themselves: about a minute on two cores
_MOST_VIEWS = 120_000


class Views:
    """The samples, then distorted copies of them. A number always gives the same view."""

    def __init__(self, network: Network, samples: Samples, memory: int, effort: float) -> None:
        """With an `effort` of 0 there are only the samples."""
        self._memory = memory
        self._sample, self._samples = network.sample, samples
        wanted = min(max(6 * len(samples), min(3000, 30 * len(samples))), _MOST_MACS / network.macs, _MOST_VIEWS)
        self.count = max(len(samples), int(wanted * effort))
        self._mirrors = self.count > len(samples) and samples.spec.is_image and _ignores_mirroring(network, samples)

    def fitting(self, tensors: Sequence[Tensor]) -> int:
        """For how many views these tensors fit in memory."""
        return min(self.count, self._memory // sum(tensor.size * _type(tensor).itemsize for tensor in set(tensors)))

    def collect(self, tensors: Sequence[Tensor], most: int | None = None) -> dict[Tensor, Array]:
        """Return these float tensors' values on as many views as fit in memory."""
        count = min(self.fitting(tensors), most or self.count)
        values = {tensor: np.empty((count, *tensor.shape[1:]), _type(tensor)) for tensor in tensors}
        content = flatbuffer.write([self._sample], list(values))

        def run(model: Model, number: int) -> None:
            for table, value in zip(values.values(), model([self._view(number)]), strict=True):
                table[number] = value.reshape(table.shape[1:]).clip(-6e4, 6e4) if table.itemsize == 2 else value

        list(Workshop(lambda: Model(content)).map(run, range(count)))
        return values

    def _view(self, number: int) -> Array:
        samples = self._samples
        sample = samples[number % len(samples)]
        if number < len(samples):
            return sample
        rng = np.random.default_rng(number)
        if not samples.spec.is_image:
            other = samples[int(rng.integers(len(samples)))].astype(np.float32)
            mixed: Array = sample + rng.uniform(-0.1, 0.4) * (other - sample)
            return (mixed if sample.dtype.kind == "f" else mixed.clip(*_range(sample, other))).astype(sample.dtype)
        sample = _zoom(sample, rng) if min(sample.shape[:2]) > 64 else _shift(sample, rng)
        return np.ascontiguousarray(sample[:, ::-1] if self._mirrors and rng.random() < 0.5 else sample)


def _type(tensor: Tensor) -> np.dtype[np.floating]:
    return np.dtype("float32" if tensor.size <= 2048 else "float16")


def _range(first: Array, second: Array) -> tuple[float, float]:
    return min(first.min(), second.min()), max(first.max(), second.max())


def _zoom(pixels: Array, rng: np.random.Generator) -> Array:
    image = Image.fromarray(pixels[:, :, 0] if pixels.shape[2] == 1 else pixels)
    size = np.array(image.size) * np.minimum(1, rng.uniform(0.55, 1) * rng.uniform(0.9, 1.1, 2))
    left, top = (image.size - size) * rng.random(2)
    image = image.resize(image.size, Image.Resampling.BILINEAR, (left, top, left + size[0], top + size[1]))
    return np.asarray(image).reshape(pixels.shape)


def _shift(pixels: Array, rng: np.random.Generator) -> Array:
    """Move a small image by whole pixels, since resampling would blur it."""
    for axis, side in enumerate(pixels.shape[:2]):
        reach = max(1, side // 12)
        pixels = pixels.take(np.arange(side) + rng.integers(-reach, reach + 1), axis, mode="clip")
    return pixels


def _ignores_mirroring(network: Network, samples: Samples) -> bool:
    """A mirrored digit is not a digit, and would only waste the exit's capacity."""
    model = Model(network.whole())
    same = [model([x])[0].argmax() == model([x[:, ::-1].copy()])[0].argmax() for x in samples.head(32)]
    return bool(np.mean(same) >= 0.6)
