"""`cascade doctor`: checks a device's set-up, and says how to fix what is wrong."""

import argparse
import datetime
import functools
import os
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from cascade_broker.connection import Connection
from cascade_broker.secured.acl import ROLES
from cascade_broker.topics import ALL, check_name, is_name
from cascade_cli import options
from cascade_cli.doctor.findings import Caution, Skipped
from cascade_core.errors import CascadeError, InputError

CHECKS = ("clock", "name", "tls", "login", "acl", "camera", "runtime", "worker")
# A check whose ground has failed would only repeat that failure, after a wait.
_NEEDS = {"tls": ["name"], "login": ["name", "tls"], "acl": ["name", "tls", "login"]}
_NEEDS["worker"] = [*_NEEDS["acl"], "runtime"]
_INSTALLED = Path("/etc/cascade/device.yaml")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_option(parser, "bundle", nargs="?", type=Path, metavar="BUNDLE", help="the device's bundle")
    options.add_option(parser, "--id", help="the device's id (default: the user name)")
    options.add_option(parser, "--source", help="the camera, as for `cascade device`")
    parser.add_argument("--only", action="append", choices=CHECKS, help="run this check alone; may be repeated")
    parser.add_argument("--route", default=ALL, help="the worker or pool to ask (default: whichever answers first)")
    parser.add_argument("--wait", type=float, default=10, metavar="S", help="seconds to give each check (default: 10)")
    options.add_connection_options(parser)
    parser.epilog = f"With no options it checks the installed device, by {_INSTALLED}."


def run(args: argparse.Namespace) -> int:
    if not (args.config or args.broker or args.bundle or "CASCADE_CONFIG" in os.environ) and _INSTALLED.exists():
        if not os.access(_INSTALLED, os.R_OK):
            raise InputError(f"only root may read {_INSTALLED}; run `sudo cascade doctor`")
        args.config = _INSTALLED
    if not 0 < args.wait <= 3600:
        raise InputError(f"--wait is {args.wait:g}; give seconds, above 0 and up to 3600")
    options.resolve(args)
    failed: list[str] = []
    with ExitStack() as stack:
        checks = _checks(args, stack)
        for name in (name for name in CHECKS if name in (args.only or CHECKS)):
            try:
                if grounds := [ground for ground in failed if ground in _NEEDS.get(name, [])]:
                    raise Skipped(f"fix {grounds[0]} first")
                verdict, text = "ok", checks[name]()
            except Skipped as reason:
                verdict, text = "skip", str(reason)
            except Caution as caution:
                verdict, text = "warn", str(caution)
            except CascadeError as error:
                verdict, text = "FAIL", str(error)
                failed.append(name)
            except ImportError as error:
                verdict, text = "FAIL", f"{error}; install the `camera` extra, or flash again with this --source"
                failed.append(name)
            print(f"{verdict:4}  {name:7}  {text}", flush=True)
    return 1 if failed else 0


def _checks(args: argparse.Namespace, stack: ExitStack) -> dict[str, Callable[[], str]]:
    from cascade_cli.doctor import machine, network
    from cascade_core.bundle import Bundle

    settings = options.broker_settings(args)
    user = settings.addresses[0].username
    route = check_name(args.route, "route")

    @functools.cache
    def connection() -> Connection:
        # Its client id is random, so the running device keeps its own connection.
        return stack.enter_context(Connection(settings))

    @functools.cache
    def bundle() -> Bundle:
        if not args.bundle:
            raise Skipped("give a BUNDLE to check it")
        return Bundle.open(args.bundle)

    def device() -> str:
        if user in ROLES:
            raise Skipped(f"this is the {user}'s login; give a device's --config to check it")
        # A user's own broker may have user names, such as e-mail addresses, that are no device ids.
        return check_name(args.id or (user if user and is_name(user) else "doctor"))

    def camera() -> str:
        if not args.source:
            raise Skipped("give --source to check it")
        return machine.camera(args.source, bundle() if args.bundle else None, args.wait)

    return {
        "clock": lambda: machine.clock(datetime.datetime.now(datetime.UTC)),
        "name": lambda: network.names(settings),
        "tls": lambda: network.tls(settings, args.wait),
        "login": lambda: network.login(connection(), args.wait),
        "acl": lambda: network.acl(connection(), device(), args.wait),
        "camera": camera,
        "runtime": lambda: machine.runtime(bundle()),
        "worker": lambda: network.worker(connection(), device(), bundle(), route, args.wait),
    }
