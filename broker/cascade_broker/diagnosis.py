"""Turns the errors of sockets, TLS and brokers into a cause and a remedy."""

import socket
import ssl

from cascade_broker.session import LoginRefusedError
from cascade_broker.settings import Address

_NOT_YET_VALID, _EXPIRED = 9, 10


def explain(error: OSError, address: Address, was_connected: bool) -> str:
    """One line about a connection to `address` that failed or ended."""
    cause = error.strerror or str(error)
    if was_connected:
        return f"lost the broker at {address}: {cause}"
    match error:
        case LoginRefusedError():
            return f"the broker at {address} refused the login ({error}); check the username and password"
        case ssl.SSLCertVerificationError():
            dated = error.verify_code in (_NOT_YET_VALID, _EXPIRED)
            remedy = (
                "check this machine's clock" if dated else "give its CA with --ca, and use the name it was made for"
            )
            return f"cannot trust the certificate of {address}: {error.verify_message}; {remedy}"
        case ssl.SSLError():
            return f"TLS with {address} failed ({error.reason}); check the port, and any client certificate"
        case socket.gaierror():
            return f"cannot look up {address.host}: {cause}; check the name and this machine's network"
        case ConnectionRefusedError():
            return f"no broker listens at {address}; start one (`cascade broker`), or check the address"
    return f"cannot reach the broker at {address}: {cause}; check the network, the port, and mqtt:// against mqtts://"
