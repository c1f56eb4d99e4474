"""Finding wrong settings from the picture, and drafting the right ones."""

import json
import re
import shutil
from contextlib import closing
from itertools import islice

import numpy as np
import polars as pl
import pytest

from tests.support.captures import write_log, write_video
from tests.support.commands import table, update, wildworld
from tests.support.recordings import CAMERA_FIELDS, CONVENTIONS, camera_rows, describe, room_pictures, walk
from wildworld_assets.games.doom import Doom
from wildworld_assets.recorder import Recorder

FRAMES = 240


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("room") / "video.mp4", room_pictures(*walk(FRAMES)))


@pytest.fixture
def room(video, captures):
    def make(log, /, **keys):
        describe(
            captures / "s/session.json",
            **{"log": "log.csv", "time_unit": "s", "fields": CAMERA_FIELDS} | keys,
        )
        shutil.copy(video, captures / "s")
        log.write_csv(captures / "s/log.csv")
        return captures / "s"

    return make


def remedies(folder):
    findings = wildworld("inspect", folder, "--json").json["findings"]
    return {finding["topic"]: finding["remedy"] for finding in findings if finding["level"] != "ok"}


@pytest.mark.parametrize("axes", CONVENTIONS)
def test_wrong_axes_are_named_and_right_ones_pass(room, axes):
    log = camera_rows(*walk(FRAMES), axes)
    assert "camera motion" not in remedies(room(log, axes=axes))
    wrong = "unity" if axes == "opengl" else "opengl"
    assert remedies(room(log, axes=wrong))["camera motion"].endswith(f'if you set "axes": "{axes}".')


def test_a_quaternion_with_w_first(room):
    log = camera_rows(*walk(FRAMES)).with_columns(qx="qw", qy="qx", qz="qy", qw="qz")
    assert '["qy","qz","qw","qx"]' in remedies(room(log))["camera motion"]


def test_a_vertical_field_of_view_given_as_the_horizontal(room):
    fields = {name: given for name, given in CAMERA_FIELDS.items() if name != "camera.K"}
    remedy = remedies(room(camera_rows(*walk(FRAMES)), fields=fields | {"camera.fov_x": 43.6}))[
        "camera motion"
    ]
    assert int(re.search(r"(\d+) down", remedy)[1]) == pytest.approx(43.6, abs=3)


@pytest.mark.parametrize(
    ("sync", "setting"), [("index", '"lag_frames": 4'), ("time", "first_frame_ms to -133.333")]
)
def test_a_lag_comes_with_the_setting_that_corrects_it(room, captures, out, sync, setting):
    log = camera_rows(*(np.roll(part, -4, axis=0) for part in walk(FRAMES)))
    rgb = {"file": "video.mp4", "first_frame_ms": 0}
    assert setting in remedies(room(log, sync=sync, rgb=rgb))["picture lag"]
    assert "4 frames late, and has been moved" in update(captures, out)["s"].warnings[0]
    room(
        log,
        sync=sync,
        **({"lag_frames": 4} if sync == "index" else {"rgb": rgb | {"first_frame_ms": -133.333}}),
    )
    assert update(captures, out)["s"].warnings == []


@pytest.mark.parametrize("lag", [-7, -2, 2, 7])
def test_a_wrong_first_frame_time_is_corrected_and_the_true_one_is_offered(room, captures, out, lag):
    rgb = {"file": "video.mp4", "first_frame_ms": lag * 1000 / 30}
    folder = room(camera_rows(*walk(FRAMES)), sync="time", rgb=rgb)
    update(captures, out)
    pairs = table(out, "aligned_samples")
    assert (pairs["tick"] == pairs["frame"]).all()
    offered = re.search(r"first_frame_ms to (-?[\d.]*\d)", remedies(folder)["picture lag"])
    assert float(offered[1]) == pytest.approx(0, abs=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("logged", ["camera", "input"])
def test_lags_planted_in_doom(captures, out, tmp_path, logged):
    with Recorder(tmp_path / "doom", fps=35, sync="index") as recorder:
        game = Doom(3, size=(180, 320), view="first_person")
        with closing(game.play()) as steps:
            states = [
                (recorder.frame(step.rgb), {logged: step.state[logged]})[1] for step in islice(steps, 1050)
            ]
    for lag in range(-10, 11):
        folder = describe(
            captures / f"lag{lag}/session.json", fps=35, log="log.jsonl", rgb={"file": "rgb.mp4"}
        ).parent
        shutil.copy(tmp_path / "doom/rgb.mp4", folder)
        write_log(folder / "log.jsonl", states[lag:] + states[:lag])
    for name in update(captures, out):
        assert set(table(out, "aligned_samples", name)["lag_frames"]) == {int(name.removeprefix("lag"))}


@pytest.mark.parametrize("layout", ["take1.{}", "take1/run.{}"])
def test_a_draft_runs_as_it_is(video, captures, out, layout):
    (captures / layout).parent.mkdir(parents=True)
    shutil.copy(video, captures / layout.format("mp4"))
    log = camera_rows(*walk(FRAMES)).with_columns(key_w=1, mouse_dx=2, mouse_dy=0, ammo=pl.lit(9))
    log.write_csv(captures / layout.format("csv"))
    draft = wildworld("init", captures)
    assert (draft.json["time_unit"], draft.json["fields"].items() >= CAMERA_FIELDS.items()) == ("s", True)
    assert "ammo" in draft.stderr
    (captures / "captures.json").write_text(json.dumps(draft.json))
    assert update(captures, out)["take1"].warnings == []
    assert table(out, "player_inputs").filter(kind="mouse")["x"].sum() == 2 * FRAMES


def test_init_with_no_video(tmp_path):
    done = wildworld("init", tmp_path)
    assert (done.status, "holds no video" in done.stderr) == (2, True)
