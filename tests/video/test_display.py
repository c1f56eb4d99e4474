"""Every reader of video gives what a player would show."""

import shutil
import subprocess
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest

from tests.support.captures import (
    SIZE,
    clock_picture,
    make_capture,
    number_of,
    numbered_picture,
    state,
    time_ms,
    write_spec,
    write_video,
)
from tests.support.commands import KEEP_COPIES, SHARED, needs_shared, table, update, wildworld
from wildworld_assets import open_dataset
from wildworld_assets.dataset.camera import CameraTrack
from wildworld_assets.dataset.skeleton import project
from wildworld_assets.video.container import rising_times
from wildworld_assets.video.reader import FrameAddress, Selection
from wildworld_assets.video.scan import scan_frames, scan_packets
from wildworld_assets.wildbench.videos import read_pictures, sample_video

TRAIN = {"bench": {"test_share": 0}}
STEPS = list(range(100))


def remux(source, target, *, times=None, rotation=None):
    """`times` gives a packet's time in periods, from its place in the file and its own time."""
    with av.open(str(source)) as old, av.open(str(target), "w") as new:
        stream = new.add_stream_from_template(old.streams.video[0], opaque=True)
        if rotation:
            stream.set_display_rotation(rotation[0], hflip=rotation[1])
        for place, packet in enumerate(p for p in old.demux(video=0) if p.size):
            if times:
                own = round(packet.pts * packet.time_base * 30)
                packet.time_base, packet.dts = Fraction(1, 30), place - 8
                packet.pts, packet.duration = times(place, own), 1
            packet.stream = stream
            new.mux(packet)
    return target


def first_picture(path):
    return next(Selection(lambda: path.open("rb"), "a", [FrameAddress(0, None, None)]).rgb())


def window_numbers(out, key="rgb"):
    window = open_dataset(out).windows(frames=100, fps=None, size=None, split=None)[0]
    return [number_of(picture) for picture in window[key]]


def released_numbers(out, name="rgb.mp4"):
    with av.open(str(out / "release/s-0000000" / name)) as container:
        return [number_of(frame.to_ndarray(format="rgb24")) for frame in container.decode(video=0)]


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="ffmpeg is not installed")
@pytest.mark.parametrize("rotation", [(90, False), (180, False), (270, False), (0, True), (180, True)])
def test_a_rotation_tag_is_read_as_ffmpeg_reads_it(tmp_path, rotation):
    path = remux(
        write_video(tmp_path / "a.mp4", [numbered_picture(5)] * 3), tmp_path / "b.mp4", rotation=rotation
    )
    subprocess.run(["ffmpeg", "-v", "error", "-i", path, "-frames:v", "1", tmp_path / "a.png"], check=True)
    np.testing.assert_allclose(first_picture(path), cv2.imread(str(tmp_path / "a.png")), atol=12)


@pytest.mark.parametrize("quarters", [1, 2])
def test_turned_streams_are_upright_in_the_loader_the_exports_and_the_benchmark(
    captures, out, tmp_path, quarters
):
    folder = make_capture(captures / "s", depth=True)
    stored = [np.ascontiguousarray(np.rot90(numbered_picture(step), -quarters)) for step in range(160)]
    remux(write_video(tmp_path / "a.mp4", stored[:100]), folder / "rgb.mp4", rotation=(90 * quarters, False))
    depth = write_video(tmp_path / "a.mkv", stored[:100], codec="ffv1", pix_fmt="gray")
    remux(depth, folder / "depth.mkv", rotation=(90 * quarters, False))
    update(captures, out, TRAIN, on_request=["release_samples"])
    assert open_dataset(out).samples.select("width", "height").row(0) == SIZE
    assert window_numbers(out) == window_numbers(out, "depth") == STEPS
    assert released_numbers(out) == released_numbers(out, "depth.mkv") == STEPS
    thumbnail = cv2.imdecode(np.frombuffer(table(out, "frame_luma")["thumbnail"][15], np.uint8), 0)
    assert number_of(thumbnail) == 15
    model = remux(
        write_video(tmp_path / "b.mp4", stored, 16), tmp_path / "c.mp4", rotation=(90 * quarters, False)
    )
    assert list(map(number_of, read_pictures(model, sample_video(model), SIZE[::-1]))) == STEPS[:81]


