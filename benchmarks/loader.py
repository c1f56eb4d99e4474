"""The loader against its targets: `python -m benchmarks.loader [readers] [training_copy] [table]`.

`readers` takes decord and torchcodec too, if they are installed.
"""

import os
import sys
from collections import Counter
from functools import cache
from pathlib import Path

import av
import cv2
import numpy as np

from benchmarks import footage
from benchmarks.export import timed
from benchmarks.measuring import cost_of, report, run_cases, work_folder
from tests.support.commands import KEEP_COPIES, update, wildworld
from wildworld_assets import open_dataset
from wildworld_assets.dataset.camera import CLIP_SIZE

WINDOWS = int(os.environ.get("WINDOWS", "8"))
# Readers turn YUV into RGB a little differently, so a frame is right if no other is nearer to it.
_COMPARED_SIZE = (160, 90)


def opencv_window(path, frames, threads):
    """A careful script: one seek, and no conversion of the frames in between."""
    video = cv2.VideoCapture(path, cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, threads])
    video.set(cv2.CAP_PROP_POS_FRAMES, frames[0])
    pictures, at = np.empty((len(frames), *footage.SIZE_720P[::-1], 3), np.uint8), frames[0]
    for frame, place in zip(frames, pictures, strict=True):
        for _ in range(frame + 1 - at):
            video.grab()
        at = frame + 1
        cv2.cvtColor(video.retrieve()[1], cv2.COLOR_BGR2RGB, place)
    return pictures


def torchcodec_window(path, frames, threads):
    from torchcodec.decoders import VideoDecoder

    return (
        VideoDecoder(path, dimension_order="NHWC", num_ffmpeg_threads=threads)
        .get_frames_at(frames)
        .data.numpy()
    )


@cache
def _open_decoder(path, threads):
    from torchcodec.decoders import VideoDecoder

    return VideoDecoder(path, dimension_order="NHWC", num_ffmpeg_threads=threads, seek_mode="approximate")


def lerobot_window(path, frames, threads):
    """What LeRobot's loader does with a video: it keeps torchcodec's decoder open, and scans nothing."""
    return _open_decoder(path, threads).get_frames_at(frames).data.numpy()


def decord_window(path, frames, threads):
    import decord

    return decord.VideoReader(path, num_threads=threads).get_batch(frames).asnumpy()


def _installed_readers(path):
    for name, read in (
        ("OpenCV", opencv_window),
        ("torchcodec", torchcodec_window),
        ("torchcodec as in LeRobot", lerobot_window),
        ("decord", decord_window),
    ):
        try:
            read(path, [0], 1)
        except ImportError:
            print(f"{name} is not installed")
        else:
            yield name, read


def _small(pictures):
    return np.array(
        [cv2.resize(p, _COMPARED_SIZE, interpolation=cv2.INTER_AREA) for p in pictures], np.float32
    )


def _wrong_frames(pictures, frames, truth):
    nearest = [np.square(truth - picture).sum(axis=(1, 2, 3)).argmin() for picture in _small(pictures)]
    return int((np.array(nearest) != np.array(frames) % footage.LOOP_FRAMES).sum())


def _compare(dataset, path, truth, threads):
    """They take turns, so that a busy machine slows all alike."""
    cv2.setNumThreads(threads)
    windows, others = (
        dataset.windows(size=None, stride=1, depth=False, threads=threads, split=None),
        dict(_installed_readers(path)),
    )
    seconds, wrong = Counter(), Counter()
    for index in np.random.default_rng(0).integers(len(windows), size=WINDOWS):
        window, wall_s, _ = timed(lambda index=index: windows[index])
        frames = window["frames"].tolist()
        seconds["ours"] += wall_s
        wrong["ours"] += _wrong_frames(window.pop("rgb"), frames, truth)
        for name, read in others.items():
            pictures, wall_s, _ = timed(lambda read=read, frames=frames: read(path, frames, threads))
            seconds[name] += wall_s
            wrong[name] += _wrong_frames(pictures, frames, truth)
            del pictures
    for name in seconds:
        print(
            f"{threads} thread(s), {name}: {seconds[name] / WINDOWS:.2f} s a window, {wrong[name]} wrong frames"
        )
    report("  times as fast as OpenCV", seconds["OpenCV"] / seconds["ours"])
    ratio = min(seconds[name] for name in others.keys() - {"OpenCV"} or others) / seconds["ours"]
    return report("  times as fast as the fastest of the others", ratio, at_least=1.25) and not wrong["ours"]


def _dataset(work, session, copies=1):
    update(footage.capture_root(work / "captures", session, copies), work / "out", KEEP_COPIES)
    return open_dataset(work / "out")


def readers():
    with work_folder() as work, av.open(str(footage.rgb_loop())) as container:
        truth = _small(frame.to_ndarray(format="rgb24") for frame in container.decode(video=0))
        dataset, path = _dataset(work, footage.session(30)), str(work / "captures/hunt-0000/rgb.mp4")
        met = [_compare(dataset, path, truth, threads) for threads in (1, 2)]
    return all(met)


def training_copy():
    """Windows of the paper's size, on one thread. The others read the source, and resize as we do."""
    cv2.setNumThreads(1)
    met = []
    with work_folder() as work:
        dataset, path = _dataset(work, footage.session(30)), str(work / "captures/hunt-0000/rgb.mp4")
        shape = {"stride": 1, "depth": False, "threads": 1, "split": None}
        framing, source = dataset.footage("hunt-0000").framing(CLIP_SIZE), dataset.windows(**shape)
        indexes, seconds = np.random.default_rng(0).integers(len(source), size=WINDOWS), Counter()
        for index in indexes:
            frames = dataset.footage("hunt-0000").frames(source.locate(index)[1]).tolist()
            for name, read in _installed_readers(path):
                seconds[name] += timed(lambda r=read, f=frames: [*map(framing.picture, r(path, f, 1))])[1]
        [(peer, peer_s)], expected = seconds.most_common()[-1:], source[indexes[0]]["rgb"]
        for quality in (0, 95):
            made = wildworld(
                "training-copy", "--out", work / "out", "--quality", quality, "--no-depth", "--json"
            ).json
            windows = open_dataset(work / "out").windows(**shape)
            own_s = timed(lambda windows=windows: [len(windows[index]["rgb"]) for index in indexes])[1]
            found, size = windows[indexes[0]]["rgb"], made["bytes"] / Path(path).stat().st_size
            loss = "exact" if np.array_equal(found, expected) else f"{cv2.PSNR(found, expected):.1f} dB"
            print(
                f"quality {quality}: {own_s / WINDOWS:.2f} s a window, {size:.1f} times the video's size, {loss}"
            )
            met.append(report(f"  times as fast as {peer}", peer_s / own_s, at_least=3))
    return all(met)


def table():
    """Every window of a hundred sessions of six minutes, in a process of its own."""
    script = "import sys, wildworld_assets as w; windows = w.open_dataset(sys.argv[1]).windows(stride=1, split=None)"
    script += "; assert len(windows.table) > 1e6"
    with work_folder() as work:
        _dataset(work, footage.session(360, footage.SIZE_SMALL), 100)
        cost = cost_of(sys.executable, "-c", script, work / "out")
    return all(
        [report("a million rows, s", cost.wall_s, at_most=10), report("peak GB", cost.peak_gb, at_most=1)]
    )


if __name__ == "__main__":
    run_cases(readers, training_copy, table)
