"""The work on one video's pixels, done in worker processes. Each function gives what JSON can hold."""

import math
import numbers
import reprlib
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from wildworld_assets.curation.timeline import CLIP_FPS
from wildworld_assets.geometry import Floats
from wildworld_assets.plugins import Metric, metric, plugins_of
from wildworld_assets.video.encoding import Size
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

MEASURING_VERSION = 1
"""Raise it when the same video should give other measurements."""
TRACKER_VERSION = 2
"""The same for the tracks alone."""
Measurements = dict[str, Any]
"""`problem`; or `addresses`, `frames_in_file`, `tracker`, and the parts that were asked for."""
_PREVIEW_WIDTH = 480
_TRUE_COLOUR, _TRACKED_COLOUR = (60, 230, 120), (255, 150, 30)
PIXELS_PART, PSNR_PART, PREVIEW_PART = "pixels", "psnr", "preview"
Features = NDArray[np.float32]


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


def _features(model: ImageModel, frames: Sequence[Picture]) -> Features:
    return model.features([frames[n] for n in FEATURE_FRAMES])


def _feature_curves(found: Features, wanted: Features) -> dict[str, Any]:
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


@dataclass(frozen=True)
class TrueClip:
    """What every row's video is compared with. It is measured once."""

    sampling: Sampling
    features: Features | None


def measure_true_clip(path: Path, size: Size, model: ImageModel | None) -> TrueClip:
    """Raises UnusableVideoError."""
    sampling = sample_video(path)
    return TrueClip(sampling, _features(model, list(read_pictures(path, sampling, size))) if model else None)


def measure(
    path: Path,
    truth: Truth,
    parts: Collection[str],
    frozen: bool = False,
    true_path: Path | None = None,
    model: ImageModel | None = None,
    true_clip: TrueClip | None = None,
) -> Measurements:
    """With `frozen`, of the video's first frame held still. The part PREVIEW_PART is bytes, and needs `tracks`."""
    true_path = true_path or path
    try:
        sampling = true_clip.sampling if true_clip and path == true_path else sample_video(path)
        sampling = sampling.frozen() if frozen else sampling
        frames = list(read_pictures(path, sampling, truth.size))
    except UnusableVideoError as error:
        return {"problem": str(error)}
    is_true = path == true_path and not frozen

    @cache
    def known() -> TrueClip:
        return true_clip or measure_true_clip(true_path, truth.size, model)

    @cache
    def true() -> list[Picture]:
        return frames if is_true else list(read_pictures(true_path, known().sampling, truth.size))

    def features(model: ImageModel) -> dict[str, Any]:
        wanted = known().features
        assert wanted is not None
        return _feature_curves(wanted if is_true else _features(model, frames), wanted)

    ways: dict[str, Callable[[], Any]] = {
        **{part: cache(partial(way, frames, truth)) for part, way in PARTS.items()},
        PIXELS_PART: lambda: _pixel_curves(frames, true(), PIXEL_METRICS),
        PSNR_PART: lambda: _pixel_curves(frames, true(), ["psnr"]),
        PREVIEW_PART: lambda: _preview_of(frames, truth, tracks_in(ways["tracks"](), truth)),
        **({model.part: partial(features, model)} if model else {}),
        **{part_of(added): partial(_added_value, added, frames, truth, true) for added in plugins_of(Metric)},
    }
    return {
        "addresses": [list(address) for address in sampling.addresses],
        "frames_in_file": sampling.frames_in_file,
        "tracker": TRACKER_VERSION,
        **{part: ways[part]() for part in parts},
    }


def tracks_in(measured: list[Any], truth: Truth) -> Floats:
    """The part `tracks`, in the shape of the true ones."""
    return np.array(measured, np.float64).reshape(truth.tracks.shape)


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


def _preview_of(frames: Iterable[Picture], truth: Truth, tracked: Floats) -> bytes:
    height, width = truth.size
    scale = _PREVIEW_WIDTH / width
    size = 2 * max(1, round(height * scale / 2)), _PREVIEW_WIDTH
    method = cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
    pictures = (cv2.resize(frame, size[::-1], interpolation=method) for frame in frames)
    return mp4(map(_marked, pictures, truth.tracks * scale, tracked * scale), size, crf=26)


def preview(path: Path, sampling: Sampling, truth: Truth, tracked: Floats) -> bytes:
    """A small copy of the video, with a ring at each true joint and a dot where it was tracked to."""
    return _preview_of(read_pictures(path, sampling, truth.size), truth, tracked)
