"""A slip costs no work and no data, and moves no held-out or excluded footage into training."""

import json
import os
import shutil

import polars as pl
import pytest

from tests.support.captures import make_capture, number_of, numbered_picture, state, write_log, write_video
from tests.support.commands import document, table, update, wildworld, write_times
from tests.support.recordings import describe, numbered_video
from wildworld_assets import CaptureError, open_dataset
from wildworld_assets.config.thresholds import resolve_thresholds
from wildworld_assets.curation.splits import split_of
from wildworld_assets.errors import UsageError

_HALF = {"bench": {"test_share": 0.5}}


def names_in(split, count=1):
    names = (f"take{number}" for number in range(100))
    return [name for name in names if split_of(name, resolve_thresholds(_HALF).bench) == split][:count]


def splits(out):
    return dict(open_dataset(out).samples["session", "split"].rows())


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


def test_windows_leave_out_the_test_split_unless_asked(captures, out):
    for name in ("a", "b"):
        make_capture(captures / name)
    update(captures, out, {"bench": {"pinned_splits": {"a": "train", "b": "test"}}})
    dataset = open_dataset(out)
    assert set(dataset.windows(frames=9).table["session"]) == {"a"}
    assert set(dataset.windows(frames=9, split=None).table["session"]) == {"a", "b"}
    with pytest.warns(UserWarning, match="every sample is held out"):
        assert len(dataset.filter(session="b").windows(frames=9)) == 0


def test_a_session_keeps_its_split_through_renames_and_swaps(captures, out):
    (test, other_test), (train, other_train) = names_in("test", 2), names_in("train", 2)
    make_capture(captures / test, 160)
    make_capture(captures / train)
    update(captures, out, _HALF)
    (captures / test).rename(captures / other_train)
    (captures / train).rename(captures / other_test)
    update(captures, out, _HALF)
    assert splits(out) == {other_train: "test", other_test: "train"}
    assert document(out, "bench_manifest/manifest.json")["test_sessions"] == [other_train]
    (captures / other_train).rename(captures / "spare")
    (captures / other_test).rename(captures / other_train)
    (captures / "spare").rename(captures / other_test)
    assert {outcome.status for outcome in update(captures, out, _HALF).values()} == {"ok"}
    assert splits(out) == {other_test: "test", other_train: "train"}
    assert not any(outcome.computed for outcome in update(captures, out, _HALF).values())


def test_a_pin_follows_its_session_until_the_new_name_has_one(captures, out):
    make_capture(captures / "a")
    update(captures, out, pinned := {"bench": {"test_share": 0, "pinned_splits": {"a": "test"}}})
    (captures / "a").rename(tmp := captures.parent / "away")
    make_capture(captures / "a", 90)
    update(captures, out, pinned)
    tmp.rename(captures / "b")
    update(captures, out, pinned)
    assert splits(out)["b"] == "test"
    update(captures, out, {"bench": {"pinned_splits": {"a": "test", "b": "train"}}})
    assert splits(out) == {"a": "test", "b": "train"}


def test_a_release_that_is_read_back_keeps_its_splits(captures, out, tmp_path):
    for name in ("a", "b"):
        make_capture(captures / name)
    pins = {"bench": {"pinned_splits": {"a": "test", "b": "train"}}}
    update(captures, out, pins, on_request=["release_samples"])
    for share in (0, 1):
        update(out / "release", tmp_path / "again", {"bench": {"test_share": share}})
        assert splits(tmp_path / "again") == {"a-0000000": "test", "b-0000000": "train"}


def test_a_misspelt_pin_stops_the_run_and_one_for_a_later_session_does_not(captures, out, tmp_path):
    make_capture(captures / "Take-7", 5)
    for name, status in (("take-7", 2), ("Tkae-07", 2), ("Take-8", 0)):
        (tmp_path / "t.yaml").write_text(json.dumps({"bench": {"pinned_splits": {name: "test"}}}))
        done = wildworld("run", captures, "--out", out, "--thresholds", tmp_path / "t.yaml", "--dry-run")
        assert (done.status, "Correct it or" in done.stderr) == (status, status == 2)


def excluding(out, *entries):
    out.mkdir(exist_ok=True)
    (out / "exclusions.yaml").write_text(json.dumps([{"note": "bad", **entry} for entry in entries]))


def kept(out):
    return open_dataset(out).samples["sample_id", "frames"].rows()


@pytest.mark.parametrize("has_run", [True, False])
@pytest.mark.parametrize("key", ["session", "sample", "sample_id"])
def test_a_samples_id_excludes_its_ticks_under_any_thresholds(captures, out, key, has_run):
    make_capture(captures / "Take-7", 200, dark=range(90, 110))
    if has_run:
        update(captures, out)
    excluding(out, {key: "take-7-0000000"})
    update(captures, out)
    assert kept(out) == [("Take-7-0000110", 90)]
    assert update(captures, out)["Take-7"].computed == []
    update(captures, out, {"filters": {"max_extreme_frames": 50}})
    assert kept(out) == [("Take-7-0000090", 110)]


def test_an_exclusion_ignores_letter_case_and_follows_a_rename(captures, out):
    make_capture(captures / "Take-7")
    make_capture(captures / "other")
    excluding(out, {"session": "take-7"})
    update(captures, out)
    assert kept(out) == [("other-0000000", 100)]
    (captures / "Take-7").rename(captures / "boss")
    update(captures, out)
    assert kept(out) == [("other-0000000", 100)]
    assert not any(outcome.computed for outcome in update(captures, out).values())


def test_an_exclusion_that_means_nothing_stops_the_run(captures, out):
    make_capture(captures / "Take-7")
    update(captures, out)
    for name, said in (
        ("Tkae-7", "did you mean Take-7"),
        ("Take-7-0000005", "no sample of Take-7 starts at tick 5"),
    ):
        excluding(out, {"session": name})
        before = write_times(out)
        done = wildworld("run", "--out", out)
        assert (done.status, said in done.stderr, write_times(out)) == (2, True, before)
    excluding(out, {"session": "Take-7", "first_tick": 5000})
    assert "starts at tick 5,000, but the log ends at tick 99" in update(captures, out)["Take-7"].error
    (out / "exclusions.yaml").rename(out / "exclude.yml")
    with pytest.raises(UsageError, match=r"only exclusions\.yaml is read"):
        update(captures, out)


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
