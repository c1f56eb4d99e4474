"""The dataset's browser in Chromium."""

import re
from contextlib import contextmanager
from urllib.parse import quote

import cv2
import numpy as np
import pytest
from playwright.sync_api import expect

from tests.support.browser import browser_page, keep_picture
from tests.support.captures import SIZE, make_capture, number_of
from tests.support.commands import SHARED, needs_shared, update
from tests.support.viewer import MARKUP, ODD_NAME, PINS, serving
from wildworld_assets import open_dataset

pytestmark = pytest.mark.browser

# The number in the video's current picture, and the label beside it.
READ = """(video) => {
    const pen = new OffscreenCanvas(96, 8).getContext("2d");
    pen.drawImage(video, 0, 0);
    const bits = [...Array(12).keys()].map((bit) => (pen.getImageData(8 * bit + 4, 4, 1, 1).data[0] > 127) << bit);
    return [bits.reduce((a, b) => a + b), document.getElementById("position").textContent];
}"""
IS_SETTLED = """() => [...document.querySelectorAll(".screen")].every((screen) => {
    const [video, still] = screen.children;
    return still.hidden && !video.seeking && video.readyState >= 2;
})"""


@pytest.fixture(scope="module")
def one_page():
    with browser_page(1300, 900) as page:
        yield page


@pytest.fixture
def page(one_page):
    mishaps = []
    page = one_page.context.browser.new_page(viewport=one_page.viewport_size)
    page.set_default_timeout(120_000)
    page.on("dialog", mishaps.append)
    page.on("pageerror", mishaps.append)
    page.on("request", lambda request: "//127.0.0.1:" in request.url or mishaps.append(request.url))
    yield page
    page.close()
    assert mishaps == []


def lane(page, label):
    return page.locator(".lane", has=page.get_by_text(label, exact=True)).locator("dd").last


def number_on_screen(page, nth=0):
    """From a screenshot, so that it is what a person sees."""
    shot = cv2.imdecode(
        np.frombuffer(page.locator(".screen").nth(nth).screenshot(), np.uint8), cv2.IMREAD_COLOR
    )
    scale = min(shot.shape[1] / SIZE[0], shot.shape[0] / SIZE[1])
    margin = round((shot.shape[1] - scale * SIZE[0]) / 2)
    return number_of(cv2.resize(shot[:, margin : shot.shape[1] - margin], SIZE, interpolation=cv2.INTER_AREA))


def expect_tick(page, tick):
    expect(page.locator("#position")).to_contain_text(f"tick {tick},")
    page.wait_for_function(IS_SETTLED)


def step_through(page, ticks):
    """The number of each picture, from the first of these ticks on."""
    numbers = []
    for tick in ticks:
        page.wait_for_function(
            f"() => document.getElementById('position')?.textContent.startsWith('tick {tick},') && ({IS_SETTLED})()"
        )
        numbers.append(page.locator("video").first.evaluate(READ)[0])
        page.keyboard.press("ArrowRight")
    return numbers


def test_each_step_shows_the_ticks_own_picture_and_labels(page, site):
    page.goto(f"{site.address}/samples/hunt-0000000?tick=45")
    assert step_through(page, range(45, 110)) == list(range(45, 110))

    page.goto(f"{site.address}/sessions/hunt?tick=125")
    expect_tick(page, 125)
    values = {label: lane(page, label).text_content() for label in ("Verdict", "Action", "Keys", "Mouse")}
    assert values == {"Verdict": "kept", "Action": "jog", "Keys": "q", "Mouse": "x 7, y -2"}
    page.keyboard.press("]")
    expect_tick(page, 160)
    expect(lane(page, "Caption")).to_contain_text("thrust")
    for key, tick in [("End", 399), ("Shift+ArrowLeft", 369), ("Home", 0), ("Shift+ArrowRight", 30)]:
        page.get_by_role("slider").press(key)
        expect_tick(page, tick)
        assert number_on_screen(page) == tick
    page.get_by_text("Frames with no tick").click()
    page.get_by_role("link", name="1 frame from 51").click()
    expect(lane(page, "Verdict")).to_have_text("no tick near in time")


