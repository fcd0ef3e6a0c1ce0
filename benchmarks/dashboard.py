"""The operator's tools against 100 and 1,000 emulated devices, each sending a result a second.

    python -m benchmarks.dashboard [--devices 100 1000] [--repeats 7]

One client publishes for all the devices, with a status from each every ten seconds, and acknowledges config as they
would. The broker, the dashboard and headless Chromium are real, and share the machine with it.
"""

import argparse
import threading
import time
from collections.abc import Callable
from statistics import median

from playwright.sync_api import Browser

from benchmarks.harness import Rig, cpu_seconds, resident_mb, save, wait_until
from cascade_broker import reports
from cascade_broker.config import Config, revision
from cascade_broker.connection import Connection
from cascade_broker.reports import Audit, Counters, Ladder, LastFrame, Latency, Point, Usage
from cascade_cli.processes import Command
from tests.support.browser import chromium
from tests.support.devices import BUNDLE
from tests.support.operators import TOKEN, fetch, result_of, status_of

LADDER = Ladder(BUNDLE.id, (Point((0.9,), 0.01, 0.005, 0.55, 50),) * 12, 0, curve=BUNDLE.manifest.curve)

# Both resolve at the first frame after the page shows the answer.
SEARCH = """name => new Promise(done => {
    const box = document.getElementById("search"), start = performance.now();
    box.value = name;
    box.dispatchEvent(new Event("input"));
    const shown = () => document.querySelector("#devices .name")?.textContent === name;
    (function check() { shown() ? done(performance.now() - start) : requestAnimationFrame(check); })();
})"""
LONGEST_FRAME = """() => new Promise(done => {
    let start = performance.now(), last = start, longest = 0;
    (function frame() {
        longest = Math.max(longest, performance.now() - last);
        last = performance.now();
        last - start > 5000 ? done(longest) : requestAnimationFrame(frame);
    })();
})"""


class Crowd(threading.Thread):
    def __init__(self, connection: Connection, count: int) -> None:
        super().__init__(daemon=True)
        self.names = [f"cam-{number:05}" for number in range(count)]
        self.stop = threading.Event()
        self._connection, self._seq, self._config = connection, 0, b"{}"
        for name in self.names:
            self._send(name, "ladder", LADDER)
            self._status(name)
        connection.subscribe(connection.topics.config(), lambda _, payload: setattr(self, "_config", payload))

    def run(self) -> None:
        applied, start, tenths = self._config, time.monotonic(), 0
        while not self.stop.wait(max(0, start + tenths / 10 - time.monotonic())):
            self._seq, changed, applied = tenths // 10, applied != self._config, self._config
            for name in self.names[tenths % 10 :: 10]:
                self._send(name, "result", result_of(name, seq=self._seq, time=time.time()))
            for name in self.names if changed else self.names[tenths % 100 :: 100]:
                self._status(name)
            tenths += 1

    def _status(self, name: str) -> None:
        figures = {
            "bytes": Usage(9000, 9000, 9000),
            "latency_ms": Latency(2, 9),
            "last": LastFrame(time.time(), "cat", 1),
        }
        figures |= {"audit": Audit(90, 0.01, 0, 0.03, 0.01, 900), "counters": Counters(self._seq, self._seq, 0, 0)}
        config = {"timeout_ms": 1000, **Config.parse(self._config).given()}
        self._send(name, "status", status_of(name, config=config, applied={"fleet": revision(self._config)}, **figures))

    def _send(self, name: str, leaf: str, report: object) -> None:
        topic, payload = self._connection.topics.device(name, leaf), reports.encode(report)
        wait_until(lambda: self._connection.publish(topic, payload, retain=leaf != "result"))


def milliseconds(action: Callable[[], object], repeats: int) -> float:
    def once() -> float:
        started = time.perf_counter()
        action()
        return 1000 * (time.perf_counter() - started)

    return median(once() for _ in range(repeats))


def measure(browser: Browser, count: int, repeats: int) -> dict[str, float]:
    with Rig() as rig, browser.new_page(viewport={"width": 1400, "height": 900}) as page:
        crowd = Crowd(rig.connect(), count)
        crowd.start()
        rig.callback(crowd.join)
        rig.callback(crowd.stop.set)
        server = rig.enter_context(Command("dashboard", "--broker", rig.url, "--port", 0, env={"CASCADE_TOKEN": TOKEN}))
        url = server.wait_for("dashboard: ").split()[1]
        wait_until(lambda: f'"online":{count},' in fetch(f"{url}api/state")[1])

        def load() -> None:
            page.goto("about:blank")
            page.goto(f"{url}#token={TOKEN}")
            page.wait_for_function("() => document.querySelector('#devices .name')")

        def slide() -> None:
            page.locator("#slider").press("Home")
            page.wait_for_function(f"() => outcome.textContent.startsWith('Applied by {count:,} devices')")

        def command(*words: str) -> None:
            run = Command(*words, "--broker", rig.url)
            if run.wait() or not any(f"{count:,} devices" in line for line in run.lines):
                raise RuntimeError(f"{words} failed: {run.log}")

        figures = {"page_load_ms": milliseconds(load, repeats)}
        cpu, started = cpu_seconds(server.pid), time.monotonic()
        figures["longest_frame_ms"] = page.evaluate(LONGEST_FRAME)
        figures["dashboard_cores"] = (cpu_seconds(server.pid) - cpu) / (time.monotonic() - started)
        figures["search_ms"] = median(page.evaluate(SEARCH, name) for name in crowd.names[-repeats:])
        figures["slider_to_all_applied_ms"] = milliseconds(slide, 1)
        thresholds = (f"threshold=0.{digit}" for digit in range(1, 10))
        return figures | {
            "state_ms": milliseconds(lambda: fetch(f"{url}api/state"), repeats),
            "state_kb": len(fetch(f"{url}api/state")[1]) / 1000,
            "scrape_ms": milliseconds(lambda: fetch(f"{url}metrics"), repeats),
            "dashboard_mb": resident_mb(server.pid),
            "status_command_ms": milliseconds(lambda: command("status"), 3),
            "config_set_command_ms": milliseconds(lambda: command("config", "set", next(thresholds)), 3),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", type=int, nargs="+", default=[100, 1000])
    parser.add_argument("--repeats", type=int, default=7)
    args = parser.parse_args()
    with chromium() as browser:
        runs = {str(count): measure(browser, count, args.repeats) for count in args.devices}
    first, *_, last = runs.values()
    save("dashboard", {"devices": runs, "largest_over_smallest": {key: last[key] / first[key] for key in first}})


if __name__ == "__main__":
    main()
