import pytest

from cascade_broker.local import LocalBroker
from cascade_device import Device
from tests.support.brokers import until
from tests.support.bundles import toy_bundle, toy_images
from tests.support.workers import guesses_of

BUNDLE = toy_bundle(cuts=2)
IMAGE = toy_images(1)[0]
_, MIDDLE, LAST = guesses_of(IMAGE, cuts=2)


@pytest.mark.parametrize("brokers", [1, 2])
def test_a_cloudlet_answers_when_confident_and_otherwise_asks_the_cloud(broker, serve, client, brokers):
    with LocalBroker() as far:
        cloud = serve(BUNDLE, far if brokers == 2 else broker, tier=2)
        serve(BUNDLE, broker, **({"upstream": far.url} if brokers == 2 else {"tier": 1}))
        asker = client(broker, BUNDLE)
        until(lambda: not asker.ask(IMAGE).result().fallback)
        asked = cloud.counters().requests
        sure = asker.ask(IMAGE, [0.0]).result()
        assert (sure.exit, sure.confident, list(sure.top)) == (1, True, MIDDLE.top(5))
        assert cloud.counters().requests == asked
        unsure = asker.ask(IMAGE, [1.0]).result()
        assert (unsure.exit, unsure.confident, list(unsure.top)) == (2, True, LAST.top(5))


def test_a_worker_without_a_tier_runs_both(broker, serve, client):
    serve(BUNDLE, broker)
    asker = client(broker, BUNDLE)
    assert [asker.ask(IMAGE, [threshold]).result().exit for threshold in (0.0, 1.0)] == [1, 2]


def test_without_the_cloud_a_device_gets_the_cloudlets_guess_as_a_fallback(broker, serve):
    cloudlet = serve(BUNDLE, broker, tier=1)
    with Device(BUNDLE, broker.url, "cam", state_dir=False) as device:
        assert device.wait_for_worker(60)
        result = device.classify(IMAGE, threshold=1, timeout=30)
        assert (result.source, result.reason, result.exit, result.index) == ("fallback", "upstream", 1, MIDDLE.index)
        assert cloudlet.counters().fallbacks
        serve(BUNDLE, broker, tier=2)
        until(lambda: device.classify(IMAGE, threshold=1, timeout=30).source == "remote")


def test_a_silent_cloud_leaves_time_for_the_cloudlets_guess(broker, serve, client, monkeypatch):
    monkeypatch.setattr("cascade_worker.server._RESERVE", 0.99)
    cloud = serve(BUNDLE, broker, tier=2)
    serve(BUNDLE, broker, tier=1)
    asker = client(broker, BUNDLE)
    until(lambda: not asker.ask(IMAGE).result().fallback)
    monkeypatch.setattr(cloud.connection, "publish", lambda *_: True)
    answer = asker.ask(IMAGE).result()
    assert (answer.fallback, answer.confident, answer.exit) == (True, False, 1)
