import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from tests.support.captures import character, state
from wildworld_assets import plucker_embedding
from wildworld_assets.dataset.camera import CameraTrack, Framing
from wildworld_assets.dataset.skeleton import bone_colour, project, skeleton_pictures
from wildworld_assets.dataset.states import States
from wildworld_assets.errors import UsageError
from wildworld_assets.geometry import Camera
from wildworld_assets.sources.logs.state_columns import Tick, state_columns

SIZE = (72, 128)
LENS = [100.0, 110.0, 60.0, 40.0]


def wandering(frames=3):
    rng = np.random.default_rng(1)
    rotations = Rotation.from_rotvec(rng.normal(0, 0.2, (frames, 3))).as_quat()
    return np.tile(LENS, (frames, 1)), rng.normal(0, 1, (frames, 3)), rotations


def states_of(ticks):
    return States(state_columns([Tick(n, n, tick) for n, tick in enumerate(ticks)], "state.jsonl"))


@pytest.mark.parametrize("size", [(544, 960), (90, 90), (40, 200), (720, 1280)])
def test_intrinsics_and_depth_follow_the_picture(size):
    picture = np.zeros((180, 320, 3), np.uint8)
    picture[70:90, 180:200] = 255
    framing = Framing((180, 320), size)
    fx, fy, cx, cy = framing.intrinsics(np.array([260.0, 260, 160, 90]))
    expected = pytest.approx([cy + fy * (80 - 90) / 260, cx + fx * (190 - 160) / 260], abs=0.05)

    def centre(weights):
        return [(weights * (axis + 0.5)).sum() / weights.sum() for axis in np.indices(size)]

    assert centre(framing.picture(picture)[..., 0]) == expected
    assert fx == pytest.approx(fy, rel=0.01)
    for depth in (picture[..., 0], picture[::2, ::2, 0]):
        assert set(np.unique(framing.codes(depth))) == {0, 255}
        assert centre(framing.codes(depth)) == pytest.approx(expected.expected, abs=0.5)


def test_the_pose_file_projects_as_the_log_does():
    log, point = wandering(), np.array([0.5, 0.2, -9.0])
    _, *lines = CameraTrack.from_log(*log, SIZE).pose_file(16).splitlines()
    for frame, line in enumerate(lines):
        time, fx, fy, cx, cy, *rest = map(float, line.split(" "))
        x, y, z = np.reshape(rest[2:], (3, 4)) @ [*point, 1]
        expected = Camera(*(values[frame] for values in log)).project(point[None])[0]
        assert [(fx * x / z + cx) * 128, (fy * y / z + cy) * 72] == pytest.approx(expected)
        assert (time, rest[:2]) == (frame / 16, [0, 0])
    assert len(lines) == 3


def test_a_plucker_ray_passes_through_what_its_pixel_shows():
    camera = CameraTrack.from_log(*wandering(), SIZE)
    rays = plucker_embedding(camera.intrinsics, camera.camera_to_world, SIZE)
    seen = camera.camera_to_world[2] @ [(17.5 - 60) / 100 * 7, (50.5 - 40) / 110 * 7, 7, 1]
    point = (camera.world_to_camera[0] @ seen)[:3]
    assert np.cross(point, rays[2, 50, 17, 3:]) == pytest.approx(rays[2, 50, 17, :3], abs=1e-5)
    assert np.linalg.norm(rays[..., 3:], axis=-1) == pytest.approx(1, abs=1e-6)
    assert np.abs(rays[0, ..., :3]).max() < 1e-6 < rays[0, ..., 5].min()
    with pytest.raises(UsageError, match="poses"):
        plucker_embedding(camera.intrinsics, camera.camera_to_world[:2], SIZE)


def test_an_unknown_camera_is_nan_and_shows_nothing():
    lenses, positions, rotations = wandering()
    positions[0, 1], rotations[1] = np.nan, 0
    camera = CameraTrack.from_log(lenses, positions, rotations, SIZE)
    assert camera.known.tolist() == [False, False, True]
    assert np.isnan(project(np.zeros((3, 3)), camera)[:2]).all()
    assert [p.any() for p in skeleton_pictures(states_of([state(0)] * 3), camera, {})][:2] == [False, False]


def drawn(joints, edges=((0, 1),), surfaces=None):
    camera = CameraTrack.from_log(np.array([[100.0, 100, 64, 36]]), np.zeros((1, 3)), np.eye(4)[3:], SIZE)
    return next(
        skeleton_pictures(
            states_of([{"npc": {"list": [{"joints": joints}]}}]), camera, {"npc": edges}, surfaces
        )
    )


def test_a_bone_has_its_colour_and_place():
    picture = drawn([[-1, 0.025, -5], [1, 0.025, -5]], [(0, 9), (0, 1)])
    assert tuple(picture[35, 64]) == bone_colour("player", 1) != bone_colour("player", 0)
    assert np.flatnonzero(picture[35].max(axis=1) > 128)[[0, -1]] == pytest.approx([43, 84], abs=1)


def test_a_wall_hides_its_part_of_a_bone_and_the_bodys_own_skin_none():
    bone, surfaces = [[-1, 0, -5], [1, 0, -5]], np.full((1, *SIZE), 4.6)
    assert (drawn(bone, surfaces=surfaces) == drawn(bone)).all()
    surfaces[..., 64:] = 3
    assert np.flatnonzero(drawn(bone, surfaces=surfaces).max(axis=(0, 2)) > 128)[[0, -1]] == pytest.approx(
        [43, 64], abs=1
    )
    assert not drawn([[1, 0, -5], None], surfaces=surfaces).any()


@pytest.mark.parametrize("behind", [5, 0, -1e-9, 1e6])
def test_a_bone_through_the_near_plane_runs_off_its_own_side(behind):
    columns = np.flatnonzero(drawn([[1, 0, -5], [1, 0, behind]]).any(axis=(0, 2)))
    assert 80 <= columns.min() <= 84
    assert columns.max() == 127


@pytest.mark.parametrize("joints", [[[1, 0, 5], [-1, 0, 2]], [[1, 0, -5], None], []])
def test_bones_behind_the_camera_or_unknown_are_not_drawn(joints):
    assert not drawn(joints).any()


def test_an_entity_keeps_its_slot_while_the_list_changes():
    parties = [(5, 6, 7), (7, 6, 5), (7, 5), (8, 7)]
    ticks = [{"npc": {"tracking": 5, "list": [character(id_, 0) for id_ in party]}} for party in parties]
    assert states_of(ticks).of_entities("member_id").tolist() == [
        [5, 6, 7],
        [5, 6, 7],
        [5, -1, 7],
        [-1, 8, 7],
    ]
