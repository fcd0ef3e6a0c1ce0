"""`cascade rollback`: take the latest rollout back, everywhere or for one group or device."""

import argparse
import logging

from cascade_cli import options
from cascade_cli.commands.rollout import add_shared_arguments, watch

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_shared_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from cascade_broker.connection import Connection
    from cascade_fleet.rollout import standing
    from cascade_fleet.rollout.operator import Operator
    from cascade_fleet.state import Target
    from cascade_fleet.view import FleetView

    options.resolve(args)
    target = None if args.group is None and args.device is None else Target.of(args.group, args.device)
    with Connection(options.broker_settings(args)) as connection:
        view = FleetView(connection)
        operator = Operator(view)
        rollout = operator.roll_back(target)
        log.info("taking bundle %s back from %s", rollout.bundle, target or rollout.scope)
        if not (devices := standing.reached(view.snapshot(), rollout, target)):
            log.warning("no such device has reported; check the name")
        watch(view, operator.history, devices, args)
