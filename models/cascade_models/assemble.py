"""Writes a choice of exits and cuts as a bundle's stages."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Literal

from cascade_core.bundle import Bundle
from cascade_core.manifest import FORMAT, Cut, Manifest, Name, Stage
from cascade_models.certify import safest_point
from cascade_models.coding.crossing import Crossing
from cascade_models.coding.transform import analysis_cost
from cascade_models.exits.plan import Exit
from cascade_models.graph import flatbuffer, layers
from cascade_models.graph.nodes import Tensor, macs_between
from cascade_models.network import Network, tensor_spec

Ports = dict[Name, Tensor]


@dataclass(frozen=True)
class Layout:
    network: Network
    front: Network  # what the device runs: that network, its int8 twin, or a little model
    exits: tuple[tuple[Exit, ...], ...]  # each tier's
    crossings: tuple[Crossing, ...] = ()


def assemble(layout: Layout) -> Bundle:
    """Return the bundle, with its safest operating point alone."""
    network, sample = layout.network, layout.network.sample
    parts = {name: data for crossing in layout.crossings for name, data in crossing.parts.items()}
    stages, cuts, numbers = list[Stage](), list[Cut](), count()
    start: Ports = {"sample": sample}
    for tier, exits in enumerate(layout.exits):
        runs = network if tier else layout.front
        crossing = layout.crossings[tier] if tier < len(layout.crossings) else None
        sent = crossing.site.tensor if crossing and crossing.site else sample
        if not crossing:
            end: Ports = {"scores": runs.scores}
        elif crossing.site and sent is not sample:
            own = runs.site(crossing.site.number).tensor
            end = {"activation": own if own is sent else layers.convert(own)}
        else:
            end = {}
        for reads, writes in _stages(start, exits, end):
            name, ends = f"stage{next(numbers)}.tflite", (list(reads.values()), list(writes.values()))
            parts[name] = flatbuffer.write(*ends)
            stages.append(Stage(name, tuple(reads), tuple(writes), macs_between(*ends)))
        if crossing:
            sends: Literal["sample", "activation"] = "sample" if sent is sample else "activation"
            levels, finest = crossing.levels, len(crossing.levels) - 1
            cuts.append(Cut(len(stages), sends, tensor_spec(sent), levels, finest, crossing.transform))
            start = {sends: sent}

    macs = sum(stage.macs for stage in stages[: cuts[0].before if cuts else None])
    if cuts and cuts[0].transform and (site := layout.crossings[0].site):
        macs += analysis_cost(site, network.macs)[0]
    is_altered = layout.front is not network and layout.front.digest == network.digest
    reference = "reference.tflite" if is_altered and not (cuts and cuts[0].sends == "sample") else None
    if reference:
        parts[reference] = network.whole()
    point = safest_point(sum(map(len, layout.exits)), bool(cuts))
    manifest = Manifest(
        format=FORMAT,
        labels=network.labels,
        input=network.spec,
        stages=tuple(stages),
        cuts=tuple(cuts),
        points=(point,),
        default_point=0,
        parts={},
        device_share=round(macs / network.macs, 4),
        source=network.digest,
        reference=reference,
    )
    return Bundle.create(manifest, parts)


def _stages(start: Ports, exits: Sequence[Exit], end: Ports) -> Iterator[tuple[Ports, Ports]]:
    """Yield what each stage of a tier reads and writes."""
    for exit, following in zip(exits, [*exits[1:], None], strict=False):
        reads: Ports = {**start, "state": exit.state} if exit.state else start
        writes: Ports = {"scores": exit.scores}
        site = exit.plan.site
        # Normalising the sample again costs less than copying it out as floats.
        if site.number and site.tensor not in start.values() and (following or end):
            start = {"activation": site.tensor}
            writes |= start
        if following and following.state:
            writes["state"] = following.state
        yield reads, writes
    if end and end != start:
        yield start, end
