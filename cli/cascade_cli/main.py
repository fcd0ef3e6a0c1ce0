"""Finds the command that was asked for, and imports that one alone."""

import argparse
import importlib
import io
import logging
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from cascade_core.errors import CascadeError, InputError

COMMANDS = {
    "demo": "build a small cascade and run a fleet on this machine",
    "build": "turn a model and samples into a bundle",
    "inspect": "describe a bundle, or list the cuts of a model",
    "evaluate": "measure a bundle on samples",
    "profile": "time a model on this device, for `build --device-profile`",
    "reproduce": "run the paper's experiments",
    "broker": "run a broker on loopback, for trying things",
    "worker": "serve the later stages of bundles",
    "device": "classify frames, asking a worker when unsure",
    "watch": "print results as they arrive",
    "status": "list devices and workers",
    "config": "set, get or clear the devices' config",
    "dashboard": "serve a live page and Prometheus metrics for the fleet",
    "rollout": "send a bundle to workers and devices",
    "rollback": "return devices to their previous bundle",
    "fleet": "set up a secured broker and its credentials",
    "flash": "prepare an SD card or an installer for a device",
    "doctor": "check a device's set-up and say how to fix it",
}

# The extra that installs each optional library.
EXTRAS = {
    "tensorflow": "models",
    "keras": "models",
    "tf_keras": "models",
    "h5py": "models",
    "scipy": "models",
    "matplotlib": "models",
    "jinja2": "models",
    "huggingface_hub": "models",
    "safetensors": "models",
    "amqtt": "broker",
    "aiohttp": "dashboard",
    "av": "camera",
    "cryptography": "fleet",
    "packaging": "fleet",
    "pip": "fleet",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see `{self.prog} --help`")


def parse(words: Sequence[str]) -> argparse.Namespace:
    parser = _Parser(prog="cascade", description="Early exits on the device, the rest of the network over MQTT.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    parsers = {name: commands.add_parser(name, help=text, description=text) for name, text in COMMANDS.items()}
    if words and words[0] in COMMANDS:
        module = importlib.import_module(f"cascade_cli.commands.{words[0]}")
        module.add_arguments(parsers[words[0]])
        parser.set_defaults(run=module.run)
    return parser.parse_args(words)


def main(words: Sequence[str] | None = None) -> int:
    """Run one command. Returns 0 on success, 1 on failure, and 2 on bad usage or input."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a label may hold what the terminal's encoding lacks
        sys.stdout.reconfigure(errors="backslashreplace")
    logging.basicConfig(format="%(message)s", level=logging.WARNING)
    for package in ("core", "broker", "device", "worker", "models", "fleet", "cli"):
        logging.getLogger(f"cascade_{package}").setLevel(logging.INFO)
    try:
        args = parse(sys.argv[1:] if words is None else words)
        return args.run(args) or 0
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # The reader (`head`, say) has all it wants. Python would complain when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except ModuleNotFoundError as error:
        if error.name not in EXTRAS:
            raise
        remedy = f'run `pip install ".[{EXTRAS[error.name]}]"` in a clone of cascade-mqtt'
        print(f"cascade: this needs {error.name}; {remedy}", file=sys.stderr)
        return 1
    except (CascadeError, OSError) as error:
        print(f"cascade: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
