import shutil
import subprocess
from functools import cache

import av
import cv2
import numpy as np
import pytest

from tests.support.captures import number_of, numbered_picture, write_video
from tests.support.commands import SHARED, needs_shared
from wildworld_assets.video.cutting import cut
from wildworld_assets.video.display import luma_plane
from wildworld_assets.video.reader import FrameAddress, Selection
from wildworld_assets.video.scan import scan_packets

FRAMES = 72
X265 = "log-level=none:keyint=12:min-keyint=12:scenecut=0:b-adapt=0:pools=1"
SOURCES = {
    "closed.mp4": ("libx265", "yuv420p", {"x265-params": f"{X265}:open-gop=0"}),
    "open.mp4": ("libx265", "yuv420p", {"x265-params": f"{X265}:open-gop=1:bframes=4"}),
    "open-10-bit.mkv": ("libx265", "yuv420p10le", {"x265-params": f"{X265}:open-gop=1:aud=1"}),
    "layered.mp4": ("libx265", "yuv420p", {"x265-params": f"{X265}:open-gop=0:temporal-layers=3"}),
    "h264.mp4": ("libx264", "yuv420p", {"g": "12", "bf": "3", "sc_threshold": "0", "b_strategy": "0"}),
    "h264-no-b.mkv": ("libx264", "yuv420p", {"g": "12", "bf": "0", "sc_threshold": "0"}),
    "h264-open.mp4": (
        "libx264",
        "yuv420p",
        {"x264-params": "keyint=12:open-gop=1:scenecut=0:b-adapt=0:bframes=4"},
    ),
    "depth.mkv": ("libx265", "gray", {"x265-params": f"{X265}:open-gop=1:lossless=1"}),
    "ffv1.mkv": ("ffv1", "gray", {}),
    "mpeg4.mp4": ("mpeg4", "yuv420p", {"qmax": "3"}),
    "stream.ts": ("libx264", "yuv420p", {}),
}
SPLICED = list(SOURCES)[:8]
CHOICES = {
    "all": list(range(FRAMES)),
    "edges": list(range(5, 66)),
    "hole": [frame for frame in range(12, FRAMES) if frame != 29],
    "leading picture left out": [frame for frame in range(FRAMES) if frame != 35],
    "repeat": [*range(31), *range(30, 49), *range(48, 60)],
    "one": [17],
}
REAL = sorted((SHARED / "real/videos").glob("*"))


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    texture = cv2.resize(np.random.default_rng(0).integers(0, 256, (16, 64), np.uint8), (256, 64))

    def picture(step):
        return np.vstack([numbered_picture(step)[:8], texture[:, step : step + 128]])

    @cache
    def make(name):
        codec, pix_fmt, options = SOURCES[name]
        options = options | ({"preset": "superfast"} if codec == "libx265" else {})
        return write_video(
            folder / name, map(picture, range(FRAMES)), codec=codec, pix_fmt=pix_fmt, options=options
        )

    return make


def select(path, frames, **options):
    index = scan_packets(path, name=path.name, fps=30)
    addresses = [FrameAddress(frame, int(index.pts[frame]), int(index.seek_pts[frame])) for frame in frames]
    return Selection(lambda: path.open("rb"), path.name, addresses, **options)


def decoded(path, convert=lambda frame: frame.to_ndarray(format="rgb24")):
    with av.open(str(path)) as container:
        return [convert(frame) for frame in container.decode(video=0)]


def codes(path):
    return decoded(path, lambda frame: luma_plane(frame).codes.copy())


def played_by_opencv(path):
    video = cv2.VideoCapture(str(path))
    claimed = video.get(cv2.CAP_PROP_FRAME_COUNT), video.get(cv2.CAP_PROP_FPS)
    pictures = []
    while (picture := video.read()[1]) is not None:
        pictures.append(picture)
    assert claimed == (len(pictures), 30)
    return pictures


def check_cut(path, frames, target):
    lossless = target.suffix == ".mkv"
    done = cut(select(path, frames), target, fps=30, lossless=lossless)
    before, after = codes(path), codes(target)
    same = sum(np.array_equal(before[frame], picture) for frame, picture in zip(frames, after, strict=True))
    assert same >= (len(frames) if lossless else done.copied_frames)
    before, after = decoded(path), decoded(target)
    errors = [
        cv2.absdiff(before[frame], picture).mean() for frame, picture in zip(frames, after, strict=True)
    ]
    assert max(errors) < 6
    assert done.copied_frames + done.encoded_frames == len(frames) == len(played_by_opencv(target))
    return done


def target_for(name, folder):
    return folder / ("cut.mkv" if SOURCES[name][1] == "gray" else "cut.mp4")


