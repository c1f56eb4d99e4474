"""Frozen versions: `freeze`, `diff`, `open_dataset(version=...)` and `--dataset`."""

import os
import shutil

import dagster as dg
import numpy as np
import pytest

from tests.support.captures import make_capture, number_of, state, write_log, write_spec
from tests.support.commands import document, update, wildworld, write_times
from wildworld_assets import open_dataset
from wildworld_assets.defs.instance import open_instance
from wildworld_assets.errors import CaptureError, StorageError, UsageError
from wildworld_assets.storage import open_store

SPLITS = {"bench": {"test_share": 0, "pinned_splits": {"b": "test"}}}
SHORT = {"split": None, "frames": 9, "fps": 16, "size": None, "stride": 40}
CLIPS = ("--frames", 9, "--size", "36x64", "--stride", 60)


def freeze(out, name):
    done = wildworld("freeze", name, "--out", out, "--json")
    assert done.status == 0, done
    return done.json


def windows(out, version="v1", **options):
    return open_dataset(out, version=version, **options).windows(**SHORT)


@pytest.fixture
def frozen(captures, out):
    make_capture(captures / "a", 100, depth=True)
    make_capture(captures / "b", 130)
    update(captures, out, SPLITS)
    return freeze(out, "v1")


def test_a_version_outlasts_new_captures_thresholds_logs_and_names(captures, out, frozen):
    before, table = list(open_dataset(out).windows(**SHORT)), windows(out).table
    make_capture(captures / "0-first", 140)
    write_log(captures / "b/state.jsonl", [state(step, party=2) for step in range(5, 130)])
    write_spec(captures / "b", names={})
    update(captures, out, {"filters": {"min_frames": 110}})
    assert open_dataset(out).samples["session"].to_list() == ["0-first", "b"]
    np.testing.assert_equal(list(windows(out)), before)
    assert windows(out).table.equals(table)
    assert table["split"].to_list() == ["train"] * 3 + ["test"] * 3


def test_versions_share_tables_and_copy_no_video(captures, out, frozen):
    def stored():
        return {path for path in (out / "versions").rglob("*") if path.is_file()}

    before = stored()
    assert {path.suffix for path in before} == {".parquet", ".json", ".md"}
    assert freeze(out, "again")["hash"] == frozen["hash"]
    assert sorted(path.name for path in stored() - before) == ["README.md", "version.json"]
    card = (out / "versions/v1/README.md").read_text()
    assert frozen["hash"] in card
    assert "min_frames" in card
    with open_instance(open_store(out)) as instance:
        event = instance.get_latest_materialization_event(dg.AssetKey("dataset_versions"))
    assert event.asset_materialization.metadata["names"].value == "again, v1"


def test_a_name_is_never_given_to_other_content(captures, out, frozen):
    assert freeze(out, "v1") == frozen
    update(captures, out, SPLITS | {"filters": {"min_frames": 110}})
    before = write_times(out)
    done = wildworld("freeze", "v1", "--out", out)
    assert (done.status, "already names other content" in done.stderr) == (2, True)
    assert write_times(out) == before
    assert freeze(out, "v2")["hash"] != frozen["hash"]


def test_bad_input_changes_nothing(captures, out, frozen):
    make_capture(captures / "a", 120)
    before = write_times(out)
    for arguments, message in (
        (("freeze", "../up"), "cannot name a version"),
        (("freeze", "_tables"), "cannot name a version"),
        (("freeze", "v2"), "a is out of date"),
        (("diff", "v2"), "has no version v2"),
        (("diff", "v1", "V1"), "has no version V1"),
        (("export", "clips", "--dataset", "v2"), "It has v1"),
    ):
        done = wildworld(*arguments, "--out", out)
        assert (done.status, message in done.stderr) == (2, True), done
    assert write_times(out) == before
    with pytest.raises(UsageError, match="has no version"):
        open_dataset(out, version="v2")