def test_the_labels_keep_step_while_it_plays_to_the_end(page, site):
    page.goto(f"{site.address}/samples/hunt-0000250")
    expect_tick(page, 250)
    seen = page.locator("video").evaluate(f"""(video) => new Promise((resolve) => {{
        const seen = [];
        const note = () => {{ seen.push(({READ})(video)); video.requestVideoFrameCallback(note); }};
        video.requestVideoFrameCallback(note);
        video.addEventListener("ended", () => resolve(seen));
        document.getElementById("play").click();
    }})""")
    # On a busy machine the next picture may come between the label and our look at it.
    assert np.median([abs(number - int(re.search(r"\d+", label)[0])) for number, label in seen]) == 0
    expect_tick(page, 399)
    page.keyboard.press("Shift+ArrowLeft")
    page.get_by_role("button", name="Play").click()
    expect(page.locator("#position")).not_to_contain_text(re.compile("tick (369|399),"))
    page.evaluate("document.querySelector('video').paused || document.getElementById('play').click()")
    page.wait_for_function(IS_SETTLED)
    expect_tick(page, number_on_screen(page))


def test_depth_and_skeletons_are_switched_on_and_are_in_the_address(page, site):
    def colours():
        page.wait_for_function(IS_SETTLED)
        shot = cv2.imdecode(np.frombuffer(page.locator(".screen").screenshot(), np.uint8), cv2.IMREAD_COLOR)
        return (np.ptp(shot, axis=2) > 60).mean()

    page.goto(f"{site.address}/samples/hunt-0000111?tick=150")
    expect_tick(page, 150)
    assert colours() == 0
    page.keyboard.press("s")
    assert 0 < colours() < 0.2
    page.keyboard.press("d")
    page.wait_for_url(re.compile("tick=150&depth=true&skeletons=true"))
    page.reload()
    expect_tick(page, 150)
    assert colours() > 0.5
    assert number_on_screen(page) == 150


def test_frames_can_be_stepped_in_a_browser_that_plays_no_h264(page, site):
    page.add_init_script("MediaSource.isTypeSupported = () => false")
    page.goto(f"{site.address}/samples/hunt-0000111?tick=150")
    expect(page.get_by_text("plays no H.264")).to_be_visible()
    page.keyboard.press("ArrowLeft")
    expect(page.locator("#position")).to_contain_text("tick 149,")
    assert number_on_screen(page) == 149


def test_a_sample_is_found_watched_and_excluded_by_keyboard_alone(page, own_out):
    def tab_to(target):
        for _ in range(60):
            if target.evaluate("(node) => node === document.activeElement"):
                return
            page.keyboard.press("Tab")
        pytest.fail(f"Tab never reaches {target}")

    with serving(own_out) as site:
        page.goto(site.address)
        tab_to(page.get_by_label("Search", exact=True))
        page.keyboard.type("tiptoe")
        expect(page.locator(".card")).to_have_count(1)
        tab_to(page.locator(".card"))
        page.wait_for_function("() => document.querySelector('.card video')?.currentTime > 0")
        page.keyboard.press("Enter")
        expect_tick(page, 0)
        page.keyboard.type(f"x{MARKUP}\n")
        expect(page.locator(".entries")).to_contain_text(MARKUP)
        tab_to(page.get_by_role("button", name="Undo"))
        page.keyboard.press("Enter")
        expect(page.get_by_text("pending")).to_have_count(0)
        page.keyboard.type("xthe HUD\n")
        expect(page.get_by_text("1 change pending")).to_be_visible()
        assert ODD_NAME in open_dataset(own_out).samples["session"]
        page.get_by_role("button", name="Apply").press("Enter")
        expect(page.locator(".title")).to_contain_text("excluded by hand")
        expect(page.get_by_text("Applied.")).to_be_visible()
    assert ODD_NAME not in open_dataset(own_out).samples["session"]


