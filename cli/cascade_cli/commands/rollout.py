"""`cascade rollout`: send a bundle to workers and devices, or show how far the rollouts have come."""

import argparse
import json
import logging
import time
from collections.abc import Collection
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from cascade_cli import options
from cascade_core.errors import CascadeError, InputError

if TYPE_CHECKING:
    from cascade_fleet.rollout.history import History
    from cascade_fleet.view import FleetView

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("bundle", nargs="?", type=Path, help="the .cascade file; leave it out to see the progress")
    parser.add_argument("--percent", type=float, metavar="N", help="only N%% of the fleet or group, always the same")
    add_shared_arguments(parser)


def add_shared_arguments(parser: argparse.ArgumentParser) -> None:
    target = parser.add_mutually_exclusive_group()
    target.add_argument("--group", help="only this group's devices")
    target.add_argument("--device", metavar="ID", help="only this device")
    parser.add_argument(
        "--wait", type=_seconds, default=600, metavar="S", help="how long to watch the devices (default: 600)"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object with `rollouts` and `devices`")
    options.add_connection_options(parser)


def _seconds(text: str) -> float:
    if not text.replace(".", "", 1).isdecimal():
        raise argparse.ArgumentTypeError("give seconds, such as 60, or 0 not to wait")
    return float(text)


def run(args: argparse.Namespace) -> None:
    from cascade_broker.connection import Connection
    from cascade_broker.rollouts.selftest import check_bundle
    from cascade_core.bundle import Bundle
    from cascade_fleet.rollout import standing
    from cascade_fleet.rollout.operator import Operator
    from cascade_fleet.state import Target
    from cascade_fleet.view import FleetView

    options.resolve(args)
    target = Target.of(args.group, args.device)
    if args.percent is not None and not (0 < args.percent <= 100 and args.bundle and args.device is None):
        raise InputError("--percent is above 0 and at most 100, needs a bundle, and does not go with --device")
    if bundle := args.bundle and Bundle.open(args.bundle):
        try:
            if bundle.holds(bundle.tiers - 1):
                check_bundle(bundle)
        except InputError as error:
            raise InputError(f"{args.bundle} was not sent: {error}; rebuild it") from None
    with Connection(options.broker_settings(args)) as connection:
        view = FleetView(connection)
        operator = Operator(view)
        if bundle:
            rollout = operator.roll_out(bundle, target, args.percent or 100)
            log.info("rolling it out to %s; this goes on if you leave", rollout.scope)
            if not (devices := standing.reached(view.snapshot(), rollout)):
                log.warning("no such device has reported; check the name, or it will follow when it connects")
            watch(view, operator.history, devices, args)
            return
        if not args.json:
            print("\n".join(map(standing.describe, operator.history.rollouts)) or "no rollout is in force")
        devices = [name for name, status in view.snapshot().devices.items() if target.covers(status)]
        _print(view, operator.history, devices, args.json)


def watch(view: "FleetView", history: "History", devices: Collection[str], args: argparse.Namespace) -> None:
    """Show the progress until each device is done, has failed or is offline. Raises unless all went well."""
    from cascade_fleet.rollout import standing

    deadline, shown = time.monotonic() + args.wait, ""
    while (left := deadline - time.monotonic()) > 0:
        if view.wait(lambda fleet: standing.is_settled(standing.standings(fleet, history, devices)), min(left, 2)):
            # Without a broker every device looks offline.
            if view.connection.connected:
                break
            view.sync()
        found = standing.standings(view.snapshot(), history, devices)
        if (text := "\n".join([standing.summary(found), *standing.remarks(found)])) != shown:
            log.info("%s", shown := text)
    states = _print(view, history, devices, args.json)
    if args.wait and "failed" in states:
        raise CascadeError("some devices refused the bundle, and kept the one they had; see `cascade rollback`")
    if args.wait and states - {"active", "offline"}:
        raise CascadeError(f"some devices are not done after {args.wait:g} s, and go on; see `cascade rollout`")


def _print(view: "FleetView", history: "History", devices: Collection[str], as_json: bool) -> set[str]:
    from cascade_fleet.rollout import standing

    found = standing.standings(view.snapshot(), history, devices)
    if as_json:
        rollouts = [*map(asdict, history.rollouts)]
        print(json.dumps({"rollouts": rollouts, "devices": {name: asdict(each) for name, each in found.items()}}))
    else:
        print(standing.summary(found), *standing.remarks(found), sep="\n")
    return {each.state for each in found.values()}
