"""A separable transform that packs what matters to the answer into few coefficients.

Along each axis of the activation it is the Karhunen-Loève transform, under a metric in which distance is the change
in the model's margin. Each coefficient is then scaled by its own effect on that margin, so one step size is right for
all, and the error of the scaled coefficients predicts the error of the margin.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cascade_core.interpreter import Array
from cascade_models.classifier import Site
from cascade_models.graph import flatbuffer, layers
from cascade_models.graph.nodes import Tensor

LONGEST_AXIS = 4096
_SHARE = 0.025  # of the model's multiply-adds, which limits the components of a wide tensor
_FEWEST_COMPONENTS = 128
_SHRINKAGE = 0.02
_BAND_RATIO, _SHORTEST_BAND = 1.25, 48


def components(site: Site, model_macs: int) -> tuple[int, int, int]:
    most = max(_FEWEST_COMPONENTS, int(_SHARE * model_macs / site.tensor.size))
    height, width, channels = site.grid
    return min(height, _FEWEST_COMPONENTS), min(width, _FEWEST_COMPONENTS), min(channels, most)


def analysis_cost(site: Site, model_macs: int) -> tuple[int, int]:
    """Return the multiply-adds and the bytes that the codec adds to a device."""
    size, macs, weights = site.tensor.size, 0, 0
    for length, kept in zip(site.grid[::-1], components(site, model_macs)[::-1], strict=True):
        macs, weights = macs + size * kept * (length > 1), weights + length * kept
        size = size // length * kept
    return macs, 4 * (weights + site.tensor.size + 2 * size)


@dataclass(frozen=True)
class Basis:
    site: Site
    mean: Array
    forward: list[Array]  # for channels, then width, then height: (length, kept)
    backward: list[Array]
    scales: Array
    coefficients: Array  # the scaled ones of the samples, one row each

    @cached_property
    def order(self) -> Array:
        return np.argsort(-self.coefficients.std(axis=0), kind="stable")

    @cached_property
    def spreads(self) -> Array:
        """The deviation of each coefficient, strongest first."""
        spreads: Array = self.coefficients.std(axis=0)[self.order]
        return spreads

    @cached_property
    def band_starts(self) -> list[int]:
        starts, weaker = [0], -self.spreads
        floor = self.spreads[0] * 1e-5
        while True:
            end = int(weaker.searchsorted(weaker[starts[-1]] / _BAND_RATIO))
            end = max(end, starts[-1] + min(_SHORTEST_BAND, 4 + starts[-1]))
            if end >= len(weaker) or self.spreads[starts[-1]] <= floor:
                return starts
            starts.append(end)

    def analysis(self) -> bytes:
        source = Tensor(self.site.tensor.shape, self.site.tensor.dtype, self.site.tensor.quantization)
        x = layers.add(self.site.as_grid(source), -self.mean[None])
        for matrix in self.forward:  # each turn brings the next axis to the end
            x = layers.reshape(x, (x.size // len(matrix), len(matrix)))
            x = layers.transpose(layers.dense(x, matrix), (1, 0)) if len(matrix) > 1 else x
        return flatbuffer.write([source], [layers.multiply(layers.reshape(x, (x.size,)), self.scales)])

    def synthesis(self) -> bytes:
        source = Tensor(self.scales.shape)
        x = layers.multiply(source, 1 / self.scales)
        for matrix in reversed(self.backward):
            x = layers.reshape(x, (len(matrix), x.size // len(matrix)))
            x = layers.dense(layers.transpose(x, (1, 0)), matrix) if matrix.size > 1 else x
        x = layers.add(layers.reshape(x, (1, *self.site.grid)), self.mean[None])
        return flatbuffer.write([source], [self.site.from_grid(x)])


def fit_basis(site: Site, model_macs: int, values: Array, gradients: Array | None, margin: float) -> Basis:
    """`values` and `gradients` are (samples, *site.grid), and are overwritten.

    Without gradients, all values count alike, and sending nothing is taken to move the margin by `margin`.
    """
    mean = values.mean(axis=0)
    values -= mean
    if gradients is not None:  # or the few samples with the steepest gradients would decide all
        norms = np.sqrt(np.einsum("nhwc,nhwc->n", gradients, gradients)) + 1e-20
        gradients *= (np.median(norms) / norms)[:, None, None, None]
    forward, backward = [], []
    for length, kept in zip(site.grid[::-1], components(site, model_macs)[::-1], strict=True):
        there, back = _axis_transform(values.reshape(-1, length), gradients, kept)
        forward.append(there)
        backward.append(back)
        values = _turn(values, there)
        gradients = None if gradients is None else _turn(gradients, back.T)
    values = values.reshape(len(values), -1)
    if gradients is None:
        scales = np.full(values.shape[1], margin / np.sqrt(values.var(axis=0).sum() + 1e-20), np.float32)
    else:
        scales = np.sqrt(np.square(gradients).mean(axis=0)).ravel()
        scales = np.maximum(scales, 1e-3 * scales.mean() + 1e-12)
    return Basis(site, mean, forward, backward, scales, values * scales)


def _axis_transform(rows: Array, gradients: Array | None, kept: int) -> tuple[Array, Array]:
    length = rows.shape[1]
    root = inverse = np.eye(length)
    if length == 1:
        return root.astype(np.float32), root.astype(np.float32)
    if gradients is not None:
        slopes = gradients.reshape(-1, length)
        metric = (slopes.T @ slopes).astype(float)
        strengths, axes = np.linalg.eigh(metric * (length / (np.trace(metric) + 1e-30)) + _SHRINKAGE * root)
        root, inverse = (axes * strengths**0.5) @ axes.T, (axes * strengths**-0.5) @ axes.T
    _, axes = np.linalg.eigh(root @ (rows.T @ rows) @ root)
    strongest = axes[:, ::-1][:, :kept]
    return (root @ strongest).astype(np.float32), (strongest.T @ inverse).astype(np.float32)


def _turn(batch: Array, matrix: Array) -> Array:
    """Transform the last axis, and move it to the front of each sample."""
    turned = (batch.reshape(-1, len(matrix)) @ matrix).reshape(*batch.shape[:-1], -1)
    return np.ascontiguousarray(turned.transpose(0, 3, 1, 2))
