"""One life of a device for `benchmarks.rollout`: it classifies, and meets its fate at chosen steps of a rollout."""

import json
import os
import random
import signal
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from cascade_broker.rollouts.fetcher import Fetcher
from cascade_broker.rollouts.store import Store
from cascade_broker.uplink import Uplink
from cascade_cli.link import LinkProxy
from cascade_device import Device
from cascade_device.steering import Steering
from cascade_device.updates import slots
from tests.support.bundles import toy_images

IMAGES = toy_images(16)
FRAME_GAP, LONGEST_LIFE = 0.2, 1.0  # seconds

# Each step is the moment before a call on the updates thread: (owner, function, condition on the arguments).
STEPS: dict[str, tuple[Any, str, Callable[..., bool]]] = {
    "order received": (slots.Slots, "change", lambda _, **fields: "orders" in fields),
    "order saved": (Fetcher, "listing", lambda *_: True),
    "list of chunks received": (Store, "add_chunk", lambda *_: True),
    "download under way": (Store, "add_chunk", lambda store, *_: len(store.chunks) >= 3),
    "file written, not renamed": (os, "replace", lambda _, target: str(target).endswith(".cascade")),
    "file renamed": (Store, "drop_chunks", lambda store: bool(store.chunks)),
    "self-test": (slots, "check_tier", lambda *_: True),
    "asking a worker": (Uplink, "ask", lambda *_: True),
    "record written, not renamed": (os, "replace", lambda source, target: _activates(Path(source), Path(target))),
    "record renamed, not switched": (Steering, "switch", lambda *_: True),
}


def _activates(source: Path, target: Path) -> bool:
    both = target.name == slots.FILE and target.exists()
    return both and json.loads(source.read_text())["active"] != json.loads(target.read_text())["active"]


def live(name: str, folder: Path, port: int, fate: str, steps: list[str]) -> None:
    """Run until killed. At each of `steps`, once, `fate` strikes: "cut" drops the link and "kill" is SIGKILL.

    The fate "random" does both, at any moment from the start.
    """
    journal = os.open(folder / f"{name}.log", os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    def note(*facts: object) -> None:
        os.write(journal, json.dumps(facts).encode() + b"\n")

    def strike(blow: str, step: str) -> None:
        note(blow, step)
        if blow == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        link.cut()

    def arm(step: str) -> None:
        owner, function, applies = STEPS[step]
        original = getattr(owner, function)

        def trap(*words: Any, **keywords: Any) -> Any:
            if step in steps and threading.current_thread().name == "cascade-updates" and applies(*words, **keywords):
                steps.remove(step)
                strike(fate, step)
            return original(*words, **keywords)

        setattr(owner, function, trap)

    for step in steps:
        arm(step)
    with LinkProxy(port) as link:
        if fate == "random":
            for blow, delay in zip(("cut", "kill"), sorted(random.uniform(0, LONGEST_LIFE) for _ in "12"), strict=True):
                threading.Timer(delay, strike, (blow, "at random")).start()
        with Device(folder / "installed.cascade", link.url, name, state_dir=folder / name) as device:
            note("started", device.bundle.id)
            while True:
                number = random.randrange(len(IMAGES))
                result = device.classify(IMAGES[number], threshold=1)
                note("result", result.bundle, number, result.source == "remote", result.index, result.confidence)
                time.sleep(FRAME_GAP)
