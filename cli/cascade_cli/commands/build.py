"""`cascade build`."""

import argparse
from math import inf
from pathlib import Path

from cascade_cli.model_options import add_data, add_setting, check_output, number
from cascade_core.errors import InputError
from cascade_models.network import NORMALIZATIONS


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
    from cascade_cli.building import build_and_report  # SciPy and the rest take a second to load

    build_and_report(args, page)
