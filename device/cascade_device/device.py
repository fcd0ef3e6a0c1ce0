"""The paper's Algorithm 1 on a device: answer if confident, otherwise ask a worker, otherwise fall back."""

import itertools
import logging
import os
import re
import socket
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import wait
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self

from cascade_broker.config import Config
from cascade_broker.reports import DeviceStatus, Result
from cascade_broker.settings import BrokerSettings
from cascade_broker.topics import check_name
from cascade_core.bundle import Bundle
from cascade_core.errors import CascadeError, InputError
from cascade_core.samples import Source, prepare
from cascade_device.audit import Case
from cascade_device.auditor import Kept
from cascade_device.engine import Engine
from cascade_device.levels import Levels, SavedLevels, check_fit
from cascade_device.link import Link
from cascade_device.offload import Offload
from cascade_device.pending import Pending
from cascade_device.policy import per_exit, seconds
from cascade_device.reporter import CONFIG_FILE
from cascade_device.state import State, default_folder
from cascade_device.status import Describer
from cascade_device.steering import Plan, Steering
from cascade_device.tally import Tally
from cascade_device.updates import Updates

log = logging.getLogger(__name__)

TOP = 5
MAX_TAG = 256  # characters
SPOOL_BYTES = 8 << 20

Threshold = float | Sequence[float] | None


