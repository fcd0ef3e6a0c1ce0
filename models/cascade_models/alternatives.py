"""What users would do without a cascade, as bundles, so that they are measured in the same way."""

from bisect import bisect
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from cascade_core.bundle import Bundle
from cascade_core.interpreter import Array
from cascade_core.manifest import Attempt, Level, OperatingPoint
from cascade_models.assemble import Layout, assemble
from cascade_models.certify import meets_budget
from cascade_models.classifier import find_sites
from cascade_models.coding.crossing import Crossing
from cascade_models.dataset import Samples
from cascade_models.exits.design import Design
from cascade_models.exits.plan import Exit, Plan
from cascade_models.graph import flatbuffer, layers
from cascade_models.graph.nodes import Tensor, macs_between, rewire
from cascade_models.network import Network
from cascade_models.options import Options
from cascade_models.trial import Trial

JPEGS = tuple(Level("jpeg", quality=quality) for quality in (98, *range(95, 0, -5)))


def all_local(network: Network) -> Bundle:
    return assemble(Layout(network, network, ((),)))


def upload(
    network: Network, samples: Samples, full: Array, options: Options, ladders: Sequence[Sequence[Level]] = (JPEGS,)
) -> Trial:
    """Send every sample to a worker, at the smallest level that meets the budget. Each ladder starts with its finest.

    The trial's bundle has that as its default point. If no level will do, it sends the sample losslessly.
    """
    ladders = ladders if network.spec.is_image else ()
    levels = (Level("lossless"), *chain.from_iterable(ladders))
    trial = Trial(
        assemble(Layout(network, network, ((blind_exit(network),), ()), (Crossing(None, levels),))), samples, full
    )
    everyone = np.arange(len(samples))
    closest = np.argsort(trial.exact["margin"][:, -1])[: max(50, len(samples) // 8)]

    def fails(level: int, rows: Array = closest) -> bool:
        return not meets_budget(trial, trial.replies(level, rows).guesses["index"][:, -1], options)

    # Nearly all errors are on the closest calls. Screening by those can only let a ladder go further than a walk over
    # all samples would, and the level that is reported has passed on all of them.
    screened: list[int] = []
    for ladder in ladders:
        numbers = range(levels.index(ladder[0]), levels.index(ladder[-1]) + 1)
        screened += numbers[: bisect(numbers, False, key=fails)]
    screened.sort(key=lambda level: trial.replies(level, closest[:12]).bytes[closest[:12]].sum())
    level = next((level for level in screened if not fails(level, everyone)), 0)
    point = OperatingPoint((1.0,), (Attempt(level),), options.max_disagreement if level else 0)
    trial.bundle = Bundle.create(replace(trial.bundle.manifest, points=(point,)), trial.bundle.parts)
    return trial


def blind_exit(network: Network) -> Exit:
    """A device needs an exit. This one costs nothing and knows nothing."""
    site, classes = network.sites[0], len(network.labels)
    value = layers.convert(layers.gather(layers.reshape(network.sample, (1, network.sample.size)), [0]))
    return Exit(Plan(site, site, Design((1, 1, 1), classes)), layers.dense(value, np.zeros((1, classes))), value)


def network_of(bundle: Bundle) -> Network:
    """Join a bundle's stages into the full model again, without its exits."""
    manifest = bundle.manifest
    steps = [(stage.model, stage.reads, stage.writes) for stage in manifest.stages]
    if manifest.reference:
        steps = [(manifest.reference, ("sample",), ("scores",))]
    live: dict[str, Tensor] = {}
    for name, reads, writes in steps:
        graph = flatbuffer.read(bundle.parts[name])
        live.setdefault("sample", graph.inputs[0])
        sources = {tensor: live[read] for tensor, read in zip(graph.inputs, reads, strict=True)}
        live.update(zip(writes, rewire(graph.outputs, sources), strict=True))
    sample, scores = live["sample"], live["scores"]
    macs = max(1, macs_between([sample], [scores]))
    return Network(
        manifest.input, bundle.labels, sample, find_sites(sample, scores), scores, scores, macs, manifest.source
    )
