import errno
import os
import shutil

import av
import pytest

from tests.support.captures import NAMES, make_capture, write_spec
from tests.support.commands import document, table, update, write_times
from wildworld_assets.errors import StorageError
from wildworld_assets.storage import LocalStore

DOWNSTREAM = {
    "session_summaries",
    "clip_candidates",
    "sample_contents",
    "frame_contents",
    "segment_captions",
    "sample_captions",
}
HELD_OUT = {"bench": {"test_share": 1}}


@pytest.fixture
def _first_run(captures, out):
    make_capture(captures / "long", 160)
    make_capture(captures / "short", 50)
    update(captures, out, HELD_OUT)


pytestmark = pytest.mark.usefixtures("_first_run")


def computed(captures, out, **sections):
    return {
        name: set(outcome.computed) for name, outcome in update(captures, out, HELD_OUT | sections).items()
    }


def in_dataset(out):
    statistics, manifest = (
        document(out, "statistics/statistics.json"),
        document(out, "bench_manifest/manifest.json"),
    )
    return statistics["sessions"], statistics["kept_frames"], len(manifest["clips"])


def test_a_second_run_writes_nothing(captures, out):
    before = write_times(out)
    assert computed(captures, out) == {"long": set(), "short": set()}
    assert write_times(out) == before


def test_a_filter_change_opens_no_video_and_goes_on_only_where_the_result_changed(captures, out, monkeypatch):
    monkeypatch.delattr(av, "open")
    assert computed(captures, out, filters={"min_frames": 40}) == {
        "long": {"filtered_samples", "sample_defects"},
        "short": {"filtered_samples", "sample_defects", *DOWNSTREAM},
    }
    assert in_dataset(out) == (2, 210, 1)


def test_an_alignment_change_that_changes_nothing_stops_there(captures, out):
    assert computed(captures, out, alignment={"max_lag_ms": 40})["long"] == {"aligned_samples"}


def test_correcting_a_name_decodes_nothing(captures, out):
    write_spec(captures / "long", names=NAMES | {"monster": {"21": "granite boar"}})
    assert computed(captures, out) == {"long": DOWNSTREAM, "short": set()}
    assert "granite boar" in table(out, "sample_captions")["caption"][0]


def test_a_replaced_capture_is_recomputed_alone(captures, out):
    make_capture(captures / "short", 90)
    again = computed(captures, out)
    assert (again["long"], "qr_timestamps" in again["short"]) == (set(), True)
    assert in_dataset(out) == (2, 250, 1)


def test_moved_captures_are_not_decoded_again(captures, out):
    assert computed(captures.rename(captures.parent / "moved"), out)["long"] == {"raw_streams"}


def test_a_removed_session_is_retired_and_comes_back_without_decoding(captures, out, tmp_path):
    (captures / "long").rename(tmp_path / "aside")
    computed(captures, out)
    assert in_dataset(out) == (1, 0, 0)
    assert (out / "retired/filtered_samples/long.parquet").exists()
    assert not (out / "filtered_samples/long.parquet").exists()
    (tmp_path / "aside").rename(captures / "long")
    assert computed(captures, out)["long"] == {
        "aligned_samples",
        "filtered_samples",
        "sample_defects",
        *DOWNSTREAM,
    }
    assert in_dataset(out) == (2, 160, 1)


def test_a_session_that_fails_drops_out_is_not_retried_and_recovers_when_mended(captures, out, tmp_path):
    shutil.move(captures / "long/clock.mkv", tmp_path)
    shutil.copy(captures / "long/rgb.mp4", captures / "long/clock.mkv")
    error = update(captures, out, HELD_OUT)["long"].error
    assert in_dataset(out) == (1, 0, 0)
    assert document(out, "statistics/statistics.json")["failed_sessions"] == {"long": error}
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(av, "open")
        assert update(captures, out, HELD_OUT | {"filters": {"min_frames": 60}})["long"].error == error
    shutil.move(tmp_path / "clock.mkv", captures / "long/clock.mkv")
    computed(captures, out)
    assert in_dataset(out) == (2, 160, 1)


def test_a_deleted_or_damaged_output_is_made_again(captures, out):
    (out / "aligned_samples/long.parquet").write_bytes(b"PAR1 torn")
    (out / "statistics/report.html").unlink()
    assert computed(captures, out)["long"] == {"aligned_samples"}
    assert (out / "statistics/report.html").exists()


def test_a_fault_of_storage_fails_the_run_but_retires_nothing(captures, out, monkeypatch):
    def unreadable(store, key):
        if key == "long/session.json":
            raise StorageError("cannot read session.json")
        return read(store, key)

    read = LocalStore.open
    monkeypatch.setattr(LocalStore, "open", unreadable)
    for _ in range(2):
        assert [outcome.status for outcome in update(captures, out, HELD_OUT).values()] == ["failed", "ok"]
    assert in_dataset(out) == (2, 160, 1)


def refuse_listing(patch, folder, number=errno.EACCES):
    """Permissions do not bind root, whom the tests may run as."""

    def scandir(path, real=os.scandir):
        if path == folder:
            raise OSError(number, os.strerror(number))
        return real(path)

    patch.setattr(os, "scandir", scandir)


@pytest.mark.parametrize(("inner", "number"), [("", errno.EACCES), ("", errno.EIO), ("logs", errno.EACCES)])
def test_a_folder_that_cannot_be_listed_fails_its_session_and_retires_nothing(captures, out, inner, number):
    (captures / "long/logs").mkdir()
    (captures / "long/state.jsonl").rename(captures / "long/logs/state.jsonl")
    write_spec(captures / "long", log="logs/state.jsonl")
    with pytest.MonkeyPatch.context() as patch:
        refuse_listing(patch, captures / "long" / inner, number)
        outcomes = update(captures, out, HELD_OUT)
    assert [outcome.status for outcome in outcomes.values()] == ["failed", "ok"]
    assert f"cannot list {captures / 'long' / inner}: {os.strerror(number)}" in outcomes["long"].error
    assert in_dataset(out) == (2, 160, 1)
    assert "qr_timestamps" not in computed(captures, out)["long"]


@pytest.mark.parametrize("folder", ["lost+found", "long/private"])
def test_a_closed_folder_that_no_session_needs_is_no_fault(captures, out, monkeypatch, folder):
    (captures / folder).mkdir()
    refuse_listing(monkeypatch, captures / folder)
    assert [outcome.status for outcome in update(captures, out, HELD_OUT).values()] == ["ok", "ok"]


def test_an_output_folder_that_cannot_be_listed_is_not_taken_for_empty(captures, out, monkeypatch):
    refuse_listing(monkeypatch, out / "session_summaries")
    with pytest.raises(StorageError, match="cannot list"):
        update(captures, out, HELD_OUT)
    assert in_dataset(out) == (2, 160, 1)


def test_a_mended_session_is_not_left_failed_by_a_later_stage(captures, out, monkeypatch):
    strict = {"alignment": {"max_lag_ms": 0, "max_lead_ms": 0}}
    assert update(captures, out, strict)["long"].status == "failed"
    monkeypatch.setattr("wildworld_assets.captions.stages.template_segments", lambda *_: 1 / 0)
    update(captures, out, HELD_OUT)
    assert document(out, "statistics/statistics.json")["failed_sessions"] == {}
