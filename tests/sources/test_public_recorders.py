"""Files as OWAMcap, OWL Control and VPT write them, with no settings."""

import shutil

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from tests.support.captures import number_of, write_log
from tests.support.commands import SHARED, needs_shared, table, update, wildworld
from tests.support.recordings import (
    EPOCH_S,
    numbered_video,
    spans,
    stored_inputs,
    vpt_line,
    write_owamcap,
    write_owl,
)
from wildworld_assets import open_dataset
from wildworld_assets.errors import CaptureError
from wildworld_assets.sources.base import source_of
from wildworld_assets.sources.finding import list_captures
from wildworld_assets.sources.owamcap import _converted_ticks
from wildworld_assets.storage import open_store

ANY_LENGTH = {"filters": {"min_frames": 1, "max_luma": 255, "min_luma": 0}}


def window(out, frames, fps=None):
    dataset = open_dataset(out)
    item = dataset.windows(split=None, frames=frames, fps=fps, size=None)[0]
    presses = dict(zip(dataset.keys, item["inputs"]["presses"].sum(axis=0).tolist(), strict=True))
    return item, presses


@needs_shared
@pytest.mark.parametrize(
    ("name", "frames", "presses", "clicks"),
    [("0.4.2", 34, 11, 1), ("0.5.1", 18, 9, 0)],
)
def test_real_owamcap(captures, out, name, frames, presses, clicks):
    """Both end with a click on another window, and Ctrl+C there."""
    shutil.copytree(SHARED / "real/owamcap", captures)
    assert update(captures, out, ANY_LENGTH)[name].status == "ok"
    assert table(out, "qr_timestamps", name).height == frames
    assert table(out, "filtered_samples", name).select("frames", "kept").rows() == [(frames - 1, True)]
    rows = table(out, "player_inputs", name)
    is_click = rows.filter(kind="key", x=1)["name"].str.starts_with("mouse_")
    assert ((~is_click).sum(), is_click.sum()) == (presses, clicks)
    assert "c" not in rows["name"]
    assert wildworld("inspect", captures / f"{name}.mkv").status == 0


def test_a_still_screen_stands_and_raw_motion_is_the_one_that_counts(captures, out):
    repeats = [(1.2 + n / 10, "keyboard", {"event_type": "press", "vk": 87}) for n in range(5)]
    cursor = [(n, "mouse", {"event_type": "move", "x": 100 * n, "y": 0}) for n in (1, 2)]
    raw = [
        (1.5, "mouse/raw", {"last_x": 7, "last_y": -3, "button_flags": 0}),
        (2.5, "mouse/raw", {"dx": 1, "dy": 0}),
    ]
    write_owamcap(captures, [*range(31), *range(90, 150)], repeats + cursor + raw)
    update(captures, out, {"filters": {"min_frames": 10}})
    assert open_dataset(out).samples["frames"].to_list() == [31, 60]
    update(captures, out, {"filters": {"max_still_seconds": 3}})
    item, presses = window(out, 40, fps=10)
    assert list(map(number_of, item["rgb"])) == [*range(0, 30, 3), *[30] * 20, *range(31, 61, 3)]
    assert presses == {"w": 1}
    assert item["inputs"]["mouse"][[15, 25]].tolist() == [[7, -3], [1, 0]]
    assert np.abs(item["inputs"]["mouse"]).sum() == 11


def test_a_torn_mcap_fails_its_session(captures, out):
    write_owamcap(captures, list(range(9)), [])
    (captures / "play.mcap").write_bytes((captures / "play.mcap").read_bytes()[:-60])
    assert "play.mcap is cut off" in update(captures, out)["play"].error


OWL_EVENTS = [
    (0, "START", '{"inputs":{"keyboard":[87],"mouse":[],"gamepad":[]}}'),
    (1, "VIDEO_START", "[]"),
    (1.1, "HOOK_START", "[]"),
    (1.505, "KEYBOARD", "[32,true]"),
    (1.506, "KEYBOARD", "[32,false]"),
    (2.005, "MOUSE_MOVE", "[4,-1]"),
    (2.1, "MOUSE_BUTTON", "[2,true]"),
    (2.2, "SCROLL", "[-120]"),
    (2.3, "GAMEPAD_AXIS", "[1,0.5]"),
    (2.4, "KEYBOARD", "[87,false]"),
]


