import re
import signal

import pytest

from cascade_cli.main import main
from cascade_cli.processes import Command
from cascade_device import Device
from tests.support.brokers import Inbox, until
from tests.support.bundles import toy_images


def test_broker_and_worker_serve_a_device_and_stop_cleanly(bundle_path, connect, tmp_path):
    [image] = toy_images(1)
    with Command("broker", "--port", 0) as broker:
        url = re.search(r"mqtt://\S+", broker.wait_for("listening"))[0]
        (config := tmp_path / "worker.yaml").write_text(f"broker: {url}\nthreads: 1\nbundles: [{bundle_path}]\n")
        environment = {"CASCADE_ID": "w", "WATCHDOG_FILE": str(tmp_path / "alive")}
        statuses = Inbox(connect(url), "cascade/workers/w/status")
        with Device(bundle_path, url, "cam", state_dir=False) as device:
            for ending, status in ((signal.SIGKILL, -signal.SIGKILL), (signal.SIGTERM, 0)):
                with Command("worker", "--config", config, env=environment) as worker:
                    worker.wait_for("worker w is ready")
                    assert device.wait_for_worker(60)
                    assert device.classify(image, threshold=1, timeout=30).source == "remote"
                    until((tmp_path / "alive").exists)
                    worker.signal(ending)
                    assert worker.wait() == status
                until(lambda: statuses.payloads[-1] == b"" and not device.wait_for_worker(0))
                assert device.classify(image, threshold=1, timeout=30).reason == "no_worker"
        assert "1 answered" in worker.log[-1]
        assert broker.stop() == 0


@pytest.mark.parametrize(("words", "text"), [([], "give a bundle"), (["missing.cascade"], "check the path")])
def test_bad_usage_gets_one_line(words, text, capsys, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    assert main(["worker", *words]) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert text in line
