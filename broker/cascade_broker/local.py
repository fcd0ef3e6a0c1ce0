"""A broker on loopback with no login, for trying things, the demo and tests."""

import importlib
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Literal, Self

from cascade_core.errors import CascadeError

Kind = Literal["mosquitto", "embedded"]
_HOST = "127.0.0.1"
_START_TIMEOUT = 60.0
# With the default queue of 1,000, a subscriber to a large fleet's retained statuses loses some of them.
_MOSQUITTO = "allow_anonymous true\nset_tcp_nodelay true\nmax_queued_messages 100000\nlog_type error\n"


def free_port(port: int = 0) -> int:
    """Return `port` if it is free on loopback, or any free port for 0."""
    with socket.socket() as probe:
        if os.name == "posix":
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((_HOST, port))
        except (OSError, OverflowError) as error:
            raise CascadeError(f"cannot listen on port {port}: {error}; choose another port") from None
        return int(probe.getsockname()[1])


def wait_for_port(port: int, process: "subprocess.Popen[bytes]") -> bool:
    """Wait until a server that was just started listens on loopback. False if it exits or takes a minute."""
    deadline = time.monotonic() + _START_TIMEOUT
    while process.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex((_HOST, port)) == 0:
                return True
        time.sleep(0.01)
    return False


class LocalBroker:
    """Mosquitto if it is on PATH, else amqtt, in a process of its own. It keeps nothing across a restart."""

    def __init__(self, port: int = 0, kind: Kind | None = None) -> None:
        self.kind: Kind = kind or ("mosquitto" if shutil.which("mosquitto") else "embedded")
        self.port = free_port(port)
        self.url = f"mqtt://{_HOST}:{self.port}"
        self.process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        """Start, or start again on the same port, and return once clients can connect."""
        with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as errors:
            self.process = subprocess.Popen(
                self._command(Path(folder)), stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=errors
            )
            try:
                if not wait_for_port(self.port, self.process):
                    errors.seek(0)
                    cause = errors.read().decode(errors="replace").strip().rpartition("\n")[2]
                    raise CascadeError(f"the {self.kind} broker did not start: {cause}; try another port")
            except BaseException:
                self.stop()
                raise

    def stop(self) -> None:
        """Kill the broker, as a crash would."""
        if self.process:
            self.process.kill()
            self.process.wait()
            self.process = None

    def _command(self, folder: Path) -> list[str]:
        if self.kind == "embedded":
            importlib.import_module("amqtt")  # If it is missing, the command line then names the extra to install.
            return [sys.executable, "-m", "cascade_broker.embedded", str(self.port)]
        config = folder / "mosquitto.conf"
        config.write_text(f"listener {self.port} {_HOST}\n{_MOSQUITTO}")
        return ["mosquitto", "-c", str(config)]
