"""Runs `cascade` commands as child processes, for the demo, tests and benchmarks."""

import os
import subprocess
import sys
import threading
from collections.abc import Mapping
from typing import IO, Self

from cascade_core.errors import CascadeError


class Command:
    """Starts `cascade WORDS…` at once, collects its output, and stops it on leaving the block."""

    def __init__(self, *words: object, env: Mapping[str, str] | None = None) -> None:
        self.lines: list[str] = []
        """Standard output so far."""
        self.log: list[str] = []
        """Standard error so far."""
        self._name = f"cascade {words[0]}"
        self._grew = threading.Condition()
        self._open = 2
        # The caller's own CASCADE_* settings must not point a demo at a real fleet.
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("CASCADE_")}
        self._process = subprocess.Popen(
            [sys.executable, "-m", "cascade_cli", *map(str, words)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env={**inherited, "PYTHONUNBUFFERED": "1", **(env or {})},
            text=True,
            errors="replace",
        )
        self.pid = self._process.pid
        for stream, lines in ((self._process.stdout, self.lines), (self._process.stderr, self.log)):
            threading.Thread(target=self._collect, args=(stream, lines), daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _collect(self, stream: IO[str], lines: list[str]) -> None:
        with stream:
            for line in stream:
                with self._grew:
                    lines.append(line.rstrip("\n"))
                    self._grew.notify_all()
        with self._grew:
            self._open -= 1
            self._grew.notify_all()

    def wait_for(self, text: str, timeout: float = 60.0) -> str:
        """Return the first line of either stream that holds `text`. Raises if none comes in `timeout` seconds."""

        def find() -> str | None:
            return next((line for line in self.log + self.lines if text in line), None)

        with self._grew:
            self._grew.wait_for(lambda: find() is not None or not self._open, timeout)
            line = find()
        if line is None:
            raise CascadeError(f"`{self._name}` never printed {text!r}; it said: {' | '.join(self.log[-5:])}")
        return line

    def wait(self, timeout: float | None = 60.0) -> int:
        """Wait for the exit and the last of the output, and return the exit status."""
        status = self._process.wait(timeout)
        with self._grew:
            self._grew.wait_for(lambda: not self._open, 5)
        return status

    def signal(self, number: int) -> None:
        self._process.send_signal(number)

    def kill(self) -> int:
        self._process.kill()
        return self.wait()

    def stop(self, timeout: float = 15.0) -> int:
        """Send SIGTERM, and kill after `timeout` seconds. Returns the exit status."""
        self._process.terminate()
        try:
            return self.wait(timeout)
        except subprocess.TimeoutExpired:
            return self.kill()
