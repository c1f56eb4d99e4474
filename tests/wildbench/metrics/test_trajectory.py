from dataclasses import astuple

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from tests.support.commands import SHARED, needs_shared
from wildworld_assets.wildbench.metrics.trajectory import align, poses_from, still_poses, trajectory_errors

ALIGNMENTS = ["first_frame", "rigid", "similarity"]
ELSEWHERE = poses_from(Rotation.from_rotvec([[0.3, -1, 2]]).as_matrix(), np.array([[5.0, -2, 1]]))


def errors(true, estimated, alignment="first_frame"):
    return trajectory_errors(*align(true, estimated, alignment))


def straight(step):
    return poses_from(np.eye(3), np.arange(5)[:, None] * np.array(step, float))


def tum(name):
    rows = np.loadtxt(SHARED / f"real/trajectories/freiburg1_xyz-{name}.txt")
    return rows[:, 0], poses_from(Rotation.from_quat(rows[:, 4:]).as_matrix(), rows[:, 1:4])


@needs_shared
@pytest.mark.parametrize(
    ("name", "alignment", "pairs", "ate", "rpe", "rpe_degrees"),
    [
        ("rgbdslam", "rigid", 785, 0.0134701, 0.0057644, 0.353613),
        ("rgbdslam", "similarity", 785, 0.0133894, 0.0058057, 0.353613),
        ("ORB_kf_mono", "rigid", 32, 0.0243016, 0.0252659, 0.884849),
        ("ORB_kf_mono", "similarity", 32, 0.0097546, 0.0138349, 0.884849),
    ],
)
def test_real_trajectories_give_the_figures_of_evo(name, alignment, pairs, ate, rpe, rpe_degrees):
    (true_times, true), (times, estimated) = tum("groundtruth"), tum(name)
    gaps = np.abs(times[:, None] - true_times)
    paired = gaps.min(axis=1) <= 0.01
    found = errors(true[gaps.argmin(axis=1)[paired]], estimated[paired], alignment)
    assert (paired.sum(), round(found.ate, 7), round(found.rpe, 7)) == (pairs, ate, rpe)
    assert round(found.rpe_degrees, 6) == rpe_degrees


@pytest.mark.parametrize("alignment", ALIGNMENTS)
@pytest.mark.parametrize("shape", ["winding", "straight", "still"])
def test_a_right_estimate_has_no_error_in_any_axes(shape, alignment):
    random = np.random.default_rng(0)
    winding = poses_from(
        Rotation.from_rotvec(random.normal(size=(5, 3))).as_matrix(), random.normal(size=(5, 3))
    )
    true = {"winding": winding, "straight": straight([1, 2, 3]), "still": still_poses(5)}[shape]
    scaled = poses_from(true[:, :3, :3], true[:, :3, 3] * (1 if alignment == "rigid" else 0.01))
    assert astuple(errors(true, ELSEWHERE @ scaled, alignment)) == pytest.approx((0, 0, 0, 0), abs=1e-3)


@pytest.mark.parametrize("step", [[0, 0, 0], [-1, 0, 0], [0, 3, 0]])
def test_standing_still_going_backwards_and_going_sideways_are_equally_wrong(step):
    assert astuple(errors(straight([1, 0, 0]), straight(step))) == pytest.approx((6**0.5, 1, 0, 0))


def test_rotation_errors_are_in_degrees_and_need_no_movement():
    turns = Rotation.from_euler("y", [[0], [2], [4], [6], [8]], degrees=True).as_matrix()
    found = errors(poses_from(turns, np.zeros((5, 3))), still_poses(5))
    assert astuple(found) == pytest.approx((0, 0, 24**0.5, 2))
