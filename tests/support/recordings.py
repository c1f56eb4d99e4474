"""Recordings as people have them: a video and a table, with no clock."""

import json

import cv2
import numpy as np
import polars as pl
from mcap.writer import Writer
from scipy.spatial.transform import Rotation

from tests.support.captures import numbered_picture, write_video
from wildworld_assets.sources.base import source_of
from wildworld_assets.sources.finding import list_captures
from wildworld_assets.storage import open_store

EPOCH_S = 1_750_000_000
ROOM_SIZE, ROOM_FOCAL = (256, 144), 180.0
_HALF_ROOM = 5.0
# The camera's right, up and back in each engine's own axes, and ours in its world. From each one's manual.
CONVENTIONS = {
    "opengl": (np.eye(3), np.eye(3)),
    "opencv": (np.diag([1.0, -1, -1]), np.eye(3)),
    "unity": (np.diag([1.0, 1, -1]),) * 2,
    "unreal": (np.array([[0.0, 0, -1], [1, 0, 0], [0, 1, 0]]),) * 2,
    "ned": (np.array([[0.0, 0, -1], [1, 0, 0], [0, -1, 0]]),) * 2,
}
CAMERA_FIELDS = {
    "timestamp": "t",
    "camera.pos": ["cx", "cy", "cz"],
    "camera.rot": ["qx", "qy", "qz", "qw"],
    "camera.K": ["fx", "fy", "px", "py"],
}


def numbered_video(path, frames=100, fps=30, *, first=0, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    return write_video(path, map(numbered_picture, range(first, first + frames)), fps, **options)


def describe(path, **keys):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        json.dumps({"format": 1, "fps": 30, "sync": "index", "rgb": {"file": "video.mp4"}} | keys)
    )
    return path


def walk(frames, seed=0):
    """Places and OpenGL poses of a camera that turns about every axis, in fits and starts."""
    speeds = np.random.default_rng(seed).normal(size=(frames // 6 + 1, 6)).repeat(6, axis=0)[:frames]
    travelled = np.cumsum(speeds * [0.03, 0.02, 0.03, 0.015, 0.008, 0.004], axis=0)
    return travelled[:, :3], Rotation.from_euler("YXZ", travelled[:, 3:] + [0.6, 0.3, 0.1]).as_matrix()


def room_pictures(places, poses):
    """The inside of a cube with mottled walls, by casting a ray through each pixel."""
    chance, (width, height) = np.random.default_rng(0), ROOM_SIZE
    walls = sum(cv2.resize(chance.random((n, n), np.float32), (1024, 1024)) for n in (24, 90, 200)) * 85
    x, y = np.meshgrid(np.arange(width) + 0.5 - width / 2, np.arange(height) + 0.5 - height / 2)
    rays = np.dstack([x, -y, np.full_like(x, -ROOM_FOCAL)])
    for place, pose in zip(places, poses, strict=True):
        ways = rays @ pose.T
        reach = ((np.sign(ways) * _HALF_ROOM - place) / ways).min(axis=2, keepdims=True)
        spots = ((place + reach * ways) @ [[30, 9], [-9, 30], [17, -17]] + 512).astype(np.float32)
        yield cv2.remap(walls, spots, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT).astype(np.uint8)


def camera_rows(places, poses, axes="opengl", fps=30):
    """As an engine with those axes would log them. The player is 4 ahead, and a little to the right."""
    own, world = CONVENTIONS[axes]
    players = places + poses @ [0.5, -0.25, -4]
    numbers = [places @ world.T, Rotation.from_matrix(world @ poses @ own.T).as_quat(), players @ world.T]
    rows = pl.DataFrame(
        np.hstack(numbers), ["cx", "cy", "cz", "qx", "qy", "qz", "qw", "x", "y", "z"], orient="row"
    )
    lens = {"fx": ROOM_FOCAL, "fy": ROOM_FOCAL, "px": ROOM_SIZE[0] / 2, "py": ROOM_SIZE[1] / 2}
    return rows.select(pl.Series("t", np.arange(rows.height) / fps), pl.all(), **lens)


def write_events(path, events):
    with path.open("w") as file:
        file.writelines(json.dumps({"timestamp_ms": ms, **event}) + "\n" for ms, event in events)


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


def write_owl(folder, events, digits=6, **about):
    numbered_video(folder / "recording.mp4", 200, 60)
    (folder / "metadata.json").write_text(json.dumps({"game_exe": "Quarry.exe"} | about))
    lines = [f'{EPOCH_S + seconds:.{digits}f},{kind},"{arguments}"' for seconds, kind, arguments in events]
    (folder / "inputs.csv").write_text("\n".join(["timestamp,event_type,event_args", *lines]))


def vpt_line(keys=(), buttons=(), chars="", dx=0, **more):
    return {
        "mouse": {"dx": dx, "dy": 0, "buttons": list(buttons), "newButtons": []},
        "keyboard": {"keys": [f"key.keyboard.{key}" for key in keys], "chars": chars},
        "xpos": 0,
        "ypos": 64,
        "zpos": 0,
        "yaw": 0,
        "pitch": 0,
        "hotbar": 0,
        "isGuiOpen": False,
    } | more


def stored_inputs(captures, name, seconds):
    """The rows of `player_inputs` for a public recorder's events, with EPOCH_S as 0. No video is decoded."""
    capture, first_us = list_captures(open_store(captures))[name], EPOCH_S * 10**6
    rows = source_of(capture).events(capture).stored(first_us, first_us + seconds * 10**6).rows
    return rows.with_columns(pl.col("start_us", "end_us") - first_us)


def spans(rows, kind):
    """In seconds, after the name if there is one."""
    chosen = rows.filter(kind=kind).select("name", (pl.col("start_us", "end_us") / 1e6).round(3))
    return [row if row[0] else row[1:] for row in chosen.iter_rows()]
