"""A mistake in a command or a description costs no work and no data."""

import os
import shutil

import polars as pl
import pytest

from tests.support.captures import make_capture, number_of, numbered_picture, state, write_log, write_video
from tests.support.commands import splits, table, update, wildworld, write_times
from tests.support.recordings import describe, numbered_video
from wildworld_assets import CaptureError, open_dataset


def test_a_run_that_names_nothing_uses_what_out_remembers(captures, out, tmp_path):
    make_capture(captures / "held", 50)
    (tmp_path / "t.yaml").write_text("filters: {min_frames: 40}\nbench: {pinned_splits: {held: test}}")
    assert wildworld("run", captures, "--out", out, "--thresholds", tmp_path / "t.yaml").status == 0
    (tmp_path / "t.yaml").write_text("filters: {min_frames: 45}")
    before = write_times(out)
    assert wildworld("run", captures, "--out", out).status == wildworld("run", "--out", out).status == 0
    assert write_times(out) == before
    wildworld("run", "--out", out, "--thresholds", tmp_path / "t.yaml")
    assert splits(out) == {"held": "test"}
    changed = wildworld("run", "--out", out, "--thresholds", "defaults", "--dry-run", "--json").json
    assert changed["changed_thresholds"] == {"filters.min_frames": [45, 81]}
    assert wildworld("run", "--out", tmp_path / "new").status == 2


@pytest.fixture
def exported(captures, out):
    for name in ("a", "b"):
        numbered_video(captures / f"{name}.mp4", first=ord(name))
        pl.DataFrame({"t": [row / 30 for row in range(100)]}).write_csv(captures / f"{name}.csv")
    keys = {
        "rgb": {"file": "{session}.mp4"},
        "log": "{session}.csv",
        "time_unit": "s",
        "fields": {"timestamp": "t"},
    }
    describe(captures / "captures.json", **keys)
    assert wildworld("run", captures, "--out", out).status == 0
    assert wildworld("export", "release", "--out", out).status == 0
    return keys


def test_a_typo_in_the_shared_description_changes_nothing(captures, out, exported):
    before = write_times(out)
    typos = [
        {"rgb": {"file": "{session}.mp5"}},
        {"log": "{session}.cvs"},
        {"fps": "3o"},
        {"fps": 300},
        {"fields": {"timestamp": "time"}},
        {"time_unit": "ms"},
        {"axis": "unity"},
    ]
    for typo in typos:
        describe(captures / "captures.json", **exported | typo)
        for command in (["run"], ["export", "release"]):
            done = wildworld(*command, "--out", out)
            assert (done.status, write_times(out)) == (2, before), (typo, done)
    describe(captures / "captures.json", **exported, game="quarry")
    assert wildworld("run", "--out", out).status == 0


def test_another_root_changes_nothing_unless_it_is_meant(captures, out, exported, tmp_path):
    before = write_times(out)
    make_capture(tmp_path / "wrong/a")
    done = wildworld("run", tmp_path / "wrong", "--out", out)
    assert (done.status, "lacks 2 sessions of it: a and b" in done.stderr, write_times(out)) == (
        2,
        True,
        before,
    )
    assert wildworld("run", captures.rename(tmp_path / "moved"), "--out", out).status == 0
    assert wildworld("run", tmp_path / "wrong", "--out", out, "--allow-removal").status == 0
    assert list(splits(out)) == ["a"]


def test_a_slip_in_a_sessions_own_description_or_the_thresholds_keeps_its_exports(captures, out):
    folder = make_capture(captures / "s")
    update(captures, out, on_request=["release_samples"])
    no_reach = {"alignment": {"max_lag_ms": 0, "max_lead_ms": 0}}
    assert update(captures, out, no_reach)["s"].status == "failed"
    (folder / "session.json").write_text("{")
    assert update(captures, out)["s"].status == "failed"
    assert (out / "release/s-0000000/rgb.mp4").exists()


def replace_in_disguise(path, content):
    """With the size and the modification time that it had."""
    before = path.stat()
    assert len(content) <= before.st_size
    path.write_bytes(content.ljust(before.st_size, b"\0"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_a_file_replaced_by_one_of_the_same_size_and_time_is_noticed(captures, out, tmp_path):
    folder = make_capture(captures / "s")
    with (folder / "rgb.mp4").open("ab") as video:
        video.write(bytes(20_000))
    update(captures, out)
    windows = open_dataset(out).windows(frames=2, size=None, split=None)
    assert number_of(windows[0]["rgb"][0]) == 0
    other = write_video(tmp_path / "other.mp4", map(numbered_picture, range(500, 600)))
    replace_in_disguise(folder / "rgb.mp4", other.read_bytes())
    with pytest.raises(CaptureError, match="has changed since it was scanned"):
        windows[0]
    assert {"qr_timestamps", "engine_states"} & set(update(captures, out)["s"].computed) == {"qr_timestamps"}
    assert number_of(open_dataset(out).windows(frames=2, size=None, split=None)[0]["rgb"][0]) == 500
    write_log(tmp_path / "log", [state(step) | {"stage": 7} for step in range(100)])
    replace_in_disguise(folder / "state.jsonl", (tmp_path / "log").read_bytes())
    assert {"qr_timestamps", "engine_states"} & set(update(captures, out)["s"].computed) == {"engine_states"}
    assert set(table(out, "engine_states")["stage"]) == {7}


def test_a_copy_of_the_captures_is_not_decoded_again_and_the_loader_reads_it(captures, out, tmp_path):
    make_capture(captures / "s", depth=True)
    update(captures, out)
    plain_copy = shutil.copytree(captures, tmp_path / "plain", copy_function=shutil.copyfile)
    assert (
        number_of(
            open_dataset(out, captures=plain_copy).windows(frames=2, size=None, split=None)[1]["rgb"][0]
        )
        == 3
    )
    assert update(shutil.copytree(captures, tmp_path / "with-times"), out)["s"].computed == ["raw_streams"]
