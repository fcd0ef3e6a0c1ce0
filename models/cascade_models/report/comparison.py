"""The figures of a cascade and of its alternatives, on the same samples."""

import logging
from dataclasses import dataclass

import numpy as np

from cascade_core.manifest import OperatingPoint
from cascade_models.alternatives import all_local, upload
from cascade_models.evaluate import Evaluation, evaluate
from cascade_models.network import Network
from cascade_models.options import PAPER_LINKS, USUAL_LINK, Link, Options
from cascade_models.timing import WORKER_TIME, Prices, measure
from cascade_models.trial import Trial

log = logging.getLogger(__name__)

SECONDS_A_MONTH = 30 * 86400
_CLEAR_WIN = 0.95  # timings closer than this are a draw


@dataclass(frozen=True)
class Row:
    name: str
    figures: Evaluation
    works_offline: bool
    latency_ms: dict[Link, tuple[float, float]]  # predicted mean and 95th percentile
    worker_ms: float

    @property
    def gigabytes_a_month(self) -> float:
        """Of requests, at one frame a second."""
        return self.figures.bytes_per_frame * SECONDS_A_MONTH / 1e9


@dataclass(frozen=True)
class Comparison:
    network: Network
    trial: Trial
    point: OperatingPoint
    options: Options
    cascade: Row
    local: Row
    upload: Row
    paper: Row | None

    @property
    def rows(self) -> list[Row]:
        return [self.cascade, self.local, self.upload, *filter(None, [self.paper])]

    @property
    def link(self) -> Link:
        return self.options.link or USUAL_LINK

    def verdict(self, command: str) -> str:
        """One line that says who wins. `command` is the user's `cascade build`, less its choice of layout."""
        ours, local, sent = (row.latency_ms[self.link][0] for row in (self.cascade, self.local, self.upload))
        size, sent_size = self.cascade.figures.bytes_per_frame, self.upload.figures.bytes_per_frame
        setting = f"on a device {self.options.slowdown:g}× slower than this machine"
        if self.trial.bundle.tiers == 1:
            return (
                f"All stages run on the device, in {ours:.3g} ms against the plain model's {local:.3g} ms, {setting}."
            )
        setting = f"over {self.link} {setting}"
        fits = self.network.sites[-1].weight_bytes <= self.options.device_bytes
        wins = []
        if fits and local < min(ours * _CLEAR_WIN, sent):
            wins.append(
                f"Running everything on the device wins on latency ({local:.3g} ms against {ours:.3g} ms, {setting}) "
                f"and sends nothing: `{command} --cut none`."
            )
        faster = f"latency ({sent:.3g} ms against {ours:.3g} ms, {setting})" * (sent < ours * _CLEAR_WIN and not wins)
        smaller = f"bytes ({sent_size:,.0f} a frame against {size:,.0f})" * (sent_size < size)
        if smaller or faster:
            wins.append(
                f"{self.upload.name} wins on {' and '.join(filter(None, [smaller, faster]))}: "
                f"`{command} --payload image{'' if smaller else ' --cut 0 --exits 0'}`."
            )
        ratio = f"{sent_size / size:.3g}× fewer bytes than" if size else "nothing, unlike"
        saving = f"The cascade sends {ratio} “{self.upload.name}”." if size <= sent_size else ""
        return " ".join([*wins, saving] if wins else [saving, f"No alternative is faster {setting}."]).strip()


def compare(
    network: Network, trial: Trial, point: OperatingPoint, options: Options, paper: Trial | None = None
) -> Comparison:
    log.info("Measuring the alternatives")
    sent = upload(network, trial.samples, trial.full, options)
    level = sent.bundle.manifest.cuts[0].levels[sent.bundle.default_point.attempts[0].level]
    name = f"Sending a JPEG of quality {level.quality}" if level.quality else "Sending the input losslessly"
    return Comparison(
        network,
        trial,
        point,
        options,
        row("The cascade", trial, options, point),
        row("All on the device", Trial(all_local(network), trial.samples, trial.full), options),
        row(name, sent, options, works_offline=False),
        row("The paper's method", paper, options) if paper else None,
    )


def row(
    name: str, trial: Trial, options: Options, point: OperatingPoint | None = None, works_offline: bool = True
) -> Row:
    point = point or trial.bundle.default_point
    outcomes, timing = trial.outcomes(point), measure(trial.bundle, trial.samples)
    latencies = {}
    for link in dict.fromkeys([options.link or USUAL_LINK, *PAPER_LINKS]):
        milliseconds = 1000 * Prices.of_latency(link, options.slowdown).of_frames(timing, outcomes)
        latencies[link] = float(milliseconds.mean()), float(np.percentile(milliseconds, 95))
    worker_ms = 1000 * float(WORKER_TIME.of_frames(timing, outcomes).mean())
    return Row(name, evaluate(trial, point), works_offline, latencies, worker_ms)
