"""What a run mends in inputs that an earlier release wrote."""

from unittest import mock

import numpy as np

from tests.support.captures import make_capture
from tests.support.commands import update, write_times
from tests.support.recordings import describe, numbered_video, write_events
from wildworld_assets.curation.read_log import READ_LOG
from wildworld_assets.dataset.camera import CameraTrack
from wildworld_assets.pipeline import reopen_project
from wildworld_assets.wildbench.inputs import freeze, update_inputs
from wildworld_assets.wildbench.manifest import MANIFEST

HELD_OUT = {"bench": {"test_share": 1}}


def test_inputs_with_typed_keys_go_and_a_frozen_set_is_named(captures, out):
    numbered_video(captures / "s/video.mp4", 160)
    events = [(0, "down", "w"), (500, "up", "w"), (1000, "focused", False)]
    events += [(1500, "down", "h"), (1700, "up", "h"), (2000, "focused", True)]
    write_events(captures / "s/inputs.jsonl", [(ms, {kind: value}) for ms, kind, value in events])
    describe(captures / "s/session.json", inputs="inputs.jsonl")
    with (
        mock.patch.dict(vars(READ_LOG), code_version=2),
        mock.patch("wildworld_assets.sources.inputs.collecting.not_play", return_value=[]),
    ):
        update(captures, out, HELD_OUT)
        update_inputs(project := reopen_project(out), (64, 64))
        freeze(project.out, "v1")
    frozen = write_times(out / "bench_frozen")
    assert list(out.glob("bench_inputs/*/inputs.npz"))

    update(captures, out, HELD_OUT)
    assert not list(out.glob("bench_inputs/*/*"))
    update_inputs(project := reopen_project(out))
    MANIFEST.update(project)
    assert list(out.glob("bench_inputs/*/inputs.npz"))
    assert "the frozen manifest v1 may hold keys" in project.observer.warnings[0]
    assert write_times(out / "bench_frozen") == frozen


def test_an_older_pose_file_is_rewritten_with_the_same_camera_and_no_other_file(captures, out):
    make_capture(captures / "s", 160)
    update(captures, out, HELD_OUT)
    update_inputs(reopen_project(out), size := (72, 96))
    (path,) = out.glob("bench_inputs/*/camera.txt")
    camera, rows = CameraTrack.from_pose_file(path.read_text(), size), np.loadtxt(path, skiprows=1)
    todays = rows.copy()
    rows[:, 1:5] = camera.intrinsics / [96, 72, 96, 72]
    np.savetxt(path, rows, header="format=1", comments="")
    before = write_times(path.parent)
    update(captures, out, HELD_OUT)
    assert np.allclose(np.loadtxt(path, skiprows=1), todays)
    assert [name for name, time in write_times(path.parent).items() if time != before[name]] == [path.name]
