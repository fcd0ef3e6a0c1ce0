"""Chooses the cuts and exits. It fits on one part of the samples, compares on another, and never sees the third."""

import logging
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from cascade_core.bundle import Bundle
from cascade_core.errors import InputError
from cascade_core.manifest import OperatingPoint
from cascade_models.assemble import Layout, assemble
from cascade_models.bounds import passing_rate
from cascade_models.candidates import Candidates
from cascade_models.dataset import Samples
from cascade_models.exits.plan import Exit
from cascade_models.exits.school import School
from cascade_models.graph import flatbuffer
from cascade_models.network import Network
from cascade_models.options import USUAL_LINK, Options
from cascade_models.scouting import Opening, finalists
from cascade_models.split import Parts
from cascade_models.timing import BYTES, Prices, measure, seconds_of
from cascade_models.trial import Trial
from cascade_models.tuning.evidence import Evidence, gather
from cascade_models.tuning.path import cost_at, paper_path, path

log = logging.getLogger(__name__)

_AUDITION = 0.12  # the effort that a convolutional head gets before it has won
_PROMISE = 0.6  # what the rest of its training is expected to make of its cost
_LEAST_EFFORT = 0.4  # for each of many exits that the user placed
_WORTH_KEEPING = 0.99  # an exit must bring the cost down to this share
_HEADROOM = 1.25  # between the largest message seen and the broker's limit


@dataclass(frozen=True)
class Found:
    bundle: Bundle
    path: list[OperatingPoint]


@dataclass
class _Judge:
    samples: Samples
    options: Options
    prices: Prices
    risk: float  # the disagreement that the certificate is likely to allow
    latest: Trial | None = None

    def trial(self, bundle: Bundle) -> Trial:
        self.latest = self.latest.varied(bundle) if self.latest else Trial(bundle, self.samples)
        return self.latest


class _Contender:
    def __init__(self, layout: Layout, judge: _Judge) -> None:
        self.layout, self._judge = layout, judge
        self.bundle = assemble(layout)

    @cached_property
    def evidence(self) -> Evidence:
        judge = self._judge
        log.info("Trying %s", "; ".join(str(exit.plan) for tier in self.layout.exits for exit in tier) or "no exit")
        found = gather(judge.trial(self.bundle), measure(self.bundle, judge.samples), judge.prices)
        fitting = tuple(r for r in found.remotes if r.bytes.max() * _HEADROOM <= judge.options.message_bytes)
        if found.remotes and not fitting:
            raise InputError("every codec level makes messages over `--max-message`; raise it, or cut elsewhere")
        return replace(found, remotes=fitting)

    @cached_property
    def cost(self) -> float:
        cost = cost_at(self.evidence, self._judge.risk)
        in_time = self._judge.options.minimises_time
        log.info("  about %s a frame", f"{1000 * cost:.3g} ms" if in_time else f"{cost:,.0f} bytes on the wire")
        return cost


def search(network: Network, front: Network, parts: Parts, options: Options) -> Found:
    prices = Prices.of_latency(options.link or USUAL_LINK, options.slowdown) if options.minimises_time else BYTES
    risk = max(passing_rate(options.budget, len(parts.certify)), options.budget / 3)
    judge = _Judge(parts.tune, options, prices, risk)
    candidates = Candidates(network, front, parts.fit, options)
    openings: list[Opening | None] = [None]
    if options.cuts != ():
        seconds = seconds_of(network.whole())
        openings = [*finalists(candidates.openings(), network, parts.fit, options, prices, seconds)]
    others = [candidates.other_exits(opening) for opening in openings]
    plans = [opening.plan for opening in openings if opening] + [p for both in others for side in both for p in side]
    if not plans:
        return _finish(_Contender(Layout(network, front, ((),)), judge), options)
    school = School(network, parts.fit, plans, options)
    rivals = [opening for opening in openings if opening]
    winner, best = _audition(rivals, Layout(network, front, ()), school, judge) if rivals else (0, None)
    is_free = options.method == "best" and options.exits is None
    effort = _AUDITION if is_free else options.effort * max(_LEAST_EFFORT, 1 / len(plans))
    device, remote = ([school.teach(plan, effort) for plan in side] for side in others[winner])
    if best and not device and not remote:
        return _finish(best, options)
    crossings = (*best.layout.crossings, *candidates.second_crossing()) if best else ()
    last = best.layout.exits[0] if best else ()
    best = _Contender(_arrange(Layout(network, front, (), crossings), [*device, *last], remote), judge)
    if is_free:
        best = _graduated(_pruned(best, judge), [*device, *remote], school, judge)
    if options.method == "best" and len(best.layout.exits[0]) > 1:
        exits = (tuple(school.chain(best.layout.exits[0])), *best.layout.exits[1:])
        chained = _Contender(replace(best.layout, exits=exits), judge)
        best = chained if _fits(chained.bundle, options) and chained.cost < best.cost * _WORTH_KEEPING else best
    return _finish(best, options)


