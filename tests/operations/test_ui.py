"""`wildworld ui` in Chromium. UI_SCREENSHOTS names a folder to keep pictures in."""

import os
import re
import shutil
import signal
import urllib.request

import pytest
from playwright.sync_api import expect

from tests.support.browser import browser_page, keep_picture
from tests.support.captures import make_capture
from tests.support.commands import REPOSITORY, WILDWORLD, document, table, wildworld
from tests.support.servers import Process, free_port, wait_for

pytestmark = pytest.mark.browser


def keep_picture_of_the_graph(page, site):
    if os.environ.get("UI_SCREENSHOTS"):
        page.goto(f"{site}/asset-groups")
        page.wait_for_timeout(10_000)
        page.keyboard.press("Alt+e")
        page.wait_for_timeout(8000)
        keep_picture(page, "asset-graph")


def test_see_the_graph_and_checks_then_materialize_a_session_and_backfill(captures, out, tmp_path):
    make_capture(captures / "dusk", 30, dark=range(10))
    for name in ("noon", "storm"):
        make_capture(captures / name, 30)
    cut_off = make_capture(captures / "torn", 30) / "rgb.mp4"
    cut_off.write_bytes(cut_off.read_bytes()[:2000])
    assert wildworld("run", captures, "--out", out).status == 1
    (tmp_path / "thresholds.yaml").write_text("filters: {min_frames: 20}")
    port = free_port()
    site = f"http://127.0.0.1:{port}"
    command = [
        WILDWORLD,
        "ui",
        captures,
        "--out",
        out,
        "--thresholds",
        tmp_path / "thresholds.yaml",
        "--port",
        port,
    ]
    settings = {"WILDWORLD_BACKFILL": "off", "WILDWORLD_SETTLE_S": "0"}

    # As in a checkout.
    shutil.copy(REPOSITORY / "dagster.yaml", tmp_path)

    def kept():
        return table(out, "filtered_samples")["kept"].to_list()

    with (
        Process(command, tmp_path / "ui.log", env=os.environ | settings, cwd=tmp_path) as ui,
        browser_page() as page,
    ):
        wait_for(lambda: urllib.request.urlopen(f"{site}/server_info").status, "the UI", every_s=1)

        page.goto(f"{site}/locations/wildworld/jobs/update_sessions/runs")
        for status in ("Success", "Failure"):
            expect(page.get_by_text(status, exact=True).first).to_be_visible()
        keep_picture(page, "runs")

        page.goto(f"{site}/assets/statistics")
        page.get_by_text("Show Markdown").click()
        chart = page.get_by_role("img", name="Recorded frames")
        assert chart.evaluate("async (image) => (await image.decode(), image.naturalWidth)") > 100

        page.goto(f"{site}/assets/frame_luma?view=checks")
        expect(page.get_by_role("row", name="message It fails for 1 of 3 sessions: dusk.")).to_contain_text(
            "should be at most 0.05"
        )
        expect(page.get_by_text("Succeeded")).to_have_count(0)
        page.get_by_role("tab", name="Partitions").last.click()
        for count in ("Failed (1)", "Passed (2)", "Missing (1)"):
            expect(page.get_by_text(count, exact=True)).to_be_visible()
        keep_picture(page, "checks")

        page.goto(f"{site}/assets/raw_streams?view=checks")
        expect(page.get_by_role("row", name="message")).to_contain_text("torn: rgb.mp4 has no video stream")
        page.goto(f"{site}/assets/frame_luma?view=partitions&partition=torn")
        expect(page.get_by_text("Failed (1)", exact=True)).to_be_visible()
        page.get_by_text("View logs").click()
        expect(page.get_by_text("torn: rgb.mp4 has no video stream").first).to_be_visible()
        keep_picture(page, "failed-run")

        page.goto(f"{site}/assets/thresholds")
        expect(page.get_by_role("row").filter(has_text="sessions_out_of_date").first).to_contain_text("3")

        page.goto(f"{site}/assets/filtered_samples?view=partitions&partition=noon")
        expect(page.get_by_text("Unsynced (1)")).to_be_visible()
        expect(page.get_by_text("hours_lost_to_duration").first).to_be_visible()
        page.get_by_role("button", name="Materialize").first.click()
        page.get_by_role("button", name=re.compile("Launch (1 )?run")).click()
        wait_for(lambda: kept() == [False, True, False], "one session")

        page.goto(f"{site}/locations/wildworld/jobs/update_sessions")
        expect(page.get_by_role("button", name=re.compile(r"View \d+ assets"))).to_be_visible()
        page.get_by_role("button", name="Materialize all").click()
        page.get_by_role("dialog").get_by_role("button", name="All", exact=True).click()
        page.get_by_role("button", name=re.compile("Launch .*(backfill|run)")).click()
        wait_for(lambda: document(out, "statistics/statistics.json")["kept_samples"] == 3, "the backfill")

        # One group, since the UI draws only the nodes that its layout happens to put in view.
        page.goto(f"{site}/locations/wildworld/asset-groups/curate")
        expect(page.get_by_text(re.compile("(aligned|filtered)_samples")).first).to_be_visible()
        keep_picture_of_the_graph(page, site)

        ui.process.send_signal(signal.SIGTERM)
        ui.process.wait(120)
    assert not re.search("superseded|will not be used", (tmp_path / "ui.log").read_text())
