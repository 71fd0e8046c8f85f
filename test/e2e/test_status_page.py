"""The status page in Chromium. SCREENSHOTS names a directory that gets a picture of each view."""

import os
import shutil
import socket
from pathlib import Path
from urllib.request import urlopen

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from support.clock import MS, TIMEOUT_S, now_ms, past_window
from support.control import Control
from support.instrument import Instrument
from support.jobs import SHORT_INTERVALS
from support.messages import ad00, al00, arrow, f144, histogram, tdct
from support.structure import entry, stream
from support.writer import nxwriter

LONG_NAME = "2027/proposal_123456/sample_with_a_long_description_run_00000{}.nxs"
MARKUP = '<img src=x onerror="document.title=1">'

# Returns the elements that reach past the viewport or cut their text.
FIND_OVERFLOWS = """() => [...document.querySelectorAll("main :is(td, h3, li, canvas, .badge)")]
    .filter(n => n.getBoundingClientRect().right > innerWidth || n.scrollWidth > n.clientWidth + 1)
    .map(node => node.outerHTML.slice(0, 200))"""

# Returns the lowest WCAG contrast ratio of any text, with translucent backgrounds composited on a canvas.
MEASURE_CONTRAST = """() => {
    const context = new OffscreenCanvas(1, 1).getContext("2d");
    const getLuminance = (colors) => {
        for (const color of colors) { context.fillStyle = color; context.fillRect(0, 0, 1, 1); }
        const [r, g, b] = [...context.getImageData(0, 0, 1, 1).data]
            .map(v => v / 255).map(v => v <= 0.04045 ? v / 12.92 : ((v + 0.055) / 1.055) ** 2.4);
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    };
    const getBackgrounds = (node) =>
        node ? [...getBackgrounds(node.parentElement), getComputedStyle(node).backgroundColor] : [];
    return Math.min(...[...document.querySelectorAll("td, th, li, h2, span, a, p")].map(node => {
        const ratio = getLuminance(getBackgrounds(node)) / getLuminance([getComputedStyle(node).color]);
        return Math.max(ratio, 1 / ratio);
    }));
}"""


@pytest.fixture
def page():
    expect.set_options(timeout=TIMEOUT_S * 1000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium") or shutil.which("chromium-browser"),
            args=["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
        )
        page, errors = browser.new_page(viewport={"width": 1300, "height": 900}, timezone_id="UTC"), []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: "//127.0.0.1:" in request.url or errors.append(request.url))
        yield page
        browser.close()
        assert errors == []


@pytest.fixture
def address():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"127.0.0.1:{server.getsockname()[1]}"


def save_screenshot(page, name):
    if directory := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=Path(directory) / f"{name}.png", full_page=True)


def find_row(page, name):
    return page.locator("tr", has=page.get_by_role("button", name=name)).first


def get_metrics(address):
    with urlopen(f"http://{address}/metrics") as response:
        return response.read().decode()


def test_page_shows_the_pool_and_its_data(broker, control, writers, topic, page, address):
    instrument = Instrument(broker, events=100)
    structure = instrument.structure
    structure["children"][0]["children"] += [
        stream("heater_with_a_very_long_name_that_has_no_spaces_in_it_at_all", "f144", topic, MARKUP),
        stream("table", "arrow", topic, time_column="t"),
        stream("chopper", "tdct", topic),
        stream("spectrum", "hs01", topic),
        stream("gradient", "ad00", topic),
    ]
    writers(service_name="remote", max_jobs=1)
    writers(service_name="local", max_jobs=1, http=address)
    with instrument.run_in_background():
        first = control.start(structure, file_name=LONG_NAME.format(1), service_id="remote")
        control.start(entry(), file_name=LONG_NAME.format(2), service_id="local")
        control.send(
            {"cmd": "start", "job_id": "queued", "file_name": "next.nxs", "nexus_structure": entry()}
        )
        t = (now_ms() + 1) * MS
        broker.send(
            topic,
            f144(MARKUP, t, 21.5),
            al00(MARKUP, t, "MAJOR", "too hot"),
            arrow("table", t, level=7.25),
            tdct("chopper", [t, t + 1, t + 3]),
            histogram("hs01", "spectrum", t, np.arange(50, dtype=np.int32) ** 2),
            ad00("gradient", t, np.add.outer(np.arange(300), np.arange(600)).astype(np.uint16)),
        )
        page.goto(f"http://{address}/")

        expect(page.locator("#writers tbody tr")).to_have_count(2)
        expect(page.locator("#waiting")).to_contain_text("next.nxs")
        assert "nxwriter_starts_waiting 1\n" in get_metrics(address)
        client_flags = ["--brokers", broker.address, "--command-status-topic", control.command_topic]
        assert "job queued, next.nxs" in nxwriter("status", *client_flags).stdout
        expect(page.locator("h3")).to_have_count(2)
        assert sorted(page.locator("h3").all_inner_texts()) == [LONG_NAME.format(n) for n in (1, 2)]
        heater = find_row(page, "/entry/heater")
        expect(heater.locator(".badge")).to_have_text("alarm")
        expect(heater).to_contain_text(MARKUP)
        expect(find_row(page, "/entry/table")).to_contain_text("7.25")
        expect(find_row(page, "/entry/chopper").locator(".value")).to_contain_text("UTC")

        captions = {"untyped": "value", "bank": "events per second", "gradient": "2 (black) to 896 (white)"}
        captions |= {"spectrum": "histograms", "table": "level", "chopper": "interval in ms"}
        for name, caption in captions.items():
            find_row(page, f"/entry/{name}").get_by_role("button").click()
            detail = find_row(page, f"/entry/{name}").locator("+ tr")
            expect(detail.locator("figure", has_text=caption).locator("canvas")).to_be_visible()

        for width, scheme in (1300, "light"), (390, "dark"):
            page.set_viewport_size({"width": width, "height": 900})
            page.emulate_media(color_scheme=scheme)
            control.wait(lambda: page.evaluate(FIND_OVERFLOWS) == [], f"the layout at {width} px")
            assert page.evaluate(MEASURE_CONTRAST) >= 4.5
            save_screenshot(page, f"pool-{width}")

        motor = find_row(page, "/entry/guessed")
        motor.locator("td").last.select_text()
        written = motor.locator("[data-label=Written]")
        expect(written).not_to_have_text(written.inner_text())
        assert page.evaluate("getSelection().toString()").startswith("guessed")

        page.get_by_label("Filter streams").fill("camera")
        control.switch(first, file_name=LONG_NAME.format(3))
        successor = page.locator("article", has_text=LONG_NAME.format(3))
        expect(successor.get_by_role("button")).to_have_text(["/entry/camera"])
    assert page.title() == "nxwriter"


