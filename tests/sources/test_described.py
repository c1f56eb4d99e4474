"""A video and a log that are in step already."""

import json
import shutil
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest

from tests.support.captures import number_of, write_log
from tests.support.commands import document, table, update, wildworld
from tests.support.recordings import (
    CAMERA_FIELDS,
    CONVENTIONS,
    ROOM_FOCAL,
    camera_rows,
    describe,
    numbered_video,
    walk,
    write_events,
)
from wildworld_assets import open_dataset

FIELDS = {"timestamp": "t", "npc.list.1.pos": ["x", "y", "z"], "npc.list.1.motion_id": "anim"}
NOON = datetime(2026, 5, 1, 12, tzinfo=UTC)


def rows(count=100, rate=30):
    step = pl.int_range(count)
    return pl.select(t=step / rate, x=step / 100, y=0.5, z=0, anim=step, ammo=200 - step, area=pl.lit("cave"))


def session(folder, log=None, /, **keys):
    numbered_video(folder / "video.mp4")
    (rows() if log is None else log).write_csv(folder / "frames.csv")
    describe(folder / "session.json", **{"log": "frames.csv", "time_unit": "s", "fields": FIELDS} | keys)
    return folder


def whole(out, frames=90, **options):
    return open_dataset(out).windows(frames=frames, fps=None, size=None, split=None, **options)[0]


def shown_and_logged(out):
    window = whole(out)
    return list(map(number_of, window["rgb"])), window["actions"][:, 2].tolist()


@pytest.mark.parametrize("form", ["csv", "tsv", "parquet", "jsonl"])
def test_row_k_is_frame_k_in_every_form_of_log(captures, out, form):
    path = session(captures / "s", log=f"frames.{form}") / f"frames.{form}"
    writers = {"tsv": lambda path: rows().write_csv(path, separator="\t")}
    writers |= {"csv": rows().write_csv, "parquet": rows().write_parquet, "jsonl": rows().write_ndjson}
    writers[form](path)
    assert update(captures, out)["s"].warnings == []
    assert shown_and_logged(out) == (list(range(90)),) * 2
    assert table(out, "engine_states")["tick_us"][30] == 1_000_000
    extras = whole(out)["extras"]
    assert (extras["ammo"][:2, 0].tolist(), extras["area"][0], len(extras)) == ([200, 199], "cave", 2)
    assert open_dataset(out).footage("s").states([3]).extras_of_frames()["ammo"].tolist() == [[197]]


@pytest.mark.parametrize(
    ("times", "unit"),
    [
        (pl.col("t") * 1000, "ms"),
        (pl.col("t") * 1e6, "us"),
        ((pl.col("t") * 1e9).round().cast(pl.Int64) + 1_766_662_504 * 10**9, "ns"),
        (pl.Series([(NOON + timedelta(seconds=k / 30)).isoformat() for k in range(100)]), "ms"),
    ],
)
def test_times_in_any_unit_or_as_dates(captures, out, times, unit):
    session(captures / "s", rows().with_columns(t=times), time_unit=unit)
    update(captures, out)
    times_us = table(out, "engine_states")["tick_us"]
    assert (times_us - times_us[0]).to_list() == pytest.approx(np.arange(100) * 1e6 / 30, abs=1)


def test_dotted_paths_constants_and_rows_with_no_time(captures, out):
    fields = {"npc.list.1.motion_id": "hero.anims.1", "stage": 7, "mode": {"constant": "travel"}}
    folder = session(captures / "s", log="log.jsonl", fields=fields)
    write_log(folder / "log.jsonl", [{"hero": {"anims": [0, k]}} for k in range(100)])
    update(captures, out)
    assert table(out, "engine_states").select("tick_us", "motion_id", "stage", "mode").row(60) == (
        2_000_000,
        60,
        7,
        "travel",
    )


def test_by_time_a_faster_log_that_starts_earlier_and_a_correction_that_decodes_nothing(
    captures, out, monkeypatch
):
    keys = {"sync": "time", "rgb": {"file": "video.mp4", "first_frame_ms": 1000}}
    folder = session(captures / "s", rows(600, 120), **keys)
    update(captures, out)
    assert shown_and_logged(out) == (list(range(90)), list(range(120, 480, 4)))

    monkeypatch.setattr("wildworld_assets.sources.base.scan_streams", None)
    (folder / "session.json").write_text((folder / "session.json").read_text().replace("1000", "1100"))
    update(captures, out)
    assert shown_and_logged(out)[1] == list(range(132, 492, 4))


