"""The sensor's decisions, tick by tick. Its runs are played in this process; tests/operations has the daemon."""

import json
import shutil
import time

import dagster as dg
import pytest

from tests.support.captures import make_capture
from tests.support.commands import code_blocks, document, table
from tests.support.daemon import Daemon
from tests.support.recordings import describe, numbered_video
from wildworld_assets.config.thresholds import load_thresholds
from wildworld_assets.defs.definitions import build_definitions
from wildworld_assets.defs.jobs import sessions_config


@pytest.fixture
def daemon(captures, out, monkeypatch):
    monkeypatch.setenv("WILDWORLD_SETTLE_S", "0")
    make_capture(captures / "a", 30)
    with dg.DagsterInstance.ephemeral() as instance:
        yield Daemon(instance, captures, out)


def test_a_flat_folder_is_watched_and_so_is_its_description(daemon, captures, out):
    shutil.rmtree(captures / "a")
    describe(captures / "captures.json", rgb={"file": "{session}.mp4"}, log="{session}.csv")
    numbered_video(captures / "take1.mp4")
    assert (daemon.settle(), "take1.csv" in daemon.skip_reason) == ([], True)
    (captures / "take1.csv").write_text("stage,ammo\n" + "1,5\n" * 100)
    assert ["take1"] in daemon.settle()
    describe(captures / "captures.json", rgb={"file": "{session}.mp4"}, log="{session}.csv", lag_frames=2)
    assert ["take1"] in daemon.settle()
    assert table(out, "filtered_samples")["frames"].to_list() == [98]


def later(monkeypatch, seconds):
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + seconds)


def test_a_session_starts_when_it_is_all_there_and_has_stopped_changing(
    daemon, captures, tmp_path, monkeypatch
):
    monkeypatch.setenv("WILDWORLD_SETTLE_S", "100")
    (captures / "a/clock.mkv").rename(tmp_path / "clock.mkv")
    assert daemon.settle() == []
    later(monkeypatch, 101)
    assert daemon.settle() == []
    assert daemon.skip_reason == "1 waiting: a for clock.mkv."
    (tmp_path / "clock.mkv").rename(captures / "a/clock.mkv")
    assert daemon.settle() == daemon.instance.get_dynamic_partitions("sessions") == []
    later(monkeypatch, 101)
    assert daemon.settle() == [["a"], "dataset"]
    assert daemon.instance.get_dynamic_partitions("sessions") == ["a"]


def test_a_then_a_broken_b_then_a_runs_three_times_and_a_removal_updates_the_dataset(daemon, captures, out):
    assert daemon.settle() == [["a"], "dataset"]
    (captures / "a/state.jsonl").rename(out.parent / "aside")
    (captures / "a/state.jsonl").write_text("torn")
    make_capture(captures / "b", 30)
    assert daemon.settle() == [["a"], ["b"], "dataset"]
    assert document(out, "statistics/statistics.json")["sessions"] == 1
    (out.parent / "aside").replace(captures / "a/state.jsonl")
    assert daemon.settle() == [["a"], "dataset"]
    shutil.rmtree(captures / "b")
    assert daemon.settle() == ["dataset"]
    assert daemon.instance.get_dynamic_partitions("sessions") == ["a"]


def test_threshold_edits_backfill_and_a_broken_file_leaves_the_last_good_values(daemon, out):
    daemon.settle()
    daemon.thresholds.write_text("bench: {seed: 3}")
    assert daemon.settle() == ["dataset"]
    daemon.thresholds.write_text("filters: {min_frames: 10}")
    [old] = daemon.tick()
    assert (old.tags["wildworld/decodes"], old.tags["wildworld/sessions"], daemon.out_of_date) == (
        "false",
        "a",
        1,
    )
    daemon.thresholds.write_text("filters: {min_frames: 20}")
    daemon.play(old)
    assert daemon.settle() == [["a"], "dataset"]
    daemon.thresholds.write_text("")
    assert daemon.settle() == []
    daemon.thresholds.write_text("filters: {min_frames: many}")
    assert (daemon.settle(), daemon.out_of_date) == ([], 0)
    assert "filters.min_frames" in daemon.checks["file_is_valid"].metadata["message"].value
    assert document(out, "last_run.json")["thresholds"]["filters"]["min_frames"] == 20


