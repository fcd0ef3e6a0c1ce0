"""Where a fleet's broker is: the contents of `fleet.json`."""

import ipaddress
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ValidationError

from cascade_broker.topics import Topics
from cascade_core.errors import InputError
from cascade_core.files import read_text

_HOST_NAME = re.compile(r"(?=.{1,253}$)([a-z0-9_][a-z0-9_-]{0,62}\.)*[a-z0-9_][a-z0-9_-]{0,62}")


class Site(BaseModel, frozen=True):
    """The certificate is good for all of `hosts`. Credentials name the first."""

    version: Literal[1] = 1
    hosts: tuple[str, ...] = ("localhost", "127.0.0.1")
    port: int = 8883
    bind: str | None = None
    prefix: str = "cascade"

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return cls.model_validate_json(read_text(path))
        except ValidationError:
            raise InputError(f"{path} is damaged or from a later release; restore it, or upgrade") from None

    @classmethod
    def updated(cls, before: Self | None, hosts: Sequence[str], **options: int | str | None) -> Self:
        """Options that are None keep their value. Earlier hosts stay, since devices in the field still use them."""
        if before is None and not hosts:
            raise InputError("a new fleet needs --host: the name or address by which devices reach the broker")
        site = before or cls()
        names = tuple(dict.fromkeys([*map(_check_host, hosts), *site.hosts]))
        site = site.model_copy(update={key: value for key, value in options.items() if value is not None})
        if not 0 < site.port < 65536:
            raise InputError(f"{site.port} is not a port; give one from 1 to 65535")
        if site.bind is not None:
            _check_host(site.bind)
        Topics(site.prefix)
        return site.model_copy(update={"hosts": names})

    @property
    def url(self) -> str:
        host = self.hosts[0]
        return f"mqtts://{f'[{host}]' if ':' in host else host}:{self.port}"

    @property
    def local_url(self) -> str:
        """The address from the broker's own machine, which often cannot reach its public one."""
        on_loopback = self.bind in (None, "0.0.0.0", "127.0.0.1", "localhost")
        return f"mqtts://127.0.0.1:{self.port}" if on_loopback else self.url

    def client_settings(self) -> dict[str, str]:
        return {"broker": self.url, "prefix": self.prefix}


def _check_host(host: str) -> str:
    try:
        return str(ipaddress.ip_address(host.partition("%")[0]))
    except ValueError:
        if _HOST_NAME.fullmatch(host.lower()):
            return host.lower()
    raise InputError(f"{host!r} is not a host name or an IP address; give one without a scheme or a port")
