import numpy as np
import pytest

from tests.wildbench.scenes import Scene, intrinsics, pose, room
from wildworld_assets.wildbench.metrics.odometry import NoPosesError, estimate_poses
from wildworld_assets.wildbench.metrics.quality import motion_scores
from wildworld_assets.wildbench.metrics.state_alignment import track_points
from wildworld_assets.wildbench.metrics.trajectory import align, still_poses, trajectory_errors

PATHS = {
    "forward": lambda n: pose([0, 2, 6 - 0.25 * n]),
    "sideways": lambda n: pose([0.2 * n, 2, 6]),
    "circling": lambda n: pose([6 * np.sin(n / 30), 2, 6 * np.cos(n / 30)], np.degrees(n / 30)),
    "turning": lambda n: pose([0, 2, 6], 3 * n),
    "still": lambda n: pose([0, 2, 6]),
}


@pytest.mark.parametrize("path", PATHS)
def test_the_cameras_path_is_found_behind_an_overlay(path):
    true = np.array([PATHS[path](n) for n in range(16)])
    frames = [room(camera) for camera in true]
    for frame in frames:
        frame[-20:, :40] = frames[0][:20, :40]
    found = trajectory_errors(*align(true, estimate_poses(frames, intrinsics())))
    frozen = trajectory_errors(*align(true, still_poses(16)))
    assert found.ate <= 0.2 * frozen.ate + 1e-9
    assert found.ate_degrees < 1.5


def test_a_blank_video_has_no_poses():
    with pytest.raises(NoPosesError, match="9 of 9 steps"):
        estimate_poses([np.full((96, 160, 3), n, np.uint8) for n in range(10)], intrinsics())


def test_joints_are_followed_over_moving_ground():
    scene, times = Scene(size=(192, 320)), np.arange(20) / 16
    true = np.array([scene.pixels(np.vstack(scene.bodies(time)), time) for time in times])
    tracked = track_points([scene.picture(time) for time in times], true[0])
    assert np.linalg.norm(true[-1] - true[0], axis=1).mean() > 10
    assert np.median(np.linalg.norm(tracked[-1] - true[-1], axis=1)) < 3


def test_a_point_is_lost_while_its_body_has_gone_and_is_found_again():
    scene = Scene(size=(192, 320))
    shown, empty = scene.picture(0), room(scene.camera(0), scene.size)
    joints, grey = scene.pixels(np.vstack(scene.bodies(0)), 0), np.full_like(shown, 128)
    tracked = track_points([shown, empty, grey, np.roll(shown, 20, axis=1)], joints)
    assert np.isnan(tracked[1:3]).all()
    assert np.median(np.linalg.norm(tracked[3] - joints - [20, 0], axis=1)) < 2
    assert np.isnan(track_points([grey] * 3, joints)[1:]).all()


@pytest.mark.parametrize(
    ("pixels_a_frame", "moving_frames", "degree"), [(1, 16, 0), (2, 16, 100), (2, 2, 0), (2, 4, 100)]
)
def test_dynamic_degree_takes_enough_speed_for_a_quarter_of_the_clip(pixels_a_frame, moving_frames, degree):
    # 96 rows put the limit at 2.25 pixels per two frames, and 9 sampled frames need 2 such pairs.
    wide = room(pose([0, 2, 6]), (96, 200))
    starts = [pixels_a_frame * min(n, moving_frames) for n in range(17)]
    scores = motion_scores([wide[:, start : start + 160].copy() for start in starts], 16)
    assert scores["dynamic_degree"] == degree
    assert scores["motion_smoothness"] > 99.7


def test_flicker_costs_smoothness_by_its_size():
    frames = [np.full((96, 160, 3), 100 + 51 * (n % 2), np.uint8) for n in range(9)]
    assert motion_scores(frames, 16) == {"motion_smoothness": 80, "dynamic_degree": 0}
