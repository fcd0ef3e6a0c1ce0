"""Takes a device from its orders to the bundle they name: download, self-test, ask a worker, switch."""

import logging
import os
import time
import weakref
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from cascade_broker.config import Level
from cascade_broker.connection import Connection
from cascade_broker.messages import request_size
from cascade_broker.rollouts.fetcher import Fetcher
from cascade_broker.rollouts.orders import Order, wanted
from cascade_broker.rollouts.progress import Progress, is_news
from cascade_broker.rollouts.selftest import Coded
from cascade_broker.rollouts.task import StalledError, Task
from cascade_broker.rollouts.topics import Branch
from cascade_broker.uplink import Failure, Uplink
from cascade_core.bundle import Bundle
from cascade_core.errors import BundleError, PayloadError
from cascade_core.samples import Source
from cascade_device.engine import Engine
from cascade_device.offload import fits
from cascade_device.state import State
from cascade_device.updates import guard
from cascade_device.updates.slots import Slots

log = logging.getLogger(__name__)

SETTLE = 0.2  # seconds for the other levels' orders to arrive
TRIAL_TIMEOUT = 20.0  # seconds for a worker to answer the self-test's request
_POLL = 0.25
_UNSAVED = "it could not be saved, and will be downloaded again after a restart"


@dataclass(frozen=True)
class _Network:
    uplink: Uplink
    fetcher: Fetcher
    allow: Callable[[int], bool]


