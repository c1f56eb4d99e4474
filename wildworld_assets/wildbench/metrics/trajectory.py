"""Camera Control: the errors of an estimated trajectory. Poses are (frames, 4, 4), camera to world."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.spatial.transform import Rotation, Slerp

from wildworld_assets.geometry import Floats

Alignment = Literal["first_frame", "rigid", "similarity"]

# Small enough to change nothing where the positions settle the rotation by themselves.
_ORIENTATION_WEIGHT = 1e-10
_STILL = 1e-18


@dataclass(frozen=True)
class TrajectoryErrors:
    """Root mean squares: of each pose (ATE), and of each step between neighbours (RPE)."""

    ate: float
    rpe: float
    ate_degrees: float
    rpe_degrees: float


def poses_from(rotations: Floats, positions: Floats) -> Floats:
    """`(frames, 4, 4)` poses from `(frames, 3, 3)` rotations and `(frames, 3)` positions."""
    poses = still_poses(len(positions))
    poses[:, :3, :3], poses[:, :3, 3] = rotations, positions
    return poses


def still_poses(frames: int) -> Floats:
    """`(frames, 4, 4)` identity poses."""
    return np.tile(np.eye(4), (frames, 1, 1))


def relative_to_first(poses: Floats) -> Floats:
    """The poses in the first one's axes."""
    relative: Floats = np.linalg.inv(poses[0]) @ poses
    return relative


def interpolate_poses(poses: Floats, frames: Floats, wanted: Floats) -> Floats:
    """The poses at `wanted`, from those at the rising `frames`. Beyond either end the camera stands still."""
    rotations = Slerp(frames, Rotation.from_matrix(poses[:, :3, :3]))(np.clip(wanted, frames[0], frames[-1]))
    positions = np.stack([np.interp(wanted, frames, axis) for axis in poses[:, :3, 3].T], axis=1)
    return poses_from(rotations.as_matrix(), positions)


def _scale(true: Floats, estimated: Floats) -> float:
    """The least-squares factor. Never negative, which would reward going the opposite way."""
    squared_norm = (estimated**2).sum()
    return max(0.0, float((true * estimated).sum() / squared_norm)) if squared_norm > _STILL else 0.0


def _best_rotation(true: Floats, estimated: Floats) -> Floats:
    """Umeyama's, for centred positions. The orientations decide what a straight or still path leaves open."""
    of_positions = true[:, :3, 3].T @ estimated[:, :3, 3]
    of_orientations = (true[:, :3, :3] @ estimated[:, :3, :3].mT).mean(axis=0)
    size = np.linalg.norm(of_positions)
    left, _, right = np.linalg.svd(
        (of_positions / size if size > _STILL else 0) + _ORIENTATION_WEIGHT * of_orientations
    )
    rotation: Floats = left @ np.diag([1, 1, np.sign(np.linalg.det(left @ right))]) @ right
    return rotation


def _centred(poses: Floats) -> Floats:
    return poses_from(poses[:, :3, :3], poses[:, :3, 3] - poses[:, :3, 3].mean(axis=0))


def align(true: Floats, estimated: Floats, alignment: Alignment = "first_frame") -> tuple[Floats, Floats]:
    """Both trajectories in the axes of the first true pose, the estimate fitted to the truth."""
    true, estimated = relative_to_first(true), relative_to_first(estimated)
    rotations, positions = estimated[:, :3, :3], estimated[:, :3, 3]
    centre = np.zeros(3)
    if alignment != "first_frame":
        centre, estimated = true[:, :3, 3].mean(axis=0), _centred(estimated)
        turn = _best_rotation(_centred(true), estimated)
        rotations, positions = turn @ rotations, estimated[:, :3, 3] @ turn.T
    scale = 1 if alignment == "rigid" else _scale(true[:, :3, 3] - centre, positions)
    return true, poses_from(rotations, centre + scale * positions)


def _root_mean_squares(true: Floats, estimated: Floats) -> tuple[float, float]:
    errors = np.linalg.inv(true) @ estimated
    degrees = np.degrees(Rotation.from_matrix(errors[:, :3, :3]).magnitude())
    return float(np.sqrt((errors[:, :3, 3] ** 2).sum(axis=1).mean())), float(np.sqrt((degrees**2).mean()))


def _steps(poses: Floats) -> Floats:
    steps: Floats = np.linalg.inv(poses[:-1]) @ poses[1:]
    return steps


def trajectory_errors(true: Floats, aligned: Floats) -> TrajectoryErrors:
    """Of two trajectories from `align`, with at least two poses each."""
    ate, ate_degrees = _root_mean_squares(true, aligned)
    rpe, rpe_degrees = _root_mean_squares(_steps(true), _steps(aligned))
    return TrajectoryErrors(ate, rpe, ate_degrees, rpe_degrees)
