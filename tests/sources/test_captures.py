"""Whole captures through the stages: unusual rigs, and bad input."""

import os
import shutil
import unicodedata

import numpy as np
import polars as pl
import pytest

from tests.support.captures import (
    clock_picture,
    make_capture,
    numbered_picture,
    state,
    time_ms,
    write_log,
    write_spec,
    write_video,
)
from tests.support.commands import table, update
from wildworld_assets.tables.catalog import JUDGEMENTS, MEASUREMENTS


def test_streams_are_paired_by_time_not_by_count(captures, out):
    folder = make_capture(captures / "s", 40)
    write_video(folder / "clock.mkv", (clock_picture(time_ms(step)) for step in range(3, 40)))
    slots = [step for step in range(40) if step != 20]
    write_video(folder / "depth.mkv", map(numbered_picture, slots), codec="ffv1", pix_fmt="gray", slots=slots)
    write_spec(folder, clock={"file": "clock.mkv", "start_ms": 100}, depth={"file": "depth.mkv"})
    warnings = " ".join(update(captures, out)["s"].warnings)
    assert table(out, "qr_timestamps")["depth_frame"][19:22].to_list() == [19, None, 20]
    pairs = table(out, "aligned_samples")
    assert pairs["tick"].to_list() == pairs["frame"].to_list() == [*range(3, 20), *range(21, 40)]
    assert "clock.mkv has no frame for 3 of" in warnings
    assert "depth.mkv has no frame for 1 of" in warnings


def test_panes_of_one_recording(captures, out):
    folder = make_capture(captures / "s", 20)
    screens = (
        np.vstack([np.full((72, 128), 60, np.uint8), clock_picture(time_ms(step))]) for step in range(20)
    )
    write_video(folder / "screen.mkv", screens)
    write_spec(
        folder,
        **{name: {"file": "screen.mkv", "crop": [0, y, 128, 72]} for name, y in (("rgb", 0), ("clock", 72))},
    )
    update(captures, out)
    assert table(out, "aligned_samples")["frame"].to_list() == list(range(20))
    np.testing.assert_allclose(table(out, "frame_luma")["luma"], 60, atol=1.5)


def test_every_table_has_its_one_schema_with_or_without_rows_whatever_the_log_holds(captures, out):
    make_capture(captures / "full", 160, depth=True)
    make_capture(
        captures / "bare", 20, states=[{"timestamp_ms": time_ms(step), "odd": "x"} for step in range(20)]
    )
    make_capture(
        captures / "kept", states=[{"timestamp_ms": time_ms(s)} for s in range(100)], view="first_person"
    )
    outcomes = update(captures, out, {"bench": {"test_share": 1}})
    assert {outcome.status for outcome in outcomes.values()} == {"ok"}
    for declared in (*MEASUREMENTS, *JUDGEMENTS):
        for file in (out / declared.name).glob("*.parquet"):
            assert pl.read_parquet(file).schema == declared.schema
    assert table(out, "segment_captions", "bare").is_empty()
    assert table(out, "segment_captions", "kept")["caption"].to_list() == [
        "The player performs an unknown action."
    ]
    assert pl.scan_parquet(out / "engine_states/*.parquet").collect().height == 280


def test_names_with_spaces_accents_and_brackets(captures, out):
    folder = make_capture(captures / "chasse d'été [1] *", 90)
    (folder / "rgb.mp4").rename(folder / unicodedata.normalize("NFD", "vidéo 1.mp4"))
    write_spec(folder, rgb={"file": "./vidéo 1.mp4"})
    assert update(captures, out)[folder.name].error is None
    assert table(out, "sample_captions")["sample_id"].to_list() == ["chasse d'été [1] *-0000000"]


def test_overlap_is_judged_from_the_logged_joints(captures, out):
    states = [state(step, party=2) for step in range(100)]
    for tick in states[:7]:
        tick["npc"]["list"][1]["joints"] = tick["npc"]["list"][0]["joints"]
    make_capture(captures / "s", states=states)
    update(captures, out, {"filters": {"on_defect": "trim"}})
    assert table(out, "filtered_samples").select("first_tick", "kept", "overlap").rows() == [
        (0, False, 1),
        (7, True, 0),
    ]


def link_outside(folder):
    (folder / "rgb.mp4").unlink()
    (folder / "rgb.mp4").symlink_to(folder.parent / "good/rgb.mp4")


def frozen_clocks(folder):
    write_video(folder / "rgb.mp4", map(numbered_picture, range(70)))

    write_log(folder / "state.jsonl", [state(0)] * 5)
    stamps = (clock_picture(time_ms(0) + step % 2) for step in range(70))
    write_video(folder / "clock.mkv", stamps)


FAULTS = {
    "rgb.mp4 is missing": lambda folder: (folder / "rgb.mp4").unlink(),
    "rgb.mp4 will not open": lambda folder: os.truncate(folder / "rgb.mp4", 500),
    "rgb.mp4 is a link that leaves": link_outside,
    "rgb.file: '../good/rgb.mp4' is not a file inside": lambda f: write_spec(
        f, rgb={"file": "../good/rgb.mp4"}
    ),
    "log: '/state.jsonl' is not a file inside": lambda folder: write_spec(folder, log="/state.jsonl"),
    "'rtsp://127.0.0.1/a' is not a file": lambda folder: write_spec(
        folder, clock={"file": "rtsp://127.0.0.1/a"}
    ),
    "session.json is not JSON": lambda folder: (folder / "session.json").write_text("{"),
    "session.json: fps is '0'": lambda folder: write_spec(folder, fps=0),
    "session.json: clock is missing": lambda folder: write_spec(folder, clock=None),
    "reads format 1, not 2": lambda folder: write_spec(folder, format=2),
    "does not fit rgb.mp4": lambda folder: write_spec(
        folder, rgb={"file": "rgb.mp4", "crop": [9, 0, 128, 72]}
    ),
    "no frame of rgb.mp4 shows a readable QR": lambda folder: write_spec(folder, clock={"file": "rgb.mp4"}),
    "Check start_ms": lambda folder: write_spec(folder, clock={"file": "clock.mkv", "start_ms": 9000}),
    "state.jsonl has no usable line": lambda folder: write_log(folder / "state.jsonl", []),
    "1 min 40 s behind": lambda folder: write_log(
        folder / "state.jsonl", [state(3000 + s) for s in range(9)]
    ),
    "64 candidate frames": frozen_clocks,
}


def test_each_bad_capture_fails_with_its_cause_and_the_rest_finish(captures, out):
    good = make_capture(captures / "good", 10)
    for number, spoil in enumerate(FAULTS.values()):
        spoil(shutil.copytree(good, captures / f"bad-{number}"))
    (shutil.copytree(good, captures / "uploading") / "session.json").unlink()
    outcomes = update(captures, out)
    for number, cause in enumerate(FAULTS):
        assert outcomes[f"bad-{number}"].status == "failed"
        assert cause in outcomes[f"bad-{number}"].error
    assert (outcomes["good"].status, outcomes["uploading"].status) == ("ok", "waiting")
    assert table(out, "aligned_samples")["session"].unique().to_list() == ["good"]


def test_an_unforeseen_error_fails_one_session_and_is_tried_again(captures, out):
    make_capture(captures / "s", 10)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("wildworld_assets.curation.stages.pair_up", lambda *_, **__: 1 / 0)
        assert "ZeroDivisionError" in update(captures, out)["s"].error
    assert update(captures, out)["s"].status == "ok"
    assert not list((out / "failures").iterdir())