class Updates:
    """`installed` is the bundle that the device was started with, and `frames()` counts its answers so far."""

    def __init__(
        self,
        installed: Bundle | str | os.PathLike[str],
        device: str,
        group: str | None,
        state: State,
        *,
        load: Callable[[Bundle], Engine],
        switch: Callable[[Engine], object],
        frames: Callable[[], int],
    ) -> None:
        self.progress: Progress | None = None
        """For the status. It changes seldom, because each change is published."""
        bundle = installed if isinstance(installed, Bundle) else Bundle.open(installed)
        self._slots = Slots(bundle.device_copy(), group, state, load)
        self._device, self._group = device, group
        self._switch, self._frames = switch, frames
        self._network: _Network | None = None
        self._task = Task(self._step)
        self._guard: guard.Guard | None = None
        self._reverted = weakref.WeakSet[Engine]()
        self._orders = self._slots.record.orders
        self._reported_at = 0.0
        self._model: bytes | None = None  # what the bundle in use asks of workers

    def first_engine(self) -> Engine:
        """What the latest rollout left, if it still works. It needs no network."""
        engine = self._slots.first_engine()
        self._use(engine, 0)
        goal = self._goal()
        self.progress = _shown(self._outcome(goal) or replace(goal, state="waiting"))
        return engine

    def follow(self, connection: Connection, uplink: Uplink, allow: Callable[[int], bool]) -> None:
        """Obey orders from now on. `allow(size)` is the data cap's consent."""
        fetcher = Fetcher(connection, "device", self._slots.store, self._task, allow)
        self._network = _Network(uplink, fetcher, allow)
        branch = Branch(connection.topics, "device")
        levels: dict[Level, str | None] = {"fleet": "", "group": self._group, "device": self._device}
        for level, name in levels.items():
            if name is not None:
                connection.subscribe(branch.order(level, name), partial(self._on_order, level))
        if self._slots.record.orders:
            self._task.poke()

    def reverts(self, engine: Engine, frame: Source) -> bool:
        """Take a frame that `engine` failed on. True if the former bundle is back in use, and can answer it."""
        slots = self._slots
        with slots.lock:
            if self._guard and self._frames() >= self._guard.until:
                self._guard = None
            watch = self._guard
            if watch and watch.engine is engine and (cause := watch.blame(frame)):
                self._guard, self._model = None, watch.former.model
                self._reverted.add(engine)
                former = watch.former.bundle.id
                slots.change(active=None if former == slots.installed.id else former, previous=None)
                self._switch(watch.former)
                if (goal := self._goal()).bundle == engine.bundle.id:
                    self._fail(goal, f"it failed on a frame, and was reverted: {cause}")
                if self._network:
                    self._task.poke()
            return engine in self._reverted

    def close(self) -> None:
        self._task.close()

    def _on_order(self, level: Level, topic: str, payload: bytes) -> None:
        if not payload:  # a broker that has lost its orders has not withdrawn them
            return
        try:
            order = Order.parse(payload)
        except PayloadError as error:
            log.warning("ignoring the order on %s: %s", topic, error)
            return
        # No lock, so that the network thread never waits for a disk or a model. The task saves it.
        if self._orders.get(level) != order:
            self._orders = {**self._orders, level: order}
            self._task.poke()

    def _goal(self) -> Progress:
        entry = wanted(self._orders.values(), self._device)
        return Progress(*((entry.bundle, entry.number) if entry else (self._slots.installed.id, 0)), "active")

    def _slot(self, goal: Progress) -> str | None:
        return None if goal.bundle == self._slots.installed.id else goal.bundle

    def _outcome(self, goal: Progress) -> Progress | None:
        """How it ended, if it has. A bundle that failed is tried again only for a new rollout."""
        record, failed = self._slots.record, self._slots.record.failed
        if self._slot(goal) == record.active:
            return goal
        return failed if failed and (failed.bundle, failed.number) == (goal.bundle, goal.number) else None

    def _step(self) -> None:
        assert self._network is not None
        self._task.pause(SETTLE)
        slots = self._slots
        with slots.lock:
            if self._orders != slots.record.orders:
                slots.change(orders=self._orders)
            goal = self._goal()
            if outcome := self._outcome(goal):
                self._report(outcome)
                self._network.uplink.expect(*filter(None, [self._model]))
                slots.tidy()
                return
        try:
            self._reach(self._network, goal)
        except StalledError as error:
            self._report(replace(goal, state="waiting", detail=str(error)))
            raise
        except BundleError as error:
            self._fail(goal, str(error))
            self._task.poke()  # to tidy up

    def _reach(self, network: _Network, goal: Progress) -> None:
        slots, slot = self._slots, self._slot(goal)

        def downloading(percent: int, waiting: str | None) -> None:
            # Trying again is no news until it gets somewhere.
            if not self._task.is_retrying:
                self._report(replace(goal, state="downloading", percent=percent, detail=waiting))

        held = filter(None, map(slots.bundle, {None, slots.record.active, slots.record.previous}))
        bundle = slots.installed if slot is None else network.fetcher.bundle(slot, held, downloading)
        self._task.pause(0)
        if not self._task.is_retrying:
            self._report(replace(goal, state="testing"))
        engine, request = slots.test(bundle)
        if request and engine.model != self._model:
            self._try_worker(network, goal, engine, request)
        with slots.lock:
            self._task.pause(0)
            saved = slots.activate(slot)
            self._use(engine, self._frames())
            self._switch(engine)
        log.info("switched to bundle %s", bundle.id)
        self._report(replace(goal, detail=None if saved else _UNSAVED))

    def _try_worker(self, network: _Network, goal: Progress, engine: Engine, request: Coded) -> None:
        """Have the self-test's sample classified. A worker's status would not show that the last tier is there too."""
        uplink, model = network.uplink, engine.model
        assert model is not None
        while (obstacle := uplink.obstacle(model)) or not network.allow(request_size(len(request.payload))):
            self._task.pause(_POLL)
            if obstacle == uplink.obstacle(model) == "no_worker":
                self._report(replace(goal, state="waiting", detail="no worker serves it yet"))
        future = uplink.ask(model, 1, request.payload, request.level, TRIAL_TIMEOUT)
        while not future.done():
            self._task.pause(_POLL / 10)
        reply = future.result()
        if isinstance(reply, Failure) or reply.fallback or not fits(reply, engine):
            reason = reply.reason if isinstance(reply, Failure) else "upstream" if reply.fallback else "bad_reply"
            raise StalledError(f"no worker has answered its test yet ({reason})")

    def _use(self, engine: Engine, frames: int) -> None:
        self._model = engine.model
        rolled_out = self._slots.record.active is not None
        self._guard = guard.Guard(engine, frames + guard.FRAMES, self._slots.former_engine) if rolled_out else None

    def _fail(self, goal: Progress, cause: str) -> None:
        log.warning("refusing bundle %s: %s", goal.bundle, cause)
        failed = replace(goal, state="failed", detail=cause)
        self._slots.change(failed=failed, deaths={})
        self._report(failed)

    def _report(self, progress: Progress) -> None:
        now = time.monotonic()
        if is_news(_shown(progress), self.progress, now - self._reported_at):
            self.progress, self._reported_at = _shown(progress), now


def _shown(progress: Progress) -> Progress | None:
    """A device that no rollout concerns pays no bytes to say so."""
    return progress if progress.number or progress.state != "active" else None
