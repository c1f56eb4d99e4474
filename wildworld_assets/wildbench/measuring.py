"""The work on one video's pixels, done in worker processes. Each function gives what JSON can hold."""

import math
import multiprocessing
import numbers
import reprlib
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

import cv2
import loky
import numpy as np

from wildworld_assets.curation.timeline import CLIP_FPS
from wildworld_assets.errors import WildWorldError
from wildworld_assets.geometry import Floats
from wildworld_assets.plugins import Metric, metric, plugins_of
from wildworld_assets.video.reader import FrameAddress
from wildworld_assets.wildbench.clip_folder import Truth, mp4
from wildworld_assets.wildbench.metrics.catalog import (
    CURVE_FRAMES,
    FEATURE_FRAMES,
    FRECHET,
    PERCEPTUAL,
    PIXEL_METRICS,
)
from wildworld_assets.wildbench.metrics.odometry import NoPosesError, estimate_poses
from wildworld_assets.wildbench.metrics.perceptual import ImageModel
from wildworld_assets.wildbench.metrics.quality import Picture, motion_scores, psnr, ssim
from wildworld_assets.wildbench.metrics.state_alignment import track_points
from wildworld_assets.wildbench.videos import Sampling, UnusableVideoError, read_pictures, sample_video

Item = TypeVar("Item")
Result = TypeVar("Result")
Compute = Callable[..., Any]
"""Calls a function with arguments, on a core of its own, and waits for the result."""
_ONE_THREAD = dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"), "1")
# A worker whose parent was killed leaves when it has been idle for this long.
_IDLE_S = 10
MEASURING_VERSION = 1
"""Raise it when the same video should give other measurements."""
TRACKER_VERSION = 2
"""The same for the tracks alone."""
Measurements = dict[str, Any]
"""`problem`; or `addresses`, `frames_in_file`, `tracker`, and the parts that were asked for."""
_PREVIEW_WIDTH = 480
_TRUE_COLOUR, _TRACKED_COLOUR = (60, 230, 120), (255, 150, 30)
PIXELS_PART, PSNR_PART = "pixels", "psnr"


@contextmanager
def open_workers(jobs: int) -> Iterator[Compute]:
    """Processes, since much of the work holds the interpreter's lock. None starts until there is work."""
    # A daemon, such as a Celery worker, may have no children.
    if jobs == 1 or multiprocessing.current_process().daemon:
        yield lambda function, *arguments: function(*arguments)
        return
    with loky.ProcessPoolExecutor(jobs, timeout=_IDLE_S, env=_ONE_THREAD) as pool:
        try:
            yield lambda function, *arguments: pool.submit(function, *arguments).result()
        except loky.BrokenProcessPool as error:
            raise WildWorldError(
                "a worker was killed, perhaps for lack of memory. Run again with fewer --jobs: "
                "what was measured is kept."
            ) from error


def in_threads(work: Callable[[Item], Result], items: Sequence[Item], jobs: int) -> Iterator[Result]:
    """The results in order. After an error or an interruption, no further item starts."""
    with ThreadPoolExecutor(jobs) as pool:
        try:
            yield from pool.map(work, items)
        finally:
            pool.shutdown(cancel_futures=True)


def _poses(frames: Sequence[Picture], truth: Truth) -> list[Any] | str:
    """The poses, or why there are none."""
    if not truth.camera_known.any():
        return "the log has no intrinsics"
    try:
        return list(estimate_poses(frames, np.nanmedian(truth.intrinsics, axis=0)).round(9).tolist())
    except NoPosesError as error:
        return str(error)


@metric(version=1)
def motion(video: Sequence[Picture]) -> dict[str, float]:
    return motion_scores(video, CLIP_FPS)


def part_of(added: Metric) -> str:
    """The key of a plug-in metric's value among a video's cached measurements."""
    return f"{added.key}@{added.version}"


def _added_value(
    added: Metric, frames: Sequence[Picture], truth: Truth, true: Callable[[], Sequence[Picture]]
) -> float:
    value = added.call(
        video=lambda: np.stack(frames), true_video=lambda: np.stack(true()), truth=lambda: truth
    )
    if not (isinstance(value, numbers.Real) and math.isfinite(value)):
        raise added.fault(f"gave {reprlib.repr(value)}, but must give one finite number.")
    return float(value)


