"""The trained part of an exit, as plain numbers."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from typing import Literal

Grid = tuple[int, int, int]

_MOST_MACS = 6_000_000  # more takes too long to train on two cores
_MOST_INPUTS = 60_000  # after pooling; each training view keeps a copy
_PAPER_INPUTS, _PAPER_WEIGHTS = 16_384, 2_000_000
_WIDTHS = (512, 384, 320, 256, 192, 160, 128, 96, 80, 64, 48, 32, 24, 16, 12, 8)


@dataclass(frozen=True)
class Convolution:
    width: int
    size: int = 1
    stride: int = 1
    depthwise: bool = False

    def kernel(self, grid: Grid) -> tuple[int, int]:
        return (self.size if grid[0] > 1 else 1), (self.size if grid[1] > 1 else 1)

    def weights(self, grid: Grid) -> int:
        return prod(self.kernel(grid)) * self.width * (1 if self.depthwise else grid[2])

    def output(self, grid: Grid) -> Grid:
        return -(-grid[0] // self.stride), -(-grid[1] // self.stride), self.width


@dataclass(frozen=True)
class Design:
    """Pooling, convolutions, a mean over positions or none, a hidden layer or none, and the logits."""

    source: Grid
    classes: int
    window: tuple[int, int] = (1, 1)
    pooling: Literal["AVERAGE", "MAX"] = "AVERAGE"
    convolutions: tuple[Convolution, ...] = ()
    averages: bool = False
    hidden: int = 0

    @property
    def grids(self) -> list[Grid]:
        """The pooled input, then each convolution's output."""
        grids = [(-(-self.source[0] // self.window[0]), -(-self.source[1] // self.window[1]), self.source[2])]
        for layer in self.convolutions:
            grids.append(layer.output(grids[-1]))
        return grids

    @property
    def macs(self) -> int:
        return sum(weights * uses for weights, uses in self._layers())

    @property
    def weights(self) -> int:
        return sum(weights for weights, _ in self._layers())

    def _layers(self) -> Iterator[tuple[int, int]]:
        grids = self.grids
        for layer, before, after in zip(self.convolutions, grids, grids[1:], strict=False):
            yield layer.weights(before), after[0] * after[1]
        features = grids[-1][2] if self.averages else prod(grids[-1])
        yield features * self.hidden, 1
        yield (self.hidden or features) * self.classes, 1


def largest(source: Grid, classes: int, macs: float, weights: float, anywhere: bool) -> Design | None:
    """Return the largest design within the limits. `anywhere` means that a feature's position does not matter."""
    designs = [_of_width(source, classes, width, anywhere) for width in _WIDTHS]
    designs = [*(d for d in designs if d.convolutions or d.hidden >= min(32, 2 * classes)), _linear(source, classes)]
    return next((d for d in designs if d.macs <= min(macs, _MOST_MACS) and d.weights <= weights), None)


def correction(source: Grid, classes: int, hidden: int) -> Design:
    """A head for features that are nearly an answer already."""
    return Design(source, classes, source[:2], hidden=hidden)


def paper(source: Grid, classes: int, samples: int) -> Design:
    """One linear layer, after max pooling if the tensor is large, or has more values than the samples can fit."""
    inputs = min(_PAPER_INPUTS, _PAPER_WEIGHTS // classes, samples // 2)
    return Design(source, classes, _window(source, inputs, max(source)), "MAX")


def _linear(source: Grid, classes: int) -> Design:
    return Design(source, classes, _window(source, _MOST_INPUTS, 2))


def _of_width(source: Grid, classes: int, width: int, anywhere: bool) -> Design:
    if source[0] * source[1] <= 4:
        return Design(source, classes, hidden=width)
    if source[2] < 32:
        return _from_scratch(source, classes, width, anywhere)
    window = _window(source, _MOST_INPUTS, max(source) if min(source[:2]) == 1 else 16)
    layers = [Convolution(width)]
    grid = layers[0].output(Design(source, classes, window).grids[0])
    while len(layers) == 1 or grid[0] * grid[1] > (64 if anywhere else 16):
        wider = min(2 * width, 2 * grid[2])
        if grid[2] < 96:  # narrow depthwise layers save multiply-adds and no time
            layers.append(Convolution(wider, 3, 2))
        else:
            layers += [Convolution(grid[2], 3, 2, depthwise=True), Convolution(wider)]
        grid = Convolution(wider, stride=2).output(grid)
    return Design(source, classes, window, convolutions=tuple(layers), averages=anywhere, hidden=min(2 * width, 256))


def _from_scratch(source: Grid, classes: int, width: int, anywhere: bool) -> Design:
    """A tensor with few channels holds few features, so its head is a small network of its own."""
    is_line = min(source[:2]) == 1
    window = _window(source, _MOST_INPUTS, max(source) if is_line else 64)
    layers = [Convolution(max(8, width // 2), 4 if source[2] <= 4 else 3, 2)]
    grid = layers[0].output(Design(source, classes, window).grids[0])
    while grid[0] * grid[1] > 16:
        layers.append(Convolution(min(width, 16 * -(-grid[2] // 12)), 3, 2))
        grid = layers[-1].output(grid)
    layers.append(Convolution(width, 3))
    # On a grid of 4×4 each position has seen most of the picture, and their mean overfits less than all of them.
    averages = anywhere or not is_line
    return Design(source, classes, window, convolutions=tuple(layers), averages=averages, hidden=min(2 * width, 256))


def _window(source: Grid, most_values: int, longest_side: int) -> tuple[int, int]:
    for size in range(1, max(source[:2])):
        height, width = -(-source[0] // size), -(-source[1] // size)
        if height * width * source[2] <= most_values and max(height, width) <= longest_side:
            return min(size, source[0]), min(size, source[1])
    return source[:2]
