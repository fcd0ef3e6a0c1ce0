import threading
import zlib
from dataclasses import replace

import pytest

from cascade_broker import messages
from cascade_broker.local import LocalBroker
from cascade_broker.messages import Answer, Hello, Offer, Request, Why
from cascade_broker.uplink import Failure
from cascade_broker.workers import WorkerCounters, WorkerStatus
from cascade_core.errors import BundleError, InputError
from cascade_worker import Worker, pool
from cascade_worker.catalog import Service
from tests.support.brokers import Inbox, until
from tests.support.bundles import toy_bundle, toy_images
from tests.support.workers import guesses_of

BUNDLE = toy_bundle()


def test_answers_are_those_of_the_whole_network(any_broker, serve, client):
    serve(BUNDLE, any_broker, threads=2)
    asker, images = client(any_broker, BUNDLE), toy_images(30)
    for image, future in [(image, asker.ask(image)) for image in images]:
        answer = future.result()
        assert (answer.exit, answer.confident, answer.fallback) == (1, True, False)
        assert list(answer.top) == guesses_of(image)[-1].top(5)


def test_workers_share_the_load_and_serve_several_bundles(broker, serve, client):
    other = toy_bundle(seed=1)
    workers = [serve([BUNDLE, other], broker), serve(BUNDLE, broker)]
    image = toy_images(1)[0]
    assert list(client(broker, other).ask(image).result().top) == guesses_of(image, seed=1)[-1].top(5)
    asker = client(broker, BUNDLE)
    until(lambda: isinstance(asker.ask().result(), Answer) and all(w.counters().answered > 5 for w in workers))


def test_bad_requests_are_refused_and_the_next_is_served(broker, serve, client, connect):
    worker = serve(BUNDLE, broker, "w")
    raw = connect(broker)
    replies = Inbox(raw, "cascade/devices/raw/reply")
    good = Request(0, BUNDLE.model_hash(1), 1, 0, 60_000, client(broker, BUNDLE).payload(toy_images(1)[0]))
    cases = [
        ({"model": bytes(8)}, Why.UNKNOWN_MODEL),
        ({"tier": 2}, Why.UNKNOWN_MODEL),
        ({"level": 99}, Why.MALFORMED),
        ({"payload": good.payload[:-3]}, Why.MALFORMED),
        ({"payload": zlib.compress(bytes(200 << 20), 1)}, Why.MALFORMED),
        ({"thresholds": (0.5, 0.5)}, Why.MALFORMED),
        ({"time_left_ms": 0}, Why.BUSY),
    ]
    for number, (changes, _) in enumerate(cases, 1):
        assert raw.deliver("cascade/requests/w/raw", messages.encode(replace(good, id=number, **changes))).result(20)
    raw.publish("cascade/requests/w/raw", b"")
    raw.publish("cascade/requests/w/raw", b"\xe1\x00\x00\x00\x63 from a later release")
    raw.publish("cascade/requests/all/raw", messages.encode(replace(good, id=100)))
    raw.publish("cascade/requests/all/raw", messages.encode(Hello(101, bytes(8))))
    raw.publish("cascade/requests/all/raw", messages.encode(Hello(102, good.model)))
    raw.publish("cascade/requests/w/raw", messages.encode(good))
    until(lambda: len(replies.payloads) >= len(cases) + 3)
    by_id = {reply.id: reply for reply in map(messages.decode_reply, replies.payloads)}
    assert [by_id.pop(number).why for number in range(1, len(cases) + 1)] == [why for _, why in cases]
    assert by_id.pop(99).why is Why.MALFORMED
    assert {id_: type(reply) for id_, reply in by_id.items()} == {102: Offer, 0: Answer}
    assert worker.counters().refused == 8


def test_a_failure_in_inference_is_refused_and_the_thread_lives(broker, serve, client, monkeypatch):
    serve(BUNDLE, broker)
    asker = client(broker, BUNDLE)
    with monkeypatch.context() as patch:
        patch.setattr(Service, "run", lambda *_: 1 / 0)
        assert asker.ask().result() == Failure("refused")
    assert isinstance(asker.ask().result(), Answer)


def test_a_bad_request_does_not_spoil_its_group(broker, serve, client, gate):
    worker = serve(BUNDLE, broker)
    asker, images = client(broker, BUNDLE), toy_images(6)
    futures = [asker.ask(image) for image in images[:3]]
    bad = asker.uplink.ask(asker.model, 1, b"damaged", 0, 30)
    futures += [asker.ask(image) for image in images[3:]]
    until(lambda: worker.counters().requests == 7)
    gate.set()
    assert bad.result() == Failure("refused")
    assert [list(future.result().top) for future in futures] == [guesses_of(image)[-1].top(5) for image in images]


def test_hellos_are_answered_while_every_thread_is_busy(broker, serve, client, connect, gate):
    serve(BUNDLE, broker, "w")
    future, raw = client(broker, BUNDLE).ask(), connect(broker)
    replies = Inbox(raw, "cascade/devices/raw/reply")
    raw.publish("cascade/requests/w/raw", messages.encode(Hello(1, BUNDLE.model_hash(1))))
    assert messages.decode_reply(until(lambda: replies.payloads)[0]).route == "w"
    assert not future.done()
    gate.set()


