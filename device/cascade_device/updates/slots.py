"""Which bundle a device runs, and which it falls back on. Each change is one atomic write of one small record."""

import logging
from collections.abc import Callable
from contextlib import suppress
from threading import RLock
from typing import Literal

from pydantic import BaseModel, ConfigDict

from cascade_broker.config import Level
from cascade_broker.rollouts.orders import BundleId, Order
from cascade_broker.rollouts.progress import Progress
from cascade_broker.rollouts.selftest import Coded, check_tier, sample_for, self_testing
from cascade_broker.rollouts.store import Store
from cascade_core.bundle import Bundle
from cascade_core.errors import BundleError
from cascade_device.engine import Engine
from cascade_device.state import State

log = logging.getLogger(__name__)

FILE = "rollouts.json"
MAX_DEATHS = 5
"""A bundle is blamed once the process has died this often in a row while testing it. A power cut looks the same."""


class Record(BaseModel):
    """A bundle's id of None stands for the installed bundle."""

    model_config = ConfigDict(defer_build=True)

    version: Literal[1] = 1
    installed: str = ""
    group: str | None = None
    orders: dict[Level, Order] = {}
    active: BundleId | None = None
    previous: BundleId | None = None
    failed: Progress | None = None
    deaths: dict[str, int] = {}


class Slots:
    """The installed bundle's file is never written, so there is always one bundle that starts."""

    def __init__(self, installed: Bundle, group: str | None, state: State, load: Callable[[Bundle], Engine]) -> None:
        self.installed, self.store, self.lock = installed, Store(state.folder), RLock()
        self._state, self._load = state, load
        self.record = record = state.load(FILE, Record)
        if record.installed != installed.id:  # whoever installs another bundle means it to run
            self.record = record = Record(installed=installed.id)
        if record.group != group:
            record.group = group
            record.orders.pop("group", None)

    def change(self, **fields: object) -> bool:
        """Returns whether the disk took it."""
        with self.lock:
            self.record = self.record.model_copy(update=fields)
            return self._state.save(FILE, self.record)

    def bundle(self, slot: str | None) -> Bundle | None:
        return self.installed if slot is None else self.store.load(slot)

    def first_engine(self) -> Engine:
        """The active bundle, or else the one before it, or else the installed one."""
        while (active := self.record.active) is not None:
            if bundle := self.store.load(active):
                with suppress(BundleError):
                    engine, _ = self.test(bundle)
                    log.info("running bundle %s from a rollout, in place of %s", active, self.installed.id)
                    return engine
            log.warning("bundle %s cannot be started; going back to the one before it", active)
            self.change(active=self.record.previous, previous=None)
        return self._load(self.installed)

    def former_engine(self) -> Engine:
        return self._load(self.bundle(self.record.previous) or self.installed)

    def test(self, bundle: Bundle) -> tuple[Engine, Coded | None]:
        """Load a bundle and run it. Returns it with a request that tests a worker. Raises BundleError."""
        deaths = self.record.deaths.get(bundle.id, 0)
        if deaths >= MAX_DEATHS:
            raise BundleError(f"the device died {deaths} times in a row while testing it")
        # A crash in native code cannot be caught, so it is counted in advance.
        self.change(deaths={**self.record.deaths, bundle.id: deaths + 1})
        try:
            with self_testing():
                engine = self._load(bundle)
                return engine, check_tier(bundle, 0, engine, sample_for(bundle))
        finally:
            self.change(deaths={name: count for name, count in self.record.deaths.items() if name != bundle.id})

    def activate(self, slot: str | None) -> bool:
        """Returns whether it will still be active after a restart."""
        saved = self.change(active=slot, previous=self.record.active, failed=None)
        self.tidy()
        return saved and self._state.folder is not None and (slot is None or self.store.is_saved(slot))

    def tidy(self) -> None:
        with self.lock:
            self.store.keep({self.record.active, self.record.previous})
            self.store.drop_chunks()
