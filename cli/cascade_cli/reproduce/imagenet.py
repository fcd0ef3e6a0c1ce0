"""ImageNet scale (the paper's section 5.3): two exits, an early and a late cut, and six links."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Literal

import numpy as np

from cascade_broker.local import LocalBroker
from cascade_cli.reproduce import bundles, published
from cascade_cli.reproduce.intervals import Mean, added_error
from cascade_cli.reproduce.links import Offloading, Outcomes, Stopwatch, classify_all, never
from cascade_cli.reproduce.results import Distributed, MethodName, Offloaded, Setup
from cascade_cli.reproduce.sweeps import Traced
from cascade_cli.reproduce.timing import Setting, spread, time_settings
from cascade_cli.reproduce.traces import TOP, Thresholds, Trace
from cascade_cli.reproduce.workspace import Workspace
from cascade_core.bundle import Bundle
from cascade_core.interpreter import Array
from cascade_models.alternatives import all_local
from cascade_models.build import build
from cascade_models.classifier import Site
from cascade_models.network import Network
from cascade_models.options import Link, Options
from cascade_models.recipes import photos
from cascade_models.recipes.datasets import Split
from cascade_models.tuning.path import paper_path

log = logging.getLogger(__name__)

SLOWDOWN = 10.0
BUDGET = 0.003  # the top-5 error that a cascade may add
_DISAGREEMENT = 0.02  # in top-1 answers, about what comes with that error; the codec's levels are fitted around it
_SWEEP_PHOTOS = 30
_EARLY, _LATE = 0.1, 0.6  # the largest share of the multiply-adds that comes before each cut

Choices = dict[str, tuple[Thresholds, Outcomes]]


class LinkExperiment:
    """Creating it does all the building and scoring. `measure` then needs an idle machine."""

    def __init__(self, network: Network, source: Path, output: Path, limit: int, brief: bool = False) -> None:
        self._network = network
        self._data = data = photos.load(source, network.labels, network.spec, limit)
        self._work = work = Workspace(output, "imagenet", [network.digest, *data.arrays])
        self._cuts = {"early": _smallest_site(network, _EARLY), "late": _smallest_site(network, _LATE)}
        early, late = self._cuts.values()
        self._ways: dict[Path, Choices] = {}

        plain = work.bundle("late", lambda: self._build("paper", early, late))
        self._local: dict[MethodName, Traced] = {"paper": self._traced(plain)}
        trace = self._local["paper"].trace
        validation = Trace.of(work, "validation", self._local["paper"].bundle, data.validation)
        safe = validation.affordable(paper_path(plain.early_exits, ()), BUDGET, TOP)
        thresholds = {str(threshold): trace.same(threshold) for threshold in published.THRESHOLDS["imagenet"]}
        thresholds["chosen"] = safe[-1].thresholds if safe else never(plain)
        self._add_exact("float32", lambda: bundles.send_float32(network), {"": trace.same(1.0)})
        self._add_exact("early", lambda: bundles.cut_at_first_exit(plain, early), thresholds)
        self._add_exact("late", lambda: plain, thresholds)

        ours = self._add_coded("early-ours", lambda: self._ours(validation, early))
        ours.save(output / "imagenet.cascade")
        self._add_coded("jpeg", lambda: bundles.send_jpeg(network))
        if not brief:
            ours = self._add_coded("late-ours", lambda: self._ours(validation, early, late))
            self._local["ours"] = self._traced(ours)

    def measure(self, seconds: float = 0.5) -> Distributed:
        """`seconds` is how long each group of photos is timed on each link."""
        test, thresholds = self._data.test, list(published.THRESHOLDS["imagenet"])
        uncut = Traced(all_local(self._network), self._local["paper"].trace.last_exit())
        log.info("Timing each exit and threshold on one machine")
        settings = [s for each in self._local.values() for s in each.settings(thresholds)]
        times = time_settings([Setting(uncut.bundle, ()), *settings], test.x[spread(_SWEEP_PHOTOS, len(test))])
        offloaded = {}
        with LocalBroker() as broker:
            for path, choices in self._ways.items():
                log.info("Timing %r", path.stem)
                with Offloading.start(broker, path) as offloading:
                    stopwatch = Stopwatch(offloading, test.x, SLOWDOWN, seconds)
                    for name, (chosen, outcomes) in choices.items():
                        latencies = stopwatch.latencies(chosen, outcomes)
                        offloaded[name] = _summed_up(outcomes, uncut.trace.rank[:, 0], latencies)
        return Distributed(
            experiment="imagenet",
            setup=Setup.of(self._data),
            broker=broker.kind,
            classes=len(np.unique(test.y)),
            slowdown=SLOWDOWN,
            cuts={place: "×".join(map(str, site.grid)) for place, site in self._cuts.items()},
            chosen_threshold=self._ways[self._work.steps / "late.cascade"]["late-chosen"][0][0],
            uncut=uncut.row((), times),
            sweeps={name: each.sweep(thresholds, times) for name, each in self._local.items()},
            offloaded=offloaded,
        )

    def _build(self, method: Literal["best", "paper"], *exits: Site) -> Bundle:
        """The cut follows the last exit."""
        link, numbers = published.HEADLINE_LINK, tuple(site.number for site in exits)
        options = Options(
            _DISAGREEMENT,
            device_share=1.0,
            method=method,
            cuts=numbers[-1:],
            exits=numbers,
            link=Link(link.mbits * 1e6, link.round_trip_ms / 1000),
            slowdown=SLOWDOWN,
        )
        return build(self._network, self._data.parts(self._network.spec), options).bundle

    def _ours(self, validation: Trace, *exits: Site) -> Bundle:
        """Build, and take the loosest point of the ladder that the validation photos afford."""
        built = self._work.bundle(f"ladder-{exits[-1].number}", lambda: self._build("best", *exits))
        for number in range(len(built.manifest.points) - 1, 0, -1):
            bundle = bundles.at_point(built, number)
            if validation.affords(self._outcomes("validation", bundle, self._data.validation).rank, BUDGET, TOP):
                return bundle
        return bundles.at_point(built, 0)

    def _traced(self, bundle: Bundle) -> Traced:
        local = bundles.on_device(bundle)
        return Traced(local, Trace.of(self._work, "test", local, self._data.test))

    def _add_exact(self, name: str, make: Callable[[], Bundle], choices: dict[str, Thresholds]) -> None:
        """A float32 tensor arrives as it left, so the outcomes follow from the trace of the paper's exits."""
        bundle, trace = self._work.bundle(name, make), self._local["paper"].trace
        tensor, way = bundle.manifest.cuts[0].tensor, Choices()
        for suffix, thresholds in choices.items():
            exits = np.minimum(trace.answering(thresholds), bundle.early_exits)
            sent = (exits >= bundle.exits_before(1)) * 4 * np.prod(tensor.shape)
            outcomes = Outcomes(exits, trace.ranks(thresholds), sent)
            way[f"{name}-{suffix}" if suffix else name] = thresholds[: bundle.early_exits], outcomes
        self._ways[self._work.steps / f"{name}.cascade"] = way

    def _add_coded(self, name: str, make: Callable[[], Bundle]) -> Bundle:
        bundle = self._work.bundle(name, make)
        choice = bundle.default_point.thresholds, self._outcomes("test", bundle, self._data.test)
        self._ways[self._work.steps / f"{name}.cascade"] = {name: choice}
        return bundle

    def _outcomes(self, name: str, bundle: Bundle, split: Split) -> Outcomes:
        """A codec loses something, so every photo goes through a device and a worker."""

        def classify() -> list[Array]:
            log.info("Classifying %s %s photos", f"{len(split):,}", name)
            return classify_all(bundle, split)

        return Outcomes(*self._work.arrays(f"{name}-{bundle.id}", classify))


def _smallest_site(network: Network, share: float) -> Site:
    """The last of the smallest tensors that follow some weights, within this share of the multiply-adds."""
    sites = [site for site in network.sites if 0 < site.macs <= share * network.macs]
    return min(reversed(sites), key=lambda site: site.tensor.size)


def _summed_up(outcomes: Outcomes, base_rank: Array, latencies: list[Mean]) -> Offloaded:
    return Offloaded(
        error=float(np.mean(outcomes.rank > 0)),
        top5_error=float(np.mean(outcomes.rank >= TOP)),
        added_top5_error=added_error(outcomes.rank >= TOP, base_rank >= TOP),
        local_share=float(np.mean(outcomes.sent_bytes == 0)),
        bytes_per_frame=float(outcomes.sent_bytes.mean()),
        ms=latencies,
    )
