"""The topic tree, and the names that may appear in it."""

import re
from dataclasses import dataclass

from cascade_core.errors import InputError

ALL = "all"
"""The route that every worker listens on, for hellos."""

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")


def is_name(name: str) -> bool:
    """Whether `name` is safe as a topic level, a user name, a file name and a word in an ACL."""
    return _NAME.fullmatch(name) is not None


def check_name(name: str, what: str = "device id") -> str:
    """Return `name`, or refuse it if it could reach beyond one topic level."""
    if not isinstance(name, str) or not is_name(name):
        raise InputError(
            f"the {what} {ascii(name)[:80]} is not allowed; "
            "use 1 to 64 letters, digits, '-', '_' or '.', starting with a letter or digit"
        )
    return name


@dataclass(frozen=True)
class Topics:
    """Builds topics under one prefix. Pass "+" for a name to get a filter."""

    prefix: str = "cascade"

    def __post_init__(self) -> None:
        if not all(map(is_name, self.prefix.split("/"))):
            raise InputError(
                f"the prefix {ascii(self.prefix)[:80]} is not allowed; "
                "use names of letters, digits, '-', '_' or '.', joined by '/', such as acme/cascade"
            )

    def join(self, *levels: str) -> str:
        return "/".join((self.prefix, *levels))

    def request(self, route: str, device: str) -> str:
        return f"{self.prefix}/requests/{route}/{device}"

    def device(self, device: str, leaf: str) -> str:
        return f"{self.prefix}/devices/{device}/{leaf}"

    def reply(self, device: str) -> str:
        return self.device(device, "reply")

    def result(self, device: str) -> str:
        return self.device(device, "result")

    def device_status(self, device: str) -> str:
        return self.device(device, "status")

    def worker(self, worker: str, leaf: str) -> str:
        return f"{self.prefix}/workers/{worker}/{leaf}"

    def worker_status(self, worker: str) -> str:
        return self.worker(worker, "status")

    def worker_counters(self, worker: str) -> str:
        return self.worker(worker, "counters")

    def config(self, group: str | None = None, device: str | None = None) -> str:
        """The config topic of a device, else of a group, else of the fleet."""
        if device is not None:
            return self.device(device, "config")
        return self.join("config") if group is None else self.join("groups", group, "config")

    def name_in(self, topic: str) -> str:
        """The device, worker or group that a topic of this tree is about. Whoever published it chose the text."""
        return topic[len(self.prefix) + 1 :].split("/")[1]
