"""A fleet's folder with a real Mosquitto running from it."""

import subprocess
from contextlib import contextmanager

from cascade_broker.local import free_port, wait_for_port
from cascade_broker.settings import BrokerSettings
from cascade_fleet.provision.credential import read_credential
from cascade_fleet.provision.folder import FleetFolder


def new_fleet(path, *devices):
    fleet = FleetFolder(path)
    fleet.init(["127.0.0.1"], free_port(), "127.0.0.1")
    fleet.add({name: {} for name in devices})
    return fleet


@contextmanager
def serving(fleet):
    with (
        open(fleet.path / "log", "a") as log,
        subprocess.Popen(["mosquitto", "-c", fleet.path / "mosquitto.conf"], stderr=log) as process,
    ):
        try:
            assert wait_for_port(fleet.site().port, process), (fleet.path / "log").read_text()
            yield process
        finally:
            process.terminate()


def login(fleet, name, **changes):
    """The connection settings in a member's file."""
    file = read_credential(fleet.credential(name))
    options = {key: file[key] for key in ("broker", "username", "password", "ca", "prefix")}
    return BrokerSettings.parse(**options | changes)
