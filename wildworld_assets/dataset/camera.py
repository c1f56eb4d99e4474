"""A clip's camera as trainers take it: its crop, matrices in OpenCV axes, the pose file and Plücker rays."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cv2
import numpy as np
import scipy
from numpy.typing import ArrayLike, NDArray

from wildworld_assets.errors import UsageError
from wildworld_assets.geometry import Floats
from wildworld_assets.video.encoding import Size

CLIP_SIZE = (544, 960)
_OPENGL_TO_OPENCV = np.array([1.0, -1.0, -1.0])
_POSE_HEADER = "time fx/W(16:9) fy/H(16:9) cx/W cy/H 0 0 world_to_camera(3x4,row-major,OpenCV) format=2"
_POSE_ASPECT = 16 / 9


@dataclass(frozen=True)
class Framing:
    source_size: Size
    size: Size

    @cached_property
    def box(self) -> tuple[int, int, int, int]:
        """x, y, width and height of what is shown, in whole pixels of the source."""
        (source_height, source_width), (height, width) = self.source_size, self.size
        scale = max(height / source_height, width / source_width)
        shown_height, shown_width = max(1, round(height / scale)), max(1, round(width / scale))
        return (
            (source_width - shown_width) // 2,
            (source_height - shown_height) // 2,
            shown_width,
            shown_height,
        )

    def picture(self, rgb: NDArray[np.uint8], out: NDArray[np.uint8] | None = None) -> NDArray[Any]:
        if rgb.shape[:2] != self.source_size:
            rgb = np.asarray(cv2.resize(rgb, self.source_size[::-1]), np.uint8)
        x, y, width, height = self.box
        # Linear interpolation would skip whole pixels beyond a halving.
        method = cv2.INTER_AREA if width >= 2 * self.size[1] else cv2.INTER_LINEAR
        return cv2.resize(rgb[y : y + height, x : x + width], self.size[::-1], out, interpolation=method)

    def codes(self, depth: NDArray[Any]) -> NDArray[Any]:
        """The code under each pixel's centre: a blend would be a surface that is not there.

        The depth picture may have another resolution than the RGB one.
        """
        x, y, width, height = self.box
        for axis, (start, length) in enumerate([(y, height), (x, width)]):
            centres = start + (np.arange(self.size[axis]) + 0.5) * length / self.size[axis]
            depth = depth.take((centres * depth.shape[axis] / self.source_size[axis]).astype(np.intp), axis)
        return depth

    def intrinsics(self, source_intrinsics: Floats) -> Floats:
        """fx, fy, cx, cy on the last axis. A pixel's centre is at +0.5."""
        x, y, width, height = self.box
        framed: Floats = (source_intrinsics - [0, 0, x, y]) * (
            [self.size[1] / width, self.size[0] / height] * 2
        )
        return framed