def test_history_survives_a_restart(control, writers, topic, page, address, tmp_path):
    writer = writers(http=address, **SHORT_INTERVALS)
    empty_logs = entry(*(stream(f"log{i}", "f144", topic) for i in range(3)))
    start, stop = past_window()
    for i in range(22):
        control.run_job(empty_logs, start, stop, file_name=LONG_NAME.format(i))
    (config := tmp_path / "site.ini").write_text(f"hdf-output-prefix = {writer.output}\n")
    assert nxwriter("inspect", "-c", config, LONG_NAME.format(0)).returncode == 0
    writer.restart()
    page.set_viewport_size({"width": 390, "height": 500})
    page.goto(f"http://{address}/")

    history = page.locator("#history")
    expect(history).to_contain_text("20 of 22 shown")
    history.get_by_role("button", name="Show more").click()
    history.get_by_role("button", name=LONG_NAME.format(0)).click()
    expect(history.locator(".warnings li", has_text="stayed empty")).to_have_count(3)
    expect(history.locator(".detail td.name")).to_contain_text([f"/entry/log{i}" for i in range(3)])
    assert page.evaluate(FIND_OVERFLOWS) == []

    writer.stop()
    expect(page.get_by_role("alert")).to_contain_text("s old, from")
    assert page.evaluate("scrollY") > 500
    expect(page.get_by_role("alert")).to_be_in_viewport(ratio=1)
    expect(page.locator("#writers .good")).to_have_count(0)


def test_outage_is_shown_and_then_cleared(clusters, writers, page, address):
    cluster = clusters()
    control, instrument = Control(cluster.broker), Instrument(cluster.broker, events=10)
    writers(control=control, http=address, kafka_error_timeout="1s")
    control.start(instrument.structure, start_time=instrument.tick())
    instrument.tick()
    page.goto(f"http://{address}/")
    job, lags = page.locator("article"), page.locator("article [data-label=Lag]")
    expect(lags).to_have_text(["0"] * 3)

    with cluster.freeze(1):
        expect(page.get_by_role("alert")).to_contain_text("Kafka is unreachable")
        expect(lags).to_have_text(["unknown"] * 3)
        expect(page.locator("#lag b")).to_have_text("unknown")
        expect(page.locator("main .good")).to_have_count(0)
        expect(job).to_contain_text("waiting for Kafka")
        metrics = get_metrics(address)
        assert "nxwriter_topic_lag_messages{" not in metrics
        assert f'topic="{instrument.events}"}} 1\n' in metrics.split("TYPE nxwriter_topic_unreachable")[1]
        save_screenshot(page, "outage")

    expect(page.get_by_role("alert")).to_have_count(0)
    expect(lags).to_have_text(["0"] * 3)
    expect(job.locator(".summary .badge")).to_have_text("writing")
    expect(job).not_to_contain_text("waiting for Kafka")


def test_page_lists_the_shards_under_their_job(broker, control, writers, page, address):
    writer = writers(http=address)
    control.start(entry(stream("camera", "ad00", broker.create_topic("frames", 2))), shards=2)

    page.goto(f"http://{address}")

    rows = page.locator("article .shards tbody tr")
    expect(rows).to_contain_text([f"{number}writing{writer.service_id}" for number in (1, 2)])
    assert page.evaluate(FIND_OVERFLOWS) == []
    save_screenshot(page, "shards")
