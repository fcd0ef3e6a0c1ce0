"""The demo's workers and devices, each a process of its own."""

from contextlib import ExitStack
from pathlib import Path
from typing import Self

import numpy as np

from cascade_cli.processes import Command
from cascade_core.errors import CascadeError
from cascade_core.samples import read_npz

WORKERS = ("worker-1", "worker-2")
DEVICES = {"cam-1": "shop", "cam-2": "shop", "cam-3": "depot"}  # with their groups


class Site:
    """Each device repeats its own `frames` samples of `stream`, at `fps`. `folder` holds all that they write."""

    def __init__(self, bundle: Path, url: str, stream: Path, folder: Path, frames: int, fps: float) -> None:
        self.truth: dict[str, int] = {}
        """The right class for each `input` that the devices report."""
        self._bundle, self._url, self._folder, self._fps = bundle, url, folder, fps
        self._stack = ExitStack()
        self._workers: list[Command] = []
        self._devices: list[Command] = []
        images, classes = read_npz(stream)
        assert classes is not None
        for number, name in enumerate(DEVICES):
            share = slice(number * frames, (number + 1) * frames)
            np.savez(folder / f"{name}.npz", x=images[share])
            self.truth |= {f"{name}.npz[{row}]": int(index) for row, index in enumerate(classes[share])}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def start_workers(self) -> None:
        self._workers = [self._start("worker", "--id", name, "--threads", 1) for name in WORKERS]
        for worker in self._workers:
            worker.wait_for("is ready")

    def kill_workers(self) -> None:
        while self._workers:
            self._workers.pop().kill()

    def start_devices(self) -> None:
        for name, group in DEVICES.items():
            source = "--source", self._folder / f"{name}.npz", "--loop", "--fps", self._fps
            state = "--state-dir", self._folder / name
            self._devices.append(self._start("device", "--id", name, "--group", group, "--quiet", *source, *state))

    def complaint(self, what: str) -> CascadeError:
        said = [command.log[-1] for command in self._devices + self._workers if command.log]
        return CascadeError(f"{what}; the devices and workers last said: {' | '.join(said) or 'nothing'}")

    def _start(self, role: str, *words: object) -> Command:
        command = Command(role, self._bundle, "--broker", self._url, *words)
        # Their state is about to be deleted, so there is nothing to wait for.
        self._stack.callback(command.kill)
        return command
