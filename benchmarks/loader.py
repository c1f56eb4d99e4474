"""The loader against its targets: `python -m benchmarks.loader [readers] [second_epoch] [table]`.

`readers` takes decord and torchcodec too, if they are installed.
"""

import os
import sys
from collections import Counter

import av
import cv2
import numpy as np

from benchmarks import footage
from benchmarks.export import timed
from benchmarks.measuring import cost_of, report, run_cases, work_folder
from tests.support.commands import update
from wildworld_assets import open_dataset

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


def decord_window(path, frames, threads):
    import decord

    return decord.VideoReader(path, num_threads=threads).get_batch(frames).asnumpy()


def _installed_readers(path):
    for name, read in (
        ("OpenCV", opencv_window),
        ("torchcodec", torchcodec_window),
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
    ratio = min(seconds[name] for name in others) / seconds["ours"]
    return report("  times as fast as the fastest", ratio, at_least=1.25) and not wrong["ours"]


def _dataset(work, session, copies=1):
    update(footage.capture_root(work / "captures", session, copies), work / "out")
    return open_dataset(work / "out")


def readers():
    with work_folder() as work, av.open(str(footage.rgb_loop())) as container:
        truth = _small(frame.to_ndarray(format="rgb24") for frame in container.decode(video=0))
        dataset, path = _dataset(work, footage.session(30)), str(work / "captures/hunt-0000/rgb.mp4")
        met = [_compare(dataset, path, truth, threads) for threads in (1, 2)]
    return all(met)


def second_epoch():
    with work_folder() as work:
        windows = _dataset(work, footage.session(30)).windows(
            size=(256, 448), stride=60, depth=False, cache=work / "cache", split=None
        )
        order = np.random.default_rng(0).permutation(len(windows))
        first_s, second_s = (timed(lambda: sum(len(windows[n]["rgb"]) for n in order))[1] for _ in range(2))
    print(f"frames a second: {81 * len(order) / first_s:.0f}, then {81 * len(order) / second_s:.0f}")
    return report("second epoch / first, speed", first_s / second_s, at_least=10)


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
    run_cases(readers, second_epoch, table)
