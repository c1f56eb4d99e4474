"""Recordings as people have them: a video and a table, with no clock."""

import json

import cv2
import numpy as np
import polars as pl
from scipy.spatial.transform import Rotation

from tests.support.captures import numbered_picture, write_video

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
