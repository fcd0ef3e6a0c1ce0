"""A classifier with its preprocessing and labels: one graph from the sample to the probabilities."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self, cast

import numpy as np

from cascade_core.errors import InputError
from cascade_core.manifest import InputSpec, TensorSpec
from cascade_models.classifier import Classifier, Site
from cascade_models.graph import flatbuffer, layers
from cascade_models.graph.nodes import Tensor, rewire
from cascade_models.metadata import Normalization

NORMALIZATIONS = {
    "raw": Normalization("raw"),
    "unit": Normalization("unit", (0.0,), (255.0,)),
    "signed": Normalization("signed", (127.5,), (127.5,)),
    "imagenet": Normalization("imagenet", (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)),
    "none": Normalization("none"),
}


@dataclass(frozen=True)
class Network:
    spec: InputSpec
    labels: tuple[str, ...]
    sample: Tensor
    sites: list[Site]
    logits: Tensor
    scores: Tensor
    macs: int
    digest: str

    @classmethod
    def of(
        cls,
        model: Classifier,
        labels: Sequence[str],
        normalization: Normalization,
        resize: Literal["crop", "stretch"] = "crop",
        beside: "Network | None" = None,
    ) -> Self:
        """Put the preprocessing in front of a model. With `beside`, it reads that network's sample."""
        spec = _input_spec(model, normalization.name, resize)
        if beside and spec.tensor != beside.spec.tensor and not (spec.is_image and beside.spec.is_image):
            raise InputError("the two models take different inputs; give a little model for the same samples")
        pixels = layers.affine(1.0, 0) if spec.is_image else model.input.quantization
        sample = beside.sample if beside else Tensor(spec.tensor.shape, spec.tensor.dtype, pixels)
        fed = (
            _feed(sample, model.sites[0], normalization) if spec.is_image else layers.reshape(sample, model.input.shape)
        )
        logits, scores, *tensors = rewire(
            [model.logits, model.scores, *(site.tensor for site in model.sites)], {model.input: fed}
        )
        sites = [replace(site, tensor=tensor) for site, tensor in zip(model.sites, tensors, strict=True)]
        return cls(
            beside.spec if beside else spec, tuple(labels), sample, sites, logits, scores, model.macs, model.digest
        )

    def site(self, number: int) -> Site:
        for site in self.sites:
            if site.number == number:
                return site
        raise InputError(f"the model has no site {number}; `cascade inspect MODEL` lists them")

    def whole(self) -> bytes:
        """Return the model from the sample to the probabilities."""
        return flatbuffer.write([self.sample], [self.scores])

    def keep(self, classes: Sequence[int]) -> Self:
        """Return the network that chooses among these classes alone."""
        logits = layers.gather(self.logits, classes)
        return replace(
            self, labels=tuple(self.labels[i] for i in classes), logits=logits, scores=layers.softmax(logits)
        )


def tensor_spec(tensor: Tensor) -> TensorSpec:
    return TensorSpec(tensor.shape, cast(Any, tensor.dtype))


def _input_spec(model: Classifier, normalize: str, resize: Literal["crop", "stretch"]) -> InputSpec:
    source = model.input
    if normalize != "none":
        return InputSpec(TensorSpec(_image_shape(model.sites[0]), "uint8"), normalize, resize)
    spec = InputSpec(tensor_spec(source), normalize)
    if quantization := source.quantization:
        return replace(spec, scale=float(quantization.scale[0]), zero_point=int(quantization.zeroPoint[0]))
    return spec


def _image_shape(site: Site) -> tuple[int, int, int]:
    shape = site.tensor.shape
    if len(shape) == 4 and site.grid[2] in (1, 3):
        return site.grid
    if len(shape) == 3 and min(shape[1:]) > 4:
        return shape[1], shape[2], 1
    if len(shape) == 2 and (side := round(shape[1] ** 0.5)) ** 2 == shape[1]:  # a flattened grey square
        return side, side, 1
    raise InputError(f"the model's input {shape} is not an image; give arrays in an .npz, with `--normalize none`")


def _feed(sample: Tensor, site: Site, normalization: Normalization) -> Tensor:
    """Turn uint8 pixels into the model's input."""
    height, width, channels = _image_shape(site)
    if len(normalization.mean) not in (1, channels) or sample.shape[2] != channels:
        raise InputError(
            f"the model takes {channels} channel(s), unlike its normalisation or the other model; check both"
        )
    if site.tensor.dtype != "float32" and not site.tensor.quantization and normalization.name != "raw":
        raise InputError("the model takes plain integer pixels; use `--normalize raw`")
    x = layers.convert(sample)
    if sample.shape[:2] != (height, width):
        x = layers.resize(layers.reshape(x, (1, *sample.shape)), height, width)
    # Whole rows at a time: broadcasting over three channels is many times slower.
    mean, deviation = (np.resize(values, width * channels) for values in (normalization.mean, normalization.deviation))
    x = layers.multiply(layers.add(layers.reshape(x, (height, width * channels)), -mean), 1 / deviation)
    return site.from_grid(layers.reshape(x, (1, height, width, channels)))
