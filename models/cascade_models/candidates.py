"""The exits and cuts that the search chooses among, within the user's limits."""

from math import inf

import numpy as np

from cascade_core.errors import InputError
from cascade_models.classifier import Site
from cascade_models.coding.crossing import Crossing, exact_crossing, fit_crossings, sample_crossing
from cascade_models.coding.transform import LONGEST_AXIS
from cascade_models.dataset import Samples
from cascade_models.exits import design
from cascade_models.exits.plan import Plan, own_answer, reduced_copy, trained_head
from cascade_models.network import Network
from cascade_models.options import Options
from cascade_models.scouting import Opening, candidate_cuts, room_after

# Exits that save time: (where, size), both as shares of the network's multiply-adds.
_HEADS = ((0, 0.015), (0, 0.06), (0, 0.16), (0.1, 0.02), (0.3, 0.04), (0.55, 0.05), (0.8, 0.04))
_COPIES = ((0, 0.2), (0, 0.35), (0, 0.55), (0.4, 0.2))
_NEAR = 0.15
_LAST_EXIT_SHARE = 0.75  # of the device's room, when earlier exits may want the rest


class Candidates:
    def __init__(self, network: Network, front: Network, samples: Samples, options: Options) -> None:
        self._network, self._front, self._samples, self._options = network, front, samples, options
        self._has_little = front.digest != network.digest or front.macs != network.macs

    def openings(self) -> list[Opening]:
        network, front, options = self._network, self._front, self._options
        if self._has_little:
            return [Opening(own_answer(front, network.labels), sample_crossing(network))]
        sites = [front.site(options.cuts[0])] if options.cuts else candidate_cuts(front, options)
        if options.method == "paper":
            sites = [min(reversed(sites), key=lambda site: site.tensor.size)]
        plans = {site.number: self._last_exits(site) for site in sites}
        if not (sites := [site for site in sites if plans[site.number]]):
            raise InputError("no exit fits on the device; raise `--device-share` or `--device-size`, or cut earlier")
        if options.payload == "image":
            crossings = [sample_crossing(network)] * len(sites)
        else:
            crossings = self._crossings([network.site(site.number) for site in sites])
        return [Opening(plan, c) for site, c in zip(sites, crossings, strict=True) for plan in plans[site.number]]

    def second_crossing(self) -> list[Crossing]:
        cuts = self._options.cuts or ()
        return self._crossings([self._network.site(cuts[1])]) if len(cuts) > 1 else []

    def other_exits(self, opening: Opening | None) -> tuple[list[Plan], list[Plan]]:
        """Return the plans for the device's earlier exits, and for those beyond it."""
        network, front, options = self._network, self._front, self._options
        cut = opening.crossing.site if opening else None
        last = opening.plan.site.number if opening else inf
        if options.exits is not None:
            end = inf if self._has_little else cut.number if cut else last
            own = [n for n in options.exits if n <= end and n != last]
            room = self._room_for_each(opening.plan.site) if opening else (self._share_of_each() * front.macs, inf)
            device = [self._required(front, front.site(n), *room) for n in own]
            later = [n for n in options.exits if n > end]
            remote = [self._required(network, network.site(n), 0.05 * network.macs, inf) for n in later]
        elif options.minimises_time:
            device = [plan for plan in self._time_savers(front) if plan.site.number < last]
            beyond = self._time_savers(network, copies=False) if cut and options.method == "best" else []
            remote = [plan for plan in beyond if cut and plan.site.macs > cut.macs + _NEAR * network.macs][-1:]
        else:  # an exit that sees less than the last one saves no bytes
            device, remote = [], []
        for number in (options.cuts or ())[1:]:  # a cloudlet needs a guess of its own
            if all(plan.site.number != number for plan in remote):
                remote.append(self._required(network, network.site(number), 0.05 * network.macs, inf))
        return sorted(device, key=_position), sorted(remote, key=_position)

    def _crossings(self, sites: list[Site]) -> list[Crossing]:
        options = self._options
        if options.method == "paper" or options.payload == "lossless":
            return [exact_crossing(site, "raw" if options.method == "paper" else "lossless") for site in sites]
        if too_long := [site for site in sites if max(site.grid) > LONGEST_AXIS]:
            raise InputError(
                f"site {too_long[0].number} is too wide for the codec; cut elsewhere, or use `--payload lossless`"
            )
        return fit_crossings(self._network, sites, self._samples, options.budget)

    def _last_exits(self, cut: Site) -> list[Plan]:
        front, options = self._front, self._options
        if options.exits is not None:
            if not (own := [number for number in options.exits if number <= cut.number]):
                raise InputError("the device needs an exit to fall back on; give `--exits` a site at or before the cut")
            plan = self._head(front, front.site(max(own)), *self._room_for_each(cut))
            return [plan] if plan else []
        macs, size = (room * (_LAST_EXIT_SHARE if options.link else 1) for room in room_after(cut, front, options))
        copy = reduced_copy(front, cut, front.labels, macs, size) if options.method == "best" else None
        head = self._head(front, cut, min(macs, 0.15 * front.macs) if options.link else macs, size)
        return [plan for plan in (copy, head) if plan]

    def _share_of_each(self) -> float:
        """With no cut, the exits that the user placed share a fifth of the network's multiply-adds."""
        return float(np.clip(0.2 / max(1, len(self._options.exits or ())), 0.05, 0.16))

    def _room_for_each(self, cut: Site) -> tuple[float, float]:
        macs, size = room_after(cut, self._network, self._options)
        sharing = max(1, sum(number <= cut.number for number in self._options.exits or ()))
        return min(macs / sharing, 0.05 * self._front.macs), size / sharing

    def _head(self, network: Network, site: Site, macs: float, size: float) -> Plan | None:
        classes = len(self._network.labels)
        if self._options.method == "paper":
            return Plan(site, site, design.paper(site.grid, classes, len(self._samples)))
        return trained_head(network, site, classes, macs, size)

    def _required(self, network: Network, site: Site, macs: float, size: float) -> Plan:
        linear = design.correction(site.grid, len(self._network.labels), 0)
        return self._head(network, site, macs, size) or Plan(site, site, linear)

    def _time_savers(self, network: Network, copies: bool = True) -> list[Plan]:
        plans: list[Plan | None] = []
        if copies and self._options.method == "best":
            places = [(site, size) for where, size in _COPIES if (site := _site_near(network, where))]
            plans += [reduced_copy(network, s, self._network.labels, size * network.macs, inf) for s, size in places]
        # Where a reduced copy is possible, the network is deep, and heads on its first layers know too little.
        heads = [(where, size) for where, size in _HEADS if where >= (0.3 if any(plans) else 0)]
        places = [(site, size) for where, size in heads if (site := _site_near(network, where))]
        plans += [self._head(network, site, size * network.macs, inf) for site, size in places]
        return list({(plan.site.number, plan.macs): plan for plan in plans if plan}.values())


def _site_near(network: Network, share: float) -> Site | None:
    if not share:
        return network.sites[0]
    near = [site for site in network.sites if site.macs and abs(site.macs / network.macs - share) <= _NEAR]
    return min(near, key=lambda site: (site.tensor.size, abs(site.macs / network.macs - share)), default=None)


def _position(plan: Plan) -> tuple[int, int]:
    return plan.site.number, plan.macs