class Device:
    """Classifies frames with a bundle. Any thread may call it, and network trouble never raises or blocks.

    `broker` is a URL, several, or `BrokerSettings`; None runs without a network. `device_id` defaults to the
    broker's user name, or else the host's name. `config` holds this device's own config keys, which the fleet's
    override. `threads` and `delegate` (a shared library's path) go to TFLite. `state_dir` keeps config, spooled
    results and the count of bytes over a reboot: by default a folder in `~/.local/state/cascade`, and none if False.
    With `updates` off, the device ignores rollouts.
    """

    def __init__(
        self,
        bundle: Bundle | str | os.PathLike[str],
        broker: str | Sequence[str] | BrokerSettings | None = None,
        device_id: str | None = None,
        *,
        group: str | None = None,
        config: Mapping[str, Any] | None = None,
        threads: int = 1,
        delegate: str | None = None,
        state_dir: str | os.PathLike[str] | Literal[False] | None = None,
        spool_bytes: int = SPOOL_BYTES,
        updates: bool = True,
    ) -> None:
        settings = None if broker is None else BrokerSettings.parse(broker)
        self.id = check_name(_default_id(settings) if device_id is None else device_id, "device id")
        group = None if group is None else check_name(group, "group")
        if not 1 <= threads <= 256 or spool_bytes < 0:
            raise InputError("threads must be from 1 to 256, and the spool's size cannot be negative")
        own = Config.of(config or {})
        installed = (bundle if isinstance(bundle, Bundle) else Bundle.open(bundle)).device_copy()
        check_fit(own, installed)
        if state_dir is None and settings:
            state_dir = default_folder(self.id, settings)
        self._load = partial(Engine, threads=threads, delegate=delegate)
        self._installed, self._warned_of_list = installed.id, False
        self._tally, self._numbers = Tally(), itertools.count()
        self._working: set[int] = set()  # threads that are doing a frame's local work
        self._under_way: set[Pending] = set()
        self._closed = False
        with ExitStack() as undo:
            self._state = state = State(Path(state_dir).expanduser() if state_dir else None)
            undo.callback(state.close)
            self._updates = Updates(
                installed, self.id, group, state if updates else State(None),
                load=self._load, switch=self._switch, frames=self._tally.frames,
            )  # fmt: skip
            engine = self._updates.first_engine()
            self._steering = Steering(engine, Levels(own, group, state.load(CONFIG_FILE, SavedLevels), engine.bundle))
            self._describer = Describer(self.id, group, self._steering, self._tally, self._updates)
            self._link = Link(settings, self._describer, self._steering, state, spool_bytes) if settings else None
            undo.pop_all()
        if link := self._link:
            if updates:
                self._updates.follow(link.connection, link.uplink, link.budget.download)
            link.start()

    @property
    def bundle(self) -> Bundle:
        return self._steering.plan.engine.bundle

    def classify(
        self, frame: Source, *, threshold: Threshold = None, timeout: float | None = None, tag: str | None = None
    ) -> Result:
        """Return the answer for a path, encoded bytes, PIL image or array, within the local work plus the timeout.

        `threshold` (one number, or one for each early exit) and `timeout` (seconds) override the config for this
        frame. `tag` becomes the result's `input`. Raises `InputError` if the frame cannot be read.
        """
        answer = self._start(frame, threshold, timeout, tag)
        return answer if isinstance(answer, Result) else answer.result()

    def submit(
        self, frame: Source, *, threshold: Threshold = None, timeout: float | None = None, tag: str | None = None
    ) -> Pending:
        """As `classify`, but return after the local work, with the local answer and a future for the final one."""
        answer = self._start(frame, threshold, timeout, tag)
        if isinstance(answer, Pending):
            return answer
        pending = Pending(answer)
        pending.set_result(answer)
        return pending

    def wait_for_worker(self, timeout: float = 5.0) -> bool:
        """Wait up to `timeout` seconds for a worker that serves the bundle. Returns whether there is one."""
        model = self._steering.plan.engine.model
        return bool(self._link and model and self._link.uplink.wait_for_worker(model, timeout))

    def settle(self, timeout: float = 1.0) -> None:
        """Give the first connection up to `timeout` seconds, but return as soon as it is plain how it went.

        Call it before a short run, whose first frames would otherwise fall back while the device connects.
        """
        if self._link:
            self._link.settle(timeout)

    def switch_bundle(self, bundle: Bundle | str | os.PathLike[str]) -> None:
        """Load another bundle, and then use it from the next frame. Frames under way finish with the old one."""
        engine = self._load((bundle if isinstance(bundle, Bundle) else Bundle.open(bundle)).device_copy())
        self._switch(engine)
        self._installed = engine.bundle.id

    def status(self) -> DeviceStatus:
        """What the device would publish as its status now."""
        if self._link:
            return self._link.status(self._link.connection.connected)
        return self._describer.whole(False, time.time())

    def report_source(self, problem: str | None) -> None:
        """Say in the status what is wrong with the camera, or with None that it works."""
        self._describer.source_error = problem

    def close(self) -> None:
        """Finish the frames under way, publish or spool their results, and disconnect."""
        if not self._closed:
            self._closed = True
            self._updates.close()
            while self._working - {threading.get_ident()}:
                time.sleep(0.001)
            wait(self._under_way.copy())
            if self._link:
                self._link.close()
            self._state.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _switch(self, engine: Engine) -> None:
        self._steering.switch(engine)
        if self._link:
            self._link.follow_bundle()

    def _thresholds(self, plan: Plan, threshold: float | Sequence[float]) -> tuple[float, ...]:
        bundle = plan.engine.bundle
        if bundle.id == self._installed or not isinstance(threshold, list | tuple):
            return per_exit(threshold, bundle.early_exits)
        if not self._warned_of_list:
            self._warned_of_list = True
            log.warning("a rollout has replaced the bundle that the list of thresholds is for; using the config's")
        return plan.policy.thresholds

    def _start(self, frame: Source, threshold: Threshold, timeout: float | None, tag: str | None) -> Result | Pending:
        self._working.add(thread := threading.get_ident())
        try:
            if self._closed:
                raise CascadeError("the device is closed; classify inside its `with` statement")
            if self._link:
                self._link.reporter.keep_up()
            return self._answer(frame, threshold, timeout, tag)
        finally:
            self._working.discard(thread)

    def _answer(self, frame: Source, threshold: Threshold, timeout: float | None, tag: str | None) -> Result | Pending:
        started, accepted, plan, link = time.monotonic(), time.time(), self._steering.plan, self._link
        engine, bundle = plan.engine, plan.engine.bundle
        thresholds = plan.policy.thresholds if threshold is None else self._thresholds(plan, threshold)
        timeout = plan.config.timeout_ms / 1000 if timeout is None else seconds(timeout)
        try:
            sample = prepare(frame, bundle.manifest.input)
            guess, confident, tensor = engine.run(sample, thresholds)
        except Exception:
            if self._updates.reverts(engine, frame):
                return self._answer(frame, threshold, timeout, tag)
            self._tally.add_unreadable()
            raise
        assert guess is not None  # every bundle has an exit on the device
        reason = None
        if not confident:
            reason = link.offloader.obstacle(engine, plan.config, guess.confidence) if link else "no_broker"
            reason = reason or "pending"
        now, labels = time.monotonic(), bundle.labels
        elapsed = (now - started) * 1000
        result = Result(
            self.id, self._describer.boot, next(self._numbers), accepted, _name(frame, tag),
            labels[guess.index], guess.index, guess.confidence, tuple([(labels[i], p) for i, p in guess.top(TOP)]),
            "local" if confident else "fallback", reason, guess.exit, elapsed, bundle.id, 0, False, elapsed,
        )  # fmt: skip
        kept = None
        if link and plan.drift and threshold is None:  # a frame's own threshold says nothing about the configured one
            kept = Kept(tensor, guess) if engine.one_stage and tensor is not None else Kept(sample, None)
        if link is None or tensor is None or reason != "pending":
            self._finish(plan, result, kept)
            return result
        pending = Pending(result)
        self._under_way.add(pending)
        offload = Offload(engine, tensor.copy(), plan.policy.attempts, thresholds[engine.exits :], now, now + timeout)
        link.offloader.start(offload, partial(self._conclude, plan, pending, offload, kept and kept.copy()))
        return pending

    def _conclude(self, plan: Plan, pending: Pending, offload: Offload, kept: Kept | None) -> None:
        result = offload.applied_to(pending.local)
        try:
            self._finish(plan, result, kept, offload)
        finally:
            pending.set_result(result)
            self._under_way.discard(pending)

    def _finish(self, plan: Plan, result: Result, kept: Kept | None, offload: Offload | None = None) -> None:
        self._tally.add(result)
        if link := self._link:
            if kept and self._steering.observe(plan, result.reason, offload.request_bytes if offload else 0):
                link.auditor.offer(plan, kept, Case(result.index, offload.questions() if offload else {}))
            link.reporter.add(result)


def _default_id(settings: BrokerSettings | None) -> str:
    user = settings.addresses[0].username if settings else None
    return user or re.sub(r"[^\w.-]", "-", socket.gethostname(), flags=re.ASCII)[:64]


def _name(frame: Source, tag: str | None) -> str | None:
    if tag is None:
        if not isinstance(frame, (str, os.PathLike)):
            return None
        tag = os.path.basename(frame)
    # A file's name may hold bytes that are not UTF-8, and JSON cannot.
    return str(tag)[:MAX_TAG].encode(errors="replace").decode()
