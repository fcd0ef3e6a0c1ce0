import os
import shutil

import pytest

from cascade_broker.messages import Answer
from cascade_broker.settings import BrokerSettings
from tests.support.brokers import Inbox, until
from tests.support.bundles import toy_bundle
from tests.support.cluster import NatsCluster

pytestmark = pytest.mark.skipif(
    not shutil.which("nats-server") and not os.environ.get("CI"), reason="install Debian's nats-server"
)


def test_devices_and_workers_outlive_their_node(tmp_path, serve, client, connect, monkeypatch):
    bundle = toy_bundle()
    monkeypatch.setattr("cascade_broker.reconnect.random.Random.randrange", lambda *_: 0)
    with NatsCluster(tmp_path) as cluster:
        settings = BrokerSettings.parse(cluster.urls)
        worker = serve(bundle, settings, "worker-1")
        assert worker.connection.deliver("cascade/config", b"{}", retain=True).result(30)
        askers = [client(settings, bundle), client(cluster.urls[2], bundle)]
        assert all(isinstance(asker.ask().result(), Answer) for asker in askers)
        cluster.kill(0)
        until(lambda: worker.connection.connects > 1, 90)
        for asker in askers:
            until(lambda asker=asker: isinstance(asker.ask(timeout=1).result(), Answer), 90)
        config = Inbox(connect(cluster.urls[1]), "cascade/config")
        assert until(lambda: config.payloads) == [b"{}"]
        worker.close()
        until(lambda: askers[1].uplink.obstacle(askers[1].model) == "no_worker")
