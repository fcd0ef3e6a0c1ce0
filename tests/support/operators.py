"""Made-up fleets, and the operator's commands and dashboard on a real broker."""

import json
import urllib.error
import urllib.request

from cascade_broker import reports
from cascade_broker.connection import Connection
from cascade_broker.reports import Counters, DeviceStatus, Result
from cascade_fleet.dashboard.guard import Guard
from cascade_fleet.dashboard.server import Dashboard
from cascade_fleet.live import LiveFleet
from tests.support.devices import BUNDLE, Site

TOKEN = "0123456789abcdef"
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def status_of(name="cam", **fields):
    usual = {"online": True, "boot": "b", "bundle": BUNDLE.id, "group": None, "config_error": None}
    usual |= {"config": {"timeout_ms": 1000}, "counters": Counters(10, 6, 3, 1, {"timeout": 1}), "thresholds": (0.9,)}
    return DeviceStatus(device=name, **usual | fields)


def result_of(name="cam", **fields):
    usual = {"boot": "b", "seq": 0, "time": 100.0, "input": None, "label": "cat", "index": 0, "confidence": 0.9}
    usual |= {"top": (), "source": "local", "reason": None, "exit": 0, "latency_ms": 2.0, "bundle": BUNDLE.id}
    return Result(device=name, **usual | fields)


def fetch(url, data=None, **headers):
    """The status, text and headers of a GET, or of a PUT if there is `data`."""
    body = json.dumps(data).encode() if isinstance(data, dict) else data
    request = urllib.request.Request(url, body, headers, method="GET" if data is None else "PUT")
    try:
        response = _DIRECT.open(request, timeout=30)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        return response.status, response.read().decode(), response.headers


class Office(Site):
    """A site with an operator's tools."""

    def announce(self, status):
        self.retain(f"devices/{status.device}/status", reports.encode(status))

    def retained_config(self, topic="config"):
        return [json.loads(data) for name, data in self.inbox.messages if name == f"cascade/{topic}"][-1:]

    def live(self):
        live = LiveFleet(self.enter_context(Connection(self.broker.url)))
        live.sync()
        return live

    def dashboard(self, token=TOKEN, names=()):
        return self.enter_context(Dashboard(self.live(), Guard(token, names)))