@pytest.mark.parametrize(("transfer", "white_signal"), [("smpte2084", 0.5807), ("arib-std-b67", 0.75)])
def test_the_reference_white_of_hdr_is_white(captures, out, transfer, white_signal):
    folder = make_capture(captures / "s")
    tags = {"x264-params": f"transfer={transfer}:colorprim=bt2020"}
    write_video(
        folder / "rgb.mp4", [np.full((72, 128), round(255 * white_signal), np.uint8)] * 100, options=tags
    )
    assert "rgb.mp4 is HDR" in " ".join(update(captures, out)["s"].warnings)
    assert (
        240
        < first_picture(folder / "rgb.mp4").mean()
        == pytest.approx(table(out, "frame_luma")["luma"][0], abs=4)
    )
    assert "is HDR" in wildworld("inspect", folder, "--json").stdout


def write_sizes(path, sizes):
    """A hundred frames in equal parts, as a recorder writes them when the window is resized."""
    with path.open("wb") as file:
        for size, steps in zip(sizes, np.array_split(STEPS, len(sizes)), strict=True):
            pictures = [
                cv2.resize(numbered_picture(step), size, interpolation=cv2.INTER_NEAREST) for step in steps
            ]
            file.write(write_video(path.with_stem("part"), pictures).read_bytes())


@pytest.mark.parametrize("lens_follows", [False, True])
def test_frames_of_another_size_are_scaled_with_their_cameras(captures, out, lens_follows):
    states = [state(step) for step in STEPS]
    for tick in states[50:] if lens_follows else ():
        tick["camera"]["K"] = [2 * value for value in tick["camera"]["K"]]
    folder = make_capture(captures / "s", states=states, rgb={"file": "rgb.h264"})
    write_sizes(folder / "rgb.h264", [SIZE, (256, 144)])
    warnings = update(captures, out, TRAIN, on_request=["release_samples"])["s"].warnings
    assert "rgb.h264 changes size from 128×72 to 256×144 at frame 50" in warnings[0]
    assert window_numbers(out) == released_numbers(out) == STEPS
    assert (
        open_dataset(out).windows(frames=100, fps=None, size=None)[0]["camera"]["K"] == [100, 100, 64, 36]
    ).all()
    assert "200.0, 200.0" not in (out / "release/s-0000000/state.csv").read_text()


def test_frames_of_another_shape_are_left_out(captures, out):
    write_sizes(make_capture(captures / "s", rgb={"file": "rgb.h264"}) / "rgb.h264", [SIZE, (128, 128)])
    assert "50 frames have another shape" in update(captures, out)["s"].warnings[0]
    assert table(out, "aligned_samples")["frame"].to_list() == STEPS[:50]


def test_a_still_before_the_video_is_passed_over(tmp_path):
    source = write_video(tmp_path / "a.mp4", map(numbered_picture, range(10)))
    for name in ("b.mp4", "b.mkv"):
        with av.open(str(source)) as old, av.open(str(tmp_path / name), "w") as new:
            cover = new.add_stream("mjpeg", rate=30, width=64, height=64, pix_fmt="yuvj420p")
            video = new.add_stream_from_template(old.streams.video[0])
            new.mux([*cover.encode(av.VideoFrame(64, 64, "yuvj420p")), *cover.encode()])
            for packet in filter(lambda packet: packet.size, old.demux()):
                packet.stream = video
                new.mux(packet)
        assert len(scan_frames(tmp_path / name, None, name=name, fps=30)) == 10


TIMES = {
    "late": lambda place, own: own + 60,
    "decoding order": lambda place, own: place,
    "some repeat": lambda place, own: own + {10: -1, 30: 1, 98: 1}.get(own, 0),
    "all in pairs": lambda place, own: own // 2 * 2,
}


