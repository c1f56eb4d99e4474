"""What is measured on each frame of a file, for whichever panes it holds."""

from typing import Any, Protocol

import cv2
from numpy.typing import NDArray

from wildworld_assets.capture.spec import StreamSpec
from wildworld_assets.sources.qr_clock import ClockReader
from wildworld_assets.video.luma import LumaPlane, Thumbnailer

_MOTION_SIZE = (96, 54)
_THUMBNAIL_PIXELS = 128
# Shorter than the default runs that reject a sample, so that every such run has a thumbnail in it.
_THUMBNAIL_EVERY_FRAMES = 15


class FrameProgress(Protocol):
    def expect(self, frames: int | None) -> None:
        """Start counting from 0, towards the number that the header gives."""

    def advance(self, frames: int = 1) -> None:
        """More frames are done. May raise to stop the scan."""


class ScanStoppedError(Exception):
    """Nothing waits for this scan's result any more."""


class StoppableProgress:
    """Passes progress on until it is stopped, and then ends the scan at its next frame."""

    def __init__(self, progress: FrameProgress) -> None:
        self._progress, self._is_stopped = progress, False

    def stop(self) -> None:
        self._is_stopped = True

    def expect(self, frames: int | None) -> None:
        self._progress.expect(frames)

    def advance(self, frames: int = 1) -> None:
        if self._is_stopped:
            raise ScanStoppedError
        self._progress.advance(frames)


class PaneMeter:
    def __init__(self, *, rgb: StreamSpec | None, clock: StreamSpec | None, progress: FrameProgress) -> None:
        self._rgb, self._clock, self._progress = rgb, clock, progress

    def start(self, expected_frames: int | None) -> None:
        self.luma: list[float] = []
        self.motion: list[float | None] = []
        self.thumbnails: list[bytes | None] = []
        self._thumbnailer = Thumbnailer(self._rgb.crop if self._rgb else None, _THUMBNAIL_PIXELS)
        self.stamps_us: list[int | None] = []
        self._small: NDArray[Any] | None = None
        self._reader = ClockReader()
        self._progress.expect(expected_frames)

    def measure(self, luma: LumaPlane) -> None:
        if self._rgb:
            self._measure_picture(luma.cropped(self._rgb.crop, self._rgb.file))
        if self._clock:
            self.stamps_us.append(
                self._reader.read(luma.cropped(self._clock.crop, self._clock.file).as_bytes())
            )
        self._progress.advance()

    def _measure_picture(self, picture: LumaPlane) -> None:
        is_due = len(self.luma) % _THUMBNAIL_EVERY_FRAMES == 0
        self.thumbnails.append(self._thumbnailer.jpeg(picture) if is_due else None)
        self.luma.append(picture.mean())
        before, self._small = self._small, cv2.resize(picture.codes, _MOTION_SIZE)
        if before is None or before.dtype != self._small.dtype:
            self.motion.append(None)
        else:
            self.motion.append(cv2.norm(before, self._small, cv2.NORM_L1) / before.size * picture.gain)
