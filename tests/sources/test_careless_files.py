"""Slips, other encodings and oversized files: each gives the right value, or a message with its cause."""

import io
import json
import os
import zipfile

import numpy as np
import pytest

from tests.dataset.released_samples import make_released, released_row, write_state_csv
from tests.support.captures import make_capture, state, write_log, write_spec
from tests.support.commands import table, update, wildworld
from wildworld_assets.config.thresholds import load_thresholds, parse_yaml
from wildworld_assets.errors import CaptureError, UsageError
from wildworld_assets.sources.description import parse_session_spec
from wildworld_assets.sources.logs.csv_cells import read_sheet
from wildworld_assets.sources.logs.engine_log import EngineLog
from wildworld_assets.sources.released.states import read_skeletons
from wildworld_assets.wildbench.metrics.action_following import read_verdicts

SPEC = {"format": 1, "fps": 30, "log": "a", "rgb": {"file": "b"}, "clock": {"file": "c"}}


def read_log(states, encoding="utf-8"):
    lines = [
        line if isinstance(line, bytes) else json.dumps(line, ensure_ascii=False).encode(encoding)
        for line in states
    ]
    log = EngineLog(io.BytesIO(b"\n".join(lines)), "state.jsonl")
    return [row for batch in log.batches() for row in batch.to_pylist()], log.warnings


@pytest.mark.parametrize(
    "read",
    [
        lambda: read_log([state(0), state(1) | {"mood": "enragé"}], "cp1252"),
        lambda: read_sheet(io.BytesIO("monster.list.1.cond\nenragé\n".encode("cp1252")), "state.csv"),
        lambda: parse_session_spec('{\n"game": "enragé"}'.encode("cp1252")),
        lambda: read_verdicts("model,clip_id,segment,verdict\nenragé,a,0,1".encode("cp1252"), "v.csv", []),
    ],
)
def test_another_encoding_is_refused_with_its_line(read):
    with pytest.raises((CaptureError, UsageError), match=r"line 2 of .* is not UTF-8.*Windows-1252"):
        read()


def test_a_line_torn_inside_a_character_is_only_torn():
    rows, [warning] = read_log([state(0) | {"mood": "enragé"}, '{"mood": "enragé'.encode()[:-1]])
    assert (rows[0]["extra"][0]["text"], "1 line that cannot be read" in warning) == ("enragé", True)


def test_a_boolean_is_no_coordinate():
    tick = state(0) | {"paused": True}
    tick["camera"]["pos"][1] = tick["npc"]["list"][0]["joints"][2][0] = True
    tick["monster"]["list"][0]["rot"][0] = False
    [row], [warning] = read_log([tick])
    assert np.isnan([*row["camera_pos"], *row["npcs"][0]["joints"][2], *row["monsters"][0]["rot"]]).all()
    assert (row["npcs"][0]["joints"][1][0], row["extra"][0]["value"]) == (pytest.approx(0.4), [1])
    assert "camera.pos, monster.list.rot and npc.list.joints" in warning
    with pytest.raises(CaptureError, match="crop holds true or false"):
        parse_session_spec(json.dumps(SPEC | {"rgb": {"file": "b", "crop": [True, 0, 9, 9]}}).encode())


def test_keys_close_to_known_ones(captures, out):
    states = [
        {{"camera": "camra", "timestamp_ms": "Timestamp_ms"}.get(k, k): v for k, v in state(step).items()}
        for step in range(9)
    ]
    folder = make_capture(captures / "s", 9, states=[tick | {"mode": "comabt"} for tick in states])
    write_spec(folder, veiw="first_person")
    assert "Did you mean view?" in update(captures, out)["s"].error
    write_spec(
        folder, veiw="from above", dropped_frames=0, Game="other", clock={"file": "clock.mkv", "start_s": 0}
    )
    warnings = " ".join(update(captures, out)["s"].warnings)
    assert warnings.count("Did you mean") == 4
    assert all(
        f"Did you mean {meant}?" in warnings for meant in ("view", "clock.start_ms", "camera", "combat")
    )
    assert parse_session_spec(json.dumps(SPEC | {"Depth": {"File": "d"}}).encode()).depth.file == "d"


@pytest.mark.parametrize(("per_ms", "unit"), [(1e6, "nanoseconds"), (1e3, "microseconds"), (1e-3, "seconds")])
def test_a_log_in_another_unit_is_named(captures, out, per_ms, unit):
    folder = make_capture(captures / "s", 9)
    write_log(
        folder / "state.jsonl",
        [tick | {"timestamp_ms": tick["timestamp_ms"] * per_ms} for tick in map(state, range(9))],
    )
    rows = [released_row(step) | {"timestamp_ms": step * 100 / 3 * per_ms} for step in range(30)]
    write_state_csv(make_released(captures / "r") / "state.csv", rows)
    outcomes = update(captures, out)
    assert f" {unit}" in outcomes["s"].error
    assert f" {unit}" in wildworld("inspect", folder, "--json").stdout
    assert f"seems to be in {unit}" in outcomes["r"].warnings[-1]
    assert table(out, "engine_states", "r")["tick_us"][3] == 100_000