@pytest.mark.parametrize("file", ["rgb.mp4", "depth.mkv"])
def test_other_pixels_of_the_same_size_and_time_are_refused(captures, out, frozen, file):
    opened, path = windows(out), captures / "a" / file
    opened[0]
    stat, content = path.stat(), bytearray(path.read_bytes())
    content[len(content) // 2 : len(content) // 2 + 40] = bytes(range(40))
    path.write_bytes(content)
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    for reader in (opened, windows(out)):
        with pytest.raises(CaptureError, match=f"a/{file} has changed since version v1"):
            reader[0]
    assert number_of(opened[-1]["rgb"][0]) == 80


def test_captures_may_move_and_one_that_has_gone_is_named(captures, out, frozen, tmp_path):
    shutil.copytree(captures, tmp_path / "moved", copy_function=shutil.copy)
    shutil.rmtree(captures / "a")
    update(captures, out, SPLITS)
    with pytest.raises(CaptureError, match=r"a/rgb\.mp4 has gone"):
        windows(out)[0]
    assert number_of(windows(out, captures=tmp_path / "moved")[1]["rgb"][0]) == 40
    update(tmp_path / "moved", out, SPLITS)
    assert number_of(windows(out)[1]["rgb"][0]) == 40
    assert freeze(out, "v2")["hash"] == frozen["hash"]


def test_a_lost_table_is_named(out, frozen):
    shutil.rmtree(out / "versions/_tables/sample_contents")
    with pytest.raises(StorageError, match="a table of version v1, is missing"):
        windows(out)


def test_diff_says_what_came_went_changed_and_moved(captures, out, frozen):
    assert wildworld("diff", "v1", "--out", out).stdout.strip() == "No difference."
    make_capture(captures / "c", 140)
    write_log(captures / "b/state.jsonl", [state(step, party=1 + (step == 9)) for step in range(130)])
    update(captures, out, {"filters": {"min_frames": 110}, "bench": {"test_share": 0}})
    report = wildworld("diff", "v1", "--out", out, "--json").json
    assert [report[key] for key in ("added", "removed", "changed", "moved")] == [
        ["c-0000000"],
        ["a-0000000"],
        ["b-0000000"],
        ["b"],
    ]
    assert report["why"]["a-0000000"] == "it is rejected for duration"
    assert report["why"]["c-0000000"] == "its session is new"
    assert "its log differs" in report["why"]["b-0000000"]
    assert report["settings"]["filters.min_frames"] == [81, 110]
    freeze(out, "v2")
    assert wildworld("diff", "v1", "v2", "--out", out, "--json").json == report
    assert "a-0000000: it was rejected for duration" in wildworld("diff", "v2", "v1", "--out", out).stdout


def test_exports_of_a_version_live_apart_and_no_run_touches_them(captures, out, frozen):
    update(captures, out, {"filters": {"min_frames": 200}})
    for export in (("release",), ("clips", *CLIPS), ("webdataset", *CLIPS), ("lerobot",)):
        done = wildworld("export", *export, "--dataset", "v1", "--out", out, "--json")
        assert (done.status, done.json["folder"]) == (0, str(out / "versions/v1" / export[0])), done
        assert not (out / export[0]).exists()
    assert len(document(out, "versions/v1/clips/metadata.json")) == 2
    assert len(list(out.glob("versions/v1/release/*/rgb.mp4"))) == 2
    before = write_times(out / "versions")
    shutil.rmtree(captures / "a")
    assert wildworld("run", captures, "--out", out).status == 0
    assert write_times(out / "versions") == before


def test_a_run_says_which_values_it_changes_and_what_leaves_the_test_split(captures, out, tmp_path):
    make_capture(captures / "b")
    update(captures, out, {"filters": {"min_frames": 50}, "bench": {"pinned_splits": {"b": "test"}}})
    kept = wildworld("run", captures, "--out", out, "--thresholds", "last", "--json").json
    assert (kept["changed_thresholds"], open_dataset(out).samples["split"][0]) == ({}, "test")
    (tmp_path / "t.yaml").write_text("bench: {test_share: 0, pinned_splits: {}}")
    done = wildworld("run", captures, "--out", out, "--thresholds", tmp_path / "t.yaml", "--json")
    assert done.json["changed_thresholds"]["filters.min_frames"] == [50, 81]
    assert done.json["left_test_split"] == ["b"]
    assert "filters.min_frames" in done.stderr
    assert "leave the test split" in done.stderr


@pytest.mark.servers
def test_in_a_bucket(minio, captures, monkeypatch):
    for name, value in minio.environment.items():
        monkeypatch.setenv(name, value)
    bucket = minio.new_bucket()
    minio.upload(make_capture(captures / "a"), bucket, "captures/a/")
    root, out = f"s3://{bucket}/captures", f"s3://{bucket}/out"
    update(root, out, {"bench": {"test_share": 0}})
    freeze(out, "v1")
    update(root, out, {"filters": {"min_frames": 200}})
    assert number_of(windows(out)[1]["rgb"][0]) == 40
    assert wildworld("diff", "v1", "--out", out, "--json").json["removed"] == ["a-0000000"]
    assert (
        wildworld("export", "webdataset", *CLIPS, "--dataset", "v1", "--out", out, "--json").json["totals"][
            "clips"
        ]
        == 2
    )
    minio.upload(make_capture(captures / "other"), bucket, "captures/a/")
    with pytest.raises(CaptureError, match="has changed since version v1"):
        windows(out)[0]
