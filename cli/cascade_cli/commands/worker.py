"""`cascade worker`: serve the later stages of bundles."""

import argparse
import logging
from pathlib import Path

from cascade_cli import options
from cascade_cli.signals import stop_on_signal
from cascade_core.errors import InputError

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = options.add_option
    add(
        parser, "bundles", nargs="*", type=Path, metavar="BUNDLE", help="a .cascade file, or a folder to watch for them"
    )
    add(parser, "--id", metavar="NAME", help="this worker's name (default: the host's name and a random suffix)")
    add(parser, "--threads", type=int, metavar="N", help="requests served at once (default: one for each core)")
    add(parser, "--pool", metavar="NAME", help="share one route with other workers, on a broker that has $share")
    add(parser, "--tier", type=int, choices=(1, 2), help="of two cuts, serve only the cloudlet (1) or the cloud (2)")
    add(parser, "--upstream", action="append", metavar="URL", help="the cloud's broker, if a cloudlet's is another")
    add(parser, "--upstream-config", type=Path, metavar="FILE", help="the same as a YAML file, with its login and CA")
    add(
        parser,
        "--hang-timeout",
        type=float,
        default=30,
        metavar="S",
        help="exit if a request runs so long (default: 30)",
    )
    add(parser, "--state-dir", type=Path, help="keeps rolled-out bundles over a restart (default: fetch them again)")
    add(parser, "--no-updates", action="store_true", help="ignore rollouts")
    options.add_connection_options(parser)


def run(args: argparse.Namespace) -> None:
    options.resolve(args)
    if not args.bundles:
        raise InputError("give a bundle, or a folder of them; see `cascade worker --help`")
    stop = stop_on_signal()

    from cascade_device.sources.watchdog import Watchdog
    from cascade_worker import Worker

    settings = options.broker_settings(args)
    worker = Worker(
        args.bundles,
        settings,
        args.id,
        threads=args.threads,
        pool=args.pool,
        tier=args.tier,
        upstream=options.other_broker(args.upstream, args.upstream_config, args.prefix),
        hang_timeout=args.hang_timeout,
        updates=not args.no_updates,
        state_dir=args.state_dir,
    )
    with worker:
        while not (worker.wait_ready(0.1) or worker.failure or stop.is_set()):
            pass
        if worker.wait_ready(0):
            log.info("worker %s is ready on %s, with %d threads", worker.id, settings, worker.threads)
        watchdog = Watchdog()
        while not (worker.failure or stop.wait(0.25)):
            if worker.wait_ready(0):
                watchdog.alive()
    if worker.failure:
        raise worker.failure
    counts = worker.counters()
    log.info(
        f"{counts.requests:,} requests: {counts.answered:,} answered, {counts.busy:,} busy, "
        f"{counts.expired:,} expired, {counts.refused:,} refused"
    )