def test_back_returns_to_each_view_as_it_was(page, site):
    page.goto(f"{site.address}/statistics")
    page.get_by_role("link", name="too dark or bright").click()
    expect(page.locator(".card")).to_have_count(1)
    page.get_by_label("Reason").select_option("")
    page.get_by_label("Search", exact=True).press_sequentially("thrust", delay=100)
    expect(page.locator(".found")).to_contain_text(f"{len(site.found(q='thrust'))} samples")
    page.wait_for_url(re.compile("q=thrust"))
    page.locator(".card", has_text="hunt-0000111").click()
    expect_tick(page, 111)
    page.keyboard.press("Shift+ArrowRight")
    page.get_by_role("link", name="This moment in its session").click()
    expect(page.locator("h1")).to_have_text("hunt")
    expect_tick(page, 141)
    page.go_back()
    expect(page.locator("h1")).to_have_text("hunt-0000111")
    expect_tick(page, 141)
    page.go_back()
    expect(page.get_by_label("Search", exact=True)).to_have_value("thrust")
    expect(page.locator(".card", has_text="hunt-0000111")).to_be_focused()
    page.go_back()
    expect(page.locator(".card")).to_have_count(5)
    expect(page.get_by_label("Search", exact=True)).to_have_value("")
    page.go_back()
    expect(page.get_by_label("Reason")).to_have_value("luma")


def test_an_open_page_catches_up_and_keeps_a_half_typed_note(page, made, own_out):
    with serving(own_out) as site:
        page.goto(f"{site.address}/sessions/hunt?tick=300")
        expect_tick(page, 300)
        page.keyboard.type("i]oxhalf")
        expect(page.get_by_role("button", name="Exclude ticks 300 to 320")).to_be_visible()
        update(made / "captures", own_out, PINS | {"filters": {"min_frames": 200}})
        expect(lane(page, "Verdict")).to_have_text("too short")
        expect_tick(page, 320)
        page.keyboard.type(" typed\n")
        expect(lane(page, "To exclude")).to_have_text("half typed")
    expect(page.get_by_text("the server does not answer")).to_be_visible()


def test_failures_are_told_in_the_page(page, captures, out):
    make_capture(captures / "s")
    update(captures, out)
    (captures / "s/rgb.mp4").unlink()
    with serving(out) as site:
        for path, words in [
            ("/?where=sped>1", "cannot be used"),
            ("/samples/s-0000007", "no sample s-0000007"),
            ("/samples/s-0000000", "rgb.mp4"),
        ]:
            page.goto(site.address + path)
            expect(page.get_by_role("alert")).to_contain_text(words)
        expect(lane(page, "Action")).to_have_text("jog")


def test_every_view_fits_a_phone_and_users_text_stays_text(page, site):
    page.set_viewport_size({"width": 390, "height": 800})
    for path, words in [
        ("/", MARKUP),
        (f"/samples/{quote(ODD_NAME)}-0000000", MARKUP),
        ("/sessions", ODD_NAME),
        ("/sessions/hunt", "Luma"),
        ("/statistics", MARKUP),
        ("/exclusions", "Nothing is excluded"),
    ]:
        page.goto(site.address + path)
        expect(page.locator("main")).to_contain_text(words)
        page.evaluate("document.querySelectorAll('details').forEach((node) => (node.open = true))")
        assert page.evaluate("document.documentElement.scrollWidth") <= 390, path
        assert page.locator("img[src=x]").count() == 0
        keep_picture(page, f"view{re.sub(r'[^a-z]+', '-', path)}", full_page=True)


@contextmanager
def conformance_site(name, work):
    (work / "captures").mkdir()
    (work / "captures" / name).symlink_to(SHARED / "conformance/captures" / name)
    update(work / "captures", work / "out")
    with serving(work / "out") as site:
        yield site


@needs_shared
@pytest.mark.parametrize("name", ["spare-frame-then-drop", "log-at-60-hz", "one-mosaic-video"])
def test_the_conformance_captures_show_the_loaders_pictures(page, tmp_path, name):
    with conformance_site(name, tmp_path) as site:
        dataset = open_dataset(tmp_path / "out")
        sample = dataset.samples.row(-1, named=True)
        footage = dataset.footage(name)
        ticks = footage.ticks_between(sample["first_tick"], sample["last_tick"])[:81]
        page.goto(f"{site.address}/samples/{sample['sample_id']}")
        assert step_through(page, ticks) == list(map(number_of, footage.rgb(ticks)))
