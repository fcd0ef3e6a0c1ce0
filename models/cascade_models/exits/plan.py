"""An exit before and after training."""

from dataclasses import dataclass
from functools import cached_property

from cascade_models.classifier import Site
from cascade_models.exits import design
from cascade_models.exits.design import Design
from cascade_models.exits.shrink import pools_globally, shrink
from cascade_models.graph import layers
from cascade_models.graph.nodes import Tensor, macs_between, weight_bytes
from cascade_models.network import Network

_CORRECTION_WIDTH = 192


@dataclass(frozen=True, eq=False)
class Plan:
    site: Site  # where it leaves the network
    reads: Site  # what its head reads: that site, or features made from it
    design: Design
    prior: Tensor | None = None  # logits that the head only corrects

    @cached_property
    def real(self) -> Tensor:
        return layers.convert(self.reads.tensor)

    @cached_property
    def pooled(self) -> Tensor:
        return layers.pool(self.reads.as_grid(self.real), *self.design.window, self.design.pooling)

    @property
    def macs(self) -> int:
        return self.design.macs + macs_between([self.site.tensor], self._borrowed)

    @property
    def weight_bytes(self) -> int:
        return self.design.weights * _weight_size(self.reads) + weight_bytes([self.site.tensor], self._borrowed)

    @property
    def _borrowed(self) -> list[Tensor]:
        return [self.reads.tensor, *filter(None, [self.prior])]

    def __str__(self) -> str:
        is_copy = self.reads.number != self.site.number
        kind = "reduced-copy" if is_copy else "convolutional" if self.design.convolutions else "dense"
        return f"{kind} exit at site {self.site.number} ({self.macs:,} multiply-adds)"


@dataclass(frozen=True, eq=False)
class Exit:
    plan: Plan
    logits: Tensor
    features: Tensor  # what the logits were read from, which the next exit may read too
    state: Tensor | None = None  # the previous exit's features, if this one reads them

    @cached_property
    def scores(self) -> Tensor:
        return layers.softmax(self.logits)


def trained_head(network: Network, site: Site, classes: int, macs: float, size: float) -> Plan | None:
    """The largest head of at most `macs` multiply-adds and `size` bytes."""
    found = design.largest(site.grid, classes, macs, size / _weight_size(site), pools_globally(network))
    return Plan(site, site, found) if found else None


def reduced_copy(network: Network, site: Site, labels: tuple[str, ...], macs: float, size: float) -> Plan | None:
    head = _correction(network.sites[-1], labels, macs / 10)
    if not (copy := shrink(network, site, macs - head.macs)):
        return None
    plan = Plan(site, copy[0], _correction(copy[0], labels, macs / 10), copy[1] if network.labels == labels else None)
    return plan if plan.weight_bytes <= size else None


def own_answer(network: Network, labels: tuple[str, ...]) -> Plan:
    """The end of a little model, corrected towards the full model's answers."""
    last = network.sites[-1]
    head = _correction(last, labels, network.macs / 20)
    return Plan(last, last, head, network.logits if network.labels == labels else None)


def _correction(features: Site, labels: tuple[str, ...], macs: float) -> Design:
    hidden = min(_CORRECTION_WIDTH, int(macs / (features.grid[2] + len(labels))))
    return design.correction(features.grid, len(labels), hidden if hidden >= 16 else 0)


def _weight_size(site: Site) -> int:
    return 1 if site.tensor.quantization else 4
