"""`cascade demo`: build a small cascade, and run a broker, workers and devices on this machine."""

import argparse
import contextlib
import secrets
import signal
import tempfile
import threading
import time
from pathlib import Path

from cascade_core.errors import InputError

FRAMES, FPS = 200, 40  # of each device in each phase; any faster, and the embedded broker lags on a busy machine


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dashboard", action="store_true", help="open the dashboard, and keep running until Ctrl-C")
    parser.add_argument("--no-browser", action="store_true", help="with --dashboard, only print its address")
    parser.add_argument("--keep", type=Path, metavar="FILE", help="save the demo's bundle here, to try other commands")


def run(args: argparse.Namespace) -> None:
    from cascade_broker.connection import Connection
    from cascade_broker.local import LocalBroker
    from cascade_cli.demo import building, phase
    from cascade_cli.demo.site import Site
    from cascade_cli.demo.tour import Tour, heading
    from cascade_fleet.live import LiveFleet

    if args.dashboard:
        # Imported before the build, so that a missing extra costs no wait.
        import webbrowser

        from cascade_fleet.dashboard.guard import Guard
        from cascade_fleet.dashboard.server import Dashboard
    if args.keep and (args.keep.exists() or not args.keep.absolute().parent.is_dir()):
        raise InputError(f"{args.keep} exists, or its folder does not; give --keep a new file in an existing folder")

    started = time.monotonic()
    # Being stopped or losing the terminal must clean up as Ctrl-C does.
    for number in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
        signal.signal(number, signal.default_int_handler)
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="cascade-demo-")))
        broker = stack.enter_context(LocalBroker())
        heading("Building a cascade from a small Fashion-MNIST model")
        building.build(bundle := args.keep or folder / "fashion.cascade")
        heading(f"The {broker.kind} broker is at {broker.url}")
        live = LiveFleet(stack.enter_context(Connection(broker.url)))
        site = stack.enter_context(Site(bundle, broker.url, building.STREAM, folder, FRAMES, FPS))
        phases = Tour(site, live).run()
        heading(f"Each phase, on the same {len(site.truth):,} test images, which the build never saw")
        print(phase.summary(phases))
        print("Bytes are the requests for answers; results, status and audits come on top.")
        print(f"\nThat took {time.monotonic() - started:.0f} s. For your own model, see `cascade build --help`.")
        if args.dashboard:
            guard = Guard(secrets.token_urlsafe(24))
            url = f"{stack.enter_context(Dashboard(live, guard)).url}#token={guard.token}"
            heading(f"The fleet runs on until Ctrl-C. Its dashboard: {url}")
            if not args.no_browser:
                threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()
            with contextlib.suppress(KeyboardInterrupt):
                while True:
                    time.sleep(1)
