"""Chromium from PATH, able to reach nothing but this machine."""

import os
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

from tests.support.servers import program

_PATIENCE_MS = 120_000


@contextmanager
def browser_page(width=1600, height=900):
    with sync_playwright() as playwright:
        options = ["--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=options)
        page = browser.new_page(viewport={"width": width, "height": height})
        page.set_default_timeout(_PATIENCE_MS)
        expect.set_options(timeout=_PATIENCE_MS)
        try:
            yield page
        except BaseException:
            print(page.locator("body").aria_snapshot())
            raise
        finally:
            browser.close()


def keep_picture(page, name, **options):
    """Into the folder that UI_SCREENSHOTS names, if it is set."""
    if folder := os.environ.get("UI_SCREENSHOTS"):
        page.screenshot(path=Path(folder) / f"{name}.png", **options)
