"""Pictures end up under the ticks that they show, at the rate at which they were recorded."""

import json
import shutil
from functools import cache

import numpy as np
import polars as pl
import pytest

from tests.support.captures import START_MS, make_capture, number_of, state, write_log, write_video
from tests.support.commands import (
    PAPER,
    SHARED,
    needs_shared,
    table,
    update,
)
from tests.support.recordings import CAMERA_FIELDS, camera_rows, describe, numbered_video, room_pictures, walk
from wildworld_assets import open_dataset

_SPARE = 20


def kept_pairs(out, session):
    kept = table(out, "filtered_samples", session).filter("kept").select("first_tick", "last_tick")
    return table(out, "aligned_samples", session).join_where(
        kept, pl.col("tick") >= pl.col("first_tick"), pl.col("tick") <= pl.col("last_tick")
    )


def test_a_log_that_starts_and_stops_after_its_video_shifts_no_picture(captures, out):
    numbered_video(captures / "s/video.mp4", 120)
    write_log(captures / "s/log.jsonl", [state(step) for step in range(15, 135)])
    rgb = {"file": "video.mp4", "first_frame_ms": START_MS}
    describe(captures / "s/session.json", sync="time", rgb=rgb, log="log.jsonl")
    update(captures, out)
    assert kept_pairs(out, "s").select("tick", "frame").sort("tick").rows() == [
        (t, t + 15) for t in range(105)
    ]
    update(captures, out, PAPER)
    assert set(table(out, "aligned_samples").select(pl.col("frame") - pl.col("tick")).to_series()) == {14}


def test_black_frames_at_the_start_cost_only_themselves(captures, out):
    make_capture(captures / "s", 110, dark=range(20))
    update(captures, out)
    assert open_dataset(out).samples["first_tick", "frames"].rows() == [(20, 90)]
    update(captures, out, PAPER)
    assert len(open_dataset(out)) == 0


@cache
def _room():
    places, poses = walk(400 + 2 * _SPARE)
    return places, poses, list(room_pictures(places, poses))


def late_recording(folder, lags, **keys):
    """Frame k shows row k - lags[k]."""
    places, poses, pictures = _room()
    folder.mkdir(parents=True)
    write_video(folder / "video.mp4", (pictures[_SPARE + k - lag] for k, lag in enumerate(lags)))
    rows = slice(_SPARE, _SPARE + len(lags))
    camera_rows(places[rows], poses[rows]).write_csv(folder / "log.csv")
    describe(folder / "session.json", log="log.csv", time_unit="s", fields=CAMERA_FIELDS, **keys)


@pytest.mark.parametrize(
    ("lag", "keys"),
    [(3, {}), (-2, {}), (15, {}), (3, {"sync": "time", "rgb": {"file": "video.mp4", "first_frame_ms": 0}})],
)
def test_a_steady_lag_is_corrected_and_the_table_says_by_how_much(captures, out, lag, keys):
    late_recording(captures / "s", [lag] * 240, **keys)
    assert f"{abs(lag)} frames {'late' if lag > 0 else 'early'}" in update(captures, out)["s"].warnings[0]
    pairs = kept_pairs(out, "s")
    assert pairs.height == 240 - abs(lag)
    assert set(pairs["frame"] - pairs["tick"]) == set(pairs["lag_frames"]) == {lag}
    assert table(out, "capture_checks").filter(check="picture_lag")["passed"].all()


def test_the_papers_preset_corrects_no_lag(captures, out):
    late_recording(captures / "s", [3] * 240)
    assert '"lag_frames": 3' in update(captures, out, PAPER)["s"].warnings[0]
    pairs = kept_pairs(out, "s")
    assert (pairs.height, set(pairs["frame"] - pairs["tick"])) == (240, {0})


