"""`cascade status`: list devices and workers."""

import argparse
import json
import logging
import time

from cascade_cli import options

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object with `devices` and `workers`")
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--group", help="list only this group's devices")
    which.add_argument("--device", metavar="ID", help="list only this device")
    which.add_argument("--forget", metavar="ID", help="remove a retired device from the list, and so from alerts")
    options.add_connection_options(parser)


def run(args: argparse.Namespace) -> None:
    from cascade_broker.connection import Connection
    from cascade_broker.topics import check_name
    from cascade_fleet import listing, retire
    from cascade_fleet.state import Target
    from cascade_fleet.view import FleetView

    options.resolve(args)
    target = Target.of(args.group, args.device)
    with Connection(options.broker_settings(args)) as connection:
        view = FleetView(connection)
        fleet = view.sync()
        if args.forget is not None:
            retire.forget(view, check_name(args.forget))
            print(f"forgot {args.forget}")
            return
    devices = [status for _, status in sorted(fleet.devices.items()) if target.covers(status)]
    print(json.dumps(listing.as_json(fleet, devices)) if args.json else listing.as_text(fleet, devices, time.time()))
    if not fleet.devices and not fleet.workers:
        log.info(
            "nothing is retained under %s/; check --prefix, and that this login may read", connection.topics.prefix
        )