@dataclass(frozen=True)
class CameraTrack:
    """One entry per frame, all NaN where the camera is unknown."""

    intrinsics: Floats
    """`(frames, 4)`: fx, fy, cx, cy in pixels of a picture of `size`."""
    camera_to_world: Floats
    """`(frames, 4, 4)` in OpenCV's axes: x right, y down, looking down z."""
    size: Size

    @classmethod
    def from_log(cls, intrinsics: Floats, positions: Floats, rotations: Floats, size: Size) -> "CameraTrack":
        """`rotations` are the log's quaternions, in OpenGL's axes."""
        known = np.isfinite(np.hstack([intrinsics, positions, rotations])).all(axis=1)
        known &= (np.linalg.norm(rotations, axis=1) > 1e-9) & (intrinsics[:, :2] != 0).all(axis=1)
        poses = np.tile(np.eye(4), (len(known), 1, 1))
        turns = scipy.spatial.transform.Rotation.from_quat(np.where(known[:, None], rotations, [0, 0, 0, 1]))
        poses[:, :3, :3], poses[:, :3, 3] = turns.as_matrix() * _OPENGL_TO_OPENCV, positions
        poses[~known] = np.nan
        return cls(np.where(known[:, None], intrinsics, np.nan), poses, size)

    @classmethod
    def from_pose_file(cls, text: str, size: Size) -> "CameraTrack":
        """The inverse of `pose_file`. Format 1 had its focal lengths in units of the picture's own sides."""
        header, *lines = text.splitlines()
        rows, (height, width) = np.loadtxt(lines, ndmin=2), size
        units_px = [width, height, width, height] if header.endswith("format=1") else _pose_units_px(size)
        poses = np.tile(np.eye(4), (len(rows), 1, 1))
        poses[:, :3] = rows[:, 7:].reshape(len(rows), 3, 4)
        poses[np.isnan(rows[:, 1])] = np.nan
        return cls(rows[:, 1:5] * units_px, _inverse(poses), size)

    def stretched(self, size: Size) -> "CameraTrack":
        """For the same pictures at another size."""
        scale = np.tile(np.divide(size, self.size)[::-1], 2)
        return CameraTrack(self.intrinsics * scale, self.camera_to_world, size)

    @property
    def known(self) -> NDArray[np.bool_]:
        return np.isfinite(self.intrinsics[:, 0])

    @property
    def world_to_camera(self) -> Floats:
        return _inverse(self.camera_to_world)

    def pose_file(self, fps: float) -> str:
        """The text that CameraCtrl and VideoX-Fun read."""
        frames = len(self.intrinsics)
        columns = [
            np.arange(frames)[:, None] / fps,
            self.intrinsics / _pose_units_px(self.size),
            np.zeros((frames, 2)),
            self.world_to_camera[:, :3].reshape(frames, 12),
        ]
        lines = [" ".join(f"{number + 0:.10g}" for number in row) for row in np.hstack(columns)]
        return "\n".join([_POSE_HEADER, *lines]) + "\n"


def _pose_units_px(size: Size) -> list[float]:
    """What fx, fy, cx and cy are divided by.

    VideoX-Fun takes a picture to be the middle of a 16:9 frame that just covers it, and the focal lengths to be
    that frame's. The principal point it takes to be the picture's own.
    """
    height, width = size
    return [max(width, height * _POSE_ASPECT), max(height, width / _POSE_ASPECT), width, height]


def _inverse(poses: Floats) -> Floats:
    inverse = poses.copy()
    inverse[..., :3, :3] = poses[..., :3, :3].swapaxes(-1, -2)
    inverse[..., :3, 3:] = -inverse[..., :3, :3] @ poses[..., :3, 3:]
    return inverse


def plucker_embedding(intrinsics: ArrayLike, camera_to_world: ArrayLike, size: Size) -> NDArray[np.float32]:
    """`(frames, height, width, 6)`: origin × direction, then the unit direction, of each pixel's ray.

    Takes `(frames, 4)` intrinsics in pixels of `size`, and `(frames, 4, 4)` poses in OpenCV's axes. The rays
    are in the first frame's axes, at the world's scale.
    """
    lenses, poses = np.asarray(intrinsics, np.float64), np.asarray(camera_to_world, np.float64)
    if lenses.ndim != 2 or lenses.shape[1] != 4 or poses.shape != (len(lenses), 4, 4):
        raise UsageError(
            f"intrinsics must be (frames, 4) and poses (frames, 4, 4), not {lenses.shape} and {poses.shape}."
        )
    height, width = size
    embedding = np.empty((len(lenses), height, width, 6), np.float32)
    rays: NDArray[Any] = np.ones((height, width, 3), np.float32)
    for frame, ((fx, fy, cx, cy), pose) in enumerate(zip(lenses, _inverse(poses[:1]) @ poses, strict=True)):
        rays[..., 0] = (np.arange(width) + 0.5 - cx) / fx
        rays[..., 1] = (np.arange(height)[:, None] + 0.5 - cy) / fy
        axes = pose[:3, :3].T
        to_line = np.hstack([np.cross(pose[:3, 3], axes), axes]).astype(np.float32)
        lengths = np.sqrt(np.einsum("hwc,hwc->hw", rays, rays))
        np.matmul(rays / lengths[..., None], to_line, out=embedding[frame])
    return embedding