def test_lag_frames_moves_rows_against_frames(captures, out):
    session(captures / "s", lag_frames=3)
    update(captures, out)
    assert shown_and_logged(out) == (list(range(3, 93)), list(range(90)))


def test_a_video_alone_goes_all_the_way_and_the_summary_names_idle_rules_once(captures, out, tmp_path):
    for first, name in enumerate(("a", "b")):
        numbered_video(captures / f"{name}.mp4", 170, first=first)
    describe(captures / "captures.json", rgb={"file": "{session}.mp4"})
    (tmp_path / "t.yaml").write_text("bench: {pinned_splits: {a: train, b: test}}")
    done = wildworld("run", captures, "--out", out, "--thresholds", tmp_path / "t.yaml")
    assert (done.status, (done.stdout + done.stderr).count("camera_occlusion")) == (0, 1)
    assert table(out, "filtered_samples").select("frames", "kept").rows() == [(170, True)] * 2
    assert all(table(out, "sample_captions")["caption"])
    for command in ("export clips --size 72x128", "export release", "bench inputs", "bench score"):
        assert (done := wildworld(*command.split(), "--out", out)).status == 0, done.stderr
    assert len(document(out, "clips/metadata.json")) == 1
    assert len(document(out, "bench_manifest/manifest.json")["clips"]) == 1


def test_a_camera_that_is_only_sometimes_unknown_is_still_a_defect(captures, out):
    log = rows().with_columns(cz=pl.when(pl.col("anim") < 50).then(6))
    session(captures / "s", log, fields=FIELDS | {"camera.pos": [0, 0, "cz"]})
    update(captures, out, {"preset": "paper"})
    assert table(out, "filtered_samples")["reasons"].to_list() == [["camera_occlusion"]]


def test_a_flat_folder_a_folder_of_its_own_and_what_each_waits_for(captures, out):
    shared = {"rgb": {"file": "{session}.mp4"}, "log": "{session}.csv", "time_unit": "s", "fields": FIELDS}
    describe(captures / "captures.json", **shared)
    for first, name in enumerate(("take1", "take2", "own/own")):
        numbered_video(captures / f"{name}.mp4", first=first)
    for name in ("take1", "own/own"):
        rows().write_csv(captures / f"{name}.csv")
    (captures / "own/session.json").write_text('{"game": "other"}')
    done = wildworld("run", captures, "--out", out, "--json")
    statuses = {name: outcome["status"] for name, outcome in done.json["sessions"].items()}
    assert statuses == {"own": "ok", "take1": "ok", "take2": "waiting"}
    assert "take2.csv" in done.stderr
    assert open_dataset(out).samples.select("session", "game").rows() == [("own", "other"), ("take1", "")]


def test_a_description_from_elsewhere_holds_for_later_commands(captures, out, tmp_path):
    elsewhere = shutil.move(session(captures / "s") / "session.json", tmp_path / "mine.json")
    assert "wildworld init" in wildworld("run", captures, "--out", out).stderr
    assert wildworld("run", captures, "--out", out, "--describe", elsewhere).status == 0
    elsewhere.unlink()
    assert wildworld("export", "release", "--out", out).status == 0
    assert shown_and_logged(out) == (list(range(90)),) * 2
    assert {path.name for path in captures.rglob("*")} == {"s", "video.mp4", "frames.csv"}


@pytest.mark.parametrize("axes", CONVENTIONS)
def test_a_point_projects_to_the_pixel_that_it_has_in_the_game(captures, out, axes):
    fields = CAMERA_FIELDS | {"npc.list.1.pos": ["x", "y", "z"]}
    session(captures / "s", camera_rows(*walk(100), axes), axes=axes, fields=fields)
    update(captures, out)
    window = whole(out)
    poses = window["camera"]["camera_to_world"]
    seen = np.einsum("fji,fj->fi", poses[:, :3, :3], window["entities"]["pos"][:, 0] - poses[:, :3, 3])
    assert seen == pytest.approx(np.tile([0.5, 0.25, 4], (90, 1)), abs=1e-4)
    assert window["camera"]["K"][0, 0] == ROOM_FOCAL


