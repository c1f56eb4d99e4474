import sqlite3
from contextlib import closing

import av
import cv2
import numpy as np
import pytest

from tests.support.captures import make_capture, number_of, numbered_picture, write_video
from tests.support.commands import table, update, wildworld
from wildworld_assets import open_dataset
from wildworld_assets.dataset.footage import SessionFootage
from wildworld_assets.errors import StorageError

SIZE = (36, 64)
SHAPE = {"frames": 9, "size": SIZE, "stride": 7, "split": None}


@pytest.fixture(autouse=True)
def _dataset(captures, out):
    make_capture(captures / "deep", 200, dark=range(90, 110), depth=True)
    make_capture(captures / "flat")
    update(captures, out)


def copy(out, *options):
    finished = wildworld("training-copy", "--out", out, "--json", *options)
    assert finished.status == 0, finished
    return finished.json


def windows(out, version=None, **changes):
    return list(open_dataset(out, version=version).windows(**SHAPE | changes))


def test_windows_are_the_same_and_decode_nothing(out, monkeypatch):
    expected, other_size = windows(out), windows(out, size=(18, 32))
    assert wildworld("freeze", "v1", "--out", out).status == 0
    made = copy(out, "--size", "36x64")
    assert (made["frames"], made["bytes"]) == (280, sum(f.stat().st_size for f in out.glob("*/*.frames")))
    np.testing.assert_equal(windows(out, size=(18, 32)), other_size)
    monkeypatch.delattr(av, "open")
    np.testing.assert_equal(windows(out), expected)
    np.testing.assert_equal(windows(out, "v1"), expected)


def test_jpeg_changes_rgb_a_little_and_can_be_passed_over(out):
    expected = windows(out)[0]
    copy(out, "--size", "36x64", "--quality", 90)
    found = windows(out)[0]
    assert 30 < cv2.PSNR(found["rgb"], expected["rgb"]) < 100
    np.testing.assert_equal(found["depth"], expected["depth"])
    np.testing.assert_equal(windows(out, training_copy=False)[0], expected)


def test_frames_that_it_lacks_come_from_the_video_and_only_those_are_added(captures, out, monkeypatch):
    copy(out, "--size", "36x64", "--no-depth")
    update(captures, out, {"filters": {"min_luma": 0}})
    np.testing.assert_equal(windows(out), expected := windows(out, training_copy=False))

    decoded, selection = [], SessionFootage.frame_selection
    monkeypatch.setattr(
        SessionFootage, "frame_selection", lambda *given: decoded.extend(given[2]) or selection(*given)
    )
    assert copy(out)["frames"] == 300
    assert decoded == [*range(90, 110)]
    assert len([*out.glob("training_copy/*.frames")]) == 2
    np.testing.assert_equal(windows(out), expected)


def test_a_copy_of_other_pictures_is_not_read(captures, out):
    copy(out, "--size", "72x128")
    write_video(captures / "flat/rgb.mp4", (numbered_picture(step + 500) for step in range(100)))
    update(captures, out)
    window = open_dataset(out).filter(session="flat").windows(frames=2, size=(72, 128), split=None)[0]
    assert number_of(window["rgb"][0]) == 500


def test_a_damaged_file_is_named_and_made_again(out):
    expected = windows(out)
    copy(out, "--size", "36x64")
    [file] = out.glob("training_copy/deep-*.frames")
    file.write_bytes(b"torn" + file.read_bytes()[4:])
    with pytest.raises(StorageError, match=file.name):
        windows(out)
    file.unlink()
    np.testing.assert_equal(windows(out), expected)
    copy(out)
    assert file.exists()


def test_nothing_is_copied_until_somebody_asks(captures, out):
    update(captures, out, on_request=["training_copy"])
    assert table(out, "training_copy").is_empty()
    refused = wildworld("training-copy", "--out", out, "--size", "99999x2")
    assert (refused.status, [*out.glob("*/*.frames")]) == (2, [])


def test_a_cache_serves_other_strides_and_rates_and_decodes_only_what_it_lacks(out, tmp_path, monkeypatch):
    shapes = [{"fps": None, "stride": 1}, {}, {"fps": 60}, {"size": (18, 32)}]
    expected = [windows(out, **shape) for shape in shapes]
    for shape, plain in zip(shapes[::-1], expected[::-1], strict=True):
        np.testing.assert_equal(windows(out, cache=tmp_path / "cache", **shape), plain)
    other_stride = windows(out, stride=11)
    monkeypatch.delattr(av, "open")
    np.testing.assert_equal(windows(out, cache=tmp_path / "cache", stride=11), other_stride)


def test_a_cache_stays_within_its_size(out, tmp_path):
    with pytest.warns(UserWarning, match="is full"):
        np.testing.assert_equal(windows(out, cache=tmp_path / "cache", cache_gb=0.00006), windows(out))
    assert 20_000 < sum(file.stat().st_size for file in (tmp_path / "cache").iterdir()) <= 60_000


def test_a_cache_gives_no_replaced_or_damaged_frame(captures, out, tmp_path):
    cache = tmp_path / "cache"
    windows(out, cache=cache)
    write_video(captures / "flat/rgb.mp4", (numbered_picture(step + 500) for step in range(100)))
    update(captures, out)
    [file] = cache.iterdir()
    with closing(sqlite3.connect(file)) as database, database:
        database.execute("UPDATE frames SET content = x'00' WHERE frame = 0")
    np.testing.assert_equal(windows(out, cache=cache), windows(out))
    file.write_bytes(b"torn" * 100)
    with pytest.raises(StorageError, match=file.name):
        windows(out, cache=cache)