def quick_only(names, *quick):
    return [pytest.param(name, marks=() if name in quick else pytest.mark.slow) for name in names]


@pytest.mark.parametrize("choice", quick_only(CHOICES, "edges", "hole", "repeat"))
@pytest.mark.parametrize("name", quick_only(SPLICED, "open.mp4", "h264.mp4", "depth.mkv"))
def test_a_splice_holds_the_chosen_frames(source, tmp_path, name, choice):
    frames, target = CHOICES[choice], target_for(name, tmp_path)
    assert check_cut(source(name), frames, target).why_not_spliced is None
    assert [number_of(picture) for picture in played_by_opencv(target)] == frames
    backwards = list(range(len(frames)))[::-5]
    assert [number_of(picture) for picture in select(target, backwards).rgb()] == frames[::-5]


@pytest.mark.parametrize(
    ("name", "choice", "encoded"),
    [
        ("closed.mp4", "all", 0),
        ("closed.mp4", "edges", 7 + 6),
        ("closed.mp4", "hole", 11),
        ("h264.mp4", "edges", 7 + 6),
        ("open.mp4", "all", 0),
        ("open.mp4", "leading picture left out", 0),
        ("h264-open.mp4", "all", 0),
    ],
)
def test_only_the_broken_groups_are_encoded(source, tmp_path, name, choice, encoded):
    assert cut(select(source(name), CHOICES[choice]), tmp_path / "cut.mp4", fps=30).encoded_frames == encoded


def test_a_splice_can_be_spliced_again(source, tmp_path):
    cut(select(source("open.mp4"), CHOICES["hole"]), tmp_path / "first.mp4", fps=30)
    assert check_cut(tmp_path / "first.mp4", range(3, 59), tmp_path / "second.mp4").copied_frames > 30


@pytest.mark.parametrize(
    ("name", "reason"), [("ffv1.mkv", "ffv1"), ("mpeg4.mp4", "mpeg4"), ("stream.ts", "framed")]
)
def test_other_streams_are_encoded_in_full(source, tmp_path, name, reason):
    target = target_for(name, tmp_path)
    assert (
        reason
        in cut(select(source(name), range(5, 30)), target, fps=30, lossless="ffv1" in name).why_not_spliced
    )
    assert [number_of(picture) for picture in played_by_opencv(target)] == list(range(5, 30))


@pytest.mark.parametrize(("name", "crop"), [("closed.mp4", (0, 0, 101, 65)), ("depth.mkv", (3, 1, 101, 65))])
def test_a_pane_of_odd_size_is_encoded_in_full(source, tmp_path, name, crop):
    target, lossless = target_for(name, tmp_path), name == "depth.mkv"
    done = cut(select(source(name), range(5, 20), crop=crop), target, fps=30, lossless=lossless)
    assert (done.why_not_spliced, np.shape(codes(target))) == ("it is a cropped pane", (15, 65, 101))
    if lossless:
        np.testing.assert_equal(codes(target), np.array(codes(source(name)))[5:20, 1:66, 3:104])


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs ffmpeg on PATH")
@pytest.mark.parametrize("name", SPLICED)
def test_ffmpeg_plays_random_splices_without_complaint(source, tmp_path, name):
    rng, target = np.random.default_rng(0), target_for(name, tmp_path)
    for _ in range(6):
        frames = [
            frame for frame in range(rng.integers(20), FRAMES - rng.integers(20)) if rng.random() > 0.04
        ]
        check_cut(source(name), frames, target)
        command = ["ffmpeg", "-v", "warning", "-i", target, "-pix_fmt", "gray", "-f", "rawvideo", "-"]
        played = subprocess.run(command, capture_output=True, check=True)
        assert [number_of(p) for p in np.frombuffer(played.stdout, np.uint8).reshape(-1, 72, 128)] == frames
        assert played.stderr == b""


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("name", quick_only(SOURCES, "open.mp4", "layered.mp4", "h264.mp4"))
def test_skipping_unwanted_pictures_changes_no_other(source, name, threads):
    frames = [*range(7, 50, 2), 51, 70, 23]
    found = list(select(source(name), frames, threads=threads).rgb())
    np.testing.assert_equal(found, np.array(decoded(source(name)))[frames])


@needs_shared
@pytest.mark.slow
@pytest.mark.parametrize("path", REAL, ids=lambda path: path.name)
def test_real_videos_are_cut_exactly(path, tmp_path):
    count = len(codes(path))
    check_cut(path, range(count), tmp_path / "whole.mp4")
    check_cut(path, range(1, count), tmp_path / "cut.mp4")
