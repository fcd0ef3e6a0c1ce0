"""Keeps other sites, and people without the token, away from the dashboard. No I/O."""

import hmac
import ipaddress
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from cascade_core.errors import InputError

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}

_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::\d{1,5})?")

Refusal = tuple[int, str]


@dataclass(frozen=True)
class Guard:
    """Without a token, nothing can be changed. `names` are host names to answer to, besides localhost."""

    token: str | None = field(default=None, repr=False)
    names: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.token is not None and not re.fullmatch(r"[!-~]{16,256}", self.token):
            raise InputError(
                "the token must be one word of 16 to 256 ASCII characters; make one with `openssl rand -hex 16`"
            )
        for name in self.names:
            if not re.fullmatch(r"[\w.-]+", name):
                raise InputError(f"{name[:80]!a} is not a host name; give it with no scheme or port, as in fleet.lan")

    def check_read(self, headers: Mapping[str, str]) -> Refusal | None:
        # Another site can point its own name at this address (DNS rebinding), but it cannot be served from an address.
        match = _HOST.fullmatch(headers.get("Host", "").lower())
        host = (match[1] or match[2]) if match else ""
        if host in ("localhost", *map(str.lower, self.names)) or _is_address(host):
            return None
        return 421, "this dashboard does not answer to that host name; start it with --allow-host NAME"

    def check_change(self, headers: Mapping[str, str]) -> Refusal | None:
        origin = headers.get("Origin")
        if origin and origin.partition("://")[2].lower() != headers.get("Host", "").lower():
            return 403, "changes are taken only from the dashboard's own page; a proxy must pass on the Host header"
        if self.token is None:
            return 403, "this dashboard is read-only; start it without --read-only"
        given = headers.get("Authorization", "").encode(errors="replace")
        if not hmac.compare_digest(given, f"Bearer {self.token}".encode()):
            return 401, "the token is missing or wrong; enter the one that `cascade dashboard` was started with"
        return None


def _is_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True
