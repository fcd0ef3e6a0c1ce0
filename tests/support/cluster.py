"""Three NATS servers on loopback, clustered, each with an MQTT listener."""

import subprocess
import time

from cascade_broker.connection import Connection
from cascade_broker.local import free_port

_CONFIG = """
server_name: node{number}
listen: 127.0.0.1:-1
jetstream {{ store_dir: "{store}" }}
cluster {{ name: cascade, listen: 127.0.0.1:{cluster}, routes: [{routes}] }}
mqtt {{ listen: 127.0.0.1:{mqtt} }}
"""


class NatsCluster:
    def __init__(self, folder):
        ports = set()
        while len(ports) < 6:
            ports.add(free_port())
        cluster, mqtt = sorted(ports)[:3], sorted(ports)[3:]
        self.urls = [f"mqtt://127.0.0.1:{port}" for port in mqtt]
        self._configs = [folder / f"node{number}.conf" for number in range(3)]
        routes = ", ".join(f'"nats://127.0.0.1:{port}"' for port in cluster)
        for number, path in enumerate(self._configs):
            store = folder / f"store{number}"
            path.write_text(
                _CONFIG.format(number=number, store=store, cluster=cluster[number], routes=routes, mqtt=mqtt[number])
            )
        self._nodes = {}

    def __enter__(self):
        try:
            for number in range(3):
                self.start(number)
            for url in self.urls:
                self._wait_for(url)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for number in list(self._nodes):
            self.kill(number)

    def start(self, number):
        self._nodes[number] = subprocess.Popen(["nats-server", "-c", self._configs[number]], stderr=subprocess.DEVNULL)

    def kill(self, number):
        node = self._nodes.pop(number)
        node.kill()
        node.wait()

    def _wait_for(self, url):
        """A node takes MQTT clients only once the cluster has elected a leader."""
        deadline = time.monotonic() + 90
        while time.monotonic() < deadline:
            with Connection(url) as probe:
                if probe.wait_connected(1.5):
                    return
        raise TimeoutError(f"{url} never took a client")
