"""`cascade build`."""

import argparse
import logging
import shlex
from dataclasses import replace
from math import ceil, inf
from pathlib import Path

from cascade_cli.model_options import add_data, add_setting, check_output, number
from cascade_core.errors import InputError
from cascade_core.files import read_text, write_atomic
from cascade_models.bounds import fewest_samples
from cascade_models.build import Built, build, build_as_paper, check
from cascade_models.loading import ModelFiles, load, load_little, slowdown, trained_jointly
from cascade_models.network import NORMALIZATIONS, Network
from cascade_models.options import Options
from cascade_models.profile import read_profile
from cascade_models.report import summary, tables
from cascade_models.report.comparison import compare
from cascade_models.split import MOST_CERTIFYING, Parts, split

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help="a .tflite, .keras or .h5 file, or a SavedModel folder")
    add_data(parser)
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="FILE", help="the bundle to write")
    report = parser.add_mutually_exclusive_group()
    report.add_argument("--html", type=Path, metavar="FILE", help="the report (default: beside the bundle)")
    report.add_argument("--no-report", action="store_true", help="save the time that measuring the alternatives takes")

    add = parser.add_argument_group("the model").add_argument
    add("--labels", type=Path, metavar="FILE", help="one class name a line")
    add(
        "--normalize",
        choices=NORMALIZATIONS,
        help="pixels to 0..255, 0..1, -1..1, ImageNet's scale, or arrays as they are",
    )
    add(
        "--resize",
        choices=("crop", "stretch"),
        default="crop",
        help="how an image is fitted to the input (default: crop)",
    )
    add("--classes", metavar="A,B,…|FILE", help="keep these classes alone")

    group = parser.add_argument_group("limits")
    add = group.add_mutually_exclusive_group().add_argument
    share = number(1e-6, 0.5, "0.01 for 1%")
    add("--max-disagreement", type=share, default=0.01, metavar="SHARE", help="with the full model (default: 0.01)")
    add("--max-accuracy-loss", type=share, metavar="SHARE", help="the budget instead, if the samples have labels")
    add = group.add_argument
    text = "the device's multiply-adds over the full model's (default: 0.6)"
    add("--device-share", type=number(0.001, 10, "0.6"), default=0.6, metavar="SHARE", help=text)
    add("--device-size", type=number(0.001, inf, "5"), default=inf, metavar="MB", help="of the device's weights")
    add("--max-message", type=number(0.1, inf, "128"), default=1000, metavar="KB", help="the broker's (default: 1000)")

    speed = add_setting(parser, "minimise the mean latency over this link, in place of bytes")
    speed.add_argument("--device-profile", type=Path, metavar="FILE", help="what `cascade profile` wrote on the device")

    add = parser.add_argument_group("the layout (by default, it is searched for)").add_argument
    text = "what a device sends: a coded activation (the default), an exact one, or a JPEG of the input"
    add("--payload", choices=("activation", "lossless", "image"), help=text)
    add("--cut", type=_sites, metavar="SITE[,SITE]|none", help="as `cascade inspect MODEL` lists; two make a cloudlet")
    add("--exits", type=_sites, metavar="SITE,…|none", help="where the early exits go")
    add("--int8", action="store_true", help="quantise the device's stages, within the same budget")
    add("--little", type=Path, metavar="MODEL", help="run this small model on the device, and send a JPEG if unsure")
    add("--little-labels", type=Path, metavar="FILE", help="if its classes differ from the big model's")
    add("--little-normalize", choices=NORMALIZATIONS, help="as `--normalize`, for the little model")
    add(
        "--method",
        choices=("best", "paper"),
        default="best",
        help="paper: linear exits, one threshold, float32 payload",
    )
    text = "train convolutional exits N times as long, on N times the views (default: 1)"
    add("--effort", type=number(0.1, 20, "3"), default=1, metavar="N", help=text)
    add("--joint", action="store_true", help="first retrain all layers of a Keras model on the loss of all exits")


def _sites(text: str) -> tuple[int, ...]:
    if text == "none":
        return ()
    if not all(word.strip().isdecimal() for word in text.split(",")):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of site numbers such as 3,7, or none")
    return tuple(map(int, text.split(",")))


def run(args: argparse.Namespace) -> None:
    page = None if args.no_report else args.html or args.output.with_suffix(".html")
    inputs = args.model, args.data, args.labels, args.little, args.little_labels, args.device_profile
    check_output(args.output, *inputs)
    if page:
        check_output(page, args.output, *inputs)
    if args.little and args.payload not in (None, "image"):
        raise InputError("with `--little`, the device sends the input; leave out `--payload`")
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
    if not bundle.early_exits or (bundle.default_point.max_disagreement and count >= 5 * fewest):
        return []
    if bundle.default_point.max_disagreement:
        return [f"Few samples make the certificate cautious: about {5 * enough:,} in all would use the budget better."]
    cause = (
        f"{count:,} certifying samples cannot show a budget of {options.budget:g}. "
        f"That takes at least {enough:,} samples in all, and about {5 * enough:,} to use the budget well."
    )
    if count >= fewest:
        cause = (
            f"No operating point met the budget of {options.budget:g} on {count:,} certifying samples. "
            f"Try {max(5 * enough, 8 * count):,} samples in all."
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
