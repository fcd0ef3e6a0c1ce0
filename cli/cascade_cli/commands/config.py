"""`cascade config`: set, get or clear the retained config of the fleet, a group or a device."""

import argparse
import json
import logging
from dataclasses import asdict
from typing import TYPE_CHECKING

from cascade_cli import options
from cascade_core.errors import CascadeError, InputError

if TYPE_CHECKING:
    from cascade_broker.config import Config
    from cascade_fleet.state import Fleet, Target
    from cascade_fleet.view import FleetView

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    from cascade_broker.config import Config

    keys = "keys:\n" + "\n".join(f"  {key:<20}{field.description}" for key, field in Config.model_fields.items())
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")
    for name, text in {
        "set": "change some keys of a level, and keep its others",
        "get": "print a level's keys as JSON",
        "clear": "remove the keys named from a level, or all of them",
    }.items():
        child = actions.add_parser(
            name, help=text, description=text, epilog=keys, formatter_class=argparse.RawDescriptionHelpFormatter
        )
        level = child.add_mutually_exclusive_group()
        level.add_argument("--group", help="this group's level (default: the whole fleet's)")
        level.add_argument("--device", metavar="ID", help="this device's level")
        child.add_argument("--json", action="store_true", help="print JSON")
        if name != "get":
            count, shape = ("+", "KEY=VALUE") if name == "set" else ("*", "KEY")
            child.add_argument("keys", nargs=count, metavar=shape)
            child.add_argument("--dry-run", action="store_true", help="predict, and publish nothing")
            child.add_argument(
                "--wait", type=float, default=5, metavar="S", help="seconds to wait for devices (default: 5)"
            )
        options.add_connection_options(child)


def run(args: argparse.Namespace) -> int:
    from cascade_broker.config import Config
    from cascade_broker.connection import Connection
    from cascade_fleet import assignments, changes
    from cascade_fleet.state import Target
    from cascade_fleet.view import FleetView

    options.resolve(args)
    target = Target.of(args.group, args.device)
    added = assignments.parse(args.keys) if args.action == "set" else None
    if args.action != "get" and not 0 <= args.wait <= 3600:
        raise InputError(f"--wait is {args.wait}; give 0 to 3600 seconds")
    with Connection(options.broker_settings(args)) as connection:
        view = FleetView(connection, ladders=args.action != "get")
        view.follow_config(target)
        fleet = view.sync()
        if args.action == "get":
            return _get(fleet, target)
        removed = () if added else [*map(assignments.key_of, args.keys)] or Config.model_fields
        return _change(view, fleet, target, changes.edited(fleet, target, added, removed), args)


def _get(fleet: "Fleet", target: "Target") -> int:
    retained = fleet.configs.get(target)
    if retained and retained.error:
        raise CascadeError(f"devices refuse the {target} config, so `set` or `clear` it: {retained.error}")
    print(json.dumps(retained.config.given() if retained else {}))
    return 0


def _change(view: "FleetView", fleet: "Fleet", target: "Target", message: "Config", args: argparse.Namespace) -> int:
    from cascade_fleet import changes, prediction, wording

    for warning in wording.warnings(fleet, target, message):
        log.warning("%s", warning)
    predictions = prediction.predict(fleet, target, message)
    if not args.json:
        print(wording.plan(target, message, predictions, args.dry_run), flush=True)
    receipts = None
    if not args.dry_run:
        receipts = changes.await_receipts(view, target, changes.retain(view, target, message), args.wait)
    if args.json:
        outcome = {"config": message.given(), "predictions": [*map(asdict, predictions)]}
        print(json.dumps(outcome | (asdict(receipts) if receipts else {})))
    elif receipts:
        print(wording.outcome(receipts))
    return 1 if receipts and receipts.refused else 0
