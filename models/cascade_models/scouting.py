"""Narrows the search, from cheap probes on a few samples, to one cut for each kind of exit."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from scipy.special import softmax

from cascade_core.errors import InputError
from cascade_core.interpreter import Array
from cascade_models.classifier import Site
from cascade_models.coding.crossing import Crossing
from cascade_models.coding.transform import LONGEST_AXIS, analysis_cost
from cascade_models.dataset import Samples
from cascade_models.exits.plan import Plan
from cascade_models.exits.views import Views
from cascade_models.graph import layers
from cascade_models.graph.nodes import Tensor
from cascade_models.network import Network
from cascade_models.options import Options
from cascade_models.timing import Prices
from cascade_models.trial import describe
from cascade_models.tuning.evidence import risk

log = logging.getLogger(__name__)

_MOST_CUTS = 5
_MOST_MACS = 3e11
_MUCH_LARGER = 3


@dataclass(frozen=True)
class Opening:
    """The device's last exit, and the cut that follows it."""

    plan: Plan
    crossing: Crossing


def room_after(site: Site, network: Network, options: Options) -> tuple[float, float]:
    """Return the multiply-adds and bytes that a device which stops at this site has left for exits."""
    is_coded = options.payload == "activation" and options.method == "best"
    macs, size = analysis_cost(site, network.macs) if is_coded else (0, 0)
    return (
        options.device_share * network.macs - site.macs - macs,
        0.95 * options.device_bytes - site.weight_bytes - size,
    )


def candidate_cuts(front: Network, options: Options) -> list[Site]:
    """The smallest tensors that the device can reach, at the ends of each run of one shape."""
    # Before the first weights, an activation is the input, which leaves the device only when the user says so.
    usable = [site for site in front.sites if site.macs and max(site.grid) <= LONGEST_AXIS]
    usable = [site for site in usable if site.number >= min(options.exits or [0])]
    least = 0.004 * front.macs, 4 * len(front.labels) * 64
    sites = [site for site in usable if all(np.greater(room_after(site, front, options), least))]
    if options.payload == "image":
        sites = [front.sites[0], *sites]
    if not sites:
        raise InputError(_why_no_cut(usable, front, options))
    smallest = min(site.tensor.size for site in sites)
    small = [site for site in sites if site.tensor.size <= 2 * smallest]
    runs = [list(run) for _, run in groupby(small, lambda site: site.tensor.shape)]
    chosen = {site.number: site for run in runs for site in (run[0], run[-1])}
    return [*sites[: not sites[0].number and 0 not in chosen], *list(chosen.values())[-_MOST_CUTS:]]


def _why_no_cut(usable: list[Site], network: Network, options: Options) -> str:
    if not usable:
        return "the model cannot be cut after any of its layers; use `--payload image`, or `--cut none`"
    macs, size = (max(room) for room in zip(*(room_after(site, network, options) for site in usable), strict=True))
    if size <= 4 * len(network.labels) * 64:
        return "the model's first layers and their codec do not fit in `--device-size`; raise it"
    share = options.device_share - macs / network.macs + 0.05
    return f"no cut is within `--device-share {options.device_share:g}`; raise it to {share:.2f}, or use `--cut none`"


def finalists(
    openings: Sequence[Opening], network: Network, samples: Samples, options: Options, prices: Prices, seconds: float
) -> list[Opening]:
    """Return the most promising opening of each kind. `seconds` is the full model's time."""
    kinds = [[o for o in openings if (o.plan.reads is o.plan.site) == is_head] for is_head in (False, True)]
    if all(len(kind) <= 1 for kind in kinds):
        return [opening for kind in kinds for opening in kind]
    log.info("Probing %d exits", len(openings))
    probes = {opening: _probe_input(opening.plan) for opening in openings}
    priors = [opening.plan.prior for opening in openings if opening.plan.prior]
    count = int(np.clip(_MOST_MACS / network.macs, 300, 1000))
    values = Views(network, samples, options.view_bytes, effort=0).collect(
        [network.logits, *probes.values(), *priors], count
    )

    def cost(opening: Opening) -> float:
        plan = opening.plan
        prior = values[plan.prior] if plan.prior else None
        unsure = _unsure_share(values[probes[opening]], prior, values[network.logits], options.budget / 3)
        rest = 1 - plan.site.macs / network.macs if opening.crossing.site else 1
        offload = opening.crossing.bytes_within(options.budget) * prices.byte + prices.request
        local = (plan.site.macs + plan.macs) / network.macs * seconds * prices.device_second
        return local + unsure * (offload + rest * seconds * prices.worker_second)

    chosen = [min(kind, key=cost) for kind in kinds if kind]
    # A linear probe cannot see what a larger head would make of an earlier site.
    larger = [opening for opening in kinds[1] if opening.plan.macs > _MUCH_LARGER * chosen[-1].plan.macs]
    return [*chosen, min(larger, key=cost)] if larger else chosen


def _probe_input(plan: Plan) -> Tensor:
    height, width, channels = plan.reads.grid
    cells = max(1, int((1500 / channels) ** 0.5))
    return layers.pool(plan.reads.as_grid(plan.real), -(-height // cells), -(-width // cells))


def _unsure_share(features: Array, prior: Array | None, logits: Array, allowed: float) -> float:
    """The share of samples that a ridge regression cannot answer within the allowed risk, leaving one out."""
    x = features.reshape(len(features), -1).astype(float)
    x = (x - x.mean(axis=0)) / (x.std() + 1e-12)
    wanted = _near_top(logits) - (0 if prior is None else _near_top(prior))
    inverse = np.linalg.inv(x @ x.T + 100 + np.eye(len(x)) * (np.square(x).sum(axis=1).mean() + 1e-9))
    guessed = _near_top(logits) - inverse @ wanted / inverse.diagonal()[:, None]
    said, full = softmax(guessed, axis=1), softmax(logits, axis=1)
    guesses = np.concatenate([describe([ours], theirs) for ours, theirs in zip(said, full, strict=True)])
    risks = risk(guesses, guesses["index"] != full.argmax(axis=1), np.arange(len(x)))
    return float(np.mean(np.sort(risks).cumsum() / len(x) > allowed)) + 0.01


def _near_top(logits: Array) -> Array:
    """Classes far from the best one are all equally wrong."""
    clipped = np.maximum(logits - logits.max(axis=1, keepdims=True), -12.0)
    return np.asarray(clipped - clipped.mean(axis=1, keepdims=True))
