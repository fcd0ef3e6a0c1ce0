"""Shifts a stream of photos in mid-run, and follows the device's own audit and retuning.

Each photo goes through the bundle once. Streams are resampled from those answers, with no network in between.
"""

import argparse
import itertools
import logging
import random
import statistics
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.drift_photos import Photo, blur, darken, study
from benchmarks.harness import percentile, save
from cascade_broker.config import Config
from cascade_broker.messages import Answer
from cascade_core.bundle import Bundle
from cascade_core.samples import list_images
from cascade_device.audit import Case, examine
from cascade_device.engine import Engine
from cascade_device.levels import Levels, SavedLevels
from cascade_device.offload import Question
from cascade_device.policy import Policy, finer_levels
from cascade_device.steering import Steering

BEFORE, DETECTING, SETTLING, MEASURED, AFTER = 20_000, 10_000, 10_000, 20_000, 100_000  # frames
TARGET = 0.05

Stream = tuple[list[Photo], list[float]]
"""Photos, and how likely each is."""


@dataclass
class Stretch:
    """What happened over some frames."""

    frames: int
    wrong: int = 0
    bytes: int = 0
    audit_bytes: int = 0
    alarms: list[int] = field(default_factory=list)  # frames after which the alarm went on or off


@cache
def _served(policy: Policy) -> dict[Photo, tuple[Case, int]]:
    return {}


class Run:
    """One device's life."""

    def __init__(self, engine: Engine, config: Config, seed: int) -> None:
        self._random = random.Random(f"frames {seed}")
        self.steering = Steering(engine, Levels(config, None, SavedLevels(), engine.bundle), random.Random(seed))
        assert self.steering.plan.drift is not None
        self.drift = self.steering.plan.drift

    def play(self, stream: Stream, frames: int) -> Stretch:
        steering, stretch, policy = self.steering, Stretch(frames), None
        for number, photo in enumerate(self._random.choices(*stream, k=frames)):
            plan = steering.plan
            if plan.policy is not policy:
                policy, served = plan.policy, _served(plan.policy)
            case, size = served.get(photo) or served.setdefault(photo, photo.serve(policy))
            stretch.wrong += case.answer != photo.truth
            stretch.bytes += size
            if steering.observe(plan, None, size):
                asked: list[Question] = []

                def ask(question: Question, photo: Photo = photo, asked: list[Question] = asked) -> Answer:
                    asked.append(question)
                    return photo.reply(question)

                alarm = self.drift.alarm
                thorough = steering.wants_thorough(plan)
                finding = examine(plan.engine.bundle, plan.calibrated, case, photo.guesses, ask, thorough=thorough)
                steering.record(plan, finding, photo.cost(asked))
                stretch.audit_bytes += photo.cost(asked)
                stretch.alarms += [number + 1] * (alarm != self.drift.alarm)
        return stretch


def expected(stream: Stream, policy: Policy) -> tuple[float, float]:
    """A fixed policy's disagreement and bytes a frame."""
    served = [(photo, *photo.serve(policy)) for photo in stream[0]]
    wrong, size = np.average([(case.answer != p.truth, size) for p, case, size in served], 0, stream[1])
    return float(wrong), float(size)


def evenly(photos: list[Photo]) -> Stream:
    return photos, [1 / len(photos)] * len(photos)


def diluted(clean: Stream, shifted: Stream, policy: Policy) -> Stream:
    """The mixture of the two whose disagreement is the target."""
    low, high = expected(clean, policy)[0], expected(shifted, policy)[0]
    share = (TARGET - low) / (high - low)
    return clean[0] + shifted[0], [w * (1 - share) for w in clean[1]] + [w * share for w in shifted[1]]


def enriched(stream: Stream, policy: Policy) -> Stream:
    """The stream with its mistakes made so frequent that its disagreement is the target."""
    wrong = expected(stream, policy)[0]
    scale = {True: TARGET / wrong, False: (1 - TARGET) / (1 - wrong)}
    return stream[0], [w * scale[p.serve(policy)[0].answer != p.truth] for p, w in zip(*stream, strict=True)]


def seen_by_audits(stream: Stream, bundle: Bundle, policy: Policy) -> float:
    """The disagreement that auditing every frame would find, through the lossy codec."""
    findings = [examine(bundle, policy, photo.serve(policy)[0], photo.guesses, photo.reply) for photo in stream[0]]
    return float(np.average([bool(finding and finding.served_wrong) for finding in findings], weights=stream[1]))