@pytest.mark.parametrize("stream", ["rgb", "clock", "depth"])
@pytest.mark.parametrize("fault", TIMES)
def test_untrustworthy_times_in_any_stream_pair_the_right_frames(captures, out, tmp_path, stream, fault):
    folder = make_capture(captures / "s")
    pictures = [
        clock_picture(time_ms(step)) if stream == "clock" else numbered_picture(step) for step in STEPS
    ]
    source = write_video(tmp_path / "a.mp4", pictures, options={"b_strategy": "0"})
    remux(source, folder / "odd.mkv", times=TIMES[fault])
    write_spec(folder, **{stream: {"file": "odd.mkv"}})
    warnings = update(captures, out)["s"].warnings
    assert ["presentation time of another" in one for one in warnings] == [True] * (
        fault in ("some repeat", "all in pairs")
    )
    assert table(out, "aligned_samples")["frame"].to_list() == STEPS
    assert window_numbers(out, "depth" if stream == "depth" else "rgb") == STEPS


def test_panes_of_one_file_are_one_frame_whatever_its_times(captures, out, tmp_path):
    folder = make_capture(captures / "s")
    mosaic = [np.vstack([numbered_picture(step), clock_picture(time_ms(step))]) for step in STEPS]
    source = write_video(tmp_path / "a.mp4", mosaic, options={"bf": "0"})
    remux(
        source, folder / "all.mkv", times=lambda place, own: own - own % 5 * (own % 20 < 10) + 7 * (own > 44)
    )
    panes = {
        name: {"file": "all.mkv", "crop": [0, y, *SIZE]}
        for name, y in (("rgb", 0), ("clock", 72), ("depth", 0))
    }
    write_spec(folder, **panes)
    update(captures, out)
    assert (
        table(out, "aligned_samples")["frame"].to_list()
        == table(out, "qr_timestamps")["depth_frame"].to_list()
        == STEPS
    )
    assert wildworld("inspect", folder, "--json").json["sound"]


def test_times_that_begin_again_go_on(tmp_path):
    assert rising_times(np.r_[0:50, 20:70] * 1000.0, 30).tolist() == list(range(0, 100_000, 1000))
    write_sizes(tmp_path / "a.ts", [SIZE, SIZE])
    index = scan_packets(tmp_path / "a.ts", name="a.ts", fps=30)
    assert index.time_us[-1] == pytest.approx(99e6 / 30, abs=100)


@needs_shared
def test_the_awkward_captures(out):
    outcomes = update(SHARED / "awkward", out, KEEP_COPIES)
    assert "nanoseconds" in outcomes.pop("log-in-nanoseconds").error
    assert {name for name, outcome in outcomes.items() if outcome.warnings} == {"hdr", "size-changes"}
    for name in outcomes:
        footage = open_dataset(out).footage(name)
        ticks = footage.ticks_between(0, 99)
        pictures, states = footage.rgb(ticks), footage.states(ticks)
        camera: CameraTrack = footage.camera(states)
        x, y = project(states.joints()[:, 0, 2], camera).astype(int).T
        assert (pictures[STEPS, y, x] @ [1, -1, 1] > 250).mean() > 0.9, name
        patches = [(200, 30, 30), (30, 200, 30), (30, 30, 200), (74, 203, 221), (255, 255, 255)]
        np.testing.assert_allclose(pictures[-1, -5, 12:120:24], patches, atol=25, err_msg=name)
        times_us = footage.times_us(open_dataset(out).filter(session=name).windows(frames=17)[0]["ticks"])
        assert times_us[-1] - times_us[0] == pytest.approx(1e6, abs=1000)


@pytest.mark.parametrize("lens_is_stored", [True, False])
def test_pixels_that_are_not_square_are_shown_wide_with_their_camera(captures, out, lens_is_stored):
    states = [state(step) for step in STEPS]
    for one in states if lens_is_stored else ():
        one["camera"]["K"] = [50, 100, SIZE[0] / 4, SIZE[1] / 2]
    folder = make_capture(captures / "s", states=states)
    squeezed = (numbered_picture(step)[:, ::2].copy() for step in STEPS)
    write_video(folder / "rgb.mp4", squeezed, options={"x264-params": "sar=2/1"})
    assert (
        "stretched to 128×72" in update(captures, out, TRAIN, on_request=["release_samples"])["s"].warnings[0]
    )
    assert window_numbers(out) == STEPS
    assert open_dataset(out).windows(frames=1, size=None)[0]["camera"]["K"].tolist() == [[100, 100, 64, 36]]
    assert first_picture(out / "release/s-0000000/rgb.mp4").shape == (72, 128, 3)
