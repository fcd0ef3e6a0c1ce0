"""The cap and the spool, on a real broker behind a proxy."""

import errno
import os
import time

import pytest
from PIL import Image

from cascade_cli.link import LinkProxy
from cascade_cli.processes import Command
from cascade_device.ledger import DAY
from tests.support.brokers import until
from tests.support.devices import IMAGES, SURE, UNSURE


@pytest.fixture
def proxy(site):
    return site.enter_context(LinkProxy(site.broker.port))


def identities(site):
    return {(result["boot"], result["seq"]) for result in site.seen("result")}


def test_a_proxy_counts_the_cap_over_a_day_with_restarts(site, proxy, monkeypatch):
    cap, midnight, results = 150_000, (time.time() // DAY + 2) * DAY, []
    site.worker()
    site.retain("config", {"threshold": 1, "daily_bytes": cap})
    for hour in (0, 8, 16, 23.99):
        monkeypatch.setattr(time, "time", lambda hour=hour: midnight + hour * 3600)
        device = site.device(url=proxy.url)
        assert device.wait_for_worker(20)
        start = len(results)
        while [result.reason for result in results[start:][-100:]] != ["data_cap"] * 100:
            results.append(device.classify(IMAGES[len(results) % len(IMAGES)]))
        assert results[start].source == "remote"
        if hour == 16:
            site.retain("devices/cam/config", {"timeout_ms": 19_000})
            site.status(lambda status: status["config"].get("timeout_ms") == 19_000)
        device.close()
    counted = proxy.bytes_up + proxy.bytes_down
    assert 0.9 * cap < counted < 1.05 * cap
    assert device.status().bytes.day == pytest.approx(counted, rel=0.01)
    assert {(result.source, result.reason) for result in results} == {("remote", None), ("fallback", "data_cap")}


def test_a_cap_of_nothing_takes_the_device_off_the_network(site, proxy):
    device = site.device(url=proxy.url)
    site.status()
    site.retain("devices/cam/config", {"daily_bytes": 0})
    site.status(lambda status: "data_cap" in status.get("problems", {}))
    site.retain("config", b" " * 20_000)  # more than a visit may cost
    site.status(lambda status: not status["online"])
    assert device.classify(UNSURE).reason == "data_cap"


@pytest.mark.parametrize("room", [1 << 20, 5000])
def test_after_an_outage_and_a_restart_each_result_arrives_or_is_counted(site, proxy, room):
    device = site.device(url=proxy.url, spool_bytes=room)
    device.classify(SURE)
    until(lambda: site.seen("result"))
    proxy.refuse = True
    proxy.cut()
    for image in IMAGES[:99]:
        device.classify(image)
    device.close()
    proxy.refuse = False
    site.device(url=proxy.url, spool_bytes=room)
    status = site.status(lambda status: status["online"] and status["boot"] != device.status().boot)
    overflowed = status["counters"].get("overflowed", 0)
    until(lambda: len(identities(site)) >= 100 - overflowed)
    assert {seq for _, seq in identities(site)} >= {0, *range(1 + overflowed, 100)}
    assert (overflowed > 70) if room == 5000 else not overflowed
    assert all(result.get("late") for result in site.seen("result") if result["seq"])


def test_spooled_results_survive_a_kill(site, proxy, bundle_path):
    Image.fromarray(SURE).save(site.folder / "frame.png")
    proxy.refuse, journal = True, site.folder / "cam" / "spool.log"
    options = "--source", site.folder / "frame.png", "--loop", "--fps", 100, "--state-dir", journal.parent
    with Command("device", bundle_path, "--broker", proxy.url, "--id", "cam", *options) as device:
        until(lambda: journal.exists() and b'"seq":30,' in journal.read_bytes(), 60)
        device.kill()
    site.device()
    until(lambda: {seq for _, seq in identities(site)} >= set(range(30)))


@pytest.mark.parametrize("trouble", ["full", "unwritable"])
def test_a_bad_disk_stops_neither_classification_nor_late_results(site, proxy, monkeypatch, trouble):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    if trouble == "full":
        monkeypatch.setattr(os, "fsync", full)
    else:
        (site.folder / "cam").touch()  # permissions would not stop root
    proxy.refuse = True
    device = site.device(url=proxy.url)
    assert [device.classify(SURE).source for _ in range(20)] == ["local"] * 20
    until(lambda: device.status().counters.spooled == 20)
    proxy.refuse = False
    assert "cannot write" in site.status()["problems"]["disk"]
    until(lambda: len(identities(site)) == 20)


def test_two_processes_never_share_a_state_folder(site, caplog):
    site.device()
    site.device("other", state_dir=site.folder / "cam")
    assert "keeps its state in memory only" in caplog.text


def test_frames_at_full_speed_do_not_overflow_the_spool_while_the_broker_is_there(site):
    device = site.device(config={"threshold": 0}, spool_bytes=1 << 20)
    site.status()
    for _ in range(12_000):
        device.classify(SURE)
    device.close()
    assert (device.status().counters.overflowed, device.status().counters.spooled) == (0, 0)