def test_with_backfills_off_arrivals_run_and_the_rest_wait_to_be_asked(daemon, captures, monkeypatch):
    monkeypatch.setenv("WILDWORLD_BACKFILL", "off")
    daemon.settle()
    daemon.thresholds.write_text("filters: {min_frames: 10}")
    make_capture(captures / "b", 30)
    assert (daemon.settle(), daemon.out_of_date) == ([["b"], "dataset"], 1)
    named = daemon.checks["sessions_up_to_date"].metadata
    assert named["stale_sessions"].value == "a"
    assert named["stale_assets"].value.startswith("filtered_samples (the filter thresholds changed): a.")
    assert daemon.definitions.resolve_job_def("backfill_thresholds").execute_in_process().success
    assert (daemon.settle(), daemon.out_of_date) == ([["a"], "dataset"], 0)


def test_work_in_flight_is_left_alone_until_its_run_falls_silent_and_retries_back_off(daemon, monkeypatch):
    job = daemon.definitions.resolve_job_def("update_sessions")
    config = sessions_config(["a"], load_thresholds())
    run = daemon.instance.create_run_for_job(job, run_config=config, status=dg.DagsterRunStatus.STARTED)
    assert daemon.tick() == []
    later(monkeypatch, 301)
    assert [len(daemon.tick()) for _ in range(3)][:2] == [1, 1]
    assert daemon.instance.get_run_by_id(run.run_id).is_failure
    assert not [request for request in daemon.tick() if request.job_name == "update_sessions"]
    later(monkeypatch, 31)
    [retry] = daemon.tick()
    assert (
        json.loads(retry.run_config["ops"]["session_tables"]["config"]["thresholds"])["filters"]["min_frames"]
        == 81
    )


def test_sessions_in_a_queued_run_are_named_with_their_stale_assets(daemon):
    daemon.settle()
    daemon.thresholds.write_text("filters: {min_frames: 10}")
    [request] = daemon.tick()
    job = daemon.definitions.resolve_job_def("update_sessions")
    daemon.instance.create_run_for_job(job, run_config=request.run_config)
    daemon.checks.clear()
    daemon.thresholds.write_text("filters: {min_frames: 11}")
    assert daemon.tick() == []
    named = daemon.checks["sessions_up_to_date"].metadata
    assert named["stale_assets"].value.startswith("filtered_samples (the filter thresholds changed): a.")
    assert (named["stale_sessions"].value, daemon.out_of_date) == ("a", 1)


def test_exclusions_and_lost_files_count_with_backfills_off(daemon, captures, out, monkeypatch):
    monkeypatch.setenv("WILDWORLD_BACKFILL", "off")
    (captures / "a/caf\udce9.txt").touch()
    daemon.settle()
    (out / "exclusions.yaml").write_text("exclude: [{session: a, note: a test}]")
    assert daemon.settle() == [["a"], "dataset"]
    make_capture(captures / "b", 30)
    daemon.settle()
    (captures / "a/rgb.mp4").unlink()
    assert daemon.settle() == [["a"], "dataset"]
    assert list(document(out, "statistics/statistics.json")["failed_sessions"]) == ["a"]


def test_a_plugins_rule_and_assets_are_kept_up_to_date(daemon, out, tmp_path, monkeypatch):
    daemon.settle()
    rule, *_, asset = code_blocks("docs/extending.md", "python")
    over_all = "@dg.asset(deps=[longest_sample])\ndef over_all(): pass"
    (tmp_path / "mine.py").write_text("\n".join([rule, asset, over_all]))
    monkeypatch.setenv("WILDWORLD_PLUGINS", str(tmp_path / "mine.py"))
    daemon.definitions = build_definitions(daemon.locations)
    assert daemon.settle() == [["a"], "dataset", "longest_sample", "over_all"]
    daemon.thresholds.write_text("rules: {dodging: {motion_id: 1}}")
    assert daemon.settle() == [["a"], "dataset", "longest_sample", "over_all"]
    assert table(out, "filtered_samples")["reasons"].to_list() == [["dodging", "duration"]]
    daemon.thresholds.write_text("rules: {dodging: {motion_id: 1}}\nfilters: {max_jump: 11}")
    assert "longest_sample" not in daemon.settle()
    monkeypatch.delenv("WILDWORLD_PLUGINS")
    assert daemon.settle() == []
    assert "the rule dodging" in daemon.skip_reason
