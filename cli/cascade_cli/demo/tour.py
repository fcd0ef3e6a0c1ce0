"""What the demo does to its fleet, and what it prints meanwhile."""

import time

from cascade_broker.config import Config
from cascade_broker.reports import Result
from cascade_cli.demo.phase import Phase
from cascade_cli.demo.site import DEVICES, WORKERS, Site
from cascade_fleet import changes, feed, prediction, wording
from cascade_fleet.state import Target
from cascade_fleet.view import FleetView

PATIENCE = 60.0  # seconds without progress
_SHOW_EVERY = 1.2  # seconds between the results that are printed


class Tour:
    def __init__(self, site: Site, view: FleetView) -> None:
        self._site, self._view = site, view
        self._phases: list[Phase] = []
        self._latest: dict[str, Result] = {}  # of each source
        feed.follow(view.connection, Result, self._take)

    def run(self) -> list[Phase]:
        site, view = self._site, self._view
        heading(f"Starting {len(WORKERS)} workers and {len(DEVICES)} devices")
        view.sync()
        site.start_workers()
        site.start_devices()
        if not view.wait(lambda fleet: all(name in fleet.ladders for name in DEVICES), PATIENCE):
            raise site.complaint("a device did not start")
        self._watch("calibrated")

        heading("A lower threshold, by a retained message: more frames stay on the device")
        self._configure("set threshold=0.6", Config(threshold=0.6))
        self._watch("threshold=0.6")

        heading("A threshold of 1: every frame goes to a worker")
        self._configure("set threshold=1", Config(threshold=1))
        self._watch("threshold=1")

        heading("Back to the calibrated thresholds, and both workers killed: unsure frames fall back")
        self._configure("clear", Config())
        site.kill_workers()
        self._watch("workers killed")

        heading("The workers start again, and the devices find them")
        site.start_workers()
        self._watch("workers back")
        return self._phases

    def _configure(self, words: str, message: Config) -> None:
        view, target = self._view, Target()
        print(f"$ cascade config {words}")
        print(wording.plan(target, message, prediction.predict(view.snapshot(), target, message), dry_run=False))
        receipts = changes.await_receipts(view, target, changes.retain(view, target, message), PATIENCE)
        print(wording.outcome(receipts), flush=True)

    def _watch(self, name: str) -> None:
        self._phases.append(phase := Phase(name, self._site.truth, time.time()))
        seen, shown_at = 0, time.monotonic()
        while not phase.complete:
            time.sleep(0.05)
            if (waited := time.monotonic() - shown_at) > PATIENCE:
                raise self._site.complaint("results have stopped coming")
            if waited > _SHOW_EVERY and len(phase.results) > seen:
                seen, shown_at = len(phase.results), time.monotonic()
                latest, self._latest = self._latest, {}
                for result in list(latest.values()):
                    if result.time >= phase.start:
                        print(f"  {feed.describe(result)}", flush=True)
        print(
            f"{name}: {phase.accuracy:.1%} right, {phase.share('local'):.1%} local, "
            f"{phase.share('fallback'):.1%} fallback, {phase.bytes_per_frame:,.1f} bytes a frame"
        )

    def _take(self, result: Result) -> None:
        self._latest[result.source] = result
        if self._phases:
            self._phases[-1].take(result)


def heading(text: str) -> None:
    print(f"\n== {text}", flush=True)