@pytest.mark.parametrize("on_defect", ["trim", "discard"])
@pytest.mark.parametrize(
    "lags",
    [[0] * 200 + [4] * 200, [3] * 260 + [0] * 140, [0] * 200 + [1] * 200, [k // 70 for k in range(400)]],
    ids=["step", "recovery", "one frame", "drift"],
)
def test_where_the_lag_varies_no_picture_is_kept_under_another_tick(captures, out, lags, on_defect):
    late_recording(captures / "s", lags)
    update(captures, out, {"filters": {"on_defect": on_defect, "min_frames": 20}})
    pairs = kept_pairs(out, "s")
    assert [frame - lags[frame] for frame in pairs["frame"]] == pairs["tick"].to_list()
    assert pairs.height > (100 if len(set(lags)) == 2 else -1)
    assert "picture_lag" in table(out, "filtered_samples")["reasons"].explode().to_list()


def _steps(folder, fps, *, described_fps, times=False, **keys):
    numbered_video(folder / "video.mp4", 120, fps)
    rows = pl.DataFrame({"hp": range(120)})
    if times:
        rows = rows.with_columns(timestamp=5000 + pl.col("hp") * 1000 / times)
    rows.write_csv(folder / "log.csv")
    describe(folder / "session.json", fps=described_fps, log="log.csv", **keys)


def test_a_rate_that_nothing_bears_out_is_refused(captures, out):
    _steps(captures / "untimed", 60, described_fps=30)
    _steps(captures / "timed", 60, described_fps=30, times=60)
    _steps(captures / "wrong-container", 30, described_fps=35, times=35)
    _steps(captures / "insists", 30, described_fps=35, frame_rate="declared")
    _steps(captures / "ntsc", 30000 / 1001, described_fps=30)
    outcomes = update(captures, out)
    assert {name for name, outcome in outcomes.items() if outcome.status == "failed"} == {"untimed", "timed"}
    assert "fps is 30 in the description, but video.mp4 has 60 frames a second" in outcomes["untimed"].error


@pytest.mark.parametrize("fps", [60, 59.94, 50])
@pytest.mark.parametrize("digits", [3, 6])
def test_a_coarse_timer_makes_no_gap_and_hides_none(captures, out, fps, digits):
    for name, steps in {"whole": np.arange(200), "dropped": np.delete(np.arange(201), 110)}.items():
        numbered_video(captures / name / "video.mp4", 200, fps)
        times_s = (np.floor((steps / fps + 0.004) * 64) / 64).round(digits)
        pl.DataFrame({"timestamp": 1000 + times_s}).write_csv(captures / name / "log.csv")
        describe(captures / name / "session.json", fps=fps, log="log.csv", time_unit="s")
    assert update(captures, out, PAPER)["whole"].warnings == []
    assert open_dataset(out).samples["session", "frames"].rows() == [("whole", 200)]
    update(captures, out, {"filters": {"min_frames": 1}})
    assert 110 in table(out, "filtered_samples", "dropped")["first_tick"]


def test_a_hitch_is_a_gap_though_the_log_catches_up(captures, out):
    states = [state(step) for step in range(100)]
    states[50]["timestamp_ms"] += 20
    make_capture(captures / "s", states=states)
    update(captures, out, PAPER)
    assert table(out, "filtered_samples")["reasons"].to_list() == [["gap"]]


@needs_shared
def test_the_clean_capture_with_a_later_log_keeps_each_picture_with_its_state(captures, out):
    folder = shutil.copytree(
        SHARED / "conformance/captures/clean", captures / "s", copy_function=shutil.copyfile
    )
    states = [json.loads(line) for line in (folder / "state.jsonl").read_text().splitlines()]
    period_ms = (states[-1]["timestamp_ms"] - states[0]["timestamp_ms"]) / (len(states) - 1)
    more = [states[-1] | {"timestamp_ms": states[-1]["timestamp_ms"] + n * period_ms} for n in (1, 2, 3)]
    write_log(folder / "state.jsonl", states[3:] + more)
    update(captures, out)
    window = open_dataset(out).windows(frames=190, fps=None, size=None, split=None)[0]
    assert [number_of(picture) for picture in window["rgb"]] == (window["ticks"] + 3).tolist()


def test_shifted_pictures_are_counted_under_the_papers_matcher(captures, out):
    make_capture(captures / "s", 120, shown=[*range(5), 4, *range(5, 100), *range(101, 120)])
    [warning] = update(captures, out, PAPER)["s"].warnings
    assert "Their number is 96" in warning
    assert "match_reward_ms" in warning
    assert update(captures, out)["s"].warnings == []
