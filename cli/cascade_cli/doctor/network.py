"""Checks of the way to a worker, one layer at a time. Every `patience` is in seconds."""

import queue
import secrets
import socket
import time
from contextlib import suppress

from cascade_broker import messages
from cascade_broker.connection import Connection
from cascade_broker.diagnosis import explain
from cascade_broker.settings import BrokerSettings
from cascade_cli.doctor.findings import Caution, Skipped
from cascade_cli.doctor.machine import blank_sample
from cascade_core.bundle import Bundle
from cascade_core.errors import CascadeError, PayloadError
from cascade_core.runner import Runner


def names(settings: BrokerSettings) -> str:
    found = []
    for address in settings.addresses:
        try:
            found.append(f"{address.host} is {socket.getaddrinfo(address.host, address.port)[0][4][0]}")
        except OSError as error:
            raise CascadeError(explain(error, address, False)) from None
    return ", ".join(found)


def tls(settings: BrokerSettings, patience: float) -> str:
    context = settings.tls_context()
    plain = []
    for address in settings.addresses:
        try:
            with socket.create_connection((address.host, address.port), patience) as link:
                if context and address.tls:
                    context.wrap_socket(link, server_hostname=address.host).close()
                else:
                    plain.append(address)
        except OSError as error:
            raise CascadeError(explain(error, address, False)) from None
    if plain:
        raise Caution(f"{plain[0]} is not encrypted; outside a trusted network use mqtts:// (`cascade fleet init`)")
    return f"the certificate of {settings} is trusted"


def login(connection: Connection, patience: float) -> str:
    connection.require(patience)
    user = connection.settings.addresses[0].username
    return f"accepted as {user}" if user else "accepted without a user name"


def acl(connection: Connection, device: str, patience: float) -> str:
    """Only a message that comes back proves anything: Mosquitto acknowledges what its ACL then drops."""
    connection.require(patience)
    own, other = (connection.topics.device(name, "probe") for name in (device, f"doctor-{secrets.token_hex(4)}"))
    returned: queue.SimpleQueue[str] = queue.SimpleQueue()
    for topic in (own, other):
        connection.subscribe(topic, lambda topic, _: returned.put(topic))
    connection.wait_connected(patience)
    connection.publish(own, b"?")
    try:
        returned.get(timeout=patience)
    except queue.Empty:
        raise CascadeError(
            f"a message on {own} did not come back; the id must be the user name, and the prefix the fleet's"
        ) from None
    # Messages keep their order, so whichever returns first settles the matter without a wait.
    connection.publish(other, b"?")
    connection.publish(own, b"?")
    with suppress(queue.Empty):
        if returned.get(timeout=patience) == other:
            raise Caution("this login can use other devices' topics too; give the broker an ACL (`cascade fleet init`)")
    return "this device reaches its own topics, and not another's"


def worker(connection: Connection, device: str, bundle: Bundle, route: str, patience: float) -> str:
    if bundle.tiers == 1:
        raise Skipped("this bundle runs on the device alone")
    connection.require(patience)
    replies: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    connection.subscribe(connection.topics.reply(device), lambda _, payload: replies.put(payload))
    connection.wait_connected(patience)

    def ask(route: str, request: messages.Hello | messages.Request) -> messages.Reply | None:
        connection.publish(connection.topics.request(route, device), messages.encode(request))
        deadline = time.monotonic() + patience
        with suppress(queue.Empty):
            while True:
                # The running device's replies arrive here too, and so do refusals from other bundles' workers.
                with suppress(PayloadError):
                    reply = messages.decode_reply(replies.get(timeout=max(0, deadline - time.monotonic())))
                    passed_over = isinstance(request, messages.Hello) and not isinstance(reply, messages.Offer)
                    if reply.id == request.id and not passed_over:
                        return reply
        return None

    model, level = bundle.model_hash(1), bundle.manifest.cuts[0].level
    offer = ask(route, messages.Hello(secrets.randbits(32), model))
    if not isinstance(offer, messages.Offer):
        raise CascadeError(f"no worker offers bundle {bundle.id[:12]}; run `cascade worker` with it on this broker")
    runner = Runner(bundle, 0)
    payload = runner.encode(runner.trace(blank_sample(bundle))[1], level)
    started = time.perf_counter()
    reply = ask(offer.route, messages.Request(secrets.randbits(32), model, 1, level, messages.to_ms(patience), payload))
    if isinstance(reply, messages.Refusal):
        raise CascadeError(f"{offer.route} refused a frame ({reply.why.name.lower()}); read its log, or add a worker")
    if reply is None:
        raise CascadeError(f"{offer.route} took no frame in {patience:g} s; read its log, and check the link's speed")
    return f"{offer.route} answered {len(payload):,} bytes in {(time.perf_counter() - started) * 1000:.0f} ms"
