"""report.html in Chromium."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import browser_page, keep_picture
from tests.support.captures import NAMES, make_capture
from tests.support.commands import update

MARKUP = "</script><img src=x onerror=alert(1)>"


@pytest.mark.browser
def test_it_opens_from_disk_and_users_text_stays_text(captures, out):
    make_capture(
        captures / "<b>night #1", 200, dark=range(100, 130), names=NAMES | {"monster": {"21": MARKUP}}
    )
    make_capture(captures / "day")
    (make_capture(captures / "torn", 5) / "rgb.mp4").write_text("")
    update(captures, out, {"filters": {"on_defect": "trim"}})
    with browser_page() as page:
        mishaps, requests = [], []
        page.on("dialog", mishaps.append)
        page.on("pageerror", mishaps.append)
        page.on("request", lambda request: requests.append(request.url.partition(":")[0]))
        page.goto((out / "statistics/report.html").as_uri())
        expect(page.get_by_text("rgb.mp4 will not open")).to_be_visible()
        expect(page.get_by_text("max_extreme_frames: 15")).to_be_visible()
        expect(page.locator(".bar", has_text="too dark or bright")).to_contain_text("30 frames, 1.0 s")
        expect(page.locator(".bar", has_text=MARKUP).first).to_be_visible()
        assert page.locator("a:not([href^='#'])").count() == 0
        page.set_viewport_size({"width": 390, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        keep_picture(page, "report-narrow", full_page=True)
    assert mishaps == []
    assert set(requests) <= {"file", "data"}