def test_owl_control(captures, out):
    write_owl(captures / "s", OWL_EVENTS)
    update(captures, out)
    item, presses = window(out, 190)
    inputs = item["inputs"]
    assert number_of(item["rgb"][0]) == 6
    assert presses == {"mouse_right": 1, "space": 1, "w": 0}
    assert (inputs["presses"][30 - 6, 1], inputs["mouse"][60 - 6].tolist()) == (1, [4, -1])
    assert (inputs["held"][:, 2].sum(), inputs["wheel"].sum(), inputs["axes"][-1, 0]) == (78, -1, 0.5)
    assert open_dataset(out).samples["game"][0] == "quarry"


def test_owl_control_with_whole_seconds_is_refused(captures, out):
    write_owl(captures / "s", OWL_EVENTS, digits=0)
    assert "whole seconds" in update(captures, out)["s"].error


def test_vpt(captures, out):
    def line(k):
        mouse = {"dx": 2, "dy": 0, "buttons": [0] * (k < 20), "newButtons": [0] * (k in (0, 15))}
        keys = ["key.keyboard.w"] * (30 <= k < 40)
        pose = {"xpos": 0, "ypos": 64, "zpos": k / 10, "yaw": 0, "pitch": 0}
        return {
            "mouse": mouse,
            "keyboard": {"keys": keys},
            "hotbar": int(k >= 50),
            "isGuiOpen": k >= 90,
        } | pose

    numbered_video(captures / "6.8/player-1.mp4", 101, 20)
    write_log(captures / "6.8/player-1.jsonl", map(line, range(100)))
    assert [outcome.status for outcome in update(captures, out).values()] == ["ok"]
    item, presses = window(out, 100)
    assert presses == {"mouse_left": 1, "w": 1}
    assert np.flatnonzero(item["inputs"]["held"][:, 0]).tolist() == list(range(15, 20))
    assert item["inputs"]["mouse"][[0, 95], 0].tolist() == [2, 4]
    assert np.flatnonzero(item["inputs"]["wheel"]).tolist() == [49]
    turn = Rotation.from_quat(table(out, "engine_states")["camera_rot"][0].to_numpy(writable=True))
    assert turn.apply([0, 0, -1]) == pytest.approx([0, 0, 1], abs=1e-6)


def states_of(captures, name="s"):
    capture = list_captures(open_store(captures))[name]
    return list(source_of(capture).states(capture))


@pytest.mark.parametrize(
    ("about", "end_s", "start_s"),
    [
        ({"recorder": "ObsSocket", "owl_control_version": "1.4.0"}, 4.1, 4.1 - 200 / 60),
        ({}, 4.1, 4.1 - 200 / 60),
        ({"recorder": "ObsEmbedded", "owl_control_version": "1.0.1"}, 3.6, 0),
        ({"recorder": "ObsEmbedded", "owl_control_version": "1.0.1"}, 4.1, None),
        ({"recorder": "ObsEmbedded", "owl_control_version": "1.4.0"}, 3.6, None),
        ({}, 30, None),
        ({}, 2, None),
        ({}, None, None),
    ],
)
def test_owl_control_without_video_start_is_placed_or_refused(captures, about, end_s, start_s):
    write_owl(captures / "s", [(0, "START", "[]"), *([(end_s, "END", "[]")] if end_s else [])], **about)
    if start_s is None:
        with pytest.raises(CaptureError, match="VIDEO_START"):
            states_of(captures)
    else:
        assert states_of(captures)[0]["timestamp_ms"] / 1000 - EPOCH_S == pytest.approx(start_s, abs=0.002)


@pytest.mark.parametrize(
    "held",
    [
        '"gamepads":{"XInput:0":{"digital":[1],"analog":{"7":0.5},"axis":{}}}',
        '"gamepad_digital":[1],"gamepad_analog":{"7":0.5}',
    ],
)
def test_owl_control_sees_a_gamepad_held_at_the_start_and_a_key_let_go_by_the_end(captures, held):
    events = [
        (0, "START", '{"inputs":{"keyboard":[],"mouse":[],' + held + "}}"),
        (0, "VIDEO_START", "[]"),
        (0.5, "KEYBOARD", "[69,true]"),
        (2, "GAMEPAD_BUTTON", '[1,false,"XInput:0"]'),
        (3, "END", '{"inputs":{"keyboard":[],"mouse":[]}}'),
    ]
    write_owl(captures / "s", events)
    rows = stored_inputs(captures, "s", 4)
    assert spans(rows, "key") == [("gamepad_1", 0, 2), ("e", 0.5, 0.6)]
    assert rows.filter(kind="axis").select("name", "x").rows() == [("trigger_7", 0.5)]


