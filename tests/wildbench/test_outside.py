import io
import json

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from wildworld_assets.errors import UsageError
from wildworld_assets.video.reader import FrameAddress
from wildworld_assets.wildbench.clip_folder import Truth
from wildworld_assets.wildbench.metrics.trajectory import poses_from
from wildworld_assets.wildbench.outside_tools import UnusableFileError, read_poses, read_tracks, read_vbench
from wildworld_assets.wildbench.videos import Sampling

EVERY_OTHER = Sampling([FrameAddress(frame, None, None) for frame in (0, 2, 4)], frames_in_file=5)
FRAMES = np.arange(5.0)[:, None]
POSES = poses_from(Rotation.from_euler("y", 10 * FRAMES, degrees=True).as_matrix(), FRAMES * [1, 0, 2])
TRACKS = np.array([[100.0, 400], [900, 50]]) + FRAMES[:, None]
TRUTH = Truth((544, 960), TRACKS[::2], np.empty(0), np.empty(0))


def npz(**arrays):
    np.savez(file := io.BytesIO(), **arrays)
    return file.getvalue()


def test_poses_follow_the_videos_frames_across_gaps():
    poses, tool = read_poses(npz(data=POSES[[4, 0, 1]].astype(np.float32), inds=[4, 0, 1]), EVERY_OTHER)
    assert (poses, tool) == (pytest.approx(POSES[::2], abs=1e-6), "ViPE")
    assert read_poses(npz(data=POSES, inds=range(5), tool="COLMAP"), EVERY_OTHER)[1] == "COLMAP"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "not an .npz"),
        (npz(data=POSES, inds=range(5))[:-30], "not an .npz"),
        (npz(data=np.array([{}]), inds=[0]), "not an .npz"),
        (npz(data=POSES), "`inds`"),
        (npz(data=POSES[:, :3], inds=range(5)), "4×4"),
        (npz(data=POSES * np.nan, inds=range(5)), "fewer than two"),
        (npz(data=POSES, inds=range(1, 6)), "beyond"),
        (npz(data=POSES.mT, inds=range(5)), "not a rotation"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unusable_poses_are_named(content, cause):
    with pytest.raises(UnusableFileError, match=cause):
        read_poses(content, EVERY_OTHER)


def test_tracks_come_in_the_clips_pixels_or_in_tapnexts():
    assert read_tracks(npz(tracks=TRACKS), EVERY_OTHER, TRUTH) == (
        pytest.approx(TRUTH.tracks),
        "outside tracker",
    )
    small = (TRACKS * 256 / [960, 544])[None, ..., ::-1]
    found = read_tracks(npz(tracks=small, axes="yx", size=[256, 256], tool="TAPNext"), EVERY_OTHER, TRUTH)
    assert found == (pytest.approx(TRUTH.tracks), "TAPNext")
    for mistake in (npz(tracks=small, axes="yx"), npz(tracks=small, size=[256, 256])):
        with pytest.raises(UnusableFileError, match="do not start at"):
            read_tracks(mistake, EVERY_OTHER, TRUTH)
    with pytest.raises(UnusableFileError, match=r"must be \(5, 2, 2\)"):
        read_tracks(npz(tracks=TRACKS.swapaxes(0, 1)), EVERY_OTHER, TRUTH)


def vbench(path="/videos/a.1-c0000000.mp4", **results):
    document = {
        name: [0.5, [{"video_path": path, "video_results": value}]] for name, value in results.items()
    }
    return json.dumps(document).encode()


@pytest.mark.parametrize(
    "path", ["./a.1-c0000000.mp4", "C:\\v\\a.1-c0000000.mp4", "in/a.1-c0000000/video.mp4"]
)
def test_vbench_results_become_percentages(path):
    content = vbench(path, motion_smoothness=0.75, dynamic_degree=True, imaging_quality=65.5, color=1)
    assert read_vbench(content, "r.json", {"a.1-c0000000"}) == {
        "motion_smoothness": {"a.1-c0000000": 75},
        "dynamic_degree": {"a.1-c0000000": 100},
        "image_quality": {"a.1-c0000000": 65.5},
    }


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"{", "cannot be read"),
        (b'{"dynamic_degree": 0.5}', "per video"),
        (b'[{"prompt_en": "x"}]', "no result"),
        (vbench("other.mp4", dynamic_degree=True), "no result"),
        (vbench(aesthetic_quality=48.2), "outside 0 to 1"),
        (vbench(aesthetic_quality=float("nan")), "outside 0 to 1"),
    ],
)
def test_a_wrong_vbench_file_is_refused(content, cause):
    with pytest.raises(UsageError, match=cause):
        read_vbench(content, "r.json", {"a.1-c0000000"})
