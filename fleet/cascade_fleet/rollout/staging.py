"""Has the workers serve a bundle before any device hears of it."""

import logging
import time
from collections.abc import Sequence

from cascade_broker.rollouts.orders import WorkerOrder, WorkerReport
from cascade_broker.rollouts.progress import Progress
from cascade_broker.rollouts.topics import Branch
from cascade_core.bundle import Bundle
from cascade_core.errors import CascadeError, PayloadError
from cascade_fleet.rollout import depot
from cascade_fleet.state import Fleet
from cascade_fleet.text import count, printable, some
from cascade_fleet.view import FleetView

log = logging.getLogger(__name__)

SILENCE = 20.0  # seconds after which a worker that has said nothing is taken to follow no rollouts
TIMEOUT = 900.0


class Staging:
    def __init__(self, view: FleetView) -> None:
        self._view, self._topics = view, view.connection.topics
        self._reports: dict[tuple[str, str, int], Progress] = {}
        view.connection.subscribe(self._topics.worker("+", "rollout"), self._on_report)

    def order(self, number: int, bundles: Sequence[str]) -> None:
        order = WorkerOrder(number=number, bundles=tuple(bundles))
        depot.retain(self._view.connection, [(Branch(self._topics, "worker").order(), order.encode())])

    def await_workers(self, number: int, bundle: Bundle) -> None:
        """Return once every worker that is online serves the bundle. Raises CascadeError if one cannot."""
        started, model = time.monotonic(), bundle.model_hash(1).hex()

        def laggards(fleet: Fleet) -> dict[str, Progress | None]:
            found = {}
            for name, status in fleet.workers.items():
                report = self._reports.get((name, bundle.id, number))
                if report and report.state in ("failed", "waiting"):
                    raise CascadeError(
                        f"worker {name} cannot serve the bundle ({printable(report.detail or '')}), "
                        "so no device was told; mend the bundle or the worker, and roll it out again"
                    )
                if not (report and report.state == "active") and all(model != each.hash for each in status.models):
                    found[name] = report
            return found

        def settled(fleet: Fleet) -> bool:
            behind = laggards(fleet)
            return not behind or (not any(behind.values()) and time.monotonic() > started + SILENCE)

        in_time = self._view.wait(settled, TIMEOUT)
        fleet = self._view.snapshot()
        behind = laggards(fleet)
        if not in_time:
            raise CascadeError(
                f"{some(behind)} did not load the bundle in {TIMEOUT:g} s, so no device was told; see the workers' logs"
            )
        if behind:
            log.warning("no word from %s; a worker with --no-updates needs the bundle's file", some(behind))
        if ready := len(fleet.workers) - len(behind):
            log.info("%s ready", count(ready, "worker"))
        else:
            log.warning("no worker serves the bundle yet; devices will download it, and switch once one does")

    def _on_report(self, topic: str, payload: bytes) -> None:
        try:
            progress = WorkerReport.parse(payload).progress
        except PayloadError as error:
            log.debug("ignored a worker's report: %s", error)
        else:
            self._reports[self._topics.name_in(topic), progress.bundle, progress.number] = progress
