"""`cascade broker`: a broker on loopback, for trying things."""

import argparse

from cascade_cli.signals import stop_on_signal
from cascade_core.errors import CascadeError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--port", type=int, default=1883, help="the port on 127.0.0.1; 0 picks one (default: 1883)")
    parser.add_argument("--embedded", action="store_true", help="use amqtt even if Mosquitto is on PATH")


def run(args: argparse.Namespace) -> None:
    from cascade_broker.local import LocalBroker

    stop = stop_on_signal()
    with LocalBroker(args.port, "embedded" if args.embedded else None) as broker:
        print(f"{broker.kind} broker listening on {broker.url}", flush=True)
        print("It has no login and serves this machine only. For a real fleet, see `cascade fleet init`.", flush=True)
        while not stop.wait(0.5):
            # Ctrl-C reaches the broker too, and may end it first.
            if broker.process and broker.process.poll() is not None and not stop.wait(0.2):
                raise CascadeError(f"the broker exited with status {broker.process.returncode}; start it again")
