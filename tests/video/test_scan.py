import random

import av
import numpy as np
import pytest

from tests.support.captures import number_of, numbered_picture, write_video
from tests.support.commands import SHARED, needs_shared
from wildworld_assets.errors import CaptureError
from wildworld_assets.video.display import luma_plane
from wildworld_assets.video.reader import FrameAddress, read_frames
from wildworld_assets.video.scan import StreamPass, scan_frames, scan_packets

REAL_FRAME_COUNTS = {
    "owa_0.4.2.mkv": 34,
    "iibbibb_editlist_videoonly.mp4": 12,
    "dolbyVision-hdr.MOV": 4,
    "h265_with_metadata_track.mp4": 3,
    "h265_bframes.mp4": 30,
    "sample_fragmented.mp4": 30,
    "bbb_firstpts_10_sec.mp4": 120,
    "sample.mkv": 30,
    "bear-vp9-odd-dimensions.webm": 30,
    "h265_video.mp4": 10,
    "h265_10bits.mp4": 30,
    "bt709_full_range.mp4": 30,
}


class Numbers:
    def start(self, expected_frames):
        self.seen = []

    def measure(self, luma):
        self.seen.append(number_of(luma.as_bytes()))


def address(index, frame):
    if index.pts is None:
        return FrameAddress(frame, None, None)
    return FrameAddress(frame, int(index.pts[frame]), int(index.seek_pts[frame]))


@needs_shared
@pytest.mark.parametrize(("name", "frames"), REAL_FRAME_COUNTS.items())
def test_real_videos_scan_to_their_length_and_each_frame_can_be_read_alone(name, frames):
    path = SHARED / "real/videos" / name
    index = scan_frames(path, None, name=name, fps=30, threads=2)
    assert (len(index), index.intact.all(), index.problems) == (frames, True, [])
    np.testing.assert_array_equal(scan_packets(path, name=name, fps=30).time_us, index.time_us)
    with av.open(str(path)) as container:
        whole = [luma_plane(frame).codes.copy() for frame in container.decode(video=0)]
    for wanted in {0, frames - 1, *random.Random(0).sample(range(frames), 3)}:
        [frame] = read_frames(path, [address(index, wanted)], name=name)
        np.testing.assert_array_equal(luma_plane(frame).codes, whole[wanted])


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "a.flv", "a.avi", "a.h264", "100% é %d: a.mp4"])
def test_any_container_gives_even_times_and_exact_frames(tmp_path, name):
    path = write_video(tmp_path / f"b.{name.split('.')[-1]}", map(numbered_picture, range(70)))
    path = path.rename(tmp_path / name)
    index = scan_frames(path, meter := Numbers(), name=name, fps=30)
    assert (meter.seen, index.problems) == (list(range(70)), [])
    np.testing.assert_allclose(index.time_us, np.arange(70) * 1e6 / 30, atol=1000)
    np.testing.assert_array_equal(scan_packets(path, name=name, fps=30).time_us, index.time_us)
    order = [69, 0, 24, 25, 25, 26, 51, 3]
    frames = read_frames(path, [address(index, frame) for frame in order], name=name)
    assert [number_of(frame.to_ndarray(format="rgb24")) for frame in frames] == order


@pytest.mark.parametrize(("side_pixels", "most_waiting"), [(256, 16), (3000, 2)])
def test_large_frames_do_not_pile_up_before_they_are_measured(
    tmp_path, monkeypatch, side_pixels, most_waiting
):
    path, meter, waiting = write_video(tmp_path / "a.mkv", [numbered_picture(0)]), Numbers(), []
    frame = av.VideoFrame(side_pixels, side_pixels, "gray")

    def frames(*_):
        for count in range(1, 36):
            waiting.append(count - len(meter.seen))
            yield frame

    monkeypatch.setattr(StreamPass, "frames", frames)
    scan_frames(path, meter, name="a.mkv", fps=30)
    assert (max(waiting), len(meter.seen)) == (most_waiting, 35)


@pytest.mark.parametrize(
    "pix_fmt", ["yuv420p", "yuvj420p", "yuv444p10le", "gray", "gray12le", "nv12", "bgr0", "gbrp"]
)
def test_luma_is_on_the_full_scale_in_any_format(pix_fmt):
    frame = av.VideoFrame.from_ndarray(np.full((16, 18, 3), 40, np.uint8), format="rgb24")
    assert luma_plane(frame.reformat(format=pix_fmt)).mean() == pytest.approx(40, abs=0.7)


@pytest.mark.parametrize("threads", [1, 2])
def test_a_file_that_is_cut_off_gives_its_good_frames(tmp_path, threads):
    path = write_video(tmp_path / "a.mkv", map(numbered_picture, range(100)), options={"bf": "0"})
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    index = scan_frames(path, meter := Numbers(), name="a.mkv", fps=30, threads=threads)
    assert 30 < len(index) < 80
    assert meter.seen == list(range(len(index)))
    assert "a.mkv ends early" in index.problems[0]


@pytest.mark.parametrize("threads", [1, 2])
def test_frames_that_build_on_a_damaged_one_are_marked_until_the_next_keyframe(tmp_path, threads):
    path = write_video(
        tmp_path / "a.mp4", map(numbered_picture, range(70)), options={"bf": "0", "sc_threshold": "0"}
    )
    with av.open(str(path)) as container:
        start, size = [(packet.pos, packet.size) for packet in container.demux()][30]
    content = path.read_bytes()
    path.write_bytes(content[:start] + b"\xff" * size + content[start + size :])
    index = scan_frames(path, meter := Numbers(), name="a.mp4", fps=30, threads=threads)
    assert np.array(meter.seen)[index.intact].tolist() == [*range(30), *range(50, 70)]
    assert "a.mp4 is damaged: 20 frames" in index.problems[0]


@pytest.mark.parametrize(
    "content",
    [
        "",
        "not a video",
        "ffconcat version 1.0\nfile real.mp4\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nreal.mp4\n",
    ],
)
def test_junk_and_playlists_do_not_open(tmp_path, content):
    write_video(tmp_path / "real.mp4", map(numbered_picture, range(3)))
    (tmp_path / "a.m3u8").write_text(content)
    with pytest.raises(CaptureError, match=r"a\.m3u8 will not open"):
        scan_frames(tmp_path / "a.m3u8", None, name="a.m3u8", fps=30)


def test_a_picture_over_the_limit_is_refused(tmp_path):
    path = write_video(tmp_path / "a.mkv", [np.zeros((2, 8194), np.uint8)], codec="ffv1", pix_fmt="gray")
    with pytest.raises(CaptureError, match="8,192 pixels"):
        scan_packets(path, name="a.mkv", fps=30)
