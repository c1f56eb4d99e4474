import cv2
import numpy as np
import pytest
import zxingcpp

from tests.support.captures import clock_picture
from wildworld_assets.sources.qr_clock import ClockReader, parse_stamp_us

PANE = (320, 240)


@pytest.mark.parametrize(
    ("text", "stamp_us"),
    [("1766662504033", 1766662504033000), ("1766662504033.125", 1766662504033125), ("7.5", 7500)]
    + [(text, None) for text in ("", "noon", "1e5", "nan", "9" * 30, "12,5")],
)
def test_stamps_are_exact(text, stamp_us):
    assert parse_stamp_us(text) == stamp_us


@pytest.mark.parametrize(
    "change",
    [
        lambda pane: pane,
        lambda pane: 255 - pane,
        lambda pane: np.rot90(pane),
        lambda pane: pane // 4 + 90,
        lambda pane: cv2.resize(pane, None, fx=1.37, fy=1.37),
        lambda pane: pane[::3, ::3],
        lambda pane: pane[15:, 17:],
    ],
    ids=["plain", "inverted", "turned", "faint", "scaled", "one pixel a module", "at the edge"],
)
def test_a_code_is_read_however_it_is_drawn(change):
    reader = ClockReader()
    assert [reader.read(change(clock_picture(ms, PANE, scale=3))) for ms in (101, 102, 103)] == [
        101e3,
        102e3,
        103e3,
    ]


def test_a_code_that_moves_grows_or_vanishes_is_followed_and_never_guessed():
    reader = ClockReader()
    torn = clock_picture(5, PANE, scale=3)
    torn[40:] = 255
    panes = [
        clock_picture(1, PANE, scale=3),
        clock_picture(2, PANE, scale=5, at=(60, 120)),
        clock_picture(None, PANE),
        clock_picture("a poster", PANE, scale=3),
        torn,
        clock_picture("1766662504033.125000000000", PANE, scale=3),
    ]
    assert list(map(reader.read, panes)) == [1000, 2000, None, None, None, 1766662504033125]


def test_a_code_that_stays_put_is_searched_for_once(monkeypatch):
    reader = ClockReader()
    reader.read(clock_picture(1, PANE, scale=3))
    monkeypatch.delattr(zxingcpp, "read_barcodes")
    assert reader.read(clock_picture(2, PANE, scale=3)) == 2000