def test_owamcap_snapshots_release_keys_whatever_their_side(captures):
    listed = {0: [16, 160, 17, 162], 1: [17, 162], 2: [], 3: []}
    events = [(second, "keyboard/state", {"buttons": codes}) for second, codes in listed.items()]
    events += [(0.5, "keyboard", {"event_type": "release", "vk": 160})]
    events += [(2.2, "keyboard", {"event_type": "press", "vk": 87})]
    write_owamcap(captures, list(range(9)), events)
    assert set(spans(stored_inputs(captures, "play", 9), "key")) == {
        ("shift", 0, 0.5),
        ("ctrl", 0, 2),
        ("w", 2.2, 3),
    }


@pytest.mark.parametrize(("has_cursor", "moved"), [(False, [70, 0]), (True, [2, 0])])
def test_owamcap_absolute_places_are_no_motion(captures, has_cursor, moved):
    events = [
        (n + 0.1, "mouse/raw", {"us_flags": 3, "last_x": 30000 + 35 * n, "last_y": 900}) for n in range(3)
    ]
    events += [
        (n + 0.11, "mouse", {"event_type": "move", "x": 900 + n, "y": 20}) for n in range(3) if has_cursor
    ]
    write_owamcap(captures, list(range(9)), events)
    assert (
        list(stored_inputs(captures, "play", 4).filter(kind="mouse").select("x", "y").sum().row(0)) == moved
    )


@pytest.mark.parametrize(("name", "fps"), [("play.mkv", 60), ("play.mp4", 60), ("play.mp4", 10)])
def test_owamcap_converted_to_a_constant_rate(captures, out, name, fps):
    tap = [
        (2.51, "keyboard", {"event_type": "press", "vk": 87}),
        (2.52, "keyboard", {"event_type": "release", "vk": 87}),
    ]
    write_owamcap(captures, [*range(31), *range(90, 120)], tap)
    (captures / "play.mkv").unlink()
    # The last frame, which is written as the recorder shuts down, makes it outlast the log.
    numbered_video(captures / name, 7 * fps, fps)
    outcome = update(captures, out, ANY_LENGTH)["play"]
    assert (outcome.status, outcome.warnings) == ("ok", [])
    item, _ = window(out, 4 * fps)
    assert np.flatnonzero(item["inputs"]["presses"]).tolist() == [fps * 5 // 2]
    assert open_dataset(out).samples["seconds"][0] == pytest.approx(4, abs=0.25)


def test_a_converted_owamcap_follows_the_logs_clock_through_a_stall():
    pts_us, shown_us = np.array([0, 100_000, 200_000]), np.array([0, 400_000, 500_000])
    ticks = _converted_ticks(np.arange(5) * 50_000, pts_us, shown_us, 500_000)
    assert [tick["timestamp_ms"] for tick in ticks] == [0, 200, 400, 450, 500]


def test_owamcap_with_another_recordings_video_is_refused(captures):
    write_owamcap(captures, list(range(1, 400, 7)), [])
    numbered_video(captures / "play.mkv", 50, 25)
    with pytest.raises(CaptureError, match="are not those of play"):
        states_of(captures, "play")


def test_vpt_has_a_wheel_only_where_no_key_chose_the_slot_and_a_field_of_view(captures, out):
    def line(k):
        slot = 0 if k <= 10 else 4 if k <= 20 else 3 if k <= 30 else 8
        return vpt_line(keys=["5"] * (k == 10), buttons=[2] * (k == 30), hotbar=slot)

    numbered_video(captures / "10.0/p.mp4", 101, 20)
    write_log(captures / "10.0/p.jsonl", map(line, range(100)))
    (captures / "10.0/p-options.json").write_text('{"fov": 0.5}')
    numbered_video(captures / "10.0/q.mp4", 101, 20, first=1)
    write_log(captures / "10.0/q.jsonl", map(line, range(100)))
    assert update(captures, out)["p"].warnings == []
    assert table(out, "player_inputs", "p").filter(kind="wheel").select("start_us", "x").rows() == [
        (1_000_000, 1)
    ]
    _, focal, _, half_height = table(out, "engine_states", "p")["camera_K"][0]
    assert focal == pytest.approx(half_height)