def _audition(rivals: list[Opening], bare: Layout, school: School, judge: _Judge) -> tuple[int, _Contender]:
    """Return the best opening's number, and its layout. A head that is slow to train is finished only if it leads."""

    def alone(opening: Opening, effort: float) -> _Contender:
        exit = school.teach(opening.plan, effort)
        return _Contender(replace(bare, exits=((exit,), ()), crossings=(opening.crossing,)), judge)

    full = judge.options.effort
    if len(rivals) == 1:
        return 0, alone(rivals[0], full)
    is_brief = [bool(opening.plan.design.convolutions) for opening in rivals]
    tried = [alone(opening, _AUDITION if brief else full) for opening, brief in zip(rivals, is_brief, strict=True)]
    winner = int(np.argmin([each.cost * _PROMISE**brief for each, brief in zip(tried, is_brief, strict=True)]))
    if is_brief[winner]:
        school.focus(rivals[winner].plan)
        tried[winner] = alone(rivals[winner], full)
        winner = int(np.argmin([each.cost for each in tried]))
    return winner, tried[winner]


def _arrange(layout: Layout, device: list[Exit], remote: list[Exit]) -> Layout:
    tiers = [device, remote][: len(layout.crossings) + 1]
    if len(layout.crossings) > 1 and (cut := layout.crossings[1].site):
        count = sum(exit.plan.site.number <= cut.number for exit in remote)
        tiers = [device, remote[:count], remote[count:]]
    return replace(layout, exits=tuple(map(tuple, tiers)))


def _pruned(contender: _Contender, judge: _Judge) -> _Contender:
    """Drop exits, the least useful first, until each that is left pays for itself and the device can hold them."""
    layout, evidence, prices = contender.layout, contender.evidence, judge.prices
    exits = [exit for tier in layout.exits for exit in tier]
    fallbacks = {tier[-1] for tier in layout.exits[:-1]}
    own_cost = {
        exit: _seconds_of_exit(exit) * (prices.device_second if exit in layout.exits[0] else prices.worker_second)
        for exit in exits
    }

    def remaining() -> _Contender:
        tiers = tuple(tuple(exit for exit in tier if exit in exits) for tier in layout.exits)
        return contender if tiers == layout.exits else _Contender(replace(layout, exits=tiers), judge)

    cost = contender.cost
    while options := [(number, exit) for number, exit in enumerate(exits) if exit not in fallbacks]:
        without = [evidence.without(number, own_cost[exit]) for number, exit in options]
        costs = [cost_at(reduced, judge.risk) for reduced in without]
        least = int(np.argmin(costs))
        if cost < costs[least] * _WORTH_KEEPING and _fits((kept := remaining()).bundle, judge.options):
            return kept
        cost, evidence = costs[least], without[least]
        exits.remove(options[least][1])
    return remaining()


def _graduated(contender: _Contender, auditioned: list[Exit], school: School, judge: _Judge) -> _Contender:
    """Train the auditioned heads in full, earliest first. Stronger, each may make the later ones needless."""
    for exit in auditioned:
        layout = contender.layout
        if exit.plan.design.convolutions and any(exit in tier for tier in layout.exits):
            school.focus(exit.plan)
            trained = school.teach(exit.plan, judge.options.effort)
            tiers = tuple(tuple(trained if each is exit else each for each in tier) for tier in layout.exits)
            contender = _pruned(_Contender(replace(layout, exits=tiers), judge), judge)
    return contender


def _seconds_of_exit(exit: Exit) -> float:
    return seconds_of(flatbuffer.write([exit.plan.site.tensor], [exit.scores]))


def _fits(bundle: Bundle, options: Options) -> bool:
    within_share = bundle.tiers == 1 or bundle.manifest.device_share <= options.device_share
    return within_share and _device_bytes(bundle) <= options.device_bytes


def _device_bytes(bundle: Bundle) -> int:
    return sum(map(len, bundle.device_copy().parts.values()))


def _finish(best: _Contender, options: Options) -> Found:
    bundle, manifest = best.bundle, best.bundle.manifest
    if not _fits(bundle, options):
        needs = f"{manifest.device_share:.2f} of the multiply-adds and {_device_bytes(bundle) / 1e6:.1f} MB"
        raise InputError(f"the device's part takes {needs}; raise `--device-share` or `--device-size` to that")
    if options.method == "paper":
        return Found(bundle, paper_path(bundle.early_exits, bundle.default_point.attempts))
    if manifest.cuts:
        levels = list(manifest.cuts[0].levels)
        for remote in best.evidence.remotes:
            size, risk = round(float(remote.bytes.mean()), 1), round(float(remote.exits.risk[:, -1].mean()), 5)
            levels[remote.level] = replace(levels[remote.level], bytes=size, disagreement=risk)
        cuts = (replace(manifest.cuts[0], levels=tuple(levels)), *manifest.cuts[1:])
        bundle = Bundle.create(replace(manifest, cuts=cuts), bundle.parts)
    return Found(bundle, path(best.evidence))
