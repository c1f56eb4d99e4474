import json
import random
import shutil
import subprocess
import time

import cv2
import numpy as np
import pytest
import zxingcpp

from tests.support.commands import WILDWORLD, table, update, wildworld
from wildworld_assets.errors import UsageError
from wildworld_assets.recorder.clock import clock_page, clock_server
from wildworld_assets.sources.qr_clock import ClockReader
from wildworld_assets.video.encoding import VideoWriter, lossy_rgb

QUIET_BROWSER = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET_BROWSER)


@pytest.fixture
def served_address():
    command = [WILDWORLD, "clock", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        yield server.stdout.readline().strip()
        server.terminate()


def grab(page):
    return cv2.imdecode(np.frombuffer(page.screenshot(), np.uint8), cv2.IMREAD_GRAYSCALE)


@pytest.mark.browser
@pytest.mark.parametrize(("width", "height"), [(1280, 720), (120, 200)])
def test_a_browser_shows_the_time_and_loads_nothing_else(browser, served_address, width, height):
    page = browser.new_page(viewport={"width": width, "height": height})
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(served_address)
    reader = ClockReader()
    for _ in range(10):
        before_us = time.time_ns() // 1_000_000 * 1000
        page.evaluate("new Promise(requestAnimationFrame)")
        assert before_us <= reader.read(grab(page)) <= time.time_ns() // 1000
    assert served_address.startswith("http://127.0.0.1:")
    assert requests == [served_address]


@pytest.mark.browser
def test_the_saved_page_draws_any_time_with_no_error_to_correct(browser, tmp_path):
    wildworld("clock", "--save", tmp_path / "clock.html")
    page = browser.new_page(viewport={"width": 116, "height": 116})
    page.goto((tmp_path / "clock.html").as_uri())
    chance = random.Random(0)
    for time_ms in [0, 999, 10**12, *(chance.randrange(10**13) for _ in range(60))]:
        page.evaluate("time => { Date.now = () => time; return new Promise(requestAnimationFrame) }", time_ms)
        code = zxingcpp.read_barcode(grab(page))
        assert (code.text, code.extra["UEC"]) == (str(time_ms), 1.0)  # all its error correction is unused


@pytest.mark.browser
def test_a_mosaic_recording_of_the_page_aligns_with_a_log_on_the_same_clock(browser, captures, out):
    page = browser.new_page(viewport={"width": 160, "height": 120})
    page.set_content(clock_page().decode())
    folder = captures / "mosaic"
    folder.mkdir(parents=True)
    lines = []
    with VideoWriter(folder / "screen.mkv", lossy_rgb((120, 320), encoder="libx264"), fps=30) as screen:
        for _ in range(12):
            page.evaluate("new Promise(requestAnimationFrame)")
            pane = grab(page)
            lines.append(json.dumps({"timestamp_ms": time.time() * 1000}))
            screen.write(np.dstack([np.hstack([np.full_like(pane, 99), pane])] * 3))
    (folder / "state.jsonl").write_text("\n".join(lines))
    panes = {
        name: {"file": "screen.mkv", "crop": [x, 0, 160, 120]} for name, x in (("rgb", 0), ("clock", 160))
    }
    (folder / "session.json").write_text(json.dumps({"format": 1, "fps": 30, "log": "state.jsonl", **panes}))

    # A screenshot takes far longer than a screen recorder's grab.
    update(captures, out, {"alignment": {"max_lag_ms": 30_000, "max_lead_ms": 0, "match_reward_ms": 60_000}})
    assert table(out, "aligned_samples").select("tick", "frame").rows() == [(n, n) for n in range(12)]


def test_saving_writes_the_page(tmp_path):
    wildworld("clock", "--save", tmp_path / "clock.html")
    assert (tmp_path / "clock.html").read_bytes() == clock_page()


def test_a_port_in_use_is_named():
    with clock_server(0) as first, pytest.raises(UsageError, match=f"port {first.server_port}.*--port"):
        clock_server(first.server_port)
