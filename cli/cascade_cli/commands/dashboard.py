"""`cascade dashboard`: serve the live page and Prometheus metrics, and bridge to Home Assistant."""

import argparse
import contextlib
import ipaddress
import logging
import os
import secrets
from pathlib import Path

from cascade_cli import options
from cascade_cli.signals import stop_on_signal
from cascade_core.files import read_text

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = options.add_option
    # These two have longer names in variables and files, where `host` and `port` are the broker's.
    add(parser, "--host", dest="dashboard_host", metavar="ADDRESS", default="127.0.0.1", help="(default: %(default)s)")
    add(parser, "--port", dest="dashboard_port", metavar="N", type=int, default=8470, help="(default: %(default)s)")
    add(parser, "--allow-host", action="append", metavar="NAME", help="a host name to answer to, besides localhost")
    add(parser, "--token-file", type=Path, metavar="FILE", help="holds the token for changes; or set CASCADE_TOKEN")
    add(parser, "--read-only", action="store_true", help="allow no changes")
    add(parser, "--home-assistant", action="store_true", help="announce each device to Home Assistant")
    add(parser, "--discovery-prefix", default="homeassistant", help="Home Assistant's (default: %(default)s)")
    options.add_connection_options(parser)


def run(args: argparse.Namespace) -> None:
    from cascade_broker.connection import Connection
    from cascade_fleet.dashboard.guard import Guard
    from cascade_fleet.dashboard.server import Dashboard
    from cascade_fleet.home_assistant.bridge import Bridge
    from cascade_fleet.live import LiveFleet

    options.resolve(args)
    given = read_text(args.token_file, 4096).strip() if args.token_file else os.environ.get("CASCADE_TOKEN") or None
    token = None if args.read_only else secrets.token_urlsafe(24) if given is None else given
    guard = Guard(token, tuple(name for names in args.allow_host or () for name in names.split(",")))
    connection = Connection(options.broker_settings(args))
    live = LiveFleet(connection)
    bridge = Bridge(live, args.discovery_prefix, writable=not args.read_only) if args.home_assistant else None
    stop = stop_on_signal()
    with Dashboard(live, guard, args.dashboard_host, args.dashboard_port) as dashboard:
        # A token that the operator chose is never printed. One made for this run has no other way to reach them.
        print(f"dashboard: {dashboard.url}{f'#token={token}' if token and given is None else ''}", flush=True)
        print(f"metrics: {dashboard.url}metrics", flush=True)
        if not ipaddress.ip_address(dashboard.address).is_loopback:
            log.warning("whoever reaches this port can see the fleet, over plain HTTP; put a proxy with TLS before it")
        with connection, bridge or contextlib.nullcontext():
            stop.wait()
