"""The exports and the loader against captures whose every frame shows the step that it was drawn from."""

import shutil

import av
import cv2
import numpy as np
import polars as pl
import pytest

from tests.support.captures import number_of
from tests.support.commands import KEEP_COPIES, SHARED, needs_shared, table, update
from wildworld_assets import open_dataset
from wildworld_assets.dataset.skeleton import project
from wildworld_assets.video.display import luma_plane

pytestmark = [needs_shared, pytest.mark.slow]

SESSIONS = (
    "clean",
    "dropped-frames",
    "repeated-frames",
    "depth-skips-a-frame",
    "log-at-60-hz",
    "one-mosaic-video",
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("conformance")
    for session in SESSIONS:
        shutil.copytree(SHARED / "conformance/captures" / session, folder / "captures" / session)
    settings = {"bench": {"test_share": 0}, "clips": {"frames": 17, "height": 272, "width": 400}}
    # They all show the same footage.
    settings |= KEEP_COPIES
    update(folder / "captures", folder / "out", settings, on_request=["release_samples", "training_clips"])
    return folder


def decoded(path, convert=lambda frame: luma_plane(frame).codes.copy()):
    with av.open(str(path)) as container:
        return np.array([convert(frame) for frame in container.decode(video=0)])


@pytest.mark.parametrize("session", SESSIONS)
def test_the_release_and_the_loader_show_each_ticks_own_step(folder, session):
    dataset = open_dataset(folder / "out").filter(session=session)
    aligned = table(folder / "out", "aligned_samples", session)
    assert len(dataset) > 0
    for sample in dataset.samples.iter_rows(named=True):
        window = dataset.filter(sample_id=sample["sample_id"]).windows(
            frames=sample["frames"], fps=None, size=None
        )[0]
        exported = folder / "out/release" / sample["sample_id"]
        # Alignment lets a repeated picture stand in for the tick after its own.
        late = aligned.filter(pl.col("offset_us") < -30_000)["tick"].to_numpy()
        steps = (window["ticks"] - np.isin(window["ticks"], late)).tolist()
        assert (
            list(map(number_of, window["rgb"]))
            == list(map(number_of, decoded(exported / "rgb.mp4")))
            == steps
        )
        if sample["has_depth"]:
            assert list(map(number_of, window["depth"])) == steps
            assert np.array_equal(decoded(exported / "depth.mkv"), window["depth"])


@pytest.mark.parametrize("size", [(544, 960), (300, 300)])
def test_projected_joints_land_on_the_drawn_bodies(folder, size):
    """Where a joint projects, the depth map holds that joint's distance and not the ground's behind it."""
    footage = open_dataset(folder / "out").footage("clean")
    ticks = np.arange(0, 200, 13)
    states = footage.states(ticks)
    camera, joints = footage.camera(states, size), states.joints()
    depth = footage.depth(ticks, size) * footage.capture.spec.depth.scale
    distances = np.einsum(
        "fsjc,fc->fsj",
        joints - camera.camera_to_world[:, None, None, :3, 3],
        camera.camera_to_world[:, :3, 2],
    )

    def share_on_a_body(pixels):
        seen = ((pixels >= 0) & (pixels < size[::-1])).all(axis=-1) & (joints[..., 1] > 0.4)
        x, y = pixels[seen].astype(int).T
        return (np.abs(depth[np.nonzero(seen)[0], y, x] - distances[seen]) < 0.8).mean()

    pixels = project(joints, camera)
    assert share_on_a_body(pixels) > 0.9
    assert share_on_a_body(pixels + np.array([size[0] / 10, 0])) < 0.6


def test_the_skeleton_video_lies_on_the_bodies_of_the_clip(folder):
    clip = folder / "out/clips/sessions/clean/clean-c0000031"
    video, skeleton = (
        decoded(clip / name, lambda f: f.to_ndarray(format="rgb24")) for name in ("video.mp4", "skeleton.mp4")
    )
    bones = skeleton.max(axis=-1) > 128
    scenery = np.array([cv2.medianBlur(picture, 51) for picture in video])
    stands_out = np.abs(video.astype(int) - scenery).max(axis=-1) > 25
    assert stands_out[bones].mean() > 0.85
    assert stands_out[np.roll(bones, 80, axis=1)].mean() < 0.5