def test_letter_case_in_a_sheet_does_not_matter(captures, out):
    rows = [
        released_row(step)
        | {"Timestamp_ms": 5 + step * 33, "Mode": ["Combat", "combat "][step % 2], "stgae": 1}
        for step in range(30)
    ]
    rows = [{key.replace("motion_id", "Motion_ID"): value for key, value in row.items()} for row in rows]
    write_state_csv(make_released(captures / "r") / "state.csv", rows)
    [warning] = update(captures, out)["r"].warnings
    assert "stgae" in warning
    assert table(out, "engine_states").select("tick_us", "mode", "motion_id").rows()[:2] == [
        (5000, "combat", 3),
        (38_000, "combat", 3),
    ]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["px,m/s", '"(1, 2)",3', '"(1, 2)",3'], "line 2: this looks like a row of units"),
        (['"(1, 2)",3', '"(1, 2)",3', "Total,6"], "line 4: this looks like a row of totals"),
        (['"(1, 2)",3', "camera.K,npc.count", '"(1, 2)",3'], "line 3: .* a second header"),
    ],
)
def test_a_row_that_is_no_frame_is_named(lines, message):
    with pytest.raises(CaptureError, match=f"{message}.*Delete that row"):
        read_sheet(io.BytesIO("\n".join(["camera.K,npc.count", *lines]).encode()), "state.csv")


def test_settings_that_name_nothing_stop_the_run_or_are_warned_of(captures, out, tmp_path):
    make_capture(captures / "hunt-1")
    run = ("run", captures, "--out", out, "--thresholds", tmp_path / "t.yaml", "--json")
    (tmp_path / "t.yaml").write_text("bench: {pinned_splits: {Hunt-1: test}}")
    assert "names Hunt-1, which is not a session (did you mean hunt-1?)" in wildworld(*run).stderr
    (tmp_path / "t.yaml").write_text("bench: {excluded_clips: [x-c0000000]}")
    assert "excluded_clips names x" in wildworld(*run).json["warnings"][0]


@pytest.mark.parametrize("name", ["exclusions.yml", "Exclusions.YAML", "exclusions.yaml.txt"])
def test_exclusions_are_read_however_their_file_is_spelt(captures, out, name):
    make_capture(captures / "s", 9)
    out.mkdir()
    (out / name).write_text("exclude: [{session: s, note: a menu}]")
    update(captures, out)
    assert table(out, "filtered_samples")["note"].item() == "a menu"
    (out / "exclusions.yaml").write_text("")
    with pytest.raises(UsageError, match="has both"):
        update(captures, out)


def test_yaml_that_unfolds_or_nests_too_far_is_refused(tmp_path):
    lines = ["a0: &a0 [x]", *(f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]" for n in range(10))]
    with pytest.raises(UsageError, match="4 MiB once its aliases"):
        parse_yaml("\n".join(lines).encode(), "t.yaml")
    with pytest.raises(UsageError, match="32 levels"):
        parse_yaml(b"[" * 40 + b"]" * 40, "t.yaml")
    assert parse_yaml(b"a: &x [1]\nb: *x", "t.yaml") == {"a": ["1"], "b": ["1"]}
    (tmp_path / "t.yaml").touch()
    os.truncate(tmp_path / "t.yaml", 2**33)
    with pytest.raises(UsageError, match="limit of 4 MiB"):
        load_thresholds(tmp_path / "t.yaml")


@pytest.mark.parametrize(
    ("content", "limit"),
    [
        (lambda: b"camera.K\n" + b"x" * 9 * 2**20, "4 MiB"),
        (lambda: b'camera.K\n"' + (b"x" * 1023 + b"\n") * 5000 + b'"', "4 MiB"),
        (lambda: b"camera.K" + b"," * 20_000, "20,000 columns"),
        (lambda: b"camera.K" + b"," * 10_000 + b"\n1" * 30_000, "200,000,000 cells"),
    ],
)
def test_a_sheet_over_a_limit_is_refused(content, limit):
    with pytest.raises(CaptureError, match=f"over the limit of {limit}"):
        read_sheet(io.BytesIO(content()), "state.csv")


def test_an_archive_that_unpacks_too_far_is_refused(monkeypatch):
    monkeypatch.setattr("wildworld_assets.sources.released.states.MAX_SKELETON_BYTES", 2**20)
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("n1_2.npy", bytes(2**21))
    with pytest.raises(CaptureError, match="1 MiB unpacked"):
        read_skeletons(file, 1)


def test_a_size_over_the_limit_names_it(out):
    assert (
        "over the limit of 4,096 pixels"
        in wildworld("bench", "inputs", "--out", out, "--size", "100000x100000").stderr
    )


@pytest.mark.parametrize("file", ["runs.db", "runs/index.db"])
def test_a_damaged_dagster_database_gets_a_remedy_that_works(captures, out, file):
    make_capture(captures / "s", 9)
    arguments = ("run", captures, "--out", out, "--json")
    wildworld(*arguments)
    home = out / ".wildworld/dagster"
    (home / "history" / file).write_bytes(b"not a database" * 999)
    assert f"database in {home} is damaged" in wildworld(*arguments).stderr
    for folder in ("history", "schedules"):
        (home / folder).rename(home / f"{folder}.old")
    assert wildworld(*arguments).json["sessions"]["s"]["computed"] == []


@pytest.mark.parametrize("blobs", ["datasets--lab--game/blobs", "blobs/7f"])
def test_the_hugging_face_cache_is_read_in_place(tmp_path, out, blobs):
    root = tmp_path / "hub/datasets--lab--game/snapshots/8e5d02d/data_part1"
    for name, home in (("0001", tmp_path / "hub" / blobs), ("0002", tmp_path / "elsewhere/blobs")):
        home.mkdir(parents=True)
        for number, file in enumerate(list(make_released(root / name).iterdir())):
            file.symlink_to(os.path.relpath(file.rename(home / f"{number:064x}"), file.parent))
    outcomes = update(root, out)
    assert (outcomes["0001"].status, "leaves the session's folder" in outcomes["0002"].error) == ("ok", True)
