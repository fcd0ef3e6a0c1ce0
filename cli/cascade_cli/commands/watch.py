"""`cascade watch`: print results as they arrive."""

import argparse
import logging
import queue
import sys

from cascade_cli import options
from cascade_cli.signals import stop_on_signal
from cascade_core.errors import InputError

log = logging.getLogger(__name__)

_BACKLOG = 100_000  # lines; a stalled reader must neither stop the network thread nor fill the memory


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", metavar="ID", help="only this device's results")
    parser.add_argument("--json", action="store_true", help="print each result as a line of JSON")
    parser.add_argument("--summaries", action="store_true", help="with --json, print summaries as well as results")
    parser.add_argument("--count", type=int, metavar="N", help="exit after this many lines")
    options.add_connection_options(parser)


def run(args: argparse.Namespace) -> None:
    from cascade_broker import reports
    from cascade_broker.connection import Connection
    from cascade_broker.reports import Result, Summary
    from cascade_broker.topics import check_name
    from cascade_fleet import feed

    options.resolve(args)
    device = "+" if args.device is None else check_name(args.device)
    if args.count is not None and args.count < 1:
        raise InputError(f"--count is {args.count}; give 1 or more")
    arrived: queue.SimpleQueue[Result | Summary] = queue.SimpleQueue()
    printed = skipped = 0

    def take(report: Result | Summary) -> None:
        nonlocal skipped
        if arrived.qsize() < _BACKLOG:
            arrived.put(report)
        elif (skipped := skipped + 1) == 1:
            log.warning("the output is not being read fast enough; skipping results")

    stop = stop_on_signal()
    with Connection(options.broker_settings(args)) as connection:
        feed.follow(connection, Result, take, device)
        if args.summaries or not args.json:
            feed.follow(connection, Summary, take, device)
        connection.require()
        log.info("watching %s at %s", connection.topics.result(device), connection.settings)
        while printed != args.count and not stop.is_set():
            try:
                report = arrived.get(timeout=0.2)
            except queue.Empty:
                continue
            print(reports.encode(report).decode() if args.json else feed.describe(report), flush=arrived.empty())
            printed += 1
    sys.stdout.flush()
    if skipped:
        log.warning("skipped %d results", skipped)
