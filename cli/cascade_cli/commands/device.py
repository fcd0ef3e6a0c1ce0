"""`cascade device`: classify a source's frames, and print each result as a line of JSON."""

import argparse
import logging
from collections.abc import Callable
from pathlib import Path
from threading import Thread

from cascade_cli import options
from cascade_cli.signals import stop_on_signal
from cascade_core.errors import InputError

log = logging.getLogger(__name__)

# Options that are config keys too. They are the device's own level, which retained config overrides.
CONFIG_OPTIONS = {
    "threshold": (float, "confidence, from 0 to 1, at which an exit answers (default: the bundle's)"),
    "max_disagreement": (float, "use the bundle's operating point for this budget"),
    "timeout_ms": (float, "how long to wait for a worker (default: 1000)"),
    "daily_bytes": (str, "cap on all traffic in a UTC day, such as 5MB"),
    "monthly_bytes": (str, "cap on all traffic in a month, such as 500MB"),
    "publish": (str, "which results to publish: always (default), change or summary"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    from cascade_device.sources import SOURCE_HELP

    add = options.add_option
    add(parser, "bundle", nargs="?", type=Path, help="the .cascade file")
    add(parser, "--source", help=SOURCE_HELP)
    add(parser, "--id", help="this device's name (default: the broker's user name, or the host's name)")
    add(parser, "--group", help="the group whose config applies")
    add(parser, "--fps", type=float, help="frames a second (default: 1 from a camera, and files at full speed)")
    add(parser, "--loop", action="store_true", help="repeat stored frames for ever")
    add(parser, "--quiet", action="store_true", help="do not print results")
    for key, (kind, text) in CONFIG_OPTIONS.items():
        add(parser, f"--{key.replace('_', '-')}", type=kind, help=text)
    add(parser, "--metered", action="store_true", help="this link is metered, so `metered_threshold` applies")
    add(parser, "--threads", type=int, default=1, help="threads for inference (default: 1)")
    add(parser, "--delegate", help="a TFLite delegate's shared library")
    add(parser, "--state-dir", type=Path, help="what outlives a reboot (default: in ~/.local/state/cascade)")
    add(parser, "--spool-mb", type=int, default=8, help="room for results during an outage (default: 8)")
    add(parser, "--no-updates", action="store_true", help="ignore rollouts, and run this bundle alone")
    add(parser, "--offline", action="store_true", help="use no broker")
    options.add_connection_options(parser)


def _on_signal(stop: Callable[[], None]) -> None:
    def wait() -> None:
        signalled.wait()
        stop()

    signalled = stop_on_signal()
    Thread(target=wait, daemon=True).start()


def run(args: argparse.Namespace) -> None:
    options.resolve(args)
    if args.bundle is None or args.source is None:
        raise InputError("give a bundle and --source; see `cascade device --help`")

    from cascade_broker import reports
    from cascade_device import Device
    from cascade_device.loop import feed
    from cascade_device.sources import open_source

    def show(result: reports.Result) -> None:
        if not args.quiet:
            print(reports.encode(result).decode(), flush=True)

    config = {key: value for key in CONFIG_OPTIONS if (value := getattr(args, key)) is not None}
    with (
        open_source(args.source, args.fps, args.loop) as source,
        Device(
            args.bundle,
            None if args.offline else options.broker_settings(args),
            args.id,
            group=args.group,
            config=config | ({"metered": True} if args.metered else {}),
            threads=args.threads,
            delegate=args.delegate,
            state_dir=args.state_dir,
            spool_bytes=args.spool_mb << 20,
            updates=not args.no_updates,
        ) as device,
    ):
        _on_signal(source.stop)
        device.settle()
        feed(device, source, show, keep_pace=source.live or args.fps is not None)

    status = device.status()
    counts = status.counters
    assert counts is not None
    if counts.unreadable and not counts.frames:
        raise InputError("no frame of the source could be classified; see the causes above")
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in counts.reasons.items())
    log.info(
        f"{counts.frames:,} frames: {counts.local:,} local, {counts.remote:,} remote, {counts.fallback:,} fallback"
        + (f" ({reasons})" if reasons else "")
        + (f"; {counts.unreadable:,} unreadable" if counts.unreadable else "")
        + (f"; {counts.spooled:,} waiting to be published" if counts.spooled else "")
        + (f"; {status.bytes.boot:,} bytes on the wire" if status.bytes else "")
    )
