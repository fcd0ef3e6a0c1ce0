"""Where a device's credential comes from: the fleet's folder, or the options for a broker of the user's own."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

from cascade_broker.secured.acl import ROLES
from cascade_broker.settings import Address, BrokerSettings
from cascade_core.errors import InputError
from cascade_core.files import read_text
from cascade_fleet.provision.credential import read_credential, read_settings
from cascade_fleet.provision.folder import FleetFolder, check_device_id

# Keys of a --config file that name files on this machine, or that the connection settings replace.
_LOCAL_KEYS = ("password_file", "cert", "key", "username", "password", "fleet_dir", "debian_mirror")


class FleetLogin:
    """`existing` is the device's file so far. Nothing changes in the folder before `issue`."""

    def __init__(self, folder: Path, name: str) -> None:
        self._fleet = FleetFolder(folder)
        self._name = check_device_id(name)
        if not self._fleet.exists():
            raise InputError(
                f"{folder} holds no fleet; give the --dir of `cascade fleet init`, or --broker and a login"
            )
        state = self._fleet.state(name)
        if state == "revoked":
            raise InputError(f"{name} was revoked; to admit it with a new password, run `cascade fleet add {name}`")
        path = self._fleet.credential(name)
        if state and not path.exists():
            raise InputError(f"{path} is gone; for a new one, revoke {name} and add it again")
        self.existing = read_credential(path) if state else {}

    def issue(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        self._fleet.add({self._name: settings})
        self._fleet.reload_broker()
        return read_credential(self._fleet.credential(self._name))


def own_broker_login(broker: BrokerSettings, name: str, config: Path | str | None) -> dict[str, Any]:
    """Settings that need no other file: certificates and keys are read in. The other keys of `config` are kept."""
    broker.tls_context()
    first = broker.addresses[0]
    if first.username in ROLES:
        raise InputError(
            f"a device must not carry the {first.username}'s credential; give --dir, or a device's --config"
        )
    given = read_settings(Path(config)) if config else {}
    if given.get("id", name) != name:
        raise InputError(f"{config} belongs to {given['id']}, and not to {name}; give that device's own file")
    settings = {key: value for key, value in given.items() if key not in _LOCAL_KEYS}
    settings |= {
        "version": 1,
        "id": name,
        "broker": [_url(address, first) for address in broker.addresses],
        "username": first.username,
        "password": first.password,
        "prefix": broker.topics.prefix,
        "keepalive": broker.keepalive,
        "max_message_bytes": broker.max_message_bytes,
        "ca": broker.ca and (broker.ca if "-----BEGIN" in broker.ca else read_text(Path(broker.ca))),
        "client_pem": "\n".join(read_text(path) for path in (broker.cert, broker.key) if path),
    }
    return {key: value for key, value in settings.items() if value}


def _url(address: Address, first: Address) -> str:
    if not address.username or (address.username, address.password) == (first.username, first.password):
        return str(address)
    return str(address).replace("://", f"://{quote(address.username, '')}:{quote(address.password or '', '')}@")
