"""Takes revoked devices out of the fleet's view. Mosquitto publishes no will for them, so they would stay online."""

from collections.abc import Sequence

from cascade_broker.connection import Connection
from cascade_broker.settings import BrokerSettings
from cascade_core.errors import CascadeError
from cascade_fleet.provision.credential import read_credential
from cascade_fleet.provision.folder import FleetFolder


def erase_statuses(fleet: FleetFolder, names: Sequence[str]) -> None:
    """Call it where the fleet's broker runs, once that has been reloaded."""
    site, login = fleet.site(), read_credential(fleet.credential("operator"))
    settings = BrokerSettings.parse(
        site.local_url, username="operator", password=login["password"], ca=login["ca"], prefix=site.prefix
    )
    with Connection(settings) as connection:
        connection.require()
        for name in names:
            for leaf in ("ladder", "status"):
                if not connection.deliver(connection.topics.device(name, leaf), b"", retain=True).result():
                    raise CascadeError("the broker hung up")
