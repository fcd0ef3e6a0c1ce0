"""Tells a supervisor that the frame loop is turning."""

import math
import os
import socket
import time
from contextlib import suppress
from pathlib import Path


class Watchdog:
    """Notifies systemd (the sd_notify protocol), and touches $WATCHDOG_FILE for a container's health check.

    Under neither, it does nothing.
    """

    def __init__(self) -> None:
        address = os.environ.get("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self._file = os.environ.get("WATCHDOG_FILE")
        self._period = int(os.environ.get("WATCHDOG_USEC", "60000000")) / 1e6 / 4
        self._due = -math.inf

    def alive(self) -> None:
        """Call on every turn of the loop. The first call also reports that start-up is over."""
        if time.monotonic() < self._due:
            return
        with suppress(OSError):
            if self._address:
                with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
                    channel.sendto(b"READY=1\nWATCHDOG=1", socket.MSG_DONTWAIT, self._address)
            if self._file:
                Path(self._file).touch()
            self._due = time.monotonic() + self._period
