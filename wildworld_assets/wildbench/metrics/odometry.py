"""The camera's path through a video: corners followed by Lucas-Kanade, PnP, and bundle adjustment.

A point is a ray from the frame that first saw it, and an inverse depth. That stays well defined with no
parallax, so a camera that only turns, or stands still, needs no case of its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.spatial.transform import Rotation

from wildworld_assets.geometry import Floats
from wildworld_assets.wildbench.metrics.quality import Picture, dense_flow, grey, reduced
from wildworld_assets.wildbench.metrics.trajectory import poses_from, still_poses

Indexes = NDArray[np.intp]
_OUTLIER_PIXELS = 1.5
_NEAREST = 0.05
# In pixels of error per unit of relative change. It holds the scale, and the depths that nothing measures.
_DEPTH_PRIOR_PIXELS = 0.15
_DAMPING = 1e-4
_SETTLED = 2e-5
_MIN_INVERSE_DEPTH = 1e-3
_CORNERS = 250
_CORNER_SPACING = 10
_ROUND_TRIP_PIXELS = 0.7
_OVERLAY_SPEED_SHARE = 0.2
_MIN_POINTS = 12
_FREE_FRAMES = 6
_REMEMBERED_FRAMES = 10
_NEIGHBOURS = 7
_OPENING_FRAMES = 9
# Two views of a flat scene fit two motions, and refining keeps to the nearer. So the opening is solved from
# several guesses of how nearness grows across the picture: a floor, a wall ahead, and a wall on either side.
_FIRST_SLOPES = np.array([[0, 3.0], [0, 0], [-1.5, 0], [1.5, 0]])
_NONE: Any = None


@dataclass(frozen=True)
class Sightings:
    """Where points were seen again, one row each."""

    frame: Indexes
    point: Indexes
    ray: Floats
    """x / z and y / z."""

    def where(self, wanted: NDArray[np.bool_]) -> "Sightings":
        return Sightings(self.frame[wanted], self.point[wanted], self.ray[wanted])


@dataclass(frozen=True)
class Reconstruction:
    """Its arrays are refined in place."""

    world_to_camera: Floats
    first_frame: Indexes
    first_ray: Floats
    """x / z, y / z and 1."""
    inverse_depth: Floats
    expected_inverse_depth: Floats
    focal_pixels: float

    def world_points(self, points: Indexes) -> Floats:
        poses = np.linalg.inv(self.world_to_camera)[self.first_frame[points]]
        in_camera = self.first_ray[points] / self.inverse_depth[points, None]
        world: Floats = np.einsum("nij,nj->ni", poses[:, :3, :3], in_camera) + poses[:, :3, 3]
        return world


def _by_pose(slope: Floats, position: Floats, inverse_depth: Floats) -> Floats:
    """The slope by a camera's small shift and turn, from the slope by a point's position in that camera."""
    return np.concatenate([slope * inverse_depth[:, None, None], np.cross(position[:, None], slope)], axis=2)


def _reproject(scene: Reconstruction, seen: Sightings) -> tuple[Floats, Floats, Floats]:
    """Per sighting: the pose of its frame from its point's first, the point's position, and the error in pixels."""
    to_first = np.linalg.inv(scene.world_to_camera)[scene.first_frame[seen.point]]
    between = scene.world_to_camera[seen.frame] @ to_first
    position = np.einsum("nij,nj->ni", between[:, :3, :3], scene.first_ray[seen.point])
    position += scene.inverse_depth[seen.point, None] * between[:, :3, 3]
    position[:, 2] = np.maximum(position[:, 2], _NEAREST)
    return between, position, (position[:, :2] / position[:, 2:] - seen.ray) * scene.focal_pixels


def misfit(scene: Reconstruction, seen: Sightings) -> float:
    """The sum of the errors, with little added for how wrong an outlier is."""
    return float(np.log1p((_reproject(scene, seen)[2] ** 2).sum(axis=1) / _OUTLIER_PIXELS**2).sum())


def _linearise(scene: Reconstruction, seen: Sightings, leniency: float) -> tuple[Floats, Floats, Floats]:
    """Per sighting and axis: the weighted error, and its slopes by the two poses (12) and by the depth."""
    ray, inverse_depth = scene.first_ray[seen.point], scene.inverse_depth[seen.point]
    between, position, error = _reproject(scene, seen)
    turn, shift, depth = between[:, :3, :3], between[:, :3, 3], position[:, 2:]
    projected = position[:, :2] / depth
    # Geman-McClure: what moves by itself ends with no say.
    weight = (depth > _NEAREST) / (
        1 + (error**2).sum(axis=1, keepdims=True) / (leniency * _OUTLIER_PIXELS) ** 2
    )
    slope = np.concatenate([np.broadcast_to(np.eye(2), (len(ray), 2, 2)), -projected[:, :, None]], axis=2)
    slope *= (weight * scene.focal_pixels / depth)[:, :, None]
    by_poses = [_by_pose(slope, position, inverse_depth), -_by_pose(slope @ turn, ray, inverse_depth)]
    return weight * error, np.concatenate(by_poses, axis=2), np.einsum("nij,nj->ni", slope, shift)


def _step(scene: Reconstruction, seen: Sightings, free: range, leniency: float) -> float:
    """One Gauss-Newton step, with the depths eliminated. Gives the largest change to a pose."""
    error, by_poses, by_depth = _linearise(scene, seen, leniency)
    points, point = np.unique(seen.point, return_inverse=True)
    frames = np.stack([seen.frame, scene.first_frame[seen.point]], axis=1)
    # Fixed poses share one spare block of columns, which is cut off.
    blocks, size = np.where(frames >= free.start, frames - free.start, len(free)), 6 * len(free)
    columns = np.repeat((6 * blocks[:, :, None] + np.arange(6)).reshape(-1, 12), 2, axis=0)
    rows = np.arange(error.size + 1)
    poses = sparse.csr_array((by_poses.ravel(), columns.ravel(), 12 * rows), (error.size, size + 6))
    depths = sparse.csr_array((by_depth.ravel(), np.repeat(point, 2), rows), (error.size, len(points)))

    expected = scene.expected_inverse_depth[points]
    prior = (_DEPTH_PRIOR_PIXELS / expected) ** 2
    stiffness = np.bincount(point, (by_depth**2).sum(axis=1)) + prior
    depth_pull = depths.T @ error.ravel() + prior * (scene.inverse_depth[points] - expected)
    transposed = poses.T.tocsr()[:size]
    coupling = (transposed @ depths).toarray()
    normal = (transposed @ poses).toarray()[:, :size]
    normal += np.diag(_DAMPING * normal.diagonal() + 1) - (coupling / stiffness) @ coupling.T
    change = np.linalg.solve(normal, coupling @ (depth_pull / stiffness) - transposed @ error.ravel())

    moved = scene.inverse_depth[points] - (depth_pull + change @ coupling) / stiffness
    scene.inverse_depth[points] = np.maximum(moved, _MIN_INVERSE_DEPTH)
    shifts, turns = np.hsplit(change.reshape(-1, 6), 2)
    nudges = poses_from(Rotation.from_rotvec(turns).as_matrix(), shifts)
    scene.world_to_camera[free] = nudges @ scene.world_to_camera[free]
    return float(np.abs(change).max())


def adjust(scene: Reconstruction, seen: Sightings, free: range, leniencies: Sequence[float]) -> None:
    """Refines the poses in `free`, which ends with the last frame seen, and the depths of the points seen.

    Takes a step per leniency, a factor on what counts as an outlier. A lenient start lets a point whose depth
    was badly guessed come in.
    """
    for leniency in leniencies if len(seen.frame) else ():
        if _step(scene, seen, free, leniency) < _SETTLED:
            return


class NoPosesError(Exception):
    """The message says why."""


@dataclass(frozen=True)
class _Corners:
    """Those of one frame. Ids are given out in order, from 0."""

    ids: Indexes
    pixels: NDArray[np.float32]


def _follow(before: Picture, after: Picture, corners: _Corners) -> _Corners:
    """Dense flow makes the first guess, which a fast turn needs. A corner must find its way back."""
    if not len(corners.ids):
        return corners
    columns, rows = corners.pixels.astype(int).T
    guess = dense_flow(before, after)[rows, columns]
    options: Any = {"winSize": (15, 15), "maxLevel": 1, "flags": cv2.OPTFLOW_USE_INITIAL_FLOW}
    there, found, _ = cv2.calcOpticalFlowPyrLK(
        before, after, corners.pixels, corners.pixels + guess, **options
    )
    back, _, _ = cv2.calcOpticalFlowPyrLK(after, before, there, there - guess, **options)
    inside = ((there >= 2) & (there < np.array(after.shape[::-1]) - 3)).all(axis=1)
    returned = np.linalg.norm(back - corners.pixels, axis=1) < _ROUND_TRIP_PIXELS
    kept = found.ravel().astype(bool) & inside & returned
    return _Corners(corners.ids[kept], there[kept].astype(np.float32))


def _replenish(picture: Picture, corners: _Corners, next_id: int) -> _Corners:
    if len(corners.ids) > 0.9 * _CORNERS:
        return corners
    free = np.full(picture.shape, 255, np.uint8)
    for x, y in corners.pixels.astype(int).tolist():
        cv2.circle(free, (x, y), _CORNER_SPACING, 0, -1)
    found = cv2.goodFeaturesToTrack(picture, _CORNERS - len(corners.ids), 0.003, _CORNER_SPACING, mask=free)
    fresh = np.empty((0, 2), np.float32) if found is None else found.reshape(-1, 2).astype(np.float32)
    ids = np.concatenate([corners.ids, next_id + np.arange(len(fresh))])
    return _Corners(ids, np.concatenate([corners.pixels, fresh]))


def _corner_sightings(pictures: Sequence[Picture], intrinsics: Floats) -> Sightings:
    corners, next_id, found = _Corners(np.empty(0, np.intp), np.empty((0, 2), np.float32)), 0, []
    for frame, picture in enumerate(pictures):
        corners = _replenish(picture, _follow(pictures[frame - 1], picture, corners), next_id)
        next_id = max(next_id, int(corners.ids.max(initial=-1)) + 1)
        found.append(corners)
    # OpenCV puts a pixel's centre at a whole number, and the intrinsics at a half.
    pixels = np.concatenate([corners.pixels for corners in found]) + 0.5
    return Sightings(
        frame=np.repeat(np.arange(len(found)), [len(corners.ids) for corners in found]),
        point=np.concatenate([corners.ids for corners in found]),
        ray=(pixels - intrinsics[2:]) / intrinsics[:2],
    )


def _without_overlays(seen: Sightings) -> Sightings:
    """Drops the corners that keep still on the screen while the rest move: a HUD, or the followed player."""
    order = np.lexsort((seen.frame, seen.point))
    frame, point = seen.frame[order][1:], seen.point[order][1:]
    followed = np.diff(seen.point[order]) == 0
    moves = np.linalg.norm(np.diff(seen.ray[order], axis=0), axis=1)[followed]
    frame, point, typical = frame[followed], point[followed], np.zeros(len(moves))
    for number in np.unique(frame):
        typical[frame == number] = np.median(moves[frame == number])
    lag = np.bincount(point, moves - _OVERLAY_SPEED_SHARE * typical, minlength=len(order))
    kept = seen.where(lag[seen.point] >= 0)
    return Sightings(kept.frame, np.unique(kept.point, return_inverse=True)[1], kept.ray)


def _pnp_step(scene: Reconstruction, previous: Floats, seen: Sightings) -> Floats:
    points = scene.world_points(seen.point) @ previous[:3, :3].T + previous[:3, 3]
    found, turn, shift, _ = cv2.solvePnPRansac(
        *(points, seen.ray, np.eye(3), _NONE, np.zeros((3, 1)), np.zeros((3, 1))),
        useExtrinsicGuess=True,
        iterationsCount=30,
        reprojectionError=3 / scene.focal_pixels,
    )
    # A plane of points has a mirror solution, far from any step that a camera takes.
    if found and np.linalg.norm(turn) < 1 and np.linalg.norm(shift) < np.median(np.abs(points[:, 2])) / 2:
        return np.vstack([np.hstack([cv2.Rodrigues(turn)[0], shift]), [0, 0, 0, 1]])
    return np.eye(4)


def _locate(scene: Reconstruction, frame: int, seen: Sightings) -> None:
    """A first pose for a frame: by PnP, or by repeating the last step if that fits better."""
    poses = scene.world_to_camera
    previous = poses[frame - 1]

    def misfit_at(pose: Floats) -> float:
        poses[frame] = pose
        return misfit(scene, seen)

    # Through a quaternion, or rounding errors would double with every frame.
    repeated = previous @ np.linalg.inv(poses[max(0, frame - 2)]) @ previous
    repeated[:3, :3] = Rotation.from_matrix(repeated[:3, :3]).as_matrix()
    poses[frame] = min(repeated, _pnp_step(scene, previous, seen) @ previous, key=misfit_at)


def _guess_new_depths(scene: Reconstruction, frame: int, known: Sightings) -> None:
    """A new corner starts at the depth of its neighbours in the picture, which carries the scale along."""
    new, pose = scene.first_frame == frame, scene.world_to_camera[frame]
    if len(known.point) and new.any():
        depths = np.abs(scene.world_points(known.point) @ pose[2, :3] + pose[2, 3])
        gaps = np.linalg.norm(scene.first_ray[new, None, :2] - known.ray, axis=2)
        guess = np.median(1 / depths[gaps.argsort(axis=1)[:, :_NEIGHBOURS]], axis=1)
        scene.inverse_depth[new] = guess
        scene.expected_inverse_depth[new] = np.maximum(guess, np.median(1 / depths) / 2)


def _extend(scene: Reconstruction, again: Sightings, frames: range) -> None:
    """A frame with too few points keeps the pose of the one before."""
    for frame in frames:
        scene.world_to_camera[frame] = scene.world_to_camera[frame - 1]
        now = again.where(again.frame == frame)
        if len(now.point) >= _MIN_POINTS:
            _locate(scene, frame, now)
            recent = again.where((again.frame <= frame) & (again.frame > frame - _REMEMBERED_FRAMES))
            adjust(scene, recent, range(max(1, frame + 1 - _FREE_FRAMES), frame + 1), (4, 2, 1))
        _guess_new_depths(scene, frame, now)


def _solve(sightings: Sightings, frames: int, focal_pixels: float) -> Floats:
    firsts = np.unique(sightings.point, return_index=True)[1]
    first_frame, rays = (
        sightings.frame[firsts],
        np.column_stack([sightings.ray[firsts], np.ones(len(firsts))]),
    )
    again = sightings.where(sightings.frame != first_frame[sightings.point])
    lost = int((np.bincount(again.frame, minlength=frames)[1:] < _MIN_POINTS).sum())
    if lost > (frames - 1) / 2:
        raise NoPosesError(f"too little could be followed, in {lost} of {frames - 1} steps")

    opening, starts = range(1, min(frames, _OPENING_FRAMES)), []
    for slope in _FIRST_SLOPES:
        guess = np.exp(rays[:, :2] @ slope)
        starts.append(
            Reconstruction(still_poses(frames), first_frame, rays, guess, guess.copy(), focal_pixels)
        )
        _extend(starts[-1], again, opening)
    scene = min(starts, key=lambda start: misfit(start, again.where(again.frame < opening.stop)))
    _extend(scene, again, range(opening.stop, frames))
    adjust(scene, again, range(1, frames), (1, 1, 1))
    return np.linalg.inv(scene.world_to_camera).astype(np.float64)


def estimate_poses(frames: Sequence[Picture], intrinsics: Floats) -> Floats:
    """Camera-to-world poses in OpenCV's axes, at an arbitrary scale, from RGB frames and fx, fy, cx, cy."""
    pictures, scale = reduced([grey(frame) for frame in frames])
    intrinsics = intrinsics * np.tile(scale, 2)
    try:
        sightings = _without_overlays(_corner_sightings(pictures, intrinsics))
        poses = _solve(sightings, len(frames), float(intrinsics[:2].mean()))
    except (np.linalg.LinAlgError, cv2.error) as error:
        raise NoPosesError("the solver broke down") from error
    if not np.isfinite(poses).all():
        raise NoPosesError("the solver broke down")
    return poses
