"""Removes what the broker retains about a device that will not come back."""

from cascade_core.errors import CascadeError, InputError
from cascade_fleet.view import FleetView


def forget(view: FleetView, name: str) -> None:
    """Delete its status and ladder. Its config stays, since a replacement under the same id may need that cap."""
    status = view.snapshot().devices.get(name)
    if status is None:
        raise InputError(f"the broker knows no device {name}; see `cascade status`")
    if status.online:
        raise InputError(f"{name} is online and would announce itself again; stop it first")
    for leaf in ("ladder", "status"):
        view.connection.deliver(view.connection.topics.device(name, leaf), b"", retain=True)
    if not view.wait(lambda fleet: name not in fleet.devices, 5):
        raise CascadeError(f"the broker kept the status of {name}; use a login that may write it, such as operator")
