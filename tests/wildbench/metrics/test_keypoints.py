import numpy as np
import pytest

from tests.support.captures import body, make_capture, state
from tests.support.commands import update
from wildworld_assets import open_dataset
from wildworld_assets.wildbench.metrics.state_alignment import key_joint_tracks, state_alignment


def test_the_score_is_the_mean_over_keypoints_and_the_four_thresholds():
    true = np.zeros((5, 3, 2))
    tracked = true.copy()
    tracked[1:, 0, 0] = [4, 8, 16.5, 33]
    true[2:, 1], tracked[2:, 1] = np.nan, 500
    true[1:, 2] = np.nan
    assert state_alignment(true, tracked) == pytest.approx(100 * ((1 + 0.75 + 0.25 + 0) / 4 + 1) / 2)
    assert state_alignment(true, tracked * np.nan) == 0
    assert state_alignment(true[:, 2:], tracked[:, 2:]) is None


def test_key_joints_are_those_of_the_player_and_the_monsters_in_view(captures, out):
    ticks = [state(step, party=2) for step in range(90)]
    many = [[x / 10, 1, -4] for x in range(40)]
    for step, tick in enumerate(ticks):
        first, second = ({"type_id": 21, "joints": body(x, -8)} for x in (-6, 6))
        tick["monster"]["list"] = [
            *([first, second] if step < 5 else [second]),
            {"type_id": 22, "joints": body(0, 20)},
            {"type_id": 23, "joints": body(90, -8)},
            {"type_id": 24, "joints": many},
        ]
    make_capture(captures / "a", 90, states=ticks)
    update(captures, out)
    footage = open_dataset(out).footage("a")
    states = footage.states(range(10))
    tracks = key_joint_tracks(states, footage.camera(states))
    assert tracks.shape == (10, 4 + 4 + 4 + 16, 2)
    assert tracks[0, 0] == pytest.approx([64 - 0.4 * 100 / 6, 36])
    assert (tracks[0, 12, 0], tracks[0, -1, 0]) == pytest.approx((64, 64 + 39))
    # The second look-alike takes the first one's place in the list, but not its track.
    assert np.isfinite(tracks[:, 4, 0]).tolist() == [True] * 5 + [False] * 5

    wall = np.full((72, 128), 6.0)
    assert key_joint_tracks(states, footage.camera(states), wall).shape == (10, 4, 2)