def _pixel_curves(
    frames: Sequence[Picture], true: Sequence[Picture], metrics: Collection[str]
) -> dict[str, list[float]]:
    compare = {"psnr": psnr, "ssim": ssim}
    return {
        name: [round(compare[name](true[n], frames[n]), 5) for n in CURVE_FRAMES[name]] for name in metrics
    }


def _feature_curves(model: ImageModel, frames: Sequence[Picture], true: Sequence[Picture]) -> dict[str, Any]:
    found, wanted = (model.features([video[n] for n in FEATURE_FRAMES]) for video in (frames, true))
    # One minus the cosine, in a form that is exactly 0 for equal frames.
    distances = np.square(found - wanted)[:, 1:].sum(axis=2, dtype=np.float64).mean(axis=1) / 2
    return {
        PERCEPTUAL: distances.round(5).tolist(),
        FRECHET: found[:, 0].astype(np.float64).round(5).tolist(),
    }


PARTS: dict[str, Callable[[Sequence[Picture], Truth], Any]] = {
    "motion": lambda frames, _: motion.call(video=lambda: frames),
    "tracks": lambda frames, truth: track_points(frames, truth.tracks[0]).round(2).tolist(),
    "poses": _poses,
}


def sampling_of(measurements: Measurements) -> Sampling:
    """Which of the video's frames these measurements were taken on."""
    addresses = [FrameAddress(*address) for address in measurements["addresses"]]
    return Sampling(addresses, measurements["frames_in_file"])


def measure(
    path: Path,
    truth: Truth,
    parts: Collection[str],
    frozen: bool = False,
    true_path: Path | None = None,
    model: ImageModel | None = None,
) -> Measurements:
    """With `frozen`, of the video's first frame held still."""
    try:
        sampling = sample_video(path).frozen() if frozen else sample_video(path)
        frames = list(read_pictures(path, sampling, truth.size))
    except UnusableVideoError as error:
        return {"problem": str(error)}

    @cache
    def true() -> list[Picture]:
        return list(read_pictures(true_path or path, sample_video(true_path or path), truth.size))

    ways: dict[str, Callable[[], Any]] = {
        **{part: partial(way, frames, truth) for part, way in PARTS.items()},
        PIXELS_PART: lambda: _pixel_curves(frames, true(), PIXEL_METRICS),
        PSNR_PART: lambda: _pixel_curves(frames, true(), ["psnr"]),
        **({model.part: lambda: _feature_curves(model, frames, true())} if model else {}),
        **{part_of(added): partial(_added_value, added, frames, truth, true) for added in plugins_of(Metric)},
    }
    return {
        "addresses": [list(address) for address in sampling.addresses],
        "frames_in_file": sampling.frames_in_file,
        "tracker": TRACKER_VERSION,
        **{part: ways[part]() for part in parts},
    }


def _marked(picture: Picture, true: Floats, tracked: Floats) -> Picture:
    for joint, point in zip(true, tracked, strict=True):
        if np.isfinite(joint).all():
            centre = joint.astype(int).tolist()
            cv2.circle(picture, centre, 4, _TRUE_COLOUR, 1, cv2.LINE_AA)
            if np.isfinite(point).all():
                end = point.clip(-1e4, 1e4).astype(int).tolist()
                cv2.line(picture, centre, end, _TRACKED_COLOUR, 1, cv2.LINE_AA)
                cv2.circle(picture, end, 2, _TRACKED_COLOUR, -1, cv2.LINE_AA)
    return picture


def preview(path: Path, sampling: Sampling, truth: Truth, tracked: Floats) -> bytes:
    """A small copy of the video, with a ring at each true joint and a dot where it was tracked to."""
    height, width = truth.size
    scale = _PREVIEW_WIDTH / width
    size = 2 * max(1, round(height * scale / 2)), _PREVIEW_WIDTH
    pictures = read_pictures(path, sampling, size)
    return mp4(map(_marked, pictures, truth.tracks * scale, tracked * scale), size, crf=26)
