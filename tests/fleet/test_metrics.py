import json
import re
import shutil
import subprocess
from pathlib import Path
from urllib.parse import urlencode

import pytest
from prometheus_client.parser import text_string_to_metric_families

from cascade_broker.local import free_port, wait_for_port
from cascade_broker.reports import Audit, LastFrame, Latency, Usage
from cascade_broker.rollouts.progress import Progress
from cascade_fleet.dashboard.metrics import HELP
from tests.support.brokers import until
from tests.support.devices import SURE, UNSURE
from tests.support.operators import fetch, status_of

MONITORING = Path(__file__).parents[2] / "fleet" / "monitoring"
ODD = 'a"b\\\nc'
needs_prometheus = pytest.mark.skipif(not shutil.which("promtool"), reason="install Prometheus")


@pytest.fixture
def dashboard(office):
    """With a fleet that gives every metric."""
    dashboard = office.dashboard()
    worker = office.worker(worker_id="w1")
    device = office.device()
    assert device.wait_for_worker(20)
    for frame in (SURE, SURE, UNSURE):
        device.classify(frame)
    figures = {"bytes": Usage(9, 99, 99), "latency_ms": Latency(1, 2), "audit": Audit(9, 0.1, 0.05, 0.2, 0.01, 9)}
    figures |= {"last": LastFrame(1, "cat", 1), "rollout": Progress("ab", 1, "failed"), "config": {"daily_bytes": 100}}
    office.announce(status_of("odd", group=ODD, drift_alarm=True, source_error="dark", **figures))
    office.operator.publish("cascade/workers/w1/counters", worker.counters().encode())
    until(lambda: 'device="cam",source="remote"} 1' in (text := scrape(dashboard)) and "worker_queued" in text)
    return dashboard


def scrape(dashboard):
    return fetch(f"{dashboard.url}metrics")[1]


def test_metrics_count_what_happened_and_cover_the_rules_and_panels(dashboard):
    samples = [sample for family in text_string_to_metric_families(scrape(dashboard)) for sample in family.samples]
    values = {(sample.name, *sorted(sample.labels.values())): sample.value for sample in samples}
    assert values["cascade_device_frames_total", "cam", "local"] == 2
    assert values["cascade_worker_outcomes_total", "answered", "w1"] == 1
    assert ODD in {sample.labels.get("group") for sample in samples}
    names = {sample.name for sample in samples}
    assert names == {f"cascade_{name}" for name in HELP}
    for file in ("alerts.yml", "grafana/dashboards/cascade.json"):
        assert set(re.findall(r"cascade_\w+", (MONITORING / file).read_text())) <= names


@needs_prometheus
def test_promtool_accepts_the_config_and_each_rule_fires_when_it_should():
    subprocess.run(["promtool", "check", "config", MONITORING / "prometheus.yml"], check=True)
    subprocess.run(["promtool", "test", "rules", Path(__file__).with_name("alerts.test.yml")], check=True)


@needs_prometheus
def test_prometheus_scrapes_the_dashboard_and_answers_grafanas_queries(dashboard, tmp_path):
    subprocess.run(["promtool", "check", "metrics"], input=scrape(dashboard), text=True, check=True)
    config = (MONITORING / "prometheus.yml").read_text().replace("15s", "200ms")
    (tmp_path / "prometheus.yml").write_text(config.replace("dashboard:8470", f"127.0.0.1:{dashboard.port}"))
    shutil.copy(MONITORING / "alerts.yml", tmp_path)
    port = free_port()
    words = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address=127.0.0.1:{port}"]

    def query(expression):
        code, text, _ = fetch(f"http://127.0.0.1:{port}/api/v1/query?{urlencode({'query': expression})}")
        assert code in (200, 503), text
        return json.loads(text)["data"]["result"] if code == 200 else []

    with subprocess.Popen(["prometheus", *words], cwd=tmp_path) as server:
        try:
            assert wait_for_port(port, server)
            until(lambda: query('ALERTS{alertname="CascadeDrift", device="odd", alertstate="firing"}'), 60)
            panels = json.loads((MONITORING / "grafana/dashboards/cascade.json").read_text())["panels"]
            expressions = [target["expr"].replace("$device", ".+") for panel in panels for target in panel["targets"]]
            until(lambda: all(map(query, expressions)))
        finally:
            server.kill()
