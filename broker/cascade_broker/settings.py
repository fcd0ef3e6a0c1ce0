"""Where the brokers are and how to log in. No secret appears in a `repr` or an error."""

import re
import ssl
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn, Self
from urllib.parse import unquote, urlsplit

from cascade_broker.topics import Topics
from cascade_core.errors import InputError

DEFAULT_URL = "mqtt://localhost:1883"
MAX_MESSAGE_BYTES = 1 << 20
_PORTS = {"mqtt": 1883, "mqtts": 8883}


@dataclass(frozen=True)
class Address:
    """One broker, with the login to use there."""

    host: str
    port: int
    tls: bool = False
    username: str | None = None
    password: str | None = field(default=None, repr=False)

    @classmethod
    def parse(cls, url: str, username: str | None = None, password: str | None = None) -> Self:
        """Read `mqtt[s]://[user:password@]host[:port]`. A login in the URL wins over the arguments."""
        try:
            parts = urlsplit(url)
            port = _PORTS[parts.scheme] if parts.port is None else parts.port
            host = (parts.hostname or "").encode("idna").decode()
        except (KeyError, ValueError):
            _refuse(url)
        if not re.fullmatch(r"[\w.:%-]+", host) or not port or parts.path.strip("/") or parts.query or parts.fragment:
            _refuse(url)
        username = unquote(parts.username) if parts.username else username
        password = unquote(parts.password) if parts.password else password
        if password and not username:
            raise InputError("the broker has a password but no user name; give a username too")
        return cls(host, port, parts.scheme == "mqtts", username, password)

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'mqtts' if self.tls else 'mqtt'}://{host}:{self.port}"


def _refuse(url: str) -> NoReturn:
    # In a malformed URL any part may be the password, so only a bare host and port is shown.
    shown = f" {url!r}" if re.fullmatch(r"(\w+://)?[\w.-]*(:\d{1,5})?", url) else ""
    raise InputError(
        f"the broker address{shown} is not valid; write mqtt://HOST[:PORT] or mqtts://HOST[:PORT], "
        "and percent-encode any punctuation in user:password@"
    ) from None


@dataclass(frozen=True)
class BrokerSettings:
    """Everything needed to reach one broker or cluster. Several addresses are tried in turn."""

    addresses: tuple[Address, ...]
    topics: Topics = field(default_factory=Topics)
    ca: str | None = field(default=None, repr=False)
    """A path, or the PEM text itself. None trusts the system's authorities."""
    cert: Path | None = None
    key: Path | None = None
    keepalive: int = 30
    """Seconds of silence before a ping."""
    max_message_bytes: int = MAX_MESSAGE_BYTES
    """The largest payload that the broker takes. It would answer a larger one by disconnecting."""

    @classmethod
    def parse(
        cls,
        broker: "str | Sequence[str] | Self",
        *,
        username: str | None = None,
        password: str | None = None,
        ca: str | Path | None = None,
        cert: str | Path | None = None,
        key: str | Path | None = None,
        prefix: str = "cascade",
        keepalive: int = 30,
        max_message_bytes: int = MAX_MESSAGE_BYTES,
    ) -> Self:
        """Check and gather settings. `broker` is URLs, in a list or joined by commas, or settings to keep as is."""
        if isinstance(broker, BrokerSettings):
            return broker
        texts = [broker] if isinstance(broker, str) else broker
        # Only a comma before a scheme separates, since a password may hold one.
        urls = [url for text in texts for url in re.split(r"[,\s]+(?=\w+://)", text.strip(", \t\r\n"))]
        addresses = tuple(Address.parse(url, username, password) for url in urls or [""])
        if not 1 <= keepalive <= 65535:
            raise InputError(f"keepalive is {keepalive}; give 1 to 65535 seconds")
        if not 1024 <= max_message_bytes <= 64 << 20:
            raise InputError(f"max_message_bytes is {max_message_bytes}; give 1024 to {64 << 20}")
        if key and not cert:
            raise InputError("a client key was given without its certificate; give cert too")
        if (ca or cert) and not any(address.tls for address in addresses):
            raise InputError(f"certificates were given, but {addresses[0]} is not encrypted; use mqtts://")
        return cls(
            addresses,
            Topics(prefix),
            str(ca) if ca else None,
            Path(cert) if cert else None,
            Path(key) if key else None,
            keepalive,
            max_message_bytes,
        )

    def tls_context(self) -> ssl.SSLContext | None:
        """A context that verifies the broker's certificate and name, or None if no address is encrypted."""
        if not any(address.tls for address in self.addresses):
            return None
        inline = self.ca is not None and "-----BEGIN" in self.ca
        try:
            context = ssl.create_default_context(cafile=None if inline else self.ca, cadata=self.ca if inline else None)
        except (OSError, TypeError, ValueError) as error:
            source = "the text given as ca" if inline else self.ca
            raise InputError(f"cannot load a CA certificate from {source}: {error}; give a PEM file") from None
        if self.cert:
            try:
                # With no password at all, OpenSSL would stop and prompt for one.
                context.load_cert_chain(self.cert, self.key, password="")
            except OSError as error:
                raise InputError(
                    f"cannot load the client certificate {self.cert}: {error}; "
                    "give a PEM certificate and its unencrypted key"
                ) from None
        return context

    def __str__(self) -> str:
        return ", ".join(map(str, self.addresses))
