"""`cascade evaluate`."""

import argparse
import json
import logging
from dataclasses import asdict, replace
from pathlib import Path

from cascade_cli.model_options import add_data, add_setting, check_output, number
from cascade_core.bundle import Bundle
from cascade_core.files import write_atomic
from cascade_core.manifest import OperatingPoint
from cascade_models.dataset import load_samples
from cascade_models.evaluate import Evaluation, evaluate
from cascade_models.options import Options
from cascade_models.report import summary, tables
from cascade_models.trial import Trial

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("bundle", type=Path)
    add_data(parser)
    add = parser.add_mutually_exclusive_group().add_argument
    add(
        "--threshold",
        type=number(0, 1, "0.9"),
        metavar="T",
        help="for every early exit, in place of the calibrated ones",
    )
    add(
        "--max-disagreement", type=number(0, 1, "0.02"), metavar="SHARE", help="pick another calibrated operating point"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--html", type=Path, metavar="FILE", help="compare with the alternatives, and write a report")
    add_setting(parser, "for the report's latencies (default: 10Mbit,50ms)")


def run(args: argparse.Namespace) -> None:
    if args.html:
        check_output(args.html, args.bundle, args.data)
    bundle = Bundle.open(args.bundle)
    bundle.require(bundle.tiers - 1)
    point = bundle.default_point if args.max_disagreement is None else bundle.point_for(args.max_disagreement)
    if args.threshold is not None:
        point = replace(point, thresholds=(args.threshold,) * bundle.early_exits)
    samples = load_samples(args.data, bundle.manifest.input, bundle.labels)
    log.info("Samples: %s", samples)
    trial = Trial(bundle, samples)
    found = evaluate(trial, point)
    comparison = _report(trial, point, args) if args.html else None
    if args.json:
        print(json.dumps({name: value for name, value in asdict(found).items() if value is not None}))
    else:
        print(*filter(None, [comparison, tables.as_text(_table(found))]), sep="\n\n")


def _table(found: Evaluation) -> tables.Table:
    table = [
        ["Samples", f"{found.samples:,}"],
        ["Disagreement with the full model", tables.percent(found.disagreement, 2)],
        ["  with no worker in reach", tables.percent(found.offline_disagreement, 2)],
        ["Answered locally", tables.percent(found.local_share)],
        *([f"Answered by exit {number}", tables.percent(share)] for number, share in enumerate(found.exit_shares)),
        ["Request bytes a frame", f"{found.bytes_per_frame:,.0f}"],
        ["Accuracy", tables.percent(found.accuracy, 2)],
        ["  with no worker in reach", tables.percent(found.offline_accuracy, 2)],
        ["  of the full model", tables.percent(found.base_accuracy, 2)],
    ]
    return table[:-3] if found.accuracy is None else table


def _report(trial: Trial, point: OperatingPoint, args: argparse.Namespace) -> str:
    from cascade_models.alternatives import network_of
    from cascade_models.report.comparison import compare
    from cascade_models.report.page import render

    loss = None if trial.samples.labels is None else point.max_accuracy_loss
    options = Options(point.max_disagreement, loss, link=args.link, slowdown=args.device_slowdown)
    comparison = compare(network_of(trial.bundle), trial, point, options)
    note = summary.guarantee(trial.bundle)
    if point is not trial.bundle.default_point:
        note = f"At the thresholds {', '.join(map(str, point.thresholds))}, which are not the bundle's default."
    command = "cascade build MODEL …"
    write_atomic(args.html, render(comparison, args.bundle.name, command, [note]).encode())
    return f"{comparison.verdict(command)}\n\n{tables.as_text(tables.alternatives(comparison))}"
