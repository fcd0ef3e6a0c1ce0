import json

import pytest

from cascade_broker import reports
from cascade_broker.reports import Ladder, Point
from cascade_cli.processes import Command
from cascade_core.errors import InputError
from cascade_fleet.dashboard.guard import Guard
from tests.support.brokers import until
from tests.support.devices import BUNDLE
from tests.support.operators import TOKEN, fetch, status_of

BEARER = {"Authorization": f"Bearer {TOKEN}"}


def test_a_change_needs_the_token_and_the_dashboards_own_origin(office):
    office.retain("groups/yard/config", {"timeout_ms": 70, "max_disagreement": 0.01})
    dashboard = office.dashboard()
    url, change = f"{dashboard.url}api/operating-point?group=yard", {"threshold": 0.2}
    assert fetch(url, change)[0] == 401
    assert fetch(url, change, Authorization=f"Bearer {TOKEN}x")[0] == 401
    assert fetch(url, change, Origin="http://elsewhere.test", **BEARER)[0] == 403
    assert fetch(url, change, Origin="null", **BEARER)[0] == 403
    assert fetch(url, change, Host="rebound.test", Origin="http://rebound.test", **BEARER)[0] == 421
    for bad in ({"threshold": 7}, {"daily_bytes": 1}, b"[" * 5000):
        assert fetch(url, bad, **BEARER)[0] == 400
    assert fetch(url, b" " * 20_000, **BEARER)[0] == 413
    assert fetch(url.replace("group", "grop"), change, **BEARER)[0] == 400
    assert fetch(url + "/%23", change, **BEARER)[0] == 400
    assert fetch(url, {"threshold": 0.4}, Origin=dashboard.url.rstrip("/"), **BEARER)[0] == 200
    until(lambda: office.retained_config("groups/yard/config") == [{"timeout_ms": 70, "threshold": 0.4}])
    assert len(office.inbox.messages) == 2


def test_a_read_only_dashboard_answers_its_own_names_and_changes_nothing(office):
    url = office.dashboard(token=None, names=("Fleet.lan",)).url
    assert fetch(f"{url}api/operating-point", {}, Authorization="Bearer None")[0] == 403
    hosts = {"fleet.lan:80": 200, "localhost": 200, "[::1]:80": 200, "localhost.other.test": 421, "": 421}
    assert {host: fetch(f"{url}api/state", Host=host)[0] for host in hosts} == hosts
    assert "frame-ancestors 'none'" in fetch(url)[2]["Content-Security-Policy"]


@pytest.mark.parametrize("token", ["", "short", "two words that are long enough", "é" * 20])
def test_a_weak_or_damaged_token_is_refused(token):
    with pytest.raises(InputError, match="openssl rand"):
        Guard(token)


def test_a_device_with_a_senseless_ladder_does_not_break_the_page(office):
    office.announce(status_of())
    ladder = Ladder(BUNDLE.id, (Point((), -1, 9, 9, -5),), 0, curve=((7, 0, 0, 0), (-1, 0, 0, 0)))
    office.retain("devices/cam/ladder", reports.encode(ladder))
    code, text, _ = fetch(f"{office.dashboard().url}api/state")
    assert (code, json.loads(text)["control"]["bundle"]) == (200, None)


def test_the_command_listens_on_loopback_and_outlives_the_broker(office):
    with Command("dashboard", "--broker", office.broker.url, "--port", 0) as command:
        url, _, token = command.wait_for("dashboard: ").split()[1].partition("#token=")
        assert url.startswith("http://127.0.0.1:")
        until(lambda: fetch(f"{url}healthz")[0] == 200)
        assert fetch(f"{url}api/operating-point", {"threshold": 0.5}, Authorization=f"Bearer {token}")[0] == 200
        office.broker.stop()
        until(lambda: fetch(f"{url}healthz")[0] == 503)
        assert "cascade_broker_connected 0" in fetch(f"{url}metrics")[1]
        assert fetch(f"{url}api/operating-point", {}, Authorization=f"Bearer {token}")[0] == 502
        assert command.stop() == 0