@pytest.mark.parametrize(
    ("axes", "angles", "ahead"),
    [
        ("opengl", [90, 0, 0], [-4, 0, 0]),
        ("unity", [90, 30, 0], [12**0.5, -2, 0]),
        ("unreal", [90, 30, 0], [0, 12**0.5, 2]),
        ("ned", [90, 30, 0], [0, 12**0.5, -2]),
    ],
)
def test_yaw_pitch_and_a_field_of_view_as_each_engine_means_them(captures, out, axes, angles, ahead):
    fields = {"camera.pos": [0, 0, 0], "camera.euler": angles, "camera.fov_x": 90, "npc.list.1.pos": ahead}
    session(captures / "s", axes=axes, fields=fields)
    update(captures, out)
    window = whole(out)
    seen = window["entities"]["pos"][0, 0] @ window["camera"]["camera_to_world"][0, :3, :3]
    assert [*seen, *window["camera"]["K"][0]] == pytest.approx([0, 0, 4, 64, 64, 64, 36], abs=1e-4)


def torn_events(folder):
    write_events(session(folder, inputs="inputs.jsonl") / "inputs.jsonl", [(5, {"down": "w"})])
    with (folder / "inputs.jsonl").open("a") as file:
        file.write('{"timestamp_ms": 9, "u')


def events_on_another_clock(folder):
    write_events(session(folder, inputs="inputs.jsonl") / "inputs.jsonl", [(1e12, {"down": "w"})])


def torn_parquet(folder):
    (session(folder, log="frames.parquet") / "frames.parquet").write_bytes(b"PAR1" * 9)


BAD_INPUT = {
    "column": (
        lambda f: session(f, fields={"stage": "anin"}),
        ["frames.csv", "anin", "anim", "Correct fields"],
    ),
    "name": (lambda f: session(f, fields={"camera.poss": "x"}), ["camera.poss", "camera.pos"]),
    "counts": (lambda f: session(f, rows(99)), ["frames.csv has 99 rows", "100 frames", '"sync": "time"']),
    "unit": (lambda f: session(f, time_unit="ms"), ["frames.csv", '"time_unit": "s"']),
    "text": (lambda f: session(f, fields={"stage": "area"}), ["frames.csv, row 1", "'cave'"]),
    "no start": (lambda f: session(f, sync="time"), ["rgb.first_frame_ms is missing"]),
    "no clock": (lambda f: session(f, sync="clock"), ['"index" or "time"']),
    "torn": (torn_events, ["inputs.jsonl, line 2", "cut off"]),
    "clock": (events_on_another_clock, ["inputs.jsonl", "within the time of the log"]),
    "parquet": (torn_parquet, ["frames.parquet", "not a whole Parquet file"]),
}


@pytest.mark.parametrize("case", BAD_INPUT)
def test_bad_input_fails_its_session_alone_and_inspect_says_the_same(captures, out, case):
    make, words = BAD_INPUT[case]
    make(captures / "bad")
    session(captures / "good")
    outcomes = update(captures, out)
    assert outcomes["good"].status == "ok"
    assert [word for word in words if word not in outcomes["bad"].error] == []
    found = wildworld("inspect", captures / "bad", "--json")
    assert (found.status, words[0] in json.dumps(found.json).replace('\\"', '"')) == (1, True)


@pytest.mark.servers
def test_a_flat_bucket_is_read_in_place(minio, captures, out):
    numbered_video(captures / "take1.mp4")
    rows().write_parquet(captures / "take1.parquet")
    keys = {"rgb": {"file": "{session}.mp4"}, "log": "{session}.parquet", "time_unit": "s", "fields": FIELDS}
    describe(captures / "captures.json", **keys)
    minio.upload(captures, bucket := minio.new_bucket(), "raw/")
    assert wildworld("inspect", f"s3://{bucket}/raw/take1.mp4").status == 0
    assert wildworld("run", f"s3://{bucket}/raw", "--out", out).status == 0
    assert shown_and_logged(out) == (list(range(90)),) * 2