def best_within(stream: Stream, bundle: Bundle, policy: Policy) -> float | None:
    """With hindsight, the least disagreement for twice the calibrated bytes, moving exits and attempts separately."""
    finer = finer_levels(bundle, policy.attempts[-1].level)
    options = (
        policy.tightened(exits, replies, finer)
        for exits, replies in itertools.product((0, 0.5, 1, 1.5, 2, 3, 4, 6), (0, 0.5, 1, 2, 4))
    )
    outcomes = [expected(stream, option) for option in options]
    return min((wrong for wrong, size in outcomes if size <= 2 * policy.bytes_per_frame), default=None)


def unshifted(engine: Engine, clean: Stream, runs: int) -> dict[str, Any]:
    truth = expected(clean, Policy.of(engine.bundle, Config()))[0]
    lives = [Run(engine, Config(), seed) for seed in range(runs)]
    stretches = [life.play(clean, 100_000) for life in lives]
    added = [stretch.audit_bytes / stretch.bytes for stretch in stretches]
    audits = [audit for life in lives if (audit := life.drift.report())]
    return {
        "runs": runs,
        "disagreement": truth,
        "bytes_per_frame": statistics.mean(stretch.bytes / stretch.frames for stretch in stretches),
        "false_alarms": sum(bool(stretch.alarms) for stretch in stretches),
        "added_bytes": {"mean": statistics.mean(added), "greatest": max(added)},
        "estimate": {key: statistics.mean(getattr(a, key) for a in audits) for key in ("low", "estimate", "high")},
        "intervals_that_hold_the_truth": sum(audit.low <= truth <= audit.high for audit in audits),
    }


def shifted(engine: Engine, clean: Stream, stream: Stream, runs: int) -> dict[str, Any]:
    policy = Policy.of(engine.bundle, Config())
    wrong, size = expected(stream, policy)
    results: dict[str, Any] = {
        "fixed": {"disagreement": wrong, "bytes_over_calibrated": size / policy.bytes_per_frame},
        "seen_by_audits": seen_by_audits(stream, engine.bundle, policy),
        "best_for_twice_the_bytes": best_within(stream, engine.bundle, policy),
    }
    # The cap is far above what is used; it only lifts the limit of twice the bytes.
    for name, config, count in (("audited", Config(), runs), ("ample_cap", Config.of({"daily_bytes": "1TB"}), 3)):
        detections, recoveries, late, estimates = [], [], [], []
        for seed in range(count):
            run = Run(engine, config, 1000 + seed)
            run.play(clean, BEFORE)
            # An alarm that was on already is a false one, and counts as a miss.
            falsely, alarms = run.drift.alarm, run.play(stream, DETECTING + SETTLING).alarms
            detections.append(alarms[0] if alarms and not falsely else DETECTING + SETTLING)
            late.append(run.play(stream, MEASURED))
            estimates.append(run.drift.report())
            if run.drift.alarm and seed < 3:
                recoveries.append([*run.play(clean, AFTER).alarms, AFTER][0])
        frames = count * MEASURED
        results[name] = {
            "runs": count,
            "detected_in_time": sum(frame <= DETECTING for frame in detections),
            "frames_to_alarm": {"median": percentile(detections, 50), "greatest": max(detections)},
            "disagreement": sum(stretch.wrong for stretch in late) / frames,
            "estimate": statistics.mean(audit.estimate for audit in estimates if audit),
            "bytes_over_calibrated": sum(s.bytes + s.audit_bytes for s in late) / frames / policy.bytes_per_frame,
            "frames_to_relax": percentile(recoveries, 50) if recoveries else None,
        }
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("photos", type=Path, help="a folder for each class, of photos that the build never saw")
    parser.add_argument("--runs", type=int, default=20, help="for each shift; unshifted streams get five times as many")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    bundle = Bundle.open(args.bundle)
    engine, policy = Engine(bundle, 1, None), Policy.of(bundle, Config())
    clean, dark, blurred = map(evenly, study(bundle, list_images(args.photos), (np.asarray, darken, blur)))
    classes = [evenly(list(photos)) for _, photos in itertools.groupby(clean[0], lambda photo: photo.folder)]
    hardest = max(classes, key=lambda stream: expected(stream, policy)[0])
    shifts = {"darken": dark, "blur": blurred, f"only {hardest[0][0].folder}": hardest}
    for name, stream in list(shifts.items()):
        if expected(stream, policy)[0] > 1.01 * TARGET:
            shifts[f"{name}, diluted to 5%"] = diluted(clean, stream, policy)
        elif 0 < expected(stream, policy)[0] < 0.99 * TARGET:
            shifts[f"{name}, enriched to 5%"] = enriched(stream, policy)
    results = {
        "photos": len(clean[0]),
        "budget": policy.budget,
        "calibrated_bytes_per_frame": policy.bytes_per_frame,
        "unshifted": unshifted(engine, clean, 5 * args.runs),
        "shifts": {name: shifted(engine, clean, stream, args.runs) for name, stream in shifts.items()},
    }
    save("drift", results)


if __name__ == "__main__":
    main()
