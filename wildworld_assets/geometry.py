"""The pinhole camera of a capture, and the areas that bodies cover in its picture."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import scipy
import shapely
from numpy.typing import NDArray

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Camera:
    intrinsics: Floats
    """fx, fy, cx, cy in pixels."""
    position: Floats
    rotation: Floats
    """The camera-to-world quaternion x, y, z, w, with OpenGL axes: x right, y up, looking down -z."""

    @property
    def is_known(self) -> bool:
        values = np.concatenate([self.intrinsics, self.position, self.rotation])
        return bool(np.isfinite(values).all() and np.linalg.norm(self.rotation) > 1e-9)

    def to_view(self, world_points: Floats) -> Floats:
        """Points in OpenCV's camera axes: x right, y down, z the depth along the view axis."""
        camera_to_world: Floats = scipy.spatial.transform.Rotation.from_quat(self.rotation).as_matrix()
        view: Floats = (world_points - self.position) @ camera_to_world * np.array([1.0, -1.0, -1.0])
        return view

    def project(self, world_points: Floats) -> Floats:
        """Pixel x and y per point; NaN for one that is unknown or not in front of the camera."""
        if not self.is_known:
            return np.full((len(world_points), 2), np.nan)
        view = self.to_view(world_points)
        depth = np.where(view[:, 2:] > 1e-9, view[:, 2:], np.nan)
        return view[:, :2] / depth * self.intrinsics[:2] + self.intrinsics[2:]


def largest_overlap(skeletons: Sequence[Floats], camera: Camera, *, width: int, height: int) -> float:
    """The largest share of one skeleton's area in the picture that another one covers."""
    picture = shapely.box(0, 0, width, height)
    areas = []
    for joints in skeletons:
        pixels = camera.project(joints)
        pixels = pixels[np.isfinite(pixels).all(axis=1)]
        if len(pixels) >= 3 and (area := shapely.multipoints(pixels).convex_hull & picture).area > 1e-6:
            areas.append(area)
    shares = ((a & b).area / min(a.area, b.area) for a, b in combinations(areas, 2))
    return min(1.0, float(max(shares, default=0.0)))


def intrinsics_as_shown(intrinsics: Floats, frames: NDArray[np.int64], picture: Mapping[str, Any]) -> Floats:
    """`(frames, 4)` intrinsics in pixels of the pictures that we give, where frames were stored at another size.

    `picture` is the metadata of `qr_timestamps`. A log may or may not follow a change of size. It is taken to
    mean whichever size has its principal point nearer to the middle.
    """
    shown, middle = intrinsics.copy(), np.array([picture["width"], picture["height"]]) / 2
    for first, last, *scales in picture.get("resized", ()):
        scaled = intrinsics * (scales * 2)
        miss, miss_if_scaled = (
            np.abs(candidate[:, 2:] - middle).sum(axis=1) for candidate in (intrinsics, scaled)
        )
        follows = (first <= frames) & (frames <= last) & (miss_if_scaled < miss)
        shown[follows] = scaled[follows]
    return shown
