"""`cascade profile`."""

import argparse
from pathlib import Path

from cascade_cli.model_options import check_output, number
from cascade_core.files import write_atomic
from cascade_models.profile import profile


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "model", type=Path, metavar="MODEL|BUNDLE", help="the .tflite, or a bundle of it if it is too large to run here"
    )
    add("-o", "--output", type=Path, required=True, metavar="FILE", help="for `cascade build --device-profile`")
    add("--threads", type=number(1, 256, "4"), default=1, metavar="N", help="as the device will use (default: 1)")
    add("--delegate", metavar="LIBRARY", help="a TFLite delegate, if the device will use one")
    text = "how long to run: a small board slows down as it warms up (default: 10)"
    add("--seconds", type=number(0, 3600, "10"), default=10, metavar="S", help=text)


def run(args: argparse.Namespace) -> None:
    check_output(args.output, args.model)
    found = profile(args.model, int(args.threads), args.delegate, args.seconds)
    write_atomic(args.output, found.model_dump_json(indent=2).encode())
    print(f"The full model takes {1000 * found.seconds:.3g} ms here. Build with `--device-profile {args.output}`.")
