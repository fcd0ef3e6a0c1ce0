"""What `cascade build` does once its arguments are read: load, build, report, and say what comes next."""

import argparse
import logging
import shlex
from dataclasses import replace
from math import ceil
from pathlib import Path

from cascade_core.errors import InputError
from cascade_core.files import read_text, write_atomic
from cascade_models.bounds import fewest_samples
from cascade_models.build import Built, build, build_as_paper, check
from cascade_models.loading import ModelFiles, load, load_little, slowdown, trained_jointly
from cascade_models.network import Network
from cascade_models.options import Options
from cascade_models.profile import read_profile
from cascade_models.report import summary, tables
from cascade_models.report.comparison import compare
from cascade_models.split import MOST_CERTIFYING, Parts, split

log = logging.getLogger(__name__)


def build_and_report(args: argparse.Namespace, page: Path | None) -> None:
    options = _options(args)
    profile = args.device_profile and read_profile(args.device_profile)
    files = ModelFiles(args.model, args.labels, args.normalize, args.resize, _classes(args.classes))
    network, samples = load(files, args.data)
    little = args.little and load_little(ModelFiles(args.little, args.little_labels, args.little_normalize), network)
    if profile:
        options = replace(options, slowdown=slowdown(profile, [network, *filter(None, [little])]))
    parts = split(samples, options.budget)
    check(network, parts, options, little)
    log.info("Input: %s", summary.describe_input(network.spec))
    log.info("Samples: %s", samples)
    log.info("Split: %s", parts)
    if args.joint:
        network = trained_jointly(files, network, parts.fit)
        little = little and load_little(ModelFiles(args.little, args.little_labels, args.little_normalize), network)

    built = build(network, parts, options, little)
    built.bundle.save(args.output)
    notes = [summary.guarantee(built.bundle), *_advice(built, options)]
    if page:
        _report(built, network, parts, options, page, args, notes)
    print("\n".join(notes), tables.as_text(tables.ladder(built.bundle)), sep="\n\n", end="\n\n")
    written = f"{args.output} (id {built.bundle.id})" + (f" and {page}" if page else "")
    print(f"Wrote {written}. Its input is {summary.describe_input(network.spec)}. Next, each in its own terminal:")
    name, source = shlex.quote(str(args.output)), shlex.quote(str(args.data))
    print("  cascade broker")
    if built.bundle.tiers > 1:
        print(f"  cascade worker {name} --broker mqtt://localhost:1883")
    print(f"  cascade device {name} --broker mqtt://localhost:1883 --id cam-1 --source {source}")


def _options(args: argparse.Namespace) -> Options:
    return Options(
        max_disagreement=args.max_disagreement,
        max_accuracy_loss=args.max_accuracy_loss,
        device_share=args.device_share,
        device_bytes=args.device_size * 1e6,
        message_bytes=args.max_message * 1e3,
        payload=args.payload or "activation",
        method=args.method,
        cuts=args.cut,
        exits=args.exits and tuple(sorted(set(args.exits))),
        int8=args.int8,
        link=args.link,
        slowdown=args.device_slowdown,
        effort=args.effort,
    )


def _classes(given: str | None) -> tuple[str, ...]:
    if given is None:
        return ()
    is_file = "," not in given  # a list has two names at least
    names = read_text(Path(given)).splitlines() if is_file else given.split(",")
    if not (kept := tuple(name.strip() for name in names if name.strip())):
        raise InputError("`--classes` names no class; give names with commas between them, or a file with one a line")
    return kept


def _advice(built: Built, options: Options) -> list[str]:
    bundle, count = built.bundle, len(built.trial.samples)
    fewest = fewest_samples(options.budget)
    enough = ceil(fewest / MOST_CERTIFYING)
    plenty = int(float(f"{5 * enough:.2g}"))
    if not bundle.early_exits or (bundle.default_point.max_disagreement and count >= 5 * fewest):
        return []
    if bundle.default_point.max_disagreement:
        return [f"Few samples make the certificate cautious: about {plenty:,} in all would use the budget better."]
    cause = (
        f"{count:,} certifying samples cannot show a budget of {options.budget:g}. "
        f"That takes at least {enough:,} samples in all, and about {plenty:,} to use the budget well."
    )
    if count >= fewest:
        cause = (
            f"No operating point met the budget of {options.budget:g} on {count:,} certifying samples. "
            f"Try {max(plenty, 8 * count):,} samples in all."
        )
    looser = [point.max_disagreement for point in bundle.manifest.points[1:]]
    if not looser:
        return [cause]
    budgets = ", ".join(f"{budget:g}" for budget in looser)
    choose = f"`cascade config set max_disagreement={looser[0]:g}`, or build with `--max-disagreement {looser[0]:g}`"
    return [cause, f"Looser budgets are certified: {budgets}. To use one, run {choose}."]


def _report(
    built: Built,
    network: Network,
    parts: Parts,
    options: Options,
    path: Path,
    args: argparse.Namespace,
    notes: list[str],
) -> None:
    from cascade_models.report.page import render

    wants_paper = options.method == "best" and built.bundle.tiers > 1
    paper = build_as_paper(network, parts, options, built.trial.full) if wants_paper else None
    comparison = compare(network, built.trial, built.bundle.default_point, options, paper.trial if paper else None)
    command = _command(args)
    write_atomic(path, render(comparison, args.output.name, command, notes).encode())
    print(comparison.verdict(command), tables.as_text(tables.alternatives(comparison)), sep="\n\n")
    print(f"On the {len(parts.certify):,} certifying samples. A month has one frame a second. Latency is predicted.\n")


def _command(args: argparse.Namespace) -> str:
    """The user's command, less what it says about the layout."""
    words = ["cascade", "build", args.model, "--data", args.data, "-o", args.output]
    given = {"--labels": args.labels, "--normalize": args.normalize, "--classes": args.classes, "--link": args.link}
    given["--resize"] = args.resize != "crop" and args.resize
    given["--max-accuracy-loss"] = args.max_accuracy_loss
    given["--max-disagreement"] = args.max_disagreement != Options.max_disagreement and args.max_disagreement
    given["--device-slowdown"] = args.device_slowdown != Options.slowdown and args.device_slowdown
    given["--device-profile"] = args.device_profile
    return shlex.join(map(str, [*words, *(word for pair in given.items() if pair[1] for word in pair)]))
