"""A generated video, brought to the clip's frames: resampled by time and resized."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from wildworld_assets.curation.timeline import CLIP_FPS, CLIP_FRAMES
from wildworld_assets.errors import CaptureError
from wildworld_assets.video.container import FrameIndex
from wildworld_assets.video.encoding import Size
from wildworld_assets.video.reader import FrameAddress, Selection
from wildworld_assets.video.scan import scan_frames
from wildworld_assets.wildbench.metrics.quality import Picture
from wildworld_assets.wording import counted

_NAME = "the video"
# Matroska keeps times in milliseconds.
_ROUNDING_US = 1000


class UnusableVideoError(Exception):
    """The message says why, without the file's name."""


def nearest_frames(time_us: NDArray[np.int64]) -> NDArray[np.intp]:
    """For each of the clip's frames, the video's nearest in time. Anything after the clip's end is ignored."""
    wanted_us = np.arange(CLIP_FRAMES) * 1e6 / CLIP_FPS
    period_us = time_us[-1] / max(1, len(time_us) - 1)
    if wanted_us[-1] - time_us[-1] > max(1e6 / CLIP_FPS - _ROUNDING_US, min(period_us / 2, 1e6)):
        raise UnusableVideoError(
            f"the video is short: its last of {counted(len(time_us), 'frame')} is at {time_us[-1] / 1e6:.2f} s, "
            f"and the clip's is at {wanted_us[-1] / 1e6:.2f} s. Check its length and its frame rate"
        )
    return np.searchsorted((time_us[:-1] + time_us[1:]) / 2, wanted_us)


def _addresses(index: FrameIndex, frames: NDArray[np.intp]) -> list[FrameAddress]:
    pts, seek_pts = index.pts, index.seek_pts
    if pts is None or seek_pts is None:
        return [FrameAddress(frame, None, None) for frame in frames.tolist()]
    return list(map(FrameAddress, frames.tolist(), pts[frames].tolist(), seek_pts[frames].tolist()))


@dataclass(frozen=True)
class Sampling:
    """Which frames of a file stand for the clip's."""

    addresses: list[FrameAddress]
    frames_in_file: int

    @property
    def frames(self) -> list[int]:
        return [address.frame for address in self.addresses]

    def frozen(self) -> "Sampling":
        return Sampling(self.addresses[:1] * len(self.addresses), self.frames_in_file)


def sample_video(path: Path) -> Sampling:
    """The frames of a model's video that stand for a clip's. Raises UnusableVideoError if it cannot be scored."""
    try:
        index = scan_frames(path, None, name=_NAME, fps=CLIP_FPS)
    except CaptureError as error:
        raise UnusableVideoError("the video is unreadable: it is empty, cut off or not a video") from error
    frames = nearest_frames(index.time_us)
    if not index.intact[frames].all():
        raise UnusableVideoError("the video is unreadable: some of its frames are damaged")
    return Sampling(_addresses(index, frames), len(index))


def read_pictures(path: Path, sampling: Sampling, size: Size) -> Iterator[Picture]:
    """RGB. Another shape is stretched, which undoes what a model does to the first frame."""
    try:
        for picture in Selection(lambda: path.open("rb"), _NAME, sampling.addresses).rgb():
            method = cv2.INTER_AREA if picture.shape[1] > size[1] else cv2.INTER_LINEAR
            yield cv2.resize(picture, size[::-1], interpolation=method)
    except CaptureError as error:
        raise UnusableVideoError("the video is unreadable: some of its frames do not decode") from error
