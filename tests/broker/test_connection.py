import contextlib
import socket
import threading
import time

import pytest

from cascade_broker.connection import Connection, Will
from cascade_broker.local import LocalBroker, free_port
from cascade_broker.settings import Address, BrokerSettings
from cascade_broker.wire import Traffic, Wire
from cascade_cli.link import LinkProxy
from cascade_core.errors import CascadeError
from tests.support.brokers import Inbox, until


def test_a_handler_that_raises_does_not_end_the_connection(any_broker, connect):
    client = connect(any_broker)
    client.subscribe("t/#", lambda *_: 1 / 0)
    inbox = Inbox(client, "t/#")
    assert client.publish("t/a", b"1")
    assert client.deliver("t/b", "2").result(20)
    until(lambda: sorted(inbox.payloads) == [b"1", b"2"])


def test_subscriptions_return_with_a_restarted_broker(broker, connect):
    client = connect(broker)
    inbox = Inbox(client, "t")
    broker.stop()
    until(lambda: not client.connected)
    assert not client.publish("t", b"lost")
    assert client.deliver("t", b"lost").result(0) is False
    broker.start()
    assert client.wait_connected(20)
    client.publish("t", b"back")
    assert until(lambda: inbox.payloads) == [b"back"]


def test_the_will_is_published_on_a_lost_link_and_not_on_close(any_broker, connect):
    inbox = Inbox(connect(any_broker), "wills/+")
    connect(any_broker, will=Will("wills/tidy", b"gone")).close()
    connect(any_broker, will=Will("wills/lost", b"gone")).pause()
    assert until(lambda: inbox.messages) == [("wills/lost", b"gone")]


def test_a_client_fails_over_to_another_address(broker, connect):
    with LinkProxy(broker.port) as first, LinkProxy(broker.port) as second:
        client = connect([first.url, second.url])
        used, spare = (first, second) if first.bytes_up else (second, first)
        used.refuse = True
        used.cut()
        until(lambda: client.connects == 2)
        assert spare.bytes_up


def test_a_black_hole_bounds_the_queue(broker, connect):
    with LinkProxy(broker.port) as link:
        client = connect(link)
        link.black_hole = True
        assert sum(client.publish("t", bytes(10_000)) for _ in range(4000)) < 1000


def test_what_expires_in_the_queue_is_never_sent():
    with socket.create_server(("127.0.0.1", 0)) as server:
        wire = Wire(Address("127.0.0.1", server.getsockname()[1]), None, Traffic(), 100)
        with server.accept()[0] as peer:
            wire.queue(b"stale", expires=time.monotonic() - 1)
            wire.queue(b"fresh")
            wire.flush()
            assert (peer.recv(100), wire.backlog) == (b"fresh", 0)
        wire.abort()


def test_a_check_notices_a_silent_link_long_before_keepalive(broker, connect):
    with LinkProxy(broker.port) as link:
        client = connect(BrokerSettings.parse(link.url, keepalive=600))
        link.black_hole = True
        client.check(0.1)
        until(lambda: not client.connected)
        link.black_hole = False
        assert client.wait_connected(20)


def test_pings_keep_an_idle_session_and_end_a_silent_one(broker, connect):
    with LinkProxy(broker.port) as link:
        client = connect(BrokerSettings.parse(link.url, keepalive=1))
        received = client.bytes_received
        until(lambda: client.bytes_received >= received + 2)
        link.black_hole = True
        until(lambda: not client.connected)
        assert "silent" in until(lambda: client.error)


def test_oversized_messages_are_neither_sent_nor_held(broker, connect):
    client = connect(broker)
    inbox = Inbox(client, "t")
    assert not client.publish("t", bytes(2 << 20))
    client.publish("t", b"expired", expires=0)
    sender = connect(BrokerSettings.parse(broker.url, max_message_bytes=16 << 20))
    assert sender.deliver("t", bytes(8 << 20)).result(20)
    sender.publish("t", b"next")
    until(lambda: b"next" in inbox.payloads)
    assert [len(payload) for payload in inbox.payloads] == [(1 << 20) + 1, 4]
    assert client.connects == 1


def test_twins_notice_each_other_and_stop_fighting(broker):
    options = {"client_id": "twin", "claim": "claims/twin"}
    with Connection(broker.url, **options) as one, Connection(broker.url, **options) as two:
        until(lambda: (one.duplicate or two.duplicate) and one.connected != two.connected, 60)
        assert one.connects + two.connects < 12


def test_bytes_are_counted_as_they_cross_the_link(broker, connect):
    with LinkProxy(broker.port) as link:
        client = connect(link)
        assert client.deliver("t", bytes(5000)).result(20)
        assert (client.bytes_sent, client.bytes_received) == (link.bytes_up, link.bytes_down)


def test_a_refused_subscription_is_reported_and_tried_again(caplog):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(20)
        client = Connection(f"mqtt://127.0.0.1:{server.getsockname()[1]}")
        client.subscribe("t", print)
        with client, server.accept()[0] as peer:
            peer.settimeout(20)
            peer.recv(1000)
            peer.sendall(b"\x20\x02\x00\x00")
            for verdict in (b"\x80", b"\x00"):
                subscribe = peer.recv(1000)
                assert subscribe.endswith(b"\x00\x01t\x00")
                peer.sendall(b"\x90\x03" + subscribe[2:4] + verdict)
    assert caplog.text.count("refused a subscription to t") == 1


def test_require_says_that_no_broker_listens():
    with (
        Connection(f"mqtt://127.0.0.1:{free_port()}") as client,
        pytest.raises(CascadeError, match="no broker listens"),
    ):
        client.require(20)


def test_require_says_that_the_server_is_no_broker():
    with socket.create_server(("127.0.0.1", 0)) as server:

        def answer():
            with contextlib.suppress(OSError), server.accept()[0] as peer:
                peer.recv(1000)
                peer.sendall(b"HTTP/1.1 400 Bad Request\r\n" * 9)
                peer.recv(1000)

        server.settimeout(20)
        threading.Thread(target=answer, daemon=True).start()
        url = f"mqtt://127.0.0.1:{server.getsockname()[1]}"
        with Connection(url) as client, pytest.raises(CascadeError, match="does not speak MQTT"):
            client.require(20)


def test_a_broker_on_a_taken_port_says_so(broker):
    with pytest.raises(CascadeError, match="another port"):
        LocalBroker(broker.port)
