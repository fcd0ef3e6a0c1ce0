"""Arguments that `build` and `evaluate` share."""

import argparse
import os
from collections.abc import Callable
from pathlib import Path

from cascade_core.errors import InputError
from cascade_models.options import Link


def number(low: float, high: float, example: str) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            if low <= (value := float(text)) <= high:
                return value
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from {low:g} to {high:g}, such as {example}")

    return parse


def add_data(parser: argparse.ArgumentParser) -> None:
    text = "a folder of images (labelled, if its subfolders are named after labels), or an .npz with x and perhaps y"
    parser.add_argument("--data", type=Path, required=True, metavar="PATH", help=text)


def add_setting(parser: argparse.ArgumentParser, link_help: str) -> argparse._MutuallyExclusiveGroup:
    group = parser.add_argument_group("the deployment")
    group.add_argument("--link", type=Link.parse, metavar="1Mbit,100ms", help=f"bandwidth and round trip: {link_help}")
    speed = group.add_mutually_exclusive_group()
    text = "how many times slower the device is than this machine (default: 10)"
    speed.add_argument("--device-slowdown", type=number(0.01, 1e5, "10"), default=10, metavar="N", help=text)
    return speed


def check_output(path: Path, *inputs: Path | None) -> None:
    """Refuse now what would fail, or destroy an input, after minutes of work."""
    if path.is_dir():
        raise InputError(f"cannot write {path}, which is a folder; name a file")
    if not os.access(path.parent, os.W_OK | os.X_OK):
        raise InputError(f"cannot write {path}: its folder is missing or read-only; make it, or choose another")
    if any(other and other.resolve() == path.resolve() for other in inputs):
        raise InputError(f"writing {path} would replace another of this command's files; choose another name")
