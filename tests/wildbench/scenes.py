"""A textured room seen by a moving camera, with two stick figures whose joints are known."""

from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from tests.support.captures import clock_picture, state, time_ms, write_log, write_spec, write_video
from wildworld_assets.wildbench.metrics.trajectory import poses_from

SIZE = (96, 160)
ROOM = np.array([[-14, 0, -16], [14, 7, 14]])
BONES = [(0, 1), (1, 2), (1, 3), (0, 4), (0, 5)]
TO_OPENCV = np.array([1, -1, -1])


@cache
def _texture():
    noise = np.random.default_rng(0).normal(size=(256, 256)).astype(np.float32)
    layers = sum(cv2.GaussianBlur(noise, (0, 0), sigma) * sigma for sigma in (1.5, 4))
    return np.clip(120 + 80 * layers, 0, 255).astype(np.uint8)


def intrinsics(size=SIZE):
    return np.array([0.8 * size[1], 0.8 * size[1], size[1] / 2, size[0] / 2])


def pose(position, yaw_degrees=0):
    """Camera to world, in OpenCV's axes."""
    turn = Rotation.from_euler("YX", [yaw_degrees, -8], degrees=True).as_matrix() * TO_OPENCV
    return poses_from(turn[None], np.array([position], float))[0]


def room(camera, size=SIZE):
    fx, fy, cx, cy = intrinsics(size)
    x, y = np.meshgrid((np.arange(size[1]) + 0.5 - cx) / fx, (np.arange(size[0]) + 0.5 - cy) / fy)
    rays = np.dstack([x, y, np.ones(size)]) @ camera[:3, :3].T + 1e-9
    reach = (np.where(rays > 0, ROOM[1], ROOM[0]) - camera[:3, 3]) / rays
    x, y, z = np.moveaxis(camera[:3, 3] + rays * reach.min(axis=2, keepdims=True), 2, 0)
    u, v = (6 * (x + z + 2 * y)).astype(np.float32), (6 * (z - x + 0.3 * y)).astype(np.float32)
    wall = reach.argmin(axis=2) != 1
    u, v = np.where(wall, 6 * (x + z), u).astype(np.float32), np.where(wall, 6 * y, v).astype(np.float32)
    return cv2.cvtColor(
        cv2.remap(_texture(), u, v, cv2.INTER_LINEAR, None, cv2.BORDER_REFLECT), cv2.COLOR_GRAY2RGB
    )


def _figure(x, z, swing):
    limbs = [[0, 1, 0], [0, 1.9, 0], [-0.8, 1.6 + swing, 0], [0.8, 1.6 - swing, 0], [-0.5, 0, 0], [0.5, 0, 0]]
    return np.array(limbs) + np.array([x, 0, z])


@dataclass
class Scene:
    seed: int = 0
    size: tuple = SIZE

    def __post_init__(self):
        self._phases = np.random.default_rng(self.seed).uniform(0, 2 * np.pi, 5)

    def _waves(self, seconds):
        return np.sin(self._phases + seconds * np.array([0.8, 0.5, 0.9, 1.5, 2.5]))

    def camera(self, seconds):
        a, b, c, *_ = self._waves(seconds)
        return pose([2 * a, 2.2, 7 + 1.5 * b], 10 * a + 4 * c)

    def bodies(self, seconds):
        _, b, _, d, e = self._waves(seconds)
        return _figure(-1.5 + 0.9 * d, 0.5, 0.3 * e), _figure(2.2 + b, -2 + d, -0.3 * e)

    def pixels(self, joints, seconds):
        camera, lens = self.camera(seconds), intrinsics(self.size)
        view = (joints - camera[:3, 3]) @ camera[:3, :3]
        return view[:, :2] / view[:, 2:] * lens[:2] + lens[2:]

    def picture(self, seconds):
        picture = room(self.camera(seconds), self.size)
        for joints, colour in zip(self.bodies(seconds), [(30, 60, 220), (210, 40, 30)], strict=True):
            ends = np.rint((self.pixels(joints, seconds) - 0.5) * 16).astype(int).tolist()
            for a, b in BONES:
                cv2.line(picture, ends[a], ends[b], colour, self.size[1] // 40, cv2.LINE_AA, 4)
        return picture

    def state(self, step, fps, party):
        camera, (player, monster), tick = self.camera(step / fps), self.bodies(step / fps), state(step, fps)
        turn = Rotation.from_matrix(camera[:3, :3] * TO_OPENCV).as_quat()
        tick["camera"] = {
            "K": intrinsics(self.size).tolist(),
            "pos": camera[:3, 3].tolist(),
            "rot": turn.tolist(),
        }
        tick["npc"]["list"][0] |= {"joints": player.tolist(), "pos": player[0].tolist()}
        tick["npc"]["list"] += [{"member_id": 9, "type_id": 2}] * (party - 1)
        tick["monster"]["list"][0] |= {"joints": monster.tolist(), "pos": monster[0].tolist()}
        return tick

    def capture(self, folder, *, party=1, fps=16):
        """Just long enough for one clip."""
        folder.mkdir(parents=True)
        steps = range(5 * fps + 2)
        write_video(folder / "rgb.mp4", (self.picture(step / fps) for step in steps), fps)
        write_video(folder / "clock.mkv", (clock_picture(f"{time_ms(s, fps):.3f}") for s in steps), fps)
        write_log(folder / "state.jsonl", [self.state(step, fps, party) for step in steps])
        write_spec(folder, fps=fps, skeleton_edges={"npc": BONES, "em_21": BONES})
