"""Files as OWAMcap, OWL Control and VPT write them, with no settings."""

import json
import shutil

import numpy as np
import pytest
from mcap.writer import Writer
from scipy.spatial.transform import Rotation

from tests.support.captures import number_of, write_log
from tests.support.commands import SHARED, needs_shared, table, update, wildworld
from tests.support.recordings import numbered_video
from wildworld_assets import open_dataset

EPOCH_S = 1_750_000_000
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


def write_owamcap(folder, slots, events):
    numbered_video(folder / "play.mkv", len(slots), slots=slots)
    screens = [
        (
            slot / 30,
            "screen",
            {"utc_ns": round((EPOCH_S + slot / 30) * 1e9), "media_ref": {"pts_ns": round(slot / 30 * 1e9)}},
        )
        for slot in slots
    ]
    with (folder / "play.mcap").open("wb") as file:
        (writer := Writer(file)).start()
        messages = sorted(screens + events, key=lambda message: message[0])
        channels = {topic: writer.register_channel(topic, "json", 0) for topic in {m[1] for m in messages}}
        for seconds, topic, message in messages:
            time_ns = round((EPOCH_S + seconds) * 1e9)
            writer.add_message(channels[topic], time_ns, json.dumps(message).encode(), time_ns)
        writer.finish()


def test_a_still_screen_stands_and_raw_motion_is_the_one_that_counts(captures, out):
    repeats = [(1.2 + n / 10, "keyboard", {"event_type": "press", "vk": 87}) for n in range(5)]
    cursor = [(n, "mouse", {"event_type": "move", "x": 100 * n, "y": 0}) for n in (1, 2)]
    raw = [
        (1.5, "mouse/raw", {"last_x": 7, "last_y": -3, "button_flags": 0}),
        (2.5, "mouse/raw", {"dx": 1, "dy": 0}),
    ]
    write_owamcap(captures, [*range(31), *range(90, 150)], repeats + cursor + raw)
    update(captures, out)
    item, presses = window(out, 40, fps=10)
    assert list(map(number_of, item["rgb"])) == [*range(0, 30, 3), *[30] * 20, *range(31, 61, 3)]
    assert presses == {"w": 1}
    assert item["inputs"]["mouse"][[15, 25]].tolist() == [[7, -3], [1, 0]]
    assert np.abs(item["inputs"]["mouse"]).sum() == 11


def test_a_torn_mcap_fails_its_session(captures, out):
    write_owamcap(captures, list(range(9)), [])
    (captures / "play.mcap").write_bytes((captures / "play.mcap").read_bytes()[:-60])
    assert "play.mcap is cut off" in update(captures, out)["play"].error


def write_owl(folder, events, digits=6):
    numbered_video(folder / "recording.mp4", 200, 60)
    (folder / "metadata.json").write_text('{"game_exe": "Quarry.exe"}')
    lines = [f'{EPOCH_S + seconds:.{digits}f},{kind},"{arguments}"' for seconds, kind, arguments in events]
    (folder / "inputs.csv").write_text("\n".join(["timestamp,event_type,event_args", *lines]))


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
