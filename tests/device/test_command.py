import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from cascade_cli.main import main
from cascade_cli.processes import Command
from tests.support.brokers import until
from tests.support.devices import IMAGES, SURE


@pytest.fixture
def frames(tmp_path):
    np.savez(path := tmp_path / "frames.npz", x=IMAGES[:30])
    return path


def test_worker_and_then_broker_killed_in_mid_run(any_broker, bundle_path, frames, tmp_path):
    def last_is(source, *reasons):
        result = json.loads(device.lines[-1]) if device.lines else {}
        return result.get("source") == source and result["reason"] in reasons

    serve = "worker", bundle_path, "--broker", any_broker.url, "--threads", 1
    options = "--source", frames, "--loop", "--fps", 50, "--threshold", 1, "--state-dir", tmp_path / "state"
    with Command(*serve) as first, Command("device", bundle_path, "--broker", any_broker.url, *options) as device:
        until(lambda: last_is("remote", None), 60)
        first.kill()
        until(lambda: last_is("fallback", "no_worker"))
        with Command(*serve):
            until(lambda: last_is("remote", None), 60)
            any_broker.stop()
            until(lambda: last_is("fallback", "no_broker"))
            any_broker.start()
            until(lambda: last_is("remote", None), 60)
            assert device.stop() == 0
    results = [json.loads(line) for line in device.lines]
    assert [result["seq"] for result in results] == list(range(len(results)))
    assert [result["input"] for result in results] == [f"frames.npz[{n % 30}]" for n in range(len(results))]
    assert all((result["source"] == "fallback") == bool(result["reason"]) for result in results)
    assert device.log[-1].startswith(f"{len(results):,} frames")


def test_a_killed_device_leaves_its_will(site, bundle_path, frames):
    options = "--source", frames, "--loop", "--fps", 5, "--id", "cam", "--state-dir", site.folder / "cam"
    with Command("device", bundle_path, "--broker", site.broker.url, *options) as device:
        boot = site.status()["boot"]
        device.kill()
    assert site.status(lambda status: not status["online"])["boot"] == boot


def test_an_unreadable_photo_is_named_and_the_rest_are_classified(bundle_path, tmp_path):
    Image.fromarray(SURE).save(tmp_path / "good.png")
    (tmp_path / "bad.jpg").write_bytes(b"\xff\xd8")
    with Command("device", bundle_path, "--offline", "--source", tmp_path) as device:
        assert device.wait() == 0
    assert [json.loads(line)["input"] for line in device.lines] == ["good.png"]
    assert "skipped 'bad.jpg'" in "".join(device.log) and device.log[-1].endswith("1 unreadable")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--threshold", "7"], "threshold cannot be 7"),
        (["--daily-bytes", "1,000"], "daily_bytes cannot be"),
        (["--id", "a/#"], "device id"),
        (["--source", "missing"], "does not exist"),
    ],
)
def test_bad_options_get_one_line(bundle_path, frames, capsys, words, cause):
    assert main(["device", str(bundle_path), "--offline", "--source", str(frames), *words]) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert cause in line


def test_a_device_loads_nothing_that_only_building_needs(bundle_path, frames):
    script = "import sys; from cascade_cli.main import main; main(sys.argv[1:]); print(*sys.modules)"
    words = ["device", bundle_path, "--offline", "--quiet", "--source", frames]
    loaded = subprocess.run([sys.executable, "-c", script, *words], capture_output=True, text=True, check=True).stdout
    assert {"cascade_device", "tensorflow", "keras", "scipy", "cascade_models"} & set(loaded.split()) == {
        "cascade_device"
    }
