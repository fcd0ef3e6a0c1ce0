"""A cut with its codec: what crosses it, and at which strengths."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from cascade_core.codec import quantize
from cascade_core.entropy import LIMIT, BandCoder
from cascade_core.interpreter import Array, Model
from cascade_core.manifest import Level, Transform
from cascade_models.classifier import Site
from cascade_models.coding.transform import Basis, fit_basis
from cascade_models.dataset import Samples
from cascade_models.graph import flatbuffer, layers
from cascade_models.network import Network
from cascade_models.parallel import Workshop

log = logging.getLogger(__name__)

_LEVELS, _SPAN = 8, 100  # the finest level is this many times the size of the coarsest
_FINEST = 0.04  # its disagreement, as a share of the budget
_WORTH_SENDING = 0.17  # a band's deviation, in steps; below, it is all zeros
_MOST_GAIN = 1.15
_MOST_VALUES, _MOST_MACS = 80_000_000, 3e11  # limits on the samples that the codec is fitted to
_JPEGS = ((0.5, 25), (0.5, 55), (0.75, 45), (1, 35), (1, 55), (1, 75), (1, 90), (1, 97))


@dataclass(frozen=True, eq=False)
class Crossing:
    site: Site | None  # None where the sample itself is sent
    levels: tuple[Level, ...]
    transform: Transform | None = None
    parts: dict[str, bytes] = field(default_factory=dict)

    def bytes_within(self, disagreement: float) -> float:
        return min(level.bytes for level in self.levels if level.disagreement <= disagreement)


def exact_crossing(site: Site, kind: Literal["lossless", "raw"]) -> Crossing:
    return Crossing(site, (Level(kind, bytes=site.tensor.nbytes),))


def sample_crossing(network: Network) -> Crossing:
    size = network.sample.nbytes  # these sizes are guesses, until the tuning samples measure them
    jpegs = [Level("jpeg", quality=quality, scale=scale, bytes=size / 20) for scale, quality in _JPEGS]
    return Crossing(None, (Level("lossless", bytes=size), *(jpegs if network.spec.is_image else ())))


def fit_crossings(network: Network, sites: Sequence[Site], samples: Samples, budget: float) -> list[Crossing]:
    """Fit a codec at each site, in their order along the network."""
    count = min(_MOST_VALUES / sum(site.tensor.size for site in sites), _MOST_MACS / network.macs)
    samples = samples.head(int(np.clip(count, 120, 3000)))
    log.info("Fitting the codec at site %s", ", ".join(str(site.number) for site in sites))
    content = flatbuffer.write([network.sample], [network.logits, *(layers.convert(site.tensor) for site in sites)])
    tables = [np.empty((len(samples), *t.shape[1:]), np.float32) for t in (network.logits, *(s.tensor for s in sites))]
    for row, results in enumerate(Workshop(lambda: Model(content)).map(lambda model, x: model([x]), samples)):
        for table, result in zip(tables, results, strict=True):
            table[row] = result
    ranked = np.sort(tables.pop(0), axis=1)
    margins = ranked[:, -1] - ranked[:, -2]
    density = 0.1 / max(float(np.quantile(margins, 0.1)), 1e-3)  # of samples near the decision boundary
    gradients = _gradients(network, sites, tables[0])
    crossings = []
    for site in sites:
        values, slopes = _as_grids(site, tables.pop(0)), gradients.pop(0)
        slopes = None if slopes is None else _as_grids(site, slopes)
        basis = fit_basis(site, network.macs, values, slopes, float(np.sqrt(np.mean(margins**2))))
        crossings.append(_crossing(basis, density, budget))
    return crossings


def _gradients(network: Network, sites: Sequence[Site], inputs: Array) -> list[Array | None]:
    from cascade_models.gradients import differentiable, margin_gradients

    if not differentiable(sites[0].tensor, network.logits):
        return [None] * len(sites)
    return [*margin_gradients([site.tensor for site in sites], network.logits, inputs)]


def _as_grids(site: Site, table: Array) -> Array:
    return (table.transpose(0, 2, 3, 1) if site.channels_first else table).reshape(-1, *site.grid)


def _crossing(basis: Basis, density: float, budget: float) -> Crossing:
    site, name = basis.site, f"cut{basis.site.number}"
    bands = tuple(np.diff([*basis.band_starts, len(basis.order)]).tolist())
    examples = basis.coefficients[:12, basis.order]
    step, ladder = 2 * float(basis.spreads[0]) + 1e-6, list[Level]()
    finest_step = float(np.abs(basis.coefficients).max()) / (LIMIT / 2)
    while not ladder or (
        step > finest_step and ladder[-1].disagreement > budget * _FINEST and ladder[-1].bytes < site.tensor.size
    ):
        ladder.append(_level(step, basis, bands, examples, density))
        step /= 2**0.25
    sizes = np.log([level.bytes for level in ladder])
    wanted = np.linspace(max(np.log(8), sizes[-1] - np.log(_SPAN)), sizes[-1], _LEVELS)
    levels = [ladder[number] for number in sorted({int(np.abs(sizes - size).argmin()) for size in wanted})]
    transform = Transform(f"{name}.analysis.tflite", f"{name}.synthesis.tflite", f"{name}.order", bands)
    parts = {
        transform.analysis: basis.analysis(),
        transform.synthesis: basis.synthesis(),
        transform.order: basis.order.astype("<i4").tobytes(),
    }
    return Crossing(site, (Level("lossless", bytes=site.tensor.nbytes), *levels), transform, parts)


def _level(step: float, basis: Basis, bands: tuple[int, ...], examples: Array, density: float) -> Level:
    count = max(1, int((basis.spreads[basis.band_starts] > _WORTH_SENDING * step).sum()))
    coder = BandCoder(bands[:count])
    sent = np.zeros(examples.shape, np.int32)
    sent[:, : coder.size] = quantize(examples[:, : coder.size] / step)
    gain = np.sqrt(np.square(examples).sum() / (np.square(sent * step).sum() + 1e-20))
    noise = np.sqrt(np.square(examples - sent * step).sum(axis=1).mean())
    return Level(
        "transform",
        step=float(f"{step:.4g}"),
        gain=round(float(np.clip(gain, 1, _MOST_GAIN)), 3),
        bands=count,
        bytes=float(np.mean([len(coder.encode(row[: coder.size])) for row in sent])),
        disagreement=min(1.0, float(0.4 * noise * density)),  # 0.4 is the mean of a unit normal's positive part
    )
