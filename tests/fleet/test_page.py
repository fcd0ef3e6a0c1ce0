import re
import shutil
import threading

import pytest
from playwright.sync_api import expect

from cascade_broker import reports
from cascade_broker.reports import LastFrame
from cascade_fleet.rollout.history import History, Rollout
from cascade_fleet.state import Target
from tests.support.brokers import until
from tests.support.browser import chromium
from tests.support.devices import BUNDLE, IMAGES
from tests.support.operators import TOKEN, result_of, status_of

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="install Chromium to test the page")
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def page(browser):
    """Fails the test on a script error, a breach of the page's policy, or a request to anywhere else."""
    faults = []
    with browser.new_page() as page:
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: "Policy" in message.text and faults.append(message.text))
        page.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or faults.append(request.url))
        yield page
    assert not faults


def test_moving_the_control_changes_a_running_devices_local_share(office, page):
    device, stop, sources = office.served_device(), threading.Event(), []

    def camera():
        while not stop.wait(0.01):
            sources.append(device.classify(IMAGES[len(sources) % len(IMAGES)]).source)

    thread = threading.Thread(target=camera)
    thread.start()
    office.callback(thread.join)
    office.callback(stop.set)
    page.goto(f"{office.dashboard().url}#token={TOKEN}")
    expect(page.locator("#basis")).to_contain_text("Certified for at most 1.00%")
    assert TOKEN not in page.url
    until(lambda: {"local", "remote"} <= set(sources))

    slider, shares = page.locator("#slider"), page.locator("#devices .shares")
    box = slider.bounding_box()
    slider.hover()
    page.mouse.down()
    page.mouse.move(box["x"], box["y"] + box["height"] / 2, steps=4)
    page.mouse.up()
    expect(shares).to_have_text(re.compile(r"^(100|9\d)% local"))
    until(lambda: sources[-30:] == ["local"] * 30)
    assert office.retained_config() == [{"threshold": 0}]

    slider.press("End")
    expect(shares).to_have_text(re.compile(r"^\d% local"))
    until(lambda: sources[-30:] == ["remote"] * 30)
    expect(page.locator("#outcome")).to_have_text("Applied by 1 device (cam)")

    page.get_by_role("button", name="cam").click()
    page.locator("#budget").select_option("0.05")
    until(lambda: device.status().thresholds == (0.7,))
    page.locator("#reset").click()
    until(lambda: office.retained_config("devices/cam/config") == [{}])
    assert office.retained_config() == [{"threshold": 1}]


def test_the_control_asks_for_the_token(office, page):
    page.goto(office.dashboard().url)
    expect(page.locator("#slider")).to_be_disabled()
    for token, outcome in (("a guess", "token is missing or wrong"), (TOKEN, "Retained")):
        page.locator("#token").fill(token)
        page.locator("#reset").click()
        expect(page.locator("#outcome")).to_contain_text(outcome)


def test_names_and_labels_stay_text_and_fit_a_phone(office, page):
    markup = "<img src=x onerror=alert(1)>" + "w" * 200
    url = office.dashboard().url
    office.announce(status_of("n" * 64, group=markup, bundle=markup, config_error=markup, last=LastFrame(1, markup, 1)))
    office.operator.publish("cascade/devices/cam/result", reports.encode(result_of(label=markup, reason=markup)))
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(url)
    expect(page.locator("#devices .bad")).to_have_text(markup)
    expect(page.locator("#results")).to_contain_text(markup)
    assert page.locator("main img").count() == 0
    assert page.evaluate("() => document.documentElement.scrollWidth") == 360


def test_desired_bundle_and_config_stand_beside_the_applied_ones(office, page):
    office.announce(status_of(config={"threshold": 0.9}))
    office.retain("config", {"threshold": 0.5})
    office.retain("rollouts/history", History(rollouts=(Rollout(1, "ab" * 8, Target()),)).encode())
    page.goto(office.dashboard().url)
    expect(page.locator("[data-column=Bundle]")).to_have_text(f"{BUNDLE.id[:8]}desired: abababab, pending")
    expect(page.locator("[data-column=Config]")).to_contain_text("pendingapplied: threshold=0.9desired: threshold=0.5")


def test_a_thousand_devices_are_paged_and_searched_with_problems_first(office, page):
    for number in range(1000):
        office.announce(status_of(f"cam-{number:03}", drift_alarm=number == 777))
    page.goto(office.dashboard().url)
    names = page.locator("#devices .name")
    expect(page.locator("#totals")).to_contain_text("1,000 of 1,000")
    assert names.all_inner_texts() == ["cam-777", *(f"cam-{number:03}" for number in range(24))]
    page.locator("#next").click()
    expect(names.first).to_have_text("cam-024")
    page.locator("#search").fill("CAM-999")
    expect(names).to_have_text(["cam-999"])
    office.broker.stop()
    expect(page.locator("#banner")).to_contain_text("Not connected")