def test_closing_answers_what_was_taken_and_deletes_the_status(any_broker, serve, client, connect, gate):
    worker = serve(BUNDLE, any_broker, "w")
    watcher = connect(any_broker)
    statuses, counters = Inbox(watcher, "cascade/workers/w/status"), Inbox(watcher, "cascade/workers/w/counters")
    asker = client(any_broker, BUNDLE)
    futures = [asker.ask() for _ in range(5)]
    until(lambda: worker.counters().requests == 5)
    threading.Thread(target=worker.close).start()
    until(lambda: asker.uplink.obstacle(asker.model) == "no_worker")
    gate.set()
    assert all(isinstance(future.result(), Answer) for future in futures)
    until(lambda: statuses.payloads[-1] == b"")
    assert WorkerStatus.parse(statuses.payloads[0]).models[0].bundle == BUNDLE.id
    until(lambda: counters.payloads and WorkerCounters.parse(counters.payloads[-1]).answered == 5)


def test_a_hung_worker_goes_offline(broker, serve, client, gate):
    worker = serve(BUNDLE, broker, hang_timeout=0.2)
    assert client(broker, BUNDLE).ask().result() == Failure("no_worker")
    assert "hung" in str(worker.failure)


def test_the_status_returns_after_a_broker_restart_or_a_stray_will(broker, serve, client, connect):
    serve(BUNDLE, broker, "w")
    asker = client(broker, BUNDLE)
    broker.stop()
    until(lambda: asker.uplink.obstacle(asker.model) == "no_broker")
    broker.start()
    assert isinstance(asker.wait().ask().result(), Answer)
    other = connect(broker)
    statuses = Inbox(other, "cascade/workers/w/status")
    other.publish("cascade/workers/w/status", b"", retain=True)
    until(lambda: b"" in statuses.payloads and statuses.payloads[-1])


def test_a_worker_whose_status_is_dropped_says_so(broker, monkeypatch, caplog):
    monkeypatch.setattr("cascade_worker.presence._PATIENCE_TICKS", 2)
    worker = Worker(BUNDLE, broker.url)
    deliver = worker.connection.deliver
    monkeypatch.setattr(worker.connection, "deliver", lambda _topic, payload, **_: deliver("nowhere", payload))
    with worker:
        until(lambda: "log in as a worker" in caplog.text)
        assert not worker.wait_ready(0)


def test_a_bundle_put_in_a_folder_is_served(broker, serve, client, tmp_path):
    serve(tmp_path, broker)
    BUNDLE.save(tmp_path / "new.cascade")
    assert isinstance(client(broker, BUNDLE).ask().result(), Answer)


def test_a_model_is_served_while_any_name_needs_it(broker, serve, client):
    worker = serve(BUNDLE, broker)
    asker = client(broker, BUNDLE)
    worker.add(BUNDLE, "again")
    worker.remove(BUNDLE.id)
    assert isinstance(asker.ask().result(), Answer)
    worker.remove("again")
    until(lambda: asker.uplink.obstacle(asker.model) == "no_worker")


def test_a_pool_shares_one_route_or_fails_loudly(any_broker, serve, client, monkeypatch):
    if any_broker.kind == "embedded":
        monkeypatch.setattr(pool, "_PROBES", 2)
        with Worker(BUNDLE, any_broker.url, pool="p") as worker:
            assert "leave out --pool" in str(until(lambda: worker.failure))
            assert not worker.wait_ready(0)
        return
    workers = [serve(BUNDLE, any_broker, pool="p") for _ in range(2)]
    asker = client(any_broker, BUNDLE)
    assert all(isinstance(asker.ask().result(), Answer) for _ in range(20))
    assert all(worker.counters().answered >= 5 for worker in workers)
    workers[0].close()
    assert all(isinstance(asker.ask().result(), Answer) for _ in range(5))


@pytest.mark.parametrize(
    ("bundle", "options", "error", "text"),
    [
        (toy_bundle(cuts=0), {}, BundleError, "need no worker"),
        (BUNDLE.device_copy(), {}, BundleError, "device's stages only"),
        (BUNDLE, {"tier": 2}, BundleError, "leave out --tier"),
        (BUNDLE, {"worker_id": "all"}, InputError, "choose another"),
        (BUNDLE, {"pool": "a/b"}, InputError, "pool name"),
        (BUNDLE, {"threads": 0}, InputError, "threads"),
    ],
)
def test_what_cannot_be_served_is_refused_at_the_start(bundle, options, error, text):
    with pytest.raises(error, match=text):
        Worker(bundle, LocalBroker().url, **options)


def test_a_request_too_large_for_the_broker_is_not_sent(broker, serve, client):
    serve(BUNDLE, broker)
    asker = client(broker, BUNDLE)
    assert asker.uplink.ask(asker.model, 1, bytes(2 << 20), 0, 9).result() == Failure("too_large")
    assert isinstance(asker.ask().result(), Answer)
